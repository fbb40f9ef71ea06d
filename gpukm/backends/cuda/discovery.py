"""Finds the GPUs, or says why there are none. It creates no CUDA context.

CUDA lists the cards, because it alone honours CUDA_VISIBLE_DEVICES. NVML tells their free memory,
because CUDA would need a context on each card (a second, and hundreds of megabytes) to tell it.
"""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from gpukm.backends.cuda import compiler
from gpukm.errors import DeviceError

MINIMUM_CAPABILITY = (7, 5)

_INSTALL = (
    'Install the GPU libraries with `pip install ".[cuda12]"` or `pip install ".[cuda13]"`, '
    "whichever CUDA version `nvidia-smi` shows."
)
_NO_DRIVER = (
    "No NVIDIA driver was found. Install one; or, in a container, start it with `--gpus all`."
)
_RESTART_DRIVER = (
    "The NVIDIA driver's library does not match its kernel module. Reboot if the driver was just "
    "updated; in a container, check that the image brings no driver of its own."
)
_START_FAILURES = {
    "CUDA_ERROR_STUB_LIBRARY": _NO_DRIVER,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": _RESTART_DRIVER,
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": _RESTART_DRIVER,
    "CUDA_ERROR_NOT_INITIALIZED": (
        "CUDA cannot start, as happens in a process forked from one that had already used it. "
        'Start worker processes with the "spawn" or "forkserver" method.'
    ),
}


@dataclass(frozen=True)
class CardInfo:
    """One GPU. `index` is CUDA's number for it, and `problem` says why it cannot be used.

    Memory is in bytes. Where NVML cannot tell (some MIG and WSL set-ups), all of it counts as free.
    """

    index: int
    name: str
    uuid: str
    capability: tuple[int, int]
    total_memory: int
    free_memory: int
    problem: str | None


def find_cards() -> list[CardInfo]:
    """Every card that CUDA shows, usable or not. Raises DeviceError if there is none."""
    cards = _survey()
    if isinstance(cards, str):
        raise DeviceError(cards)
    return [replace(card, free_memory=_free_memory(card)) for card in cards]


def pick_card(index: int | None = None) -> CardInfo:
    """Card `index`, or else the usable card with the most free memory. Raises DeviceError.

    Only `find_cards` fills in the free memory, since NVML is slow to ask.
    """
    if isinstance(cards := _survey(), str):
        raise DeviceError(cards)
    if index is not None:
        if not 0 <= index < len(cards):
            shown = ", ".join(f"{card.index} ({card.name})" for card in cards)
            raise DeviceError(f"There is no GPU {index}. CUDA shows: {shown}.")
        cards = (cards[index],)
    usable = [card for card in cards if card.problem is None]
    if not usable:
        raise DeviceError(
            " ".join(f"GPU {c.index} ({c.name}) cannot be used: {c.problem}" for c in cards)
        )
    return usable[0] if len(usable) == 1 else max(usable, key=_free_memory)


def versions() -> dict[str, str]:
    """The version of each part of the GPU stack, or "not found". Never raises."""
    probes: dict[str, Callable[[], str]] = {
        "NVIDIA driver": lambda: _nvml().nvmlSystemGetDriverVersion(),
        "CUDA (driver)": lambda: _dotted(_ask("cuDriverGetVersion")),
        "CUDA (CuPy)": lambda: _dotted(_require("cupy").cuda.runtime.runtimeGetVersion()),
        "CuPy": lambda: _require("cupy").__version__,
        "cuda-bindings": lambda: _require("cuda.bindings").__version__,
        "NVRTC": lambda: "{}.{}".format(*compiler.nvrtc_version()),
    }
    found = dict.fromkeys(probes, "not found")
    for part, probe in probes.items():
        with contextlib.suppress(Exception):  # A report on a broken stack must not itself break.
            found[part] = probe()
    return found


def forget() -> None:
    """Make the next question look at the machine again."""
    _survey.cache_clear()
    _nvml.cache_clear()


# A forked child inherits the answer but not the use of the cards.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget)


@functools.cache
def _survey() -> tuple[CardInfo, ...] | str:
    """The cards, or the reason that there are none. Neither changes while a process runs."""
    try:
        count = _start_driver()  # First, so that a machine without a GPU never imports CuPy.
        _check_libraries()
        return tuple(_describe(index) for index in range(count))
    except DeviceError as error:
        return str(error)


def _start_driver() -> int:
    """Initialise CUDA, and count the cards."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not visible.strip():
        raise DeviceError("CUDA_VISIBLE_DEVICES is empty, which hides every GPU. Unset it.")
    driver = _require("cuda.bindings.driver")
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise DeviceError(_NO_DRIVER) from error
    if status and status.name != "CUDA_ERROR_NO_DEVICE":
        unknown = f"CUDA cannot start ({status.name}). Check that `nvidia-smi` works."
        raise DeviceError(_START_FAILURES.get(status.name, unknown))
    count: int = 0 if status else _ask("cuDeviceGetCount")
    if count:
        return count
    if visible is not None:
        raise DeviceError(f"CUDA_VISIBLE_DEVICES={visible} names no GPU. Correct it, or unset it.")
    raise DeviceError("The NVIDIA driver shows no GPU. Check that `nvidia-smi` lists one.")


def _check_libraries() -> None:
    runtime = _require("cupy").cuda.runtime.runtimeGetVersion()
    _require("pynvml")
    try:
        nvrtc_major, _ = compiler.nvrtc_version()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(f"NVRTC, the kernel compiler, cannot be loaded. {_INSTALL}") from error

    # Within a major release, a driver runs the cubins of every minor one.
    needed = max(runtime // 1000, nvrtc_major)
    supported = _ask("cuDriverGetVersion")
    if supported // 1000 < needed:
        other = ', or install ".[cuda12]" in their place' if supported // 1000 == 12 else ""
        raise DeviceError(
            f"The NVIDIA driver is too old: it supports CUDA {_dotted(supported)}, and the "
            f"installed libraries need CUDA {needed}. Update the driver{other}."
        )


def _describe(index: int) -> CardInfo:
    driver = _require("cuda.bindings.driver")
    device = _ask("cuDeviceGet", index)

    def attribute(name: str) -> Any:
        code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _ask("cuDeviceGetAttribute", code, device)

    capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
    # CuPy cuts a UUID at its first zero byte. In CUDA 12, only _v2 tells MIG instances apart.
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(driver, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    memory = _ask("cuDeviceTotalMem", device)
    return CardInfo(
        index=index,
        name=_ask("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace"),
        uuid=f"GPU-{UUID(bytes=bytes(_ask(get_uuid, device).bytes))}",
        capability=capability,
        total_memory=memory,
        free_memory=memory,
        problem=_problem(capability),
    )


def _problem(capability: tuple[int, int]) -> str | None:
    has = "its compute capability is {}.{}".format(*capability)
    if capability < MINIMUM_CAPABILITY:
        return "{}, and gpukm needs {}.{} or later.".format(has, *MINIMUM_CAPABILITY)
    if not compiler.can_target(capability):
        return f"{has}, which the installed NVRTC does not know. Upgrade the GPU libraries."
    return None


def _free_memory(card: CardInfo) -> int:
    failure = _require("pynvml").NVMLError
    # NVML files a MIG instance under another prefix.
    for uuid in (card.uuid, card.uuid.replace("GPU-", "MIG-")):
        with contextlib.suppress(failure):
            nvml = _nvml()
            free: int = nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByUUID(uuid)).free
            return min(free, card.total_memory)
    return card.total_memory


@functools.cache
def _nvml() -> Any:
    """NVML, started once and left running: starting it takes longer than a small fit."""
    nvml = _require("pynvml")
    nvml.nvmlInit()
    return nvml


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DeviceError(f"`{module}` cannot be imported ({error}). {_INSTALL}") from error


def _ask(function: str, *args: object) -> Any:
    status, answer = getattr(_require("cuda.bindings.driver"), function)(*args)
    if status:
        raise DeviceError(f"{function} failed with {status.name}. Check that `nvidia-smi` works.")
    return answer


def _dotted(cuda_version: int) -> str:
    return f"{cuda_version // 1000}.{cuda_version % 1000 // 10}"
