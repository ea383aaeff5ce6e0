"""Steering a fit: limits, callbacks, warm starts, the front, and reproducibility."""

import itertools
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from sbbgpu import SBBClassifier, SBBRegressor
from tests.problems import assert_same_model, outputs, problem, quick

each_stack = pytest.mark.parametrize("kind", ["auto", "regression"])


@pytest.mark.parametrize("model", [SBBClassifier(), SBBClassifier(preset="thesis"), SBBRegressor()])
def test_the_defaults_learn(model):
    kind = "regression" if isinstance(model, SBBRegressor) else model.preset
    model.set_params(random_state=0).fit(*problem(kind, 400))
    assert model.score(*problem(kind, 1000, seed=1)) > 0.9


def test_threads_do_not_change_the_model(kind):
    X, y = problem(kind, 6000)
    assert_same_model(*(quick(kind, n_jobs=n).fit(X, y) for n in (1, 2)), X)


def test_the_device_does_not_change_the_model(kind, cuda_device):
    X, y = problem(kind, 150)
    limits = {"n_generations": 4, "levels": 2} | ({} if kind == "thesis" else {"effort": 0.02})
    cpu, cuda = (quick(kind, device=device, **limits).fit(X, y) for device in ("cpu", cuda_device))
    assert (cpu.device_, cuda.device_) == ("cpu", "cuda:0")
    assert cpu.n_instructions_ > 0 and cuda.history_ == cpu.history_
    assert_same_model(cuda, cpu, X)


def test_threads_fit_and_predict_at_once(kind):
    X, y = problem(kind)
    model = quick(kind).fit(X, y)
    with ThreadPoolExecutor(3) as pool:
        for other in pool.map(lambda _: quick(kind).fit(X, y), range(3)):
            assert_same_model(other, model, X)
        parts = list(pool.map(lambda part: outputs(model, part), np.split(X, 20)))
    np.testing.assert_array_equal(np.concatenate(parts), outputs(model, X))


def test_the_callback_sees_the_history(kind):
    records = []
    model = quick(kind, callback=records.append).fit(*problem(kind))
    assert records == model.history_ and len(records) > 3
    assert all({"level", "score"} <= set(record) for record in records)
    assert max(record["score"] for record in records) > records[0]["score"]


def test_the_callback_can_end_the_fit(kind):
    calls, (X, y) = itertools.count(1), problem(kind)
    model = quick(kind, levels=2, callback=lambda record: next(calls) >= 3).fit(X, y)
    assert len(model.history_) == 3
    assert model.predict(X).shape == y.shape


@pytest.mark.parametrize("limit", [1e-9, 100])
def test_the_time_limit_ends_an_endless_fit(kind, limit, monkeypatch):
    X, y = problem(kind)
    records = []  # each stands for ten seconds
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(records))
    endless = {"n_generations": 10**9, "levels": 2} if kind == "thesis" else {"effort": 5}
    model = quick(kind, time_limit=limit, callback=records.append, **endless).fit(X, y)
    assert limit / 20 <= len(records) <= limit / 10 + 4
    assert model.predict(X).shape == y.shape


def test_an_interrupt_leaves_the_earlier_model(kind):
    def interrupt(record):
        raise KeyboardInterrupt

    X, y = problem(kind)
    model = quick(kind, warm_start=True).fit(X, y)
    before = pickle.loads(pickle.dumps(model))
    for warm_start, data in [(True, X), (False, X[:, :2])]:
        with pytest.raises(KeyboardInterrupt):
            model.set_params(callback=interrupt, warm_start=warm_start).fit(data, y)
        assert_same_model(model, before, X)
        assert model.history_ == before.history_
    assert_same_model(model.set_params(callback=None).fit(X, y), before, X)


@pytest.mark.parametrize("cap", [2, 5, 12, 40])
def test_max_instructions(kind, cap):
    X, y = problem(kind)
    model = quick(kind, max_instructions=max(cap, 4) if kind == "thesis" else cap).fit(X, y)
    assert model.n_instructions_ <= model.max_instructions
    assert kind == "thesis" or model.front_["n_instructions"].max() <= cap
    assert cap < 40 or model.score(X, y) > 0.75


def test_max_instructions_covers_every_level_of_a_hierarchy():
    model = quick("thesis", levels=2, max_instructions=40).fit(*problem("thesis"))
    assert model.n_instructions_ <= 40
    assert model.explain().startswith("Levels: 2.")


@each_stack
@pytest.mark.parametrize("levels", [1, 2])
def test_levels(kind, levels):
    X, y = problem(kind)
    model = quick(kind, levels=levels).fit(X, y)
    assert model.front_["n_levels"].max() <= levels
    assert model.score(X, y) > 0.8


@each_stack
def test_select_reaches_the_best_of_the_front_within_any_size(kind):
    X, y = problem(kind, 400)
    model = quick(kind, effort=0.2).fit(X, y)
    front, text = model.front_, model.explain()
    sizes = front["n_instructions"]
    assert len(front) > 1 and sizes.is_monotonic_increasing and model.n_instructions_ in set(sizes)
    for size in sizes:
        best = front["validation_loss"][sizes <= size].idxmin()
        assert model.select(size).n_instructions_ == sizes[best]
    assert model.select(sizes.min()).score(X, y) < model.select().score(X, y)
    assert model.select(levels=1).explain().startswith("Levels: 1.")
    assert front["validation_loss"].min() == min(record["loss"] for record in model.history_)
    assert model.explain() == text
    with pytest.raises(ValueError, match="that small"):
        model.select(-1)


def test_the_thesis_preset_has_no_front():
    model = quick("thesis").fit(*problem("thesis"))
    assert not hasattr(model, "front_")
    with pytest.raises(ValueError, match="only preset='auto' has a front"):
        model.select(10)


def test_warm_start_carries_on_and_loses_nothing(kind):
    X, y = problem(kind, 400)
    brief = {"n_generations": 3} if kind == "thesis" else {"max_instructions": 5}
    model = quick(kind, warm_start=True, **brief).fit(X, y)
    score, history = model.score(X, y), model.history_
    model = pickle.loads(pickle.dumps(model))
    model.set_params(**quick(kind, warm_start=True).get_params()).fit(X, y)
    assert model.score(X, y) > score
    assert model.history_[: len(history)] == history
    resumed = model.history_[len(history)]
    assert resumed["generation"] == 4 if kind == "thesis" else 0 < resumed["n_instructions"] <= 5


@pytest.mark.parametrize(
    ("first", "change", "message"),
    [
        ("auto", {"preset": "thesis", "effort": None}, "warm_start"),
        ("thesis", {"preset": "auto"}, "cannot change the preset"),
        ("thesis", {"n_teams": 50}, "cannot change n_teams"),
        ("auto", {"max_instructions": 2}, "cannot shrink"),
    ],
)
def test_what_warm_start_cannot_change(first, change, message):
    model = quick(first, warm_start=True).fit(*problem(first))
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(*problem(first))


@pytest.mark.parametrize("preset", ["auto", "thesis"])
def test_warm_start_may_miss_a_class_but_not_add_one(preset):
    X, y = problem(preset)
    model = quick(preset, warm_start=True, class_weight="balanced").fit(X, y)
    assert model.fit(X[y < 2], y[y < 2]).predict_proba(X).shape == (len(X), 3)
    with pytest.raises(ValueError, match="cannot add the class 3"):
        model.fit(X, y + 1)


@pytest.mark.parametrize(
    ("learner", "parameters", "message"),
    [
        ("auto", {"preset": "best"}, "preset must be"),
        ("regression", {"preset": "thesis"}, "only preset='auto'"),
        ("auto", {"max_instructions": 1}, "max_instructions must be an integer from 2"),
        ("auto", {"levels": 1.5}, "levels must be .*an integer"),
        ("auto", {"effort": np.nan}, "effort must be a number"),
        ("auto", {"time_limit": 0}, "time_limit must be"),
        ("auto", {"time_limit": "1h"}, "time_limit must be"),
        ("auto", {"device": "gpu"}, "device must be"),
        ("auto", {"n_jobs": 0}, "n_jobs must be"),
        ("auto", {"callback": "print"}, "callback must be"),
        ("auto", {"class_weight": "even"}, "class_weight must be"),
        ("auto", {"class_weight": {0: -1}}, "not negative"),
        ("auto", {"class_weight": {"1": 2}}, "class_weight names {'1'}"),
        ("auto", {"p_swap": 0.5}, "applies only to preset='thesis'"),
        ("thesis", {"effort": 2}, "applies only to preset='auto'"),
        ("thesis", {"p_swap": 1.5}, "p_swap must be a number from 0 to 1"),
        ("thesis", {"team_gap": 119}, "at most n_teams - 2"),
        ("thesis", {"n_teams": 10**5, "n_points": 10**6}, "over 4 GB"),
        ("thesis", {"class_weight": {0: 2}}, "weighs all classes equally"),
    ],
)
def test_a_faulty_parameter_is_named(learner, parameters, message):
    model = quick(learner).set_params(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(*problem(learner))
    with pytest.raises(NotFittedError):
        model.explain()
