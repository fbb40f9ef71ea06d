"""A model's folder on this machine's own file system."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpukm.persistence import metadata
from gpukm.persistence.folder import METADATA, OWN_FOLDER, Folder, unique_draft, unique_table
from gpukm.persistence.tables import require_memory


class LocalFolder(Folder):
    def __init__(self, root: str | os.PathLike[str]) -> None:
        super().__init__(os.fspath(root))
        self._root = Path(root)
        self._added: list[Path] = []

    def entries(self) -> list[str] | None:
        if not self._root.is_dir():
            return [""] if self._root.exists() else None
        return self._entries_of("")

    def _entries_of(self, subfolder: str) -> list[str]:
        """Only a model's own folders are entered, since a wrong path may hold a whole disk.

        A link is listed as a file, and not followed.
        """
        with os.scandir(self._root / subfolder) as found:
            names = [subfolder + e.name + "/" * e.is_dir(follow_symlinks=False) for e in found]
        own = (name for name in names if re.fullmatch(OWN_FOLDER, name))
        return [*names, *(entry for name in own for entry in self._entries_of(name))]

    def read(self, name: str) -> bytes:
        if not (file := self._inside(name)).is_file():  # Reading a pipe would never end.
            raise metadata.damaged(self.path(name), "is not an ordinary file")
        require_memory(file.stat().st_size, self.path(name))
        return file.read_bytes()

    def add(self, subfolder: str, table: bytes) -> tuple[str, bytes]:
        name = unique_table(subfolder)
        self._write(name, table)
        return name, table

    def commit(self, listing: bytes) -> str:
        """All that it lists is on the disk first, so that a power cut cannot reorder the two."""
        draft = self._write(unique_draft(), listing)
        folders = {p for file in self._added for p in file.parents if p.is_relative_to(self._root)}
        for folder in folders:
            _sync_folder(folder)
        self._added.clear()
        draft.replace(self._root / METADATA)
        _sync_folder(draft.parent)
        return METADATA

    def remove(self, name: str) -> None:
        if name.endswith("/"):
            (self._root / name).rmdir()
        else:
            (self._root / name).unlink()

    @contextmanager
    def locked(self, *, exclusive: bool) -> Iterator[None]:
        """The lock ends with the process, so a killed save leaves none. Where folders cannot be
        locked (Windows, some network file systems), a save is still atomic against interruption.
        """
        if exclusive and not self._root.exists():
            self._root.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            with suppress(ImportError, OSError):
                import fcntl

                descriptor = os.open(self._root, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            yield

    def _inside(self, name: str) -> Path:
        file = self._root / name
        if not file.resolve().is_relative_to(self._root.resolve()):
            raise self.leads_outside(name)
        return file

    def _write(self, name: str, content: bytes) -> Path:
        (file := self._inside(name)).parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        self._added.append(file)
        return file


def _sync_folder(path: Path) -> None:
    with ExitStack() as stack, suppress(OSError):  # Not every system can open a folder.
        descriptor = os.open(path, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        os.fsync(descriptor)
