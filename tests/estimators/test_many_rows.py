"""What only fits on many rows do: the deep stage goes first, and children run in heats."""

import shutil
from pathlib import Path

import pytest

from sbbgpu.boosting import offspring, planning, search
from sbbgpu.estimators import stacks
from tests.problems import assert_same_model, problem, quick

STORED = Path(__file__).parents[1] / "models" / "stored"


@pytest.fixture
def heats(monkeypatch):
    """A few hundred rows count as many. The list gets the points of each heat and its final."""
    for module in (planning, stacks):
        monkeypatch.setattr(module, "LARGE_ROWS", 100)
    monkeypatch.setattr(planning, "_HEAT_POINTS", 32)
    sizes = []

    def evolve(backend, rng, children, trials, *rest):
        if len(trials) > 1:
            sizes.append([trial.table.shape[1] for trial in trials])
        return offspring.evolve_offspring(backend, rng, children, trials, *rest)

    monkeypatch.setattr(search, "evolve_offspring", evolve)
    return sizes


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_threads_do_not_change_the_model(kind, heats, monkeypatch):
    monkeypatch.setattr(offspring, "_LONG_GENERATION", 0)
    X, y = problem(kind, 25_000)
    one, three = (quick(kind, effort=0.02, n_jobs=n).fit(X, y) for n in (1, 3))
    assert heats and all(heat < final for heat, final in heats)
    assert one.history_ == three.history_
    assert_same_model(one, three, X)
    assert one.score(*problem(kind, 1000, seed=1)) > 0.97


def test_the_device_does_not_change_the_model(heats, cuda_device):
    X, y = problem("auto", 300)
    limits = {"n_generations": 3, "levels": 2, "effort": 0.02}
    cpu, cuda = (quick("auto", device=name, **limits).fit(X, y) for name in ("cpu", cuda_device))
    assert heats and cuda.history_ == cpu.history_
    assert_same_model(cuda, cpu, X)


def test_the_deep_stage_goes_first_and_single_teams_are_still_found():
    model = quick("auto", effort=0.01).fit(*problem("auto", 50_000))
    assert [*dict.fromkeys(r["stage"] for r in model.history_)] == ["deep", "team", "compact"]
    assert model.select(levels=1).score(*problem("auto", 1000, seed=1)) > 0.97


def test_a_checkpoint_keeps_the_order_of_its_stages(tmp_path):
    """The stored one has the deep stage last."""
    path = shutil.copy(STORED / "v2_large_checkpoint.h5", tmp_path)
    model = quick("auto", effort=0.01, checkpoint=path, resume=True).fit(*problem("auto", 50_000))
    assert [r["n_instructions"] for r in model.history_[:8]] == [0, 12, 14, 14, 0, 9, 11, 11]
    assert model.history_[7]["loss"] == pytest.approx(0.018148286753126068, rel=1e-12)
    assert model.history_[-1]["stage"] == "deep"


def test_a_stopped_fit_resumes_to_the_same_model(heats, tmp_path):
    (X, y), path, records = problem("auto", 2000), tmp_path / "run.h5", []

    def fail(record):
        records.append(record)
        if len(records) == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick("auto", checkpoint=path, callback=fail).fit(X, y)
    resumed, whole = quick("auto", checkpoint=path, resume=True), quick("auto")
    assert resumed.fit(X, y).history_ == whole.fit(X, y).history_
    assert_same_model(resumed, whole, X)
