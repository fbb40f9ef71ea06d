"""What a saved model holds, and the order in which it is written and read."""

import os
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpukm.errors import ModelFormatError
from gpukm.persistence import folder, metadata, tables

# Spark parses this field, and expects `defaultParamMap` from 2.4 on. It is a constant, so that
# a model is the same whichever Spark wrote it, or none.
_SPARK_VERSION = "3.5.0"


@dataclass(eq=False)
class SavedModel:
    """A fitted model as plain data."""

    estimator: str
    """The estimator's class name, such as `"GeneralizedKMeans"`."""
    params: dict[str, Any]
    """Its parameters, as JSON values under their Python names."""
    state: dict[str, Any]
    """What it learnt beside its arrays, as JSON values. Infinity and NaN are allowed."""
    centers: np.ndarray
    """Shape (k, d), in float32 or float64."""
    weights: np.ndarray
    """Shape (k,): the weight of each cluster. Read back in float64."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """Further arrays, of any shape and dtype. Objects must be strings."""
    uid: str = field(default_factory=lambda: f"gpukm_{uuid.uuid4().hex[:12]}")


def write_model(
    path: str | os.PathLike[str], model: SavedModel, *, overwrite: bool = False
) -> None:
    """Save `model` in the folder `path`. A save that stops part-way changes no model there.

    Raises `FileExistsError` if `path` holds a model and `overwrite` is false, or holds anything
    that is not a model.
    """
    # Everything is encoded first, so that a model which cannot be saved touches no file.
    centers_file = folder.unique_file("centers")
    files = {centers_file: tables.encode_centers(model.centers, model.weights)}
    arrays = {}
    for name, array in model.arrays.items():
        if not name.isidentifier():
            raise ValueError(
                f"The array name {name!r} names a folder, so it must be an identifier."
            )
        file = folder.unique_file(f"arrays/{name}")
        files[file] = tables.encode_array(name, array)
        arrays[name] = {"file": file, **tables.layout(array)}

    document = {
        "class": f"gpukm.spark.{model.estimator}Model",
        "timestamp": time.time_ns() // 1_000_000,
        "sparkVersion": _SPARK_VERSION,
        "uid": model.uid,
        "paramMap": {},
        "defaultParamMap": {},
        "estimator": model.estimator,
        "params": model.params,
        "state": model.state,
        "centers": {"file": centers_file},
        "arrays": arrays,
        "checksums": {file: metadata.checksum(content) for file, content in files.items()},
    }
    folder.commit(Path(path), files, metadata.encode(document), overwrite=overwrite)


def read_model(path: str | os.PathLike[str]) -> SavedModel:
    """Read the model in the folder `path`, verifying every checksum.

    Raises `ModelFormatError` if it is no model, is damaged, or comes from a newer release.
    """
    root = Path(path)
    if not root.exists():
        raise FileNotFoundError(f"There is no saved model at {root}: the path does not exist.")
    with folder.locked(root, exclusive=False):
        document = folder.read_metadata(root)
        try:
            return _assemble(root, document)
        except ModelFormatError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            problem = f"does not describe the model's files ({error!r})"
            raise metadata.damaged(root / folder.METADATA, problem) from error


def _assemble(root: Path, document: dict[str, Any]) -> SavedModel:
    def content(entry: dict[str, Any]) -> bytes:
        return folder.read_file(root, entry["file"], document["checksums"][entry["file"]])

    centers, weights = tables.decode_centers(content(document["centers"]))
    arrays = {
        name: tables.decode_array(content(entry), entry["dtype"], entry["shape"])
        for name, entry in document["arrays"].items()
    }
    return SavedModel(
        estimator=document["estimator"],
        params=document["params"],
        state=document["state"],
        centers=centers,
        weights=weights,
        arrays=arrays,
        uid=document["uid"],
    )
