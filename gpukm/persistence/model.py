"""What a saved model holds, and the order in which it is written and read."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpukm.errors import ModelFormatError
from gpukm.persistence import metadata, tables
from gpukm.persistence.folder import Folder, listings
from gpukm.persistence.local import LocalFolder

Place = str | os.PathLike[str] | Folder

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


def write_model(path: Place, model: SavedModel, *, overwrite: bool = False) -> None:
    """Save `model` in the folder `path`. A save that stops part-way changes no model there.

    Raises `FileExistsError` if `path` holds a model and `overwrite` is false, or holds anything
    that is not a model.
    """
    # Everything is encoded first, so that a model which cannot be saved touches no file.
    contents = {"centers": tables.encode_centers(model.centers, model.weights)}
    for name, array in model.arrays.items():
        if not name.isidentifier():
            raise ValueError(
                f"The array name {name!r} names a folder, so it must be an identifier."
            )
        contents[f"arrays/{name}"] = tables.encode_array(name, array)
    _listing(model, dict.fromkeys(contents, ("", b"")))

    folder = _as_folder(path)
    with folder.locked(exclusive=True):
        obsolete = folder.claim(overwrite)
        stored = {subfolder: folder.add(subfolder, table) for subfolder, table in contents.items()}
        folder.sweep(obsolete, folder.commit(_listing(model, stored)))


def _listing(model: SavedModel, stored: dict[str, tuple[str, bytes]]) -> bytes:
    """The metadata, given the name and the bytes of the file in each subfolder."""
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
        "centers": {"file": stored["centers"][0]},
        "arrays": {
            name: {"file": stored[f"arrays/{name}"][0], **tables.layout(array)}
            for name, array in model.arrays.items()
        },
        "checksums": {file: metadata.checksum(content) for file, content in stored.values()},
    }
    return metadata.encode(document)


def read_model(path: Place) -> SavedModel:
    """Read the model in the folder `path`, verifying every checksum.

    Raises `ModelFormatError` if it is no model, is damaged, or comes from a newer release.
    """
    folder = _as_folder(path)
    with folder.locked(exclusive=False):
        if (entries := folder.entries()) is None:
            raise FileNotFoundError(
                f"There is no saved model at {folder.root}: the path does not exist."
            )
        document, file = folder.read_metadata(entries)
        try:
            return _assemble(folder, entries, document)
        except ModelFormatError:
            raise
        except (
            AttributeError,
            LookupError,
            OSError,
            TypeError,
            ValueError,
            NotImplementedError,
        ) as error:
            if isinstance(error, OSError) and error.errno:  # The file system's, and not Arrow's.
                raise
            problem = f"does not describe the model's files ({error!r})"
            raise metadata.damaged(file, problem) from error


def check_place(path: Place, overwrite: bool) -> None:
    """Raise now what `write_model` would raise about `path`."""
    _as_folder(path).claim(overwrite)


@contextmanager
def interpreting(path: Place) -> Iterator[None]:
    """A model whose files are whole, but whose contents make no sense, is refused as one."""
    try:
        yield
    except ModelFormatError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = str(error).rstrip(".") if isinstance(error, ValueError) else repr(error)
        root = _as_folder(path).root
        raise ModelFormatError(f"The model in {root} cannot be used: {cause}.") from error


def holds_model(path: Place) -> bool:
    """Whether a save to `path` has ever been completed."""
    return bool(listings(_as_folder(path).entries() or []))


def _as_folder(path: Place) -> Folder:
    return path if isinstance(path, Folder) else LocalFolder(path)


def _assemble(folder: Folder, entries: list[str], document: dict[str, Any]) -> SavedModel:
    def content(entry: dict[str, Any]) -> bytes:
        return folder.read_verified(entries, entry["file"], document["checksums"][entry["file"]])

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
