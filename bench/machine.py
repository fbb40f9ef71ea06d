"""What the figures were measured on."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    *("gpukm", "numpy", "numba", "scikit-learn", "faiss-cpu", "superkmeans", "pyspark"),
    *("k-means-constrained", "kmedoids", "tslearn", "dtaidistance", "sib-clustering"),
)
_VECTORS = {"avx2": "AVX2", "avx512f": "AVX-512", "avx512_vnni": "VNNI", "avx_vnni": "VNNI"}


def describe_machine() -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    name = _processor("model name") or platform.processor() or platform.machine()
    vectors = dict.fromkeys(label for flag, label in _VECTORS.items() if flag in processor_flags())
    versions = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    hardware = f"{cores} cores of {name}" + (f" ({', '.join(vectors)})" if vectors else "")
    return {"hardware": hardware, "software": ", ".join(versions)}


def processor_flags() -> set[str]:
    return set(_processor("flags").split())


def _processor(field: str) -> str:
    with suppress(OSError, IndexError):
        return re.findall(rf"^{field}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]
    return ""
