"""What importing the package costs, and what installing it includes."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import sbbgpu

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        (
            "from sbbgpu import Evaluator, Programs;"
            "Evaluator([[1.0]]).bids(Programs.parse('r0 = cos(x0)'))",
            {"sklearn", "pandas", "h5py", "cupy"},
        ),
        ("import sbbgpu; sbbgpu.load('tests/models/stored/v2_continuous_policy.h5')", {"sklearn"}),
        ("import sbbgpu.cli", {"numba", "numpy"}),
    ],
    ids=["evaluator", "policy", "command line"],
)
def test_heavy_libraries_load_only_when_needed(script, absent):
    command = [sys.executable, "-c", f"{script}; import sys; print(*sys.modules)"]
    loaded = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert "sbbgpu" in loaded and not absent.intersection(loaded)


def test_a_file_that_is_no_model_ends_the_process_cleanly():
    command = [sys.executable, "-m", "sbbgpu", "explain", "README.md"]
    result = subprocess.run(command, cwd=ROOT, text=True, capture_output=True)
    assert result.returncode == 1 and "not an HDF5 file" in result.stderr


def test_a_command_imports_scipy_stats_only_on_use():
    script = """
import contextlib, sys, sbbgpu.cli
with contextlib.suppress(SystemExit):
    sbbgpu.cli.run()
import sbbgpu.workflow
assert "sklearn" in sys.modules and "scipy.stats.distributions" not in sys.modules
from scipy.stats import rankdata
assert rankdata([5, 2]).tolist() == [2, 1]
"""
    subprocess.run([sys.executable, "-c", script, "--help"], cwd=ROOT, check=True)


def test_the_public_names():
    assert [getattr(sbbgpu, name).__name__ for name in dir(sbbgpu)] == sorted(sbbgpu.__all__)
    assert not hasattr(sbbgpu, "Evaluators")


def test_every_subpackage_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("sbbgpu/**/*.py")}
    assert set(listed) == found | {"sbbgpu.kernels"}
