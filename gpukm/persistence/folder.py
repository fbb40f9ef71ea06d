"""A model's folder: reading verified files from it, and replacing them in one step.

Data files have unique names, and count only once the metadata lists them. So wherever a save
stops, the metadata describes a whole model: the old one or the new one.
"""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gpukm.errors import ModelFormatError
from gpukm.persistence import metadata

METADATA = "metadata/part-00000.json"

# Only files named like this are ever deleted.
_OWN_FILE = re.compile(r"gpukm-[0-9a-f]{32}\.parquet|\.gpukm-[0-9a-f]{32}\.json")
_OWN_FOLDER = re.compile(r"metadata|centers|arrays|arrays/[^/]+")


def unique_file(subfolder: str) -> str:
    """A path for a data file that no other save will use."""
    return f"{subfolder}/gpukm-{uuid.uuid4().hex}.parquet"


def read_metadata(root: Path) -> dict[str, Any]:
    file = root / METADATA
    if not file.is_file():
        raise ModelFormatError(
            f"{root} is not a saved model: it has no {METADATA}. "
            "Give the folder that `save` wrote; if that save was interrupted, save again."
        )
    return metadata.decode(file.read_bytes(), file)


def read_file(root: Path, name: str, checksum: str) -> bytes:
    file = _inside(root, name)
    if not file.is_file():
        raise metadata.damaged(file, "is missing")
    content = file.read_bytes()
    if metadata.checksum(content) != checksum:
        raise metadata.damaged(file, "does not match its checksum")
    return content


def commit(root: Path, files: dict[str, bytes], listing: bytes, *, overwrite: bool) -> None:
    """Make `files`, with the metadata `listing`, the model in `root`."""
    if root.exists() and not root.is_dir():
        raise FileExistsError(f"{root} is a file, and a model is a folder. Choose another path.")
    root.mkdir(parents=True, exist_ok=True)
    draft = f"metadata/.gpukm-{uuid.uuid4().hex}.json"  # Spark reads no name that starts with ".".
    with locked(root, exclusive=True):
        _require_vacant(root, overwrite)
        for name, content in {**files, draft: listing}.items():
            _write_durably(_inside(root, name), content)
        (root / draft).replace(root / METADATA)
        _sync_folder((root / METADATA).parent)
        _sweep(root, keep={Path(name).name for name in files})


@contextmanager
def locked(root: Path, *, exclusive: bool) -> Iterator[None]:
    """Stop one save's sweep from removing files that another save, or a load, is using.

    The lock ends with the process, so a killed save leaves none. Where folders cannot be locked
    (Windows, some network file systems), a save is still atomic against interruption.
    """
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(root, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield


def _inside(root: Path, name: str) -> Path:
    file = root / name
    if not file.resolve().is_relative_to(root.resolve()):
        raise ModelFormatError(
            f"The model's file {name} leads outside its folder, {root}. "
            "If it is a link, replace the link with a copy."
        )
    return file


def _require_vacant(root: Path, overwrite: bool) -> None:
    file = root / METADATA
    if file.is_file():
        try:
            metadata.recognise(file.read_bytes(), file)
        except ModelFormatError as error:
            raise FileExistsError(
                f"{root} holds no model that this release can replace. Choose another path, "
                f"or delete the folder yourself. ({error})"
            ) from error
        if not overwrite:
            raise FileExistsError(f"{root} holds a model. Pass overwrite=True to replace it.")
    # With no metadata, entries of our own are what an interrupted first save left behind.
    elif stranger := next((path for path in root.rglob("*") if not _is_own(root, path)), None):
        raise FileExistsError(
            f"{root} is not a saved model: it holds {stranger.relative_to(root)}. "
            "Choose a new or empty folder."
        )


def _is_own(root: Path, path: Path) -> bool:
    if not path.parent.resolve().is_relative_to(root.resolve()) or path.is_symlink():
        return False
    if path.is_dir():
        return bool(_OWN_FOLDER.fullmatch(path.relative_to(root).as_posix()))
    return bool(_OWN_FILE.fullmatch(path.name)) and _is_own(root, path.parent)


def _sweep(root: Path, keep: set[str]) -> None:
    """Remove the files of earlier saves, and the array folders that this leaves empty."""
    for path in sorted(root.rglob("*"), reverse=True):  # A folder's files come before it.
        if path.name not in keep and _is_own(root, path):
            # The model is saved by now. What cannot go yet is harmless, and goes next time.
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()


def _write_durably(file: Path, content: bytes) -> None:
    """Write `file` through to the disk, so that a power cut cannot reorder it and the commit."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    _sync_folder(file.parent)


def _sync_folder(path: Path) -> None:
    with ExitStack() as stack, suppress(OSError):  # Not every system can open a folder.
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)
