"""Deep levels, through whole fits."""

import numpy as np
import pandas as pd
import pytest

from sbbgpu import load
from sbbgpu.boosting import working_sets
from sbbgpu.boosting.following import judge
from sbbgpu.boosting.losses import LogLoss
from sbbgpu.programs.operators import OPCODES
from tests.problems import assert_same_model, checkerboard, outputs, quick

TEST_X, TEST_Y = checkerboard(3000, 6, seed=1)


@pytest.fixture(scope="module")
def model():
    return quick("auto", effort=0.1).fit(*checkerboard(20_000, 6))


def test_held_out_rows_choose_deep_levels_for_local_structure(model):
    trees = model.model_.form.trees
    assert len(trees) > 20 and model.score(TEST_X, TEST_Y) > 0.98
    assert model.feature_importances_[2] < 0.1


def test_evolved_bids_find_what_plain_columns_cannot():
    """The class is the number of equal pairs among five columns, as in poker."""
    X = np.random.default_rng(0).integers(13, size=(8000, 5))
    y = ((X[:, :, None] == X[:, None]).sum(axis=(1, 2)) // 2).clip(2, 4)
    assert quick("auto", effort=0.2).fit(X[:6000], y[:6000]).score(X[6000:], y[6000:]) > 0.97


def test_the_front_reaches_down_to_one_team(model):
    single, half = model.select(levels=1), model.select(model.n_instructions_ // 2)
    assert not single.model_.form.trees and single.explain().startswith("Levels: 1.")
    assert len(half.model_.form.trees) > 5
    assert single.score(TEST_X, TEST_Y) < half.score(TEST_X, TEST_Y)


def test_held_out_rows_choose_a_small_model_for_a_simple_rule():
    X = np.random.default_rng(0).normal(size=(5000, 4))
    y = X.sum(axis=1) + np.random.default_rng(1).logistic(size=5000) > 0
    assert quick("auto", effort=0.3).fit(X, y).n_instructions_ < 300


def test_the_size_counts_programs_thresholds_and_actions(model):
    trees = model.model_.form.trees
    texts = trees.programs.to_text()
    assert len(set(texts)) == len(texts) == len(set(trees.splits["program"]))
    n_instructions = sum(text.count("\n") + text.count(";") + 1 for text in texts)
    assert model.n_instructions_ == n_instructions + 2 * len(trees.splits) + len(trees)


def test_a_file_holds_the_whole_front_and_each_tree_once(model, tmp_path):
    model.save(tmp_path / "model.h5")
    loaded = load(tmp_path / "model.h5")
    pd.testing.assert_frame_equal(loaded.front_, model.front_)
    for size in model.front_["n_instructions"][::5]:
        assert_same_model(loaded.select(size), model.select(size), TEST_X)
    assert (tmp_path / "model.h5").stat().st_size < 100_000 + 30 * model.n_instructions_


def test_a_row_gets_the_same_bits_alone_and_in_any_batch(model):
    parts = np.split(TEST_X, [1, 9, 18, 600, 1700])
    alone = np.concatenate([outputs(model, part) for part in parts])
    np.testing.assert_array_equal(alone, outputs(model, TEST_X))


def test_the_reported_loss_is_that_of_the_delivered_model(monkeypatch):
    """Training follows bins, and prediction bids."""
    X, y = checkerboard(4000, 6)
    is_held = np.arange(4000) % 4 == 0
    monkeypatch.setattr(working_sets, "hold_out", lambda *_: [is_held])
    fitted = quick("auto").fit(X, y)
    stack, loss, score, _ = fitted._front[-1]
    features = fitted.model_.features.compute(X[is_held])
    found = judge(stack, features, y[is_held], np.ones(1000), LogLoss(2))
    assert stack.trees and found == pytest.approx((loss - 3 / 1000, score), 1e-6)


def test_the_default_is_refitted_on_every_row_at_no_larger_size(monkeypatch):
    monkeypatch.setattr(working_sets, "_SIBLING_SCORES", 0)
    X, y = checkerboard(3000, 8)
    fitted = quick("auto", effort=0.1).fit(X, y)
    *earlier, last = fitted.history_
    judged = next(record for record in earlier if record["loss"] == last["loss"])
    assert (last["stage"], last["n_instructions"]) == ("refit", fitted.n_instructions_)
    assert last["n_instructions"] < judged["n_instructions"]
    n_missed = (fitted.predict(X) != y).sum()
    assert n_missed < 0.5 * (1 - judged["score"]) * 300  # fewer than of the held-out rows alone


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_threads_and_devices_do_not_change_deep_levels(kind, cuda_device):
    X, y = checkerboard(700, 3)
    y = y + (X[:, 2] > 0.7)
    options = {"effort": 0.003, "n_teams": 12, "n_generations": 2}
    expected = quick(kind, n_jobs=1, **options).fit(X, y)
    assert len(expected.model_.form.trees) > 3
    for other in ({"n_jobs": 3}, {"device": cuda_device}):
        fitted = quick(kind, **options, **other).fit(X, y)
        assert fitted.history_ == expected.history_
        assert_same_model(fitted, expected, X)


def test_threads_do_not_change_a_large_fit(model):
    other = quick("auto", effort=0.1, n_jobs=1).fit(*checkerboard(20_000, 6))
    assert other.history_ == model.history_
    assert_same_model(other, model, TEST_X)


def test_a_regressor_grows_deep_levels():
    X, y = checkerboard(8000, 5)
    fitted = quick("regression").fit(X, 1000 + 50 * y)
    X, y = checkerboard(2000, 5, seed=1)
    assert fitted.model_.form.trees and fitted.score(X, 1000 + 50 * y) > 0.85


def test_accuracy_rises_with_rows_past_one_working_set():
    X, y = checkerboard(40_000, 24)
    fits = [quick("auto", working_rows=5000, effort=1).fit(X[:n], y[:n]) for n in (5000, 40_000)]
    few, many = (fitted.score(*checkerboard(20_000, 24, seed=1)) for fitted in fits)
    assert 1 - many < 0.8 * (1 - few)


@pytest.mark.xfail(strict=True, reason="each tree learns from one working set alone")
def test_accuracy_rises_with_rows_where_one_working_set_leaves_few_errors():
    X, y = checkerboard(40_000, 10)
    fits = [quick("auto", working_rows=5000, effort=0.3).fit(X[:n], y[:n]) for n in (5000, 40_000)]
    few, many = (fitted.score(*checkerboard(3000, 10, seed=1)) for fitted in fits)
    assert 1 - many < 0.8 * (1 - few)


def test_weights_decide_between_contradicting_rows():
    X, y = checkerboard(8000, 4)
    is_wrong = np.arange(8000) % 2 == 0
    fitted = quick("auto").fit(X, y ^ is_wrong, sample_weight=np.where(is_wrong, 0.01, 1))
    assert fitted.model_.form.trees and fitted.score(*checkerboard(2000, 4, seed=1)) > 0.95


@pytest.mark.parametrize("limit", [{"max_instructions": 700}, {"levels": 6}])
def test_limits_hold_for_deep_levels(limit):
    fitted = quick("auto", **limit).fit(*checkerboard(6000, 6))
    ((name, value),) = limit.items()
    column = {"levels": "n_levels", "max_instructions": "n_instructions"}[name]
    assert fitted.model_.form.trees and 0.6 * value < fitted.front_[column].max() <= value


def test_trees_keep_to_the_users_operators_and_lengths():
    options = {"operators": ["mul", "cos"], "max_program_length": 3, "n_registers": 1}
    programs = quick("auto", **options).fit(*checkerboard(4000, 6)).model_.form.trees.programs
    assert set(programs.code["op"].flat) == {0, *(OPCODES[x] for x in ("copy", "mul", "cos"))}
    assert programs.lengths.max() == 3 and not programs.code["dest"].any()


def test_a_warm_start_adds_to_the_trees():
    X, y = checkerboard(6000, 6)
    fitted = quick("auto", levels=4, warm_start=True).fit(X, y)
    before, score = fitted.model_.form.trees, fitted.score(TEST_X, TEST_Y)
    after = fitted.set_params(levels=None).fit(X, y).model_.form.trees
    assert 0 < len(before) < len(after) and after.begins_with(before)
    assert fitted.score(TEST_X, TEST_Y) > score


def test_a_stream_takes_over_from_deep_levels_only_after_drift(model, tmp_path):
    model.save(tmp_path / "model.h5")
    streamed = load(tmp_path / "model.h5").partial_fit(TEST_X[:300], TEST_Y[:300])
    assert_same_model(streamed, model, TEST_X)
    for part in np.split(TEST_X, 6):
        streamed.partial_fit(part, 1 * (part[:, 2] > 0.5))
    assert streamed.score(TEST_X, TEST_X[:, 2] > 0.5) > 0.95


@pytest.mark.parametrize("cap", [15, 200, 500, None])
def test_rates_count_towards_the_size(cap):
    rng = np.random.default_rng(0)
    shops, signs = rng.integers(300, size=6000), rng.normal(size=300)
    X = pd.DataFrame({"shop": shops.astype(str), "x": rng.normal(size=6000)})
    fitted = quick("auto", max_instructions=cap).fit(X, signs[shops] + X["x"] > 0)
    n_rates = fitted.n_instructions_ - fitted.model_.form.n_instructions
    assert n_rates == (300 if cap in (500, None) else 0)
    assert fitted.front_["n_instructions"].max() <= (cap or np.inf)


def test_copies_of_a_row_stay_on_one_side():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 6))
    y = X[:, 0] + rng.normal(size=6000) > 0
    fitted = quick("auto", effort=0.2).fit(np.tile(X[:3000], (3, 1)), np.tile(y[:3000], 3))
    assert fitted.front_["validation_score"].max() < fitted.score(X[3000:], y[3000:]) + 0.05


def test_rows_that_repeat_by_chance_are_still_learned():
    rng = np.random.default_rng(0)
    X, answers = rng.integers(12, size=(3000, 2)), rng.random((12, 12)) < 0.5
    y = answers[X[:, 0], X[:, 1]]
    assert quick("auto").fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize(
    "limit", [{"levels": 1}, *({"max_instructions": cap} for cap in (100, 600, 610, 700))], ids=str
)
def test_a_table_that_does_not_fit_hides_no_other_feature(limit):
    rng = np.random.default_rng(0)
    codes, effects, numbers = rng.integers(300, size=(2, 9000)), *rng.normal(size=(2, 2, 9000))
    X = pd.DataFrame(dict(zip("pqab", [*codes.astype(str), *numbers], strict=True)))
    y = 2 * (effects[0, codes[0]] + effects[1, codes[1]]) + 1.3 * np.sign(X["a"]) > 0
    assert quick("auto", effort=0.2, **limit).fit(X, y).score(X, y) > 0.64
