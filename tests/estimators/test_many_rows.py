"""What only fits on many rows do: children run in pretests."""

import pytest

from sbbgpu.boosting import offspring, search, stages
from tests.problems import assert_same_model, problem, quick


@pytest.fixture
def pretests(monkeypatch):
    """A few hundred rows count as many. The list gets the points of each pretest and its final."""
    monkeypatch.setattr(stages, "LARGE_ROWS", 100)
    monkeypatch.setattr(stages, "_PRETEST_POINTS", 32)
    sizes = []

    def evolve(backend, rng, children, trials, *rest):
        if len(trials) > 1:
            sizes.append([trial.table.shape[1] for trial in trials])
        return offspring.evolve_offspring(backend, rng, children, trials, *rest)

    monkeypatch.setattr(search, "evolve_offspring", evolve)
    return sizes


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_threads_do_not_change_the_model(kind, pretests, monkeypatch):
    monkeypatch.setattr(offspring, "_LONG_GENERATION", 0)
    X, y = problem(kind, 25_000)
    one, three = (quick(kind, effort=0.02, n_jobs=n).fit(X, y) for n in (1, 3))
    assert pretests and all(pretest < final for pretest, final in pretests)
    assert one.history_ == three.history_
    assert_same_model(one, three, X)
    assert one.score(*problem(kind, 1000, seed=1)) > 0.97


def test_the_device_does_not_change_the_model(pretests, cuda_device):
    X, y = problem("auto", 300)
    limits = {"n_generations": 3, "levels": 2, "effort": 0.02}
    cpu, cuda = (quick("auto", device=name, **limits).fit(X, y) for name in ("cpu", cuda_device))
    assert pretests and cuda.history_ == cpu.history_
    assert_same_model(cuda, cpu, X)


def test_a_stopped_fit_resumes_to_the_same_model(pretests, tmp_path):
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
