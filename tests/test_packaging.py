"""What a user installs works away from the checkout, and holds the kernel sources."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["build", "hatchling", "pip"])),
    reason="building needs the dev extra: pip install '.[dev]'",
)

USER_SCRIPT = """
import json, gpukm
from gpukm.backends.cuda import compiler

model = gpukm.GeneralizedKMeans(2, random_state=0, device="numpy")
model.fit([[0, 0], [1, 1], [9, 8], [8, 9]])
print(json.dumps({
    "package": gpukm.__file__,
    "kernels": str(compiler.source_directory()),
    "centers": sorted(model.cluster_centers_.tolist()),
}))
"""


def run(*command, cwd, **variables):
    # A git hook exports GIT_DIR and the like, which would point these commands at the checkout.
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.cu*")}


def built_wheel(project):
    # With no option, `build` makes the wheel from the sdist, which tests both.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    [wheel] = project.glob("dist/*.whl")
    return str(wheel)


def git_url(project):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in ["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]:
        run("git", *arguments, cwd=project, **isolated)
    return f"git+{project.as_uri()}"


@pytest.fixture
def project(tmp_path):
    """A copy of the working tree, so that what is tested includes changes not yet committed."""
    copy = tmp_path / "project"
    for name in "gpukm", "kernels_cuda":
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_fits_and_finds_its_kernels(source, project, tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", site]
    run(*pip, source(project), cwd=tmp_path)
    shutil.rmtree(project)

    found = json.loads(run(sys.executable, "-c", USER_SCRIPT, cwd=tmp_path, PYTHONPATH=str(site)))
    assert Path(found["package"]).is_relative_to(site)
    assert found["centers"] == [[0.5, 0.5], [8.5, 8.5]]
    assert Path(found["kernels"]) == site / "gpukm" / "kernels_cuda"
    assert contents(Path(found["kernels"])) == contents(ROOT / "kernels_cuda") != {}
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "gpukm"}

    assert "doctor" in run(site / "bin" / "gpukm", "--help", cwd=tmp_path, PYTHONPATH=str(site))
