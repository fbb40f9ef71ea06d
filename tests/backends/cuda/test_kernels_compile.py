"""Every kernel, for every functor, builds with NVRTC for six architectures and spills nothing."""

import pytest

from bench.gpu_check import kernel_names
from gpukm import divergences
from gpukm.backends.cuda import compiler
from gpukm.backends.cuda.kernels import FUNCTORS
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
}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("file", FILES)
def test_compiles_without_spills_or_warnings(nvrtc, monkeypatch, request, file, architecture):
    monkeypatch.setenv("GPUKM_CACHE_DIR", str(request.config.rootpath / "build" / "cubins"))
    for defines in [(f"DIVERGENCE={name}",) for name in VARIANTS.get(file, ())] or [()]:
        cubin = compiler.compile_kernels(file, defines, architecture)
        assert cubin.path.read_bytes().startswith(b"\x7fELF")
        assert cubin.spilled_bytes == 0, cubin.log
        assert "warning" not in cubin.log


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
