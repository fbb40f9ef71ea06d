"""The stand-ins for CuPy, NVML, the CUDA driver and NVRTC, as modules."""

import enum
import functools
import re
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np

from tests.emulator import creation, launch, memory, routines, sparse, streams, toolchain
from tests.emulator.array import ndarray
from tests.emulator.machine import CUDARuntimeError, Device, active

CUDA_VERSION = 13000

SAME_AS_NUMPY = """bool_ int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 float16 float32
    float64 dtype finfo iinfo floating integer issubdtype inf nan newaxis pi"""


class Status(enum.IntEnum):
    SUCCESS = 0
    NVRTC_ERROR_COMPILATION = 6


OK = Status.SUCCESS


def stand_ins() -> dict[str, ModuleType]:
    """New modules by name, so that a test can break one without harming the next test."""
    modules = {}

    def add(name, **members):
        modules[name] = module = ModuleType(name)
        vars(module).update(members, __spec__=ModuleSpec(name, None))
        parent, _, child = name.rpartition(".")
        if parent in modules:
            setattr(modules[parent], child, module)

    add("cupy", **_cupy())
    add("cupy.linalg", norm=routines.norm)
    add("cupy.cuda", Device=Device, Stream=streams.Stream, get_current_stream=streams.Stream)
    add("cupy.cuda.memory", OutOfMemoryError=memory.OutOfMemoryError)
    add("cupy.cuda.runtime", **_runtime())
    add("cupyx", empty_pinned=streams.empty_pinned)
    add("cupyx.scipy")
    add("cupyx.scipy.sparse", **{name: getattr(sparse, name) for name in sparse.__all__})
    add("pynvml", **_nvml())
    add("cuda.bindings.driver", **_driver())
    add("cuda.bindings.nvrtc", **_nvrtc())
    return modules


@functools.cache
def _cupy():
    pool = SimpleNamespace(  # Freed memory goes straight back to the card.
        used_bytes=lambda: active().current_card.allocated,
        total_bytes=lambda: active().current_card.allocated,
        free_bytes=lambda: 0,
        free_all_blocks=lambda: None,
    )
    return {
        "__version__": "14.0.0+emulated",
        "ndarray": ndarray,
        "RawModule": launch.RawModule,
        "get_default_memory_pool": lambda: pool,
        **{name: getattr(np, name) for name in SAME_AS_NUMPY.split()},
        **{name: getattr(creation, name) for name in creation.__all__},
        **routines.ROUTINES,
    }


def _runtime():
    return {
        "CUDARuntimeError": CUDARuntimeError,
        "deviceSynchronize": lambda: Device().synchronize(),
        "getDevice": lambda: Device().id,
        "getDeviceCount": lambda: len(active().cards),
        "memGetInfo": lambda: Device().mem_info,
        "runtimeGetVersion": lambda: CUDA_VERSION,
    }


class NVMLError(Exception):
    pass


def _nvml():
    def by_uuid(uuid):
        for card in active().cards:
            if uuid == f"GPU-{card.uuid}":
                return card
        raise NVMLError("Not Found")

    return {
        "NVMLError": NVMLError,
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: "emulated",
        "nvmlDeviceGetHandleByUUID": by_uuid,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(free=card.free, total=card.memory),
    }


def _driver():
    return {
        "CUdevice_attribute": SimpleNamespace(
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR=0,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR=1,
        ),
        "cuInit": lambda flags: (OK,),
        "cuDriverGetVersion": lambda: (OK, CUDA_VERSION),
        "cuDeviceGetCount": lambda: (OK, len(active().cards)),
        "cuDeviceGet": lambda index: (OK, active().cards[index]),
        "cuDeviceGetAttribute": lambda part, card: (OK, card.capability[part]),
        "cuDeviceGetName": lambda size, card: (OK, f"{card.name}\0".encode().ljust(size)),
        "cuDeviceGetUuid": lambda card: (OK, card.uuid),
        "cuDeviceTotalMem": lambda card: (OK, card.memory),
    }


def _nvrtc():
    """NVRTC's calls over g++. The "cubin" is a shared library."""

    def create(source, name, count, headers, header_names):
        files = dict(zip(map(bytes.decode, header_names), headers, strict=True))
        files[name.decode()] = source
        return OK, SimpleNamespace(name=name.decode(), files=files, log=b"", image=b"")

    def build(program, count, options):
        options = [option.decode() for option in options]
        defines = [option for option in options if option.startswith("-D")]
        defines.append("-D__CUDA_ARCH__={}0".format(*re.findall(r"=sm_(\d+)", " ".join(options))))
        try:
            program.image = toolchain.build_kernels(program.name, program.files, defines)
        except toolchain.BuildError as error:
            program.log = str(error).encode()
            return (Status.NVRTC_ERROR_COMPILATION,)
        return (OK,)

    def fill(buffer, content):
        buffer[:] = content
        return (OK,)

    return {
        "nvrtcVersion": lambda: (OK, CUDA_VERSION // 1000, 0),
        "nvrtcGetSupportedArchs": lambda: (OK, [75, 80, 86, 87, 89, 90, 100, 120]),
        "nvrtcCreateProgram": create,
        "nvrtcCompileProgram": build,
        "nvrtcGetProgramLogSize": lambda program: (OK, len(program.log)),
        "nvrtcGetProgramLog": lambda program, buffer: fill(buffer, program.log),
        "nvrtcGetCUBINSize": lambda program: (OK, len(program.image)),
        "nvrtcGetCUBIN": lambda program, buffer: fill(buffer, program.image),
        "nvrtcDestroyProgram": lambda program: (OK,),
    }
