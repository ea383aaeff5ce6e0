"""The default preset with the user's own programs, operators and fitness."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from sbbgpu import SBBClassifier, SBBRegressor, load
from sbbgpu.programs.operators import OPCODES

QUICK = {"effort": 0.1, "random_state": 0, "n_jobs": 1}


def waves(n_columns=3):
    X = np.random.default_rng(0).uniform(10, 50, (400, n_columns))
    return X, 100 * np.cos(X[:, 0] * X[:, 2])


@pytest.mark.parametrize("n_columns", [3, 100])
def test_a_seed_reads_the_users_columns_in_their_units(n_columns, tmp_path):
    X, y = waves(n_columns)
    seed = "r0 = x0; r0 = r0 * x2; r0 = cos(r0); r0 = r0 * 1000"
    model = SBBRegressor(initial_programs=[seed, "r0 = x1"], **QUICK).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.99
    assert SBBRegressor(**QUICK).fit(X[:300], y[:300]).score(X[300:], y[300:]) < 0.2
    model.save(tmp_path / "model.h5")
    assert (load(tmp_path / "model.h5").predict(X) == model.predict(X)).all()


def test_seeds_may_be_listed_by_class():
    X, y = waves()
    seeds = {True: "r0 = x0; r0 = r0 * x2; r0 = cos(r0)"}
    model = SBBClassifier(initial_programs=seeds, **QUICK).fit(X[:300], y[:300] > 0)
    assert model.score(X[300:], y[300:] > 0) > 0.95


@pytest.mark.parametrize(("seeds", "message"), [("r0 = x3", "reads x3"), ({}, "is empty")])
def test_faulty_seeds_are_named(seeds, message):
    with pytest.raises(ValueError, match=message):
        SBBRegressor(initial_programs=seeds, **QUICK).fit(*waves())


def test_programs_keep_to_the_operators_and_registers_given():
    X = np.random.default_rng(0).normal(size=(300, 3))
    model = SBBRegressor(operators=["mul", "cos"], n_registers=1, **QUICK)
    code = model.fit(X, X[:, 0] * X[:, 1] + np.cos(X[:, 2])).model_.form.programs.code
    assert set(code["op"].ravel()) - {0} == {OPCODES[name] for name in ("copy", "mul", "cos")}
    assert not code["dest"][code["op"] != 0].any()


def test_a_fitness_with_uneven_costs_moves_the_classifier():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    y = np.where(X[:, 0] + rng.normal(size=1500) > 1.5, "ill", "well")

    def thrift(truth, guess, weights):
        return -np.average((truth != guess) * np.where(truth == "ill", 20, 1), weights=weights)

    plain, own = (SBBClassifier(fitness=f, **QUICK).fit(X[:750], y[:750]) for f in (None, thrift))
    before, after = (thrift(y[750:], m.predict(X[750:]), None) for m in (plain, own))
    assert after > before / 2
    assert own.front_["validation_score"].max() == max(record["score"] for record in own.history_)


def test_a_quantile_fitness_sees_the_targets_units():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=800)})
    y = 1000 + 50 * X["x"] + 20 * rng.normal(size=800)

    def pinball(truth, guess, weights):
        assert 700 < truth.mean() < 1300
        return -np.average(np.maximum(0.9 * (truth - guess), 0.1 * (guess - truth)))

    model = SBBRegressor(fitness=pinball, **QUICK).fit(X, y)
    assert 0.83 < (model.predict(X) > y).mean() < 0.96


def test_a_fitness_may_take_weights_by_keyword_or_not_at_all():
    X = waves()[0]
    fronts = [
        SBBRegressor(fitness=fitness, max_instructions=6, **QUICK).fit(X, X[:, 0]).front_
        for fitness in (lambda a, b, w: r2_score(a, b), r2_score, lambda a, b: r2_score(a, b))
    ]
    for front in fronts[1:]:
        pd.testing.assert_frame_equal(front, fronts[0])


def test_a_linear_truth_on_few_rows_is_found():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, 40))
    y = X @ rng.normal(size=40) + rng.normal(size=1200)
    model = SBBRegressor(random_state=0).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.93
    assert model.n_instructions_ <= 80  # a feature that is picked again costs nothing more
