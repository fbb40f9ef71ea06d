"""Checking X as scikit-learn does, without copying it or bringing it off a GPU."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array

from gpukm.data import inputs
from gpukm.data.inputs import Input

_MOST_NAMED = 5


def checked_input(estimator: Any, X: Any, memory_limit: int | None) -> Input:
    if not inputs.is_known(X):
        X = check_array(X, ensure_all_finite=False, estimator=estimator, input_name="X")
    return inputs.read(X, memory_limit)


def checked_shape(estimator: Any, X: Any) -> Any:
    """X, unless it is a host array that scikit-learn would refuse for its shape or its type."""
    if isinstance(X, np.ndarray) and X.dtype != object and X.ndim < 3 and not inputs.is_known(X):
        return check_array(X, ensure_all_finite=False, estimator=estimator, input_name="X")
    return X


def note_columns(estimator: Any, X: Input) -> None:
    """Record the number of X's columns, and their names."""
    estimator.n_features_in_ = X.matrix.shape[1]
    vars(estimator).pop("feature_names_in_", None)
    if X.names:
        estimator.feature_names_in_ = np.array(X.names, dtype=object)


def check_columns(estimator: Any, X: Input) -> None:
    """Compare X's columns with the record, in the words that scikit-learn's users know."""
    owner, fitted = type(estimator).__name__, getattr(estimator, "feature_names_in_", None)
    if fitted is not None and X.names:
        check_names(fitted.tolist(), X.names, "X")
    elif fitted is not None:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warnings.warn(message, stacklevel=5)
    elif X.names:
        message = f"X has feature names, but {owner} was fitted without feature names"
        warnings.warn(message, stacklevel=5)
    if X.matrix.shape[1] != estimator.n_features_in_:
        raise ValueError(
            f"X has {X.matrix.shape[1]} features, but {owner} is expecting "
            f"{estimator.n_features_in_} features as input."
        )


def check_names(expected: Sequence[str], given: Sequence[str], owner: str) -> None:
    if list(given) == list(expected):
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted({*given} - {*expected}), sorted({*expected} - {*given})
    if unseen:
        message += f"Feature names unseen at fit time:\n{_listed(unseen)}"
    if missing:
        message += f"Feature names seen at fit time, yet now missing:\n{_listed(missing)}"
    if not (unseen or missing):
        moved = [name for name, fitted in zip(given, expected, strict=False) if name != fitted]
        message += "Feature names must be in the same order as they were in fit.\n"
        message += f"Out of place: {', '.join(moved[:20])}. Reorder the columns of {owner}."
    raise ValueError(message)


def _listed(names: list[str]) -> str:
    shown = names[:_MOST_NAMED] + ["..."] * (len(names) > _MOST_NAMED)
    return "".join(f"- {name}\n" for name in shown)


@contextmanager
def naming_columns(X: Input) -> Iterator[None]:
    """An error about one value of X also gives the name of its column."""
    try:
        yield
    except ValueError as error:
        if X.names and (place := re.match(r"X at row \d+, column (\d+)", str(error))):
            error.args = (f"{place[0]} ({X.names[int(place[1])]!r}){str(error)[place.end() :]}",)
        raise
