"""Compiles the kernels with NVRTC, and keeps the cubins on disk.

CuPy's own compiler flushes subnormals to zero and cannot target sm_90a, so it only loads the
result. Nothing here needs a GPU or a driver.
"""

import functools
import hashlib
import importlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpukm.errors import DeviceError

# Kernels call fma where they want it. Contracting other expressions would make float64 results
# differ from NumPy's in the last bit. Line numbers are for compute-sanitizer and the profiler.
# Some releases of NVRTC take a generic lambda for host code, unless device code is the default.
_OPTIONS = (
    "-std=c++17",
    "-default-device",
    "--fmad=false",
    "--ftz=false",
    "-lineinfo",
    "--ptxas-options=-v",
)


class CompileError(DeviceError):
    """NVRTC rejected a kernel. The message holds its log."""


@dataclass(frozen=True)
class Cubin:
    """One compiled file, and what the compiler said about it."""

    path: Path
    log: str

    @property
    def spilled_bytes(self) -> int:
        """The size of the register spills, stores and loads, over all the file's functions."""
        return sum(map(int, re.findall(r"(\d+) bytes spill", self.log)))


def compile_kernels(file: str, defines: Sequence[str], architecture: str) -> Cubin:
    """Compile `file` for an architecture such as "sm_80", unless the cache has it.

    `file` is a name in `source_directory()`, or an absolute path; either can include the headers
    of that directory. Each of `defines` is "NAME" or "NAME=value".
    """
    path = source_directory() / file
    source = path.read_bytes()
    options = [*_OPTIONS, f"-arch={architecture}", *(f"-D{define}" for define in defines)]
    if nvrtc_version() >= (12, 9):
        options.append("--no-cache")  # A hit in NVRTC's own cache would skip ptxas and its log.
    name = (
        f"{path.stem}-{architecture}-{_digest(sources_digest(), source, options, nvrtc_version())}"
    )

    if cached := _load(cache_directory() / "kernels", name):
        return cached
    image, log = _run_nvrtc(path.name, source, options)
    try:
        return _store(cache_directory() / "kernels", name, image, log)
    except OSError:
        return _store(Path(_scratch_directory().name), name, image, log)


def architecture_of(capability: tuple[int, int]) -> str:
    """The target that gives a card of this compute capability all the instructions we use."""
    major, minor = capability
    return "sm_90a" if capability == (9, 0) else f"sm_{major}{minor}"


def source_directory() -> Path:
    """Where the .cu and .cuh files are: inside an installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    installed = package / "kernels_cuda"
    return installed if installed.is_dir() else package.parent / "kernels_cuda"


def sources_digest() -> str:
    """A hash that changes whenever any kernel or header does."""
    return _digest(_sources())


def cache_directory() -> Path:
    """Where gpukm keeps what it can rebuild. The folder may be missing or read-only."""
    if chosen := os.environ.get("GPUKM_CACHE_DIR"):
        return Path(chosen)
    if caches := os.environ.get("XDG_CACHE_HOME"):
        return Path(caches) / "gpukm"
    try:
        return Path.home() / ".cache" / "gpukm"
    except RuntimeError:  # A container's user can have no home.
        return Path(_scratch_directory().name)


def nvrtc_version() -> tuple[int, int]:
    """NVRTC's major and minor version."""
    major, minor = _call("nvrtcVersion")
    return major, minor


def can_target(capability: tuple[int, int]) -> bool:
    """Whether the installed NVRTC knows cards of this compute capability."""
    major, minor = capability
    (known,) = _call("nvrtcGetSupportedArchs")
    return 10 * major + minor in known


@functools.cache
def _sources() -> Mapping[str, bytes]:
    paths = sorted(source_directory().iterdir())
    return {path.name: path.read_bytes() for path in paths if path.suffix in (".cu", ".cuh")}


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _nvrtc() -> Any:
    return importlib.import_module("cuda.bindings.nvrtc")


def _call(function: str, *args: object) -> list[Any]:
    status, *results = getattr(_nvrtc(), function)(*args)
    if status:
        raise CompileError(f"{function} failed with {status.name}.")
    return list(results)


def _run_nvrtc(name: str, source: bytes, options: Sequence[str]) -> tuple[bytes, str]:
    headers = {file.encode(): text for file, text in _sources().items() if file.endswith(".cuh")}
    (program,) = _call(
        "nvrtcCreateProgram", source, name.encode(), len(headers), [*headers.values()], [*headers]
    )
    try:
        encoded = [option.encode() for option in options]
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(encoded), encoded)
        log = _read(program, "nvrtcGetProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(
                f"NVRTC could not compile {name} with {' '.join(options)} ({status.name}):\n{log}"
            )
        return _read(program, "nvrtcGetCUBIN"), log
    finally:
        _call("nvrtcDestroyProgram", program)


def _read(program: object, getter: str) -> bytes:
    (size,) = _call(f"{getter}Size", program)
    buffer = bytearray(size)
    _call(getter, program, buffer)
    return bytes(buffer)


def _load(directory: Path, name: str) -> Cubin | None:
    path = directory / f"{name}.cubin"
    try:
        log = path.with_suffix(".log").read_text(encoding="utf-8")
    except OSError:
        return None
    return Cubin(path, log) if os.access(path, os.R_OK) else None


def _store(directory: Path, name: str, image: bytes, log: str) -> Cubin:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}.cubin"
    _write_atomically(path.with_suffix(".log"), log.encode())
    _write_atomically(path, image)
    return Cubin(path, log)


def _write_atomically(path: Path, content: bytes) -> None:
    """Processes that compile at once, or a crash, never leave part of a file under its name."""
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@functools.cache
def _scratch_directory() -> "tempfile.TemporaryDirectory[str]":
    """Stands in for an unwritable cache until the process ends: CuPy loads cubins by path."""
    return tempfile.TemporaryDirectory(prefix="gpukm-", ignore_cleanup_errors=True)
