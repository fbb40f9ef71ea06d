"""Builds kernel files, and the runtime that they call, into shared libraries with g++."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.compiling import in_turn

NATIVE = Path(__file__).parent / "native"

_FLAGS = ("-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv")
_RUNTIME_FLAGS = (
    "-O3",
    "-fno-semantic-interposition",
    # Both protections mistake a change of stack for an attack.
    "-U_FORTIFY_SOURCE",
    *(["-fcf-protection=none"] if platform.machine() == "x86_64" else []),
)
_KERNEL_FLAGS = (
    "-O1",
    "-fno-exceptions",
    "-fno-math-errno",
    # Each library must keep its own static shared memory, whatever other files call theirs.
    "-fvisibility=hidden",
    "-fno-gnu-unique",
    "-fsanitize=alignment,bounds",
    "-fno-sanitize-recover=all",
    "-Werror=return-type",
    "-fmax-errors=5",
    "-D__global__=",
    "-D__launch_bounds__(...)=",
)

_BOUNDS = r"__launch_bounds__\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
_KERNEL = re.compile(rf"__global__\s+(?:void\s+|{_BOUNDS}\s*)+(\w+)\s*\(")


class BuildError(Exception):
    """g++ failed. The message is its output."""


def available() -> bool:
    """Whether kernels can be emulated here. That takes g++, on Linux."""
    return platform.system() == "Linux" and shutil.which("g++") is not None


@functools.cache
def build_directory() -> Path:
    """The folder for what this version of the emulator builds."""
    files = [*sorted(NATIVE.iterdir()), Path(__file__)]
    version = _digest(_gxx("--version"), platform.machine(), *(f.read_text() for f in files))
    directory = Path(__file__).resolve().parents[2] / "build" / "emulator" / version
    directory.mkdir(parents=True, exist_ok=True)
    return directory


@functools.cache
def runtime() -> ctypes.PyDLL:
    """The scheduler. Calls keep Python's global lock, because its state is global too."""
    portable = ["-DEMULATOR_PORTABLE_FIBERS"] if os.environ.get("EMULATOR_PORTABLE_FIBERS") else []
    path = build_directory() / ("runtime-portable.so" if portable else "runtime.so")
    with in_turn(path.name):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                sources = NATIVE.glob("*.cpp")
                _gxx(
                    *_FLAGS,
                    *_RUNTIME_FLAGS,
                    *portable,
                    "-shared",
                    *sources,
                    "-o",
                    "out",
                    cwd=folder,
                )
                Path(folder, "out").replace(path)
    library = ctypes.PyDLL(str(path), mode=ctypes.RTLD_GLOBAL)
    library.emulator_launch.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_uint] * 5
    library.emulator_launch.restype = ctypes.c_char_p
    return library


def build_kernels(name: str, files: dict[str, bytes], defines: list[str]) -> bytes:
    """The shared library for file `name`, which is one of `files` and may include the others."""
    with tempfile.TemporaryDirectory(dir=build_directory()) as folder:
        for file, text in files.items():
            Path(folder, file).write_bytes(text)
        language = ("-x", "c++", "-include", NATIVE / "cuda.h", *defines)
        # Keyed on the expanded source, a file is rebuilt only when something that it uses changes.
        expanded = _gxx(*_FLAGS, *language, "-E", name, cwd=folder)
        path = build_directory() / f"{Path(name).stem}-{_digest(expanded)}.so"
        with in_turn(path.name):
            if not path.exists():
                Path(folder, "unit.cpp").write_text(_with_exports(name, expanded))
                _gxx(*_FLAGS, *_KERNEL_FLAGS, *language, "-c", "unit.cpp", cwd=folder)
                # Linked apart, so that the sanitizer's checks call our runtime and not libubsan.
                _gxx("-shared", "unit.o", "-o", "out", cwd=folder)
                Path(folder, "out").replace(path)  # Atomic, for a process that did not wait.
    return path.read_bytes()


def _with_exports(name: str, expanded: str) -> str:
    code = re.sub(r"^#.*$", "", expanded, flags=re.MULTILINE)
    kernels = {kernel: bounds for bounds, kernel in _KERNEL.findall(code)}
    exports = [f"EXPORT_KERNEL({kernel}, {bounds})" for kernel, bounds in kernels.items()]
    return "\n".join([f'#include "{name}"', f'#include "{NATIVE / "exports.h"}"', *exports, ""])


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:20]


def _gxx(*arguments: object, cwd: str | None = None) -> str:
    command = ["g++", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(done.stderr)
    return done.stdout
