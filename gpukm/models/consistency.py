"""Checking a loaded model's fields against each other. Kernels trust them, and check no bounds.

Checksums catch damage. This is for a model that some other program wrote, or edited.
"""

from dataclasses import fields
from types import UnionType
from typing import Any, get_args, get_origin

import numpy as np

from gpukm.data import Csr


def require_types(value: Any) -> None:
    """Each field of a dataclass must be of its plain annotated type. JSON's 1 can stand for 1.0."""
    for spec in fields(value):
        kinds = get_args(spec.type) if isinstance(spec.type, UnionType) else (spec.type,)
        kinds = tuple(get_origin(kind) or kind for kind in kinds)
        if all(kind in _PLAIN for kind in kinds):
            kinds += (int,) * (float in kinds)
            if not isinstance(getattr(value, spec.name), kinds):
                raise ValueError(f"its {spec.name} is of the wrong type")


def require_shapes(model: Any, axes: dict[str, str]) -> None:
    """Each array has a letter for each axis: k, d, or one for another size that some share."""
    sizes = dict(zip("kd", model.centres.shape, strict=True))
    if not np.isfinite(model.centres).any() or len(model.summary.cluster_sizes) != sizes["k"]:
        raise ValueError("its centres do not match its summary")
    for name, letters in axes.items():
        if (array := getattr(model, name)) is None:
            continue
        numbers = array.dtype.kind in "biuf" and array.size > 0
        pairs = zip(letters, array.shape, strict=False)
        if (
            not numbers
            or len(letters) != len(array.shape)
            or any(sizes.setdefault(a, n) != n for a, n in pairs)
        ):
            raise ValueError(f"its array {name} does not match the others")


def require_below(name: str, values: np.ndarray, low: Any, high: Any) -> None:
    if values.dtype.kind != "i" or not ((values >= low) & (values < high)).all():
        raise ValueError(f"its array {name} points outside the model")


_PLAIN = int, float, bool, str, list, type(None), np.ndarray, Csr
