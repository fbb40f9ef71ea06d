"""A saved model's folder, on any file system that Spark has."""

from contextlib import closing
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from gpukm.persistence import tables
from gpukm.persistence.folder import METADATA, Folder, unique_draft, unique_table
from gpukm.spark.cluster import is_connect


def folder_at(session: SparkSession, path: str) -> Folder:
    return (ConnectFolder if is_connect(session) else HadoopFolder)(session, path)


class HadoopFolder(Folder):
    """Through the driver's JVM, with the session's settings and credentials."""

    def __init__(self, session: SparkSession, root: str) -> None:
        super().__init__(root)
        self._java = session._jvm.org.apache
        settings = session._jsparkSession.sessionState().newHadoopConf()
        self._system = self._java.hadoop.fs.Path(root).getFileSystem(settings)
        # The checksum files that Hadoop adds would go stale when Python saves over the model.
        if self._system.getScheme() == "file":
            self._system = self._java.hadoop.fs.FileSystem.getLocal(settings).getRawFileSystem()

    def _at(self, name: str) -> Any:
        return self._java.hadoop.fs.Path(self.path(name))

    def entries(self) -> list[str] | None:
        if not self._system.exists(root := self._at("")):
            return None
        return self._inside("") if self._system.getFileStatus(root).isDirectory() else [""]

    def _inside(self, folder: str) -> list[str]:
        found = []
        for status in self._system.listStatus(self._at(folder)):
            name = folder + status.getPath().getName()
            # Only a model's own folders are entered, since a wrong path may hold a whole table.
            entered = status.isDirectory() and name.split("/")[0] in (
                "metadata",
                "centers",
                "arrays",
            )
            found += [
                name + "/" * status.isDirectory(),
                *(self._inside(f"{name}/") if entered else ()),
            ]
        return found

    def read(self, name: str) -> bytes:
        with closing(self._system.open(self._at(name))) as stream:
            return bytes(self._java.commons.io.IOUtils.toByteArray(stream))

    def add(self, subfolder: str, table: bytes) -> tuple[str, bytes]:
        return self._write(unique_table(subfolder), table), table

    def commit(self, listing: bytes) -> str:
        draft = self._write(unique_draft(), listing)
        if self._system.exists(self._at(METADATA)):
            # Few systems rename over a file. A reader takes this name if the usual one is absent.
            draft = self._rename(draft, draft.replace("/.gpukm-", "/part-"))
            self.remove(METADATA)
        return self._rename(draft, METADATA)

    def remove(self, name: str) -> None:
        self._system.delete(self._at(name), False)

    def _write(self, name: str, content: bytes) -> str:
        with closing(self._system.create(self._at(name), False)) as stream:
            stream.write(content)
        return name

    def _rename(self, old: str, new: str) -> str:
        if not self._system.rename(self._at(old), self._at(new)):
            raise OSError(f"Cannot rename {self.path(old)} to {self.path(new)}.")
        return new


class ConnectFolder(Folder):
    """A Connect client has no file system, only Spark's readers and writers."""

    def __init__(self, session: SparkSession, root: str) -> None:
        super().__init__(root)
        self._session = session

    def _files(self, name: str) -> DataFrame:
        literal = "".join(f"\\{c}" if c in "\\{}[]*?" else c for c in self.path(name).rstrip("/"))
        return self._session.read.load(literal, "binaryFile", recursiveFileLookup=True)

    def entries(self) -> list[str] | None:
        try:
            paths = [unquote(path) for path in self._files("").inputFiles()]
        except AnalysisException as error:
            if "PATH_NOT_FOUND" in str(error):
                return None
            raise
        return [self._relative(path) for path in paths]

    def _relative(self, path: str) -> str:
        """Spark gives paths in full, and the root may be relative. Only its last part is known."""
        last = "/" + self.root.rstrip("/").rpartition("/")[2]
        for subfolder in ("metadata", "centers", "arrays"):
            if (place := path.rfind(f"{last}/{subfolder}/")) >= 0:
                return path[place + len(last) + 1 :]
        return "" if path.endswith(last) else path.rpartition(f"{last}/")[2]

    def read(self, name: str) -> bytes:
        return b"".join(row["content"] for row in self._files(name).select("content").collect())

    def add(self, subfolder: str, table: bytes) -> tuple[str, bytes]:
        name = self._append(subfolder, tables.read(table), "parquet")
        return name, self.read(name)

    def commit(self, listing: bytes) -> str:
        return self._append("metadata", pa.table({"value": [listing.decode().rstrip()]}), "text")

    def remove(self, name: str) -> None:
        delete_on_server(self.path(name))

    def _append(self, subfolder: str, table: pa.Table, kind: str) -> str:
        before = set(self.entries() or ())
        writer = self._session.createDataFrame(table).coalesce(1).write
        writer.save(self.path(subfolder), kind, "append", compression="none", maxRecordsPerFile=0)
        [name] = set(self.entries() or ()) - before
        return name


def delete_on_server(path: str) -> None:
    from pyspark.ml.connect.readwrite import RemoteMLWriter

    RemoteMLWriter.handleOverwrite(path, True)
