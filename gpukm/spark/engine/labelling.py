"""What `transform` runs on each batch: a model's output columns, null for an invalid row."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gpukm import records
from gpukm.algorithms.survey import acceptable_rows, check_rows
from gpukm.arrays import to_host
from gpukm.backends import Backend
from gpukm.backends.selection import Job
from gpukm.data import Block, LocalDataset, vectors
from gpukm.spark.engine.devices import Allowance, Seat
from gpukm.spark.engine.spelling import in_spark_terms

HANDLE_INVALID = "To go on without such rows, set handleInvalid to 'skip' or 'keep'."
_BATCHES_A_TASK = 30


@dataclass
class Labeller:
    """`inputs` names the arrays that it is called with, and `outputs` the model's columns."""

    model: Any
    inputs: tuple[str, ...]
    outputs: dict[str, str]
    """The type of each: NumPy's, or `vector` for a number for each cluster."""
    strict: bool
    allowance: Allowance
    _backend: Backend | None = field(default=None, init=False)

    def __call__(self, seat: Seat, *arrays: pa.Array) -> pa.StructArray:
        try:
            with np.errstate(all="ignore"):
                kept, found = self._annotate(seat, dict(zip(self.inputs, arrays, strict=True)))
        except ValueError as error:
            # A row's number in its batch would only mislead.
            message = re.sub(r"^X at row \d+", "X, in one row", str(error))
            raise ValueError(f"{in_spark_terms(message)} {HANDLE_INVALID}") from None
        columns = []
        for name, kind in self.outputs.items():
            if kind == "vector":
                cuts = np.append(0, kept.cumsum() * len(self.model.centres)).astype("int32")
                values = found.get(name, np.empty(0)).astype("float64")
                columns.append(pa.ListArray.from_arrays(cuts, values, mask=pa.array(~kept)))
            else:
                values = np.zeros(len(kept), kind)
                values[kept] = found.get(name, 0)
                columns.append(pa.array(values, mask=None if kept.all() else ~kept))
        return pa.StructArray.from_arrays(columns, list(self.outputs))

    def input_types(self, dtype: str) -> list[pa.DataType]:
        """The Arrow types of the inputs, where the features are of `dtype`."""
        lists = {"values": pa.list_(pa.type_for_alias(dtype)), "indices": pa.list_(pa.int32())}
        others = {"size": pa.int32(), "weight": pa.float64(), "id": pa.int64()}
        return [(lists | others)[name] for name in self.inputs]

    def _matrix(self, columns: vectors.Columns) -> tuple[np.ndarray, Any]:
        """Which rows have the model's width, and those rows if there are any."""
        width, widths = self.model.centres.shape[1], vectors.widths(columns)
        kept = widths == width
        if self.strict and not kept.all():
            raise ValueError(vectors.misfit("A row", widths[kept.argmin()], width, "the model"))
        return kept, vectors.matrix(columns, kept, width) if kept.any() else None

    def _annotate(
        self, seat: Seat, columns: vectors.Columns
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        (kept, values), k = self._matrix(columns), len(self.model.centres)
        if not kept.any():
            return kept, {}
        if self._backend is None:
            linear = not self.model.geometry.manhattan
            job = Job.on(values, k, _BATCHES_A_TASK * self.model.passes_to_predict, linear)
            self._backend = self.allowance.station(seat, job).backend
        with self._backend.activate():
            block = Block(self._backend, self._backend.put(values))
            if not self.strict and not (good := acceptable_rows(block, self.model.geometry)).all():
                kept[kept] = to_host(good)
                if not kept.any():
                    return kept, {}
                block = Block(self._backend, block.values[self._backend.xp.flatnonzero(good)])
            extras = {
                name: self._backend.put(columns[name].to_numpy(zero_copy_only=False)[kept])
                for name in {"weight", "id"} & columns.keys()
            }
            block.weights, block.columns.values = extras.pop("weight", None), extras
            block.cache.drop("scales")
            self.model.annotate(LocalDataset([block], np.dtype("float64")), tuple(self.outputs))
            return kept, {name: to_host(block.columns[name]).ravel() for name in self.outputs}


@dataclass
class ByRule:
    """Stands for a model in a `Labeller`, and labels rows by a rule that a fit has made."""

    model: Any
    rule: bytes

    def __getattr__(self, name: str) -> Any:
        if name in ("centres", "geometry", "passes_to_predict"):
            return getattr(self.model, name)
        raise AttributeError(name)

    def annotate(self, dataset: LocalDataset, columns: tuple[str, ...]) -> None:
        check_rows(dataset, self.model.geometry, by_column=False)
        self.model.write(dataset, records.decode(self.rule, dataset.xp.asarray), columns)
