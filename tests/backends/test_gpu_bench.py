"""The GPU benchmark's own code, run tiny under the emulation. Its times mean nothing here."""

import json

import pytest

from bench import gpu
from sbbgpu.backends.cuda_plan import Tuning
from tests.emulation.gpu import installed_as_cupy

SHAPE = gpu.Shape("tiny", programs=20, points=100, features=4, length=6)
TINY = gpu.Suite([SHAPE], [Tuning(share=False)], [SHAPE], [10, 20], seconds=0)


@pytest.fixture
def run(emulator, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "run_tests", lambda: {"passed": True, "output": ""})
    path = tmp_path / "results.json"
    return lambda: (gpu.run(path, TINY), json.loads(path.read_text()))


def test_results_are_written(run):
    verified, results = run()
    assert verified and results["verified"]
    assert results["machine"]["gpu"].startswith("Emulated GPU")
    assert [len(results[part]) for part in ("fused", "matrix", "sweep", "sizes")] == [1, 1, 1, 2]
    fused = results["fused"][0]
    assert fused["nominal_per_second"] * fused["seconds"] == pytest.approx(20 * 6 * 100)
    assert 0 < fused["executed_per_second"] < fused["nominal_per_second"]


def test_a_wrong_kernel_is_noticed(run, emulator):
    emulator.edit = lambda source: source.replace("__fdiv_rn(a, b)", "__fdividef(a, b)")
    verified, results = run()
    assert not verified and results["matrix"][0]["bits_different"] > 0


def test_break_even_ignores_an_early_win():
    times = {10: 0.5, 20: 2, 40: 0.5, 80: 0.5}
    sizes = [{"name": "a", "points": n, "seconds": s, "cpu_seconds": 1} for n, s in times.items()]
    assert gpu.break_even(sizes) == {"a": 40}
    assert gpu.break_even(sizes[:2]) == {"a": None}


def test_it_refuses_without_a_gpu(tmp_path):
    with installed_as_cupy(None), pytest.raises(SystemExit, match=r"needs a working GPU.*CuPy"):
        gpu.main([str(tmp_path / "results.json")])
    assert not any(tmp_path.iterdir())
