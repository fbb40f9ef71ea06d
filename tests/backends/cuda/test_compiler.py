"""The real NVRTC, which needs no GPU."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpukm.backends.cuda import compiler
from tests.emulator.probes import PIPELINE, WRAPPERS

pytest.importorskip("cuda.bindings.nvrtc")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUKM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "small.cu"
    path.write_text('extern "C" __global__ void small(int* out) { *out = VALUE; }')
    return path


def build(source, value=1, architecture="sm_80"):
    return compiler.compile_kernels(str(source), (f"VALUE={value}",), architecture)


@pytest.mark.parametrize("capability", [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (12, 0)])
def test_every_wrapper_compiles(capability):
    architecture = compiler.architecture_of(capability)
    cubin = compiler.compile_kernels(WRAPPERS, (), architecture)
    assert cubin.path.read_bytes().startswith(b"\x7fELF")
    assert f"'multiply' for '{architecture}'" in cubin.log
    assert "warning" not in cubin.log
    assert cubin.spilled_bytes == 0


def test_a_probe_uses_every_wrapper_and_no_other_file_has_ptx():
    probes = {"hopper_ptx.cuh": PIPELINE, "ptx.cuh": WRAPPERS}
    for header, probe in probes.items():
        text = (compiler.source_directory() / header).read_text()
        wrappers = re.findall(r"__forceinline__ [\w ]+ (\w+)\(", text)
        assert wrappers
        assert [name for name in wrappers if name not in Path(probe).read_text()] == []
    sources = compiler.source_directory().glob("*.cu*")
    assert {path.name for path in sources if re.search(r"\basm\b", path.read_text())} == {*probes}


def test_spills_are_reported_also_from_the_cache(source):
    source.write_text("""
        extern "C" __global__ void __launch_bounds__(1024, 2) greedy(volatile float* x) {
            float held[64];
            #pragma unroll
            for (int i = 0; i < 64; ++i) held[i] = x[i];
            #pragma unroll
            for (int i = 0; i < 64; ++i) x[i] = held[63 - i];
        }""")
    assert build(source).spilled_bytes == build(source).spilled_bytes > 0


def test_a_product_and_a_sum_are_not_fused(source):
    def image(expression):
        source.write_text(f'extern "C" __global__ void k(double* x) {{ x[0] = {expression}; }}')
        return build(source).path.read_bytes()

    assert image("x[1] * x[2] + x[3]") != image("fma(x[1], x[2], x[3])")


def test_an_error_carries_the_log_and_is_not_cached(source, cache):
    with pytest.raises(compiler.CompileError, match=r'small.cu\(1\).*"nonsense" is undefined'):
        build(source, "nonsense")
    assert not cache.exists()


def test_the_second_compilation_comes_from_the_cache(source, monkeypatch):
    first = build(source)
    monkeypatch.delattr(compiler, "_run_nvrtc")
    assert build(source) == first


def test_whatever_changes_the_code_changes_the_key(source, monkeypatch):
    cubins = [build(source), build(source, value=2), build(source, architecture="sm_89")]
    source.write_text(source.read_text().replace("= VALUE", "= -VALUE"))
    cubins.append(build(source))
    with_new_header = {**compiler._sources(), "new.cuh": b""}
    monkeypatch.setattr(compiler, "_sources", lambda: with_new_header)
    cubins.append(build(source))
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: (12, 0))
    cubins.append(build(source))
    assert len({cubin.path for cubin in cubins}) == len(cubins)


def test_compiling_at_once_leaves_one_whole_entry(source, cache):
    with ThreadPoolExecutor(3) as pool:
        (path,) = {cubin.path for cubin in pool.map(build, [source] * 3)}
    assert set((cache / "kernels").iterdir()) == {path, path.with_suffix(".log")}


def test_an_unwritable_cache_does_not_stop_compilation(source, cache):
    cache.write_text("a file, so that not even root can make a folder here")
    assert build(source).path.read_bytes().startswith(b"\x7fELF")


def test_the_cache_follows_the_environment(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert compiler.cache_directory() == cache
    monkeypatch.delenv("GPUKM_CACHE_DIR")
    assert compiler.cache_directory() == tmp_path / "gpukm"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert compiler.cache_directory() == Path.home() / ".cache" / "gpukm"


def test_an_installed_package_uses_its_own_sources(tmp_path, monkeypatch):
    (tmp_path / "gpukm/kernels_cuda").mkdir(parents=True)
    monkeypatch.setattr(compiler, "__file__", str(tmp_path / "gpukm/backends/cuda/compiler.py"))
    assert compiler.source_directory() == tmp_path / "gpukm/kernels_cuda"
