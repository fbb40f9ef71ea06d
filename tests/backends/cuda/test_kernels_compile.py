"""Every kernel builds with NVRTC for six architectures and spills nothing. Functors take turns."""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from bench.gpu_check import kernel_names
from gpukm import divergences
from gpukm.backends.cuda import compiler, tiling
from gpukm.backends.cuda.assigning import hopper_defines
from gpukm.backends.cuda.launcher import FUNCTORS
from gpukm.divergences import base

ARCHITECTURES = "sm_75", "sm_80", "sm_89", "sm_90a", "sm_100", "sm_120"
FILES = sorted(path.name for path in compiler.source_directory().glob("*.cu"))

# Most kernels need a functor only for its gradient, or to tell L1. The rest is shared.
WITH_GRADIENTS = "SquaredEuclidean", "KullbackLeibler", "GeneralizedI", "ItakuraSaito", "Logistic"
VARIANTS = {
    "assign_direct.cu": tuple(FUNCTORS.values()),
    "paired_costs.cu": tuple(FUNCTORS.values()),
    "assign_scan.cu": (*WITH_GRADIENTS, "L1"),
    "screen_trials.cu": (*WITH_GRADIENTS, "L1"),
    "sparse_paired.cu": tuple(FUNCTORS.values()),
    "sparse_scores.cu": (*WITH_GRADIENTS, "L1"),
    "gradient_sums.cu": WITH_GRADIENTS,
    "pack_rows.cu": WITH_GRADIENTS,
    "survey.cu": WITH_GRADIENTS,
    "recheck.cu": WITH_GRADIENTS,
    "pack_centres.cu": (*WITH_GRADIENTS, "L1"),
    "update_centres.cu": tuple(FUNCTORS.values()),
    "review_centres.cu": tuple(FUNCTORS.values()),
    "seed_gains.cu": tuple(FUNCTORS.values()),
    "take_nearer.cu": tuple(FUNCTORS.values()),
}
OLDEST_NVRTC = Path(sys.prefix) / "nvrtc-12.8"
HOPPER_MEMORY = 227 * 1024


def variants(file, architecture):
    if file == "assign_hopper.cu":
        shapes = product(tiling.HOPPER, (2, 13, 17, 34, 97)) if architecture == "sm_90a" else ()
        return [hopper_defines(t, tiling.rings(t, width, HOPPER_MEMORY)[0]) for t, width in shapes]
    if file == "assign_narrow.cu":
        pairs = zip(WITH_GRADIENTS, (3, 2, 4, 3, 4), strict=True)
        return [(f"DIVERGENCE={name}", f"WIDTH={width}") for name, width in pairs]
    return [(f"DIVERGENCE={name}",) for name in VARIANTS.get(file, ())] or [()]


@pytest.mark.parametrize(
    ("file", "architecture"), [pair for pair in product(FILES, ARCHITECTURES) if variants(*pair)]
)
def test_compiles_without_spills_or_warnings(nvrtc, monkeypatch, request, file, architecture):
    monkeypatch.setenv("GPUKM_CACHE_DIR", str(request.config.rootpath / "build" / "cubins"))
    every, turn = variants(file, architecture), ARCHITECTURES.index(architecture)
    for defines in every if file == "assign_hopper.cu" else every[turn % 3 :: 3] or every[:1]:
        cubin = compiler.compile_kernels(file, defines, architecture)
        assert cubin.path.read_bytes().startswith(b"\x7fELF")
        assert cubin.spilled_bytes == 0, cubin.log
        assert "warning" not in cubin.log
        assert "serialized" not in cubin.log  # What ptxas says when wgmma cannot overlap.


def test_the_oldest_nvrtc_accepts_every_file(tmp_path):
    if not (libraries := sorted(OLDEST_NVRTC.glob("nvidia/*/lib/libnvrtc.so.*"))):
        pytest.skip("the oldest compiler is missing; `make test` installs it")
    jobs = [(file, variants(file, "sm_90a")[0]) for file in FILES]
    script = f"""
from gpukm.backends.cuda import compiler
assert compiler.nvrtc_version() == (12, 8)
for file, defines in {jobs}:
    compiler.compile_kernels(file, defines, "compute_90a")
"""
    paths = {"PYTHONPATH": OLDEST_NVRTC, "LD_PRELOAD": libraries[0], "GPUKM_CACHE_DIR": tmp_path}
    env = os.environ | paths | {"LD_LIBRARY_PATH": libraries[0].parent}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()


def test_every_built_in_divergence_has_a_functor():
    built_in = {
        name
        for name in divergences.names()
        if base._REGISTER[base.canonical(name)].__module__.startswith("gpukm.")
    }
    assert built_in == set(FUNCTORS)


def test_the_sanitizer_is_told_to_watch_every_kernel():
    sources = "".join((compiler.source_directory() / file).read_text() for file in FILES)
    names = set(kernel_names()) - {"__launch_bounds__"}
    assert len(names) == sources.count("__global__")
