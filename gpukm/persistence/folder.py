"""A model's folder, on any file system: reading verified files, and replacing them in one step.

Data files have unique names, and count only once the metadata lists them. So wherever a save
stops, the metadata describes a whole model: the old one or the new one.
"""

import re
import uuid
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from gpukm.errors import ModelFormatError
from gpukm.persistence import metadata

METADATA = "metadata/part-00000.json"

# Spark's writers choose their own file names, and a file system may not rename over a file.
_LISTING = re.compile(r"metadata/part-[^/]+")
OWN_FOLDER = r"(metadata|centers|arrays|arrays/[^/]+)/"
_OWN = re.compile(OWN_FOLDER + r"(gpukm-[0-9a-f]{32}\.parquet|\.gpukm-[0-9a-f]{32}\.json)?")


class Folder(ABC):
    """What a file system must do. Names are relative to `root`, with `/` between their parts."""

    def __init__(self, root: str) -> None:
        self.root = root

    @abstractmethod
    def entries(self) -> list[str] | None:
        """Everything inside, or None if nothing is at `root`.

        A folder's name ends in `/`. If `root` is a file, its own name is the empty string.
        """

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def add(self, subfolder: str, table: bytes) -> tuple[str, bytes]:
        """Store a Parquet table under a new name. Returns that name, and the bytes under it."""

    @abstractmethod
    def commit(self, listing: bytes) -> str:
        """Store metadata so that no reader sees a part of it, and return its name."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, or an empty folder."""

    def locked(self, *, exclusive: bool) -> AbstractContextManager[None]:
        """Stop one save from removing files that another save, or a load, is using."""
        return nullcontext()

    def path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}"

    def read_metadata(self, entries: list[str]) -> tuple[dict[str, Any], str]:
        """The verified metadata, and the path of its file."""
        if not (found := listings(entries)):
            raise ModelFormatError(
                f"{self.root} is not a saved model: it has no {METADATA}. "
                "Give the folder that `save` wrote; if that save was interrupted, save again."
            )
        file = self.path(found[0])
        return metadata.decode(self.read(found[0]), file), file

    def read_verified(self, entries: list[str], name: str, checksum: str) -> bytes:
        if name.startswith("/") or ".." in name.split("/"):
            raise self.leads_outside(name)
        if name not in entries:
            raise metadata.damaged(self.path(name), "is missing")
        content = self.read(name)
        if metadata.checksum(content) != checksum:
            raise metadata.damaged(self.path(name), "does not match its checksum")
        return content

    def leads_outside(self, name: str) -> ModelFormatError:
        return ModelFormatError(
            f"The model's file {name} leads outside its folder, {self.root}. "
            "If it is a link, replace the link with a copy."
        )

    def claim(self, overwrite: bool) -> list[str]:
        """Refuse a folder that may not be saved to. Returns what a save makes obsolete."""
        entries = self.entries() or []
        if "" in entries:
            raise FileExistsError(
                f"{self.root} is a file, and a model is a folder. Choose another path."
            )
        listed: set[str] = set()
        for name in (found := listings(entries)):
            listed |= self._files_listed_by(name)
        if found and not overwrite:
            raise FileExistsError(f"{self.root} holds a model. Pass overwrite=True to replace it.")
        # With no metadata, entries of our own are what an interrupted first save left behind.
        if not found and (stranger := next((e for e in entries if not _OWN.fullmatch(e)), None)):
            raise FileExistsError(
                f"{self.root} is not a saved model: it holds {stranger}. "
                "Choose a new or empty folder."
            )
        return [name for name in entries if name in listed or _OWN.fullmatch(name)]

    def _files_listed_by(self, name: str) -> set[str]:
        try:
            checksums = metadata.recognise(self.read(name), self.path(name)).get("checksums")
        except ModelFormatError as error:
            raise FileExistsError(
                f"{self.root} holds no model that this release can replace. Choose another path, "
                f"or delete the folder yourself. ({error})"
            ) from error
        files = checksums if isinstance(checksums, dict) else ()
        return {name, *(file for file in files if re.match(OWN_FOLDER, file))}

    def sweep(self, obsolete: list[str], listing: str) -> None:
        """Remove earlier metadata, then the files that it listed, then folders left empty."""
        for name in reversed(listings(obsolete)):
            if name != listing:
                self.remove(name)
        left = set(self.entries() or ())
        for name in sorted(left.intersection(obsolete) - {listing}, reverse=True):
            if not (name.endswith("/") and any(e != name and e.startswith(name) for e in left)):
                # The model is saved by now. What cannot go yet is harmless.
                with suppress(OSError):
                    self.remove(name)
                    left.remove(name)


def unique_table(subfolder: str) -> str:
    """A name for a data file that no other save will use."""
    return f"{subfolder}/gpukm-{uuid.uuid4().hex}.parquet"


def unique_draft() -> str:
    """A name for metadata that is being written. Spark reads no name that starts with a dot."""
    return f"metadata/.gpukm-{uuid.uuid4().hex}.json"


def listings(entries: list[str]) -> list[str]:
    """The metadata files. The first is the one that counts."""
    return sorted(filter(_LISTING.fullmatch, entries), key=lambda name: (name != METADATA, name))
