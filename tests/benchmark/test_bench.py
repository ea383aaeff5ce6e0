"""`sbbgpu bench` and `bench.gpu`, run tiny. Their times mean nothing here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bench import gpu
from sbbgpu import DeviceError, Programs, SBBClassifier
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda_plan import Tuning
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.benchmark import workloads
from sbbgpu.benchmark.host import measure_host
from sbbgpu.benchmark.limits import Peak
from sbbgpu.benchmark.measuring import Trial, break_even
from sbbgpu.cli import main
from sbbgpu.programs.lowering import Jobs
from tests.emulation.gpu import installed_as_cupy

TINY = workloads.Sizes((20, 5), (100, 30), (16, 20), 3000, generations=3, effort=0.005, seconds=0)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(workloads, "Sizes", lambda: TINY)
    return lambda *arguments: CliRunner().invoke(main, ["bench", *map(str, arguments)])


def test_the_table_and_the_plot(bench, tmp_path):
    result = bench("--device", "cpu", "--plot", tmp_path / "speed.png")
    assert result.exit_code == 0, result.output
    for words in (
        "executed G/s",
        "of limit",
        "thesis preset",
        "Whole fits",
        "waits",
        "numba",
        "compile",
    ):
        assert words in result.stdout
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "message"), [("a.doc", "must end in"), ("no/a.png", "folder")])
def test_a_bad_plot_is_refused_first(bench, tmp_path, name, message):
    result = bench("--plot", tmp_path / name)
    assert result.exit_code == 1 and message in result.stderr and not result.stdout


def test_every_back_end_is_measured(emulator, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu, "run_tests", lambda _: {"passed": True, "output": ""})
    assert gpu.run(tmp_path / "results.json", [(400, 3)], 0.005, TINY, [Tuning(share=False)])
    report = json.loads((tmp_path / "results.json").read_text())
    assert report["machine"]["gpus"]["cuda:0"].startswith("Emulated GPU")
    assert [row["device"] for row in report["training"]] == ["cpu", "cuda:0"] * 2
    assert list(report["break_even_points"]) == ["cuda:0"] and len(report["tunings"]) == 1
    (fit,) = report["fits"]
    assert fit["kernel_seconds"] == fit["launches"] / 1000 > 0
    for row in report["results"]:
        assert 0 < row["executed_per_second"] <= row["nominal_per_second"]
        if row["sweep"] != "evolved":
            work = 20 * row["programs"] * row["points"]
            assert row["nominal_per_second"] * row["seconds"] == pytest.approx(work)


def test_the_launches_and_waits_are_those_of_the_cuda_back_end(emulator):
    X, y = workloads.problem(600)
    settings = {"effort": 0.005, "n_generations": 2, "n_teams": 8, "random_state": 0}
    counted = measure_host(X, y, **settings)
    open_cuda(None)
    emulator.launches.clear()
    SBBClassifier(device="cuda", **settings).fit(X, y)
    assert counted.launches == len(emulator.launches)
    assert counted.waits == pytest.approx(len(emulator.waits), abs=2)


def test_the_gpu_benchmark_needs_no_reader_and_no_plotter():
    absent = ["clevercsv", "python_calamine", "openpyxl", "matplotlib"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); from bench import gpu;"
    script += "gpu.SBBClassifier(effort=0.01).fit(*gpu.classes(200, 3))"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(gpu.__file__).parents[1])


def test_a_wrong_kernel_is_noticed(emulator):
    emulator.edit = lambda source: source.replace("__fdiv_rn(a, b)", "__fdividef(a, b)")
    with pytest.raises(DeviceError, match="cuda:0 does not compute the right"):
        list(Trial(next(workloads.sweeps(TINY)), "cuda", None).measure(0))


def test_break_even_ignores_an_early_win():
    rows = [
        {"sweep": "points", "operation": "scores", "device": device, "points": n, "seconds": s}
        for n, on_gpu in {10: 0.5, 20: 2, 40: 0.5, 80: 0.5}.items()
        for device, s in (("cpu", 1), ("cuda:0", on_gpu))
    ]
    assert break_even(rows, "cuda:0") == 40
    assert break_even(rows[:4], "cuda:0") is None


def test_the_limit_is_set_by_the_busiest_unit():
    tape = Cpu().lower(Jobs.bids(Programs.parse("r0 = x0; r0 = r0 / x1; r0 = r0 / x2").code))
    assert Peak(primitives=1e9, divisions=1).seconds(tape, 100) == 200
    assert Peak(primitives=1, divisions=1e9).seconds(tape, 100) > 200


def test_the_gpu_benchmark_refuses_without_a_gpu(tmp_path):
    with installed_as_cupy(None), pytest.raises(SystemExit, match=r"needs a working GPU.*CuPy"):
        gpu.main([str(tmp_path / "results.json")])
    assert not any(tmp_path.iterdir())
