"""Spark's Params, derived from the parameters that each estimator declares once."""

from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pyspark.ml.linalg import Vector
from pyspark.ml.param import Param, Params

from gpukm.divergences import Divergence
from gpukm.models.kmeans_parameters import from_json, spelled_out
from gpukm.models.parameters import Check, Expected, one_of, parameter
from gpukm.spark.engine.spelling import camel_case, in_spark_terms, param_name, snake_case

_SPARK_DEFAULTS = {
    "n_clusters": 2,
    "max_iter": 20,
    "init": "k-means||",
    "empty_cluster": "reseed_random",
}

_DIVERGENCES = {"divergence", "divergences", "metric"}
"""Those that can hold an instance, spelled out as a dictionary."""
_PYTHON_ONLY = {"algorithm"}
"""`assignmentStrategy` takes its place."""

FOR_MODELS = {
    *("featuresCol", "featuresCols", "predictionCol", "distanceCol", "weightCol"),
    *("handleInvalid", "assignmentStrategy", "executionMode", "device", "memoryLimit"),
    *("probabilityCol", "outlierScoreCol"),
}
"""The Params that still have an effect after the fit, and so have setters on a model."""


def _name(value: Any) -> str | None:
    if not isinstance(value, str | None):
        raise Expected("the name of a column")
    return value


def _names(value: Any) -> list[str] | None:
    if value is None:
        return None
    if isinstance(value, str) or not np.iterable(value) or not all(map(_name, value)):
        raise Expected("a list of column names")
    return list(value)


def _centres(value: Any) -> list[list[float]]:
    try:
        rows = [row.toArray() if isinstance(row, Vector) else row for row in value]
        if (centres := np.array(rows, dtype="float64")).ndim == 2:
            return list(centres.tolist())
    except (TypeError, ValueError):
        pass
    raise Expected("a list of centres of one length")


@dataclass
class SparkParameters:
    """What only Spark has."""

    features_col: str = parameter("features", _name, "An ML vector, or an array of numbers.")
    features_cols: Any = parameter(None, _names, "Numeric columns, in place of featuresCol.")
    prediction_col: str = parameter("prediction", _name, "Where transform puts the cluster.")
    distance_col: Any = parameter(None, _name, "Where transform puts the divergence from it.")
    weight_col: Any = parameter(None, _name, "The weight of each row.")
    initial_centers: Any = parameter(None, _centres, "Centres to start from, in place of seeding.")
    handle_invalid: str = parameter(
        "error",
        one_of("error", "skip", "keep"),
        "For a row that is null, NaN or outside the domain: error, skip, or keep (the fit skips "
        "it, and transform gives it nulls).",
    )
    execution_mode: str = parameter(
        "auto",
        one_of("auto", "resident", "jobs"),
        "resident keeps the rows in long-lived tasks, jobs runs a Spark job for each pass, and "
        "auto is resident where it can be.",
    )


@dataclass
class Strategy:
    assignment_strategy: str = parameter(
        "auto",
        one_of("auto", "broadcast", "accelerated", "cross_join"),
        "broadcast scores every row in gpukm's kernels. accelerated skips rows whose label cannot "
        "have changed, and auto does so where it saves time. cross_join uses Spark SQL, for "
        "squared_euclidean only. The labels are the same.",
    )


@dataclass
class Probabilities:
    probability_col: Any = parameter("probability", _name, "Where transform puts a row's shares.")


@dataclass
class OutlierScores:
    outlier_score_col: Any = parameter(
        None, _name, "Where transform puts the distance, in multiples of the median."
    )


@dataclass
class Identities:
    id_col: str = parameter("id", _name, "The column of unique values that the pairs refer to.")


class DerivedParams(Params):
    """A Param, a getter and perhaps a setter for each field of `_parameters` and of Spark's own."""

    _parameters: ClassVar[type]
    _extras: ClassVar[tuple[type, ...]] = ()
    """Dataclasses of further parameters that only Spark has."""
    _specs: ClassVar[dict[str, Field[Any]]]

    @classmethod
    def _derive(cls, parameters: type, settable: Callable[[str], bool]) -> None:
        specs = [
            spec for kind in (parameters, SparkParameters, *cls._extras) for spec in fields(kind)
        ]
        if not hasattr(parameters, "init"):
            specs = [spec for spec in specs if spec.name != "initial_centers"]
        cls._parameters = parameters
        cls._specs = {param_name(s.name): s for s in specs if s.name not in _PYTHON_ONLY}
        # A Pipeline saves this path, so it must outlast any move between modules.
        if cls.__module__.startswith("gpukm.spark."):
            cls.__module__ = "gpukm.spark"
        for name, spec in cls._specs.items():
            text = in_spark_terms(spec.metadata["help"]).replace(
                "or the centres", "or see initialCenters"
            )
            convert = partial(_converted, name, spec.metadata["check"])
            setattr(cls, name, Param(Params._dummy(), name, text, convert))
            title = name[0].upper() + name[1:]
            setattr(cls, f"get{title}", _getter(name, text))
            if settable(name):
                setattr(cls, f"set{title}", _setter(name, text))

    def __init__(self) -> None:
        super().__init__()
        defaults = {n: _default(s) for n, s in self._specs.items()}
        self._setDefault(**{n: _spelled(v) for n, v in defaults.items() if v is not None})

    def _set(self, **values: Any) -> Self:
        if unknown := values.keys() - self._specs.keys():
            raise TypeError(f"Unknown parameters {sorted(unknown)}. See explainParams().")
        if isinstance(values.get("featuresCol"), list | tuple):
            values["featuresCols"] = values.pop("featuresCol")
        elif values.get("featuresCol") is not None:
            values.setdefault("featuresCols", None)
        for name in [name for name, value in values.items() if value is None]:
            self.clear(self.getParam(name))
            del values[name]
        if "featuresCols" in values:
            self.clear(self.getParam("featuresCol"))
        super()._set(**values)
        return self

    def copy(self, extra: Any = None) -> Self:
        """Spark's own sets Params by the alphabet, so `featuresCols` would undo a `featuresCol`."""
        twin = super().copy(extra)
        chosen = {p.name: value for p, value in (extra or {}).items() if p.parent == self.uid}
        return twin._set(**{n: chosen[n] for n in ("featuresCol", "featuresCols") if n in chosen})

    def _get(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _in_python(self) -> Any:
        """The engine's parameters, as the Params stand."""
        values = {
            spec.name: _understood(spec.metadata["check"], self._get(name))
            for name, spec in self._specs.items()
            if spec in fields(self._parameters)
        }
        if "init" in values:
            values["init"] = self._get("initialCenters") or values["init"]
        if "assignmentStrategy" in self._specs:
            strategy = self._get("assignmentStrategy")
            values["algorithm"] = strategy if strategy in ("auto", "accelerated") else "lloyd"
        return self._parameters(**from_json(values))

    def _adopt(self, values: dict[str, Any]) -> None:
        """Set the Params from the engine's parameters, given as JSON values."""
        named = {param_name(n): _spelled(v) for n, v in values.items() if n not in _PYTHON_ONLY}
        if isinstance(named.get("initMode"), list):
            named["initialCenters"] = named.pop("initMode")
        for name in _DIVERGENCES & values.keys():  # A custom name may hold anything.
            named[name] = values[name]
        self._set(**named)


def _default(spec: Field[Any]) -> Any:
    """Spark's usual default, where the parameter can take it."""
    try:
        spec.metadata["check"](default := _SPARK_DEFAULTS.get(spec.name, spec.default))
    except Expected:
        return spec.default
    return default


def _getter(name: str, text: str) -> Callable[[DerivedParams], Any]:
    def get(self: DerivedParams) -> Any:
        return self._get(name)

    get.__doc__ = text
    return get


def _setter(name: str, text: str) -> Callable[[DerivedParams, Any], Any]:
    def set_(self: DerivedParams, value: Any) -> Any:
        return self._set(**{name: value})

    set_.__doc__ = text
    return set_


def _spelled(value: Any) -> Any:
    return camel_case(value) if isinstance(value, str) else value


def _understood(check: Check, value: Any) -> Any:
    """`value`, or its Python spelling if that is the one that passes."""
    if isinstance(value, str):
        try:
            check(value)
        except Expected:
            return snake_case(value)
    return value


def _converted(name: str, check: Check, value: Any) -> Any:
    """A value that has passed its check, in a form that Spark can save as JSON."""
    if isinstance(value, Divergence):
        return spelled_out(value)
    if name in _DIVERGENCES and isinstance(value, dict):
        return value
    try:
        plain = check(_understood(check, value))
        if isinstance(value, str):
            return _spelled(value) if isinstance(plain, str) and "Col" not in name else value
        if isinstance(plain, np.ndarray):
            raise Expected("the name of a method; centres go in initialCenters")
        if not isinstance(plain, int | float | list):
            raise Expected("a whole number")
    except Expected as wanted:
        words = in_spark_terms(str(wanted))
        raise ValueError(f"{name} must be {words}, but is {value!r}.") from None
    return plain
