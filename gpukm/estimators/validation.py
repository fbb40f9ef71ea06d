"""Checking X as scikit-learn does, without copying it or bringing it off a GPU."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from gpukm.arrays import Array, on_device
from gpukm.data.inputs import as_matrix, is_sparse, unmasked


def checked_matrix(estimator: Any, X: Any, *, fitting: bool) -> Array:
    """X as a dense or sparse float matrix. A fitted estimator also checks its columns.

    Values are not looked at here: the first pass does that, and names the one at fault.
    """
    matrix = unmasked(X)
    if not (_is_plain_matrix(matrix) or on_device(matrix) or is_sparse(matrix)):
        try:
            matrix = check_array(
                matrix, ensure_all_finite=False, estimator=estimator, input_name="X"
            )
        except (TypeError, ValueError):
            _check_numeric_columns(X)
            raise
        if matrix.dtype.kind not in "biuf":
            _check_numeric_columns(X)
    matrix = as_matrix(matrix)
    if not fitting:
        check_column_order(getattr(estimator, "feature_names_in_", None), X, "X")
        note_columns(estimator, X, matrix, reset=False)
    return matrix


def note_columns(estimator: Any, X: Any, matrix: Array, *, reset: bool) -> None:
    """Record, or compare with the record, the number of X's columns and their names."""
    if on_device(X) or isinstance(X, np.ndarray) or is_sparse(X):
        plain = not hasattr(estimator, "feature_names_in_")
        if plain and (reset or estimator.n_features_in_ == matrix.shape[1]):
            estimator.n_features_in_ = matrix.shape[1]  # Saves a small job a tenth of its time.
            return
        X = np.broadcast_to(0.0, matrix.shape)
    validate_data(estimator, X, reset=reset, skip_check_array=True)


def _is_plain_matrix(X: Any) -> bool:
    return type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind == "f"


def _check_numeric_columns(X: Any) -> None:
    if hasattr(X, "select_dtypes"):
        others = list(X.select_dtypes(exclude=["number", "bool"]).columns)
        if others:
            raise ValueError(f"The columns {others} of X are not numeric. Drop or encode them.")


def check_column_order(expected: Any, X: Any, name: str) -> None:
    """scikit-learn refuses reordered columns too, but does not say which they are."""
    if expected is None or not hasattr(X, "columns"):
        return
    given = list(X.columns)
    if given != list(expected) and len(given) == len(expected) and set(given) == set(expected):
        moved = [column for column, fitted in zip(given, expected, strict=True) if column != fitted]
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"Out of place: {', '.join(map(str, moved[:20]))}. Reorder the columns of {name}."
        )
