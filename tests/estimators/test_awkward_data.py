"""Kinds of data on which a default fit must not quietly give a poor or misjudged model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

from sbbgpu import SBBClassifier, SBBRegressor


def held_out_score(model, X, y, n_train, **options):
    return model.fit(X[:n_train], y[:n_train], **options).score(X[n_train:], y[n_train:])


def test_a_wide_table_whose_columns_all_carry_signal():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=1000)
    X = hidden[:, None] + 0.3 * rng.normal(size=(1000, 200))
    assert held_out_score(SBBRegressor(random_state=0), X, hidden, 600) > 0.98


@pytest.mark.parametrize(
    ("n_levels", "n_classes", "n_columns"), [(400, 2, 1), (500, 3, 1), (20, 3, 40)]
)
def test_a_label_decided_by_one_of_many_categories(n_levels, n_classes, n_columns):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_levels, size=(6000, n_columns))
    X, y = pd.DataFrame(codes).astype(str), rng.integers(n_classes, size=n_levels)[codes[:, 0]]
    assert held_out_score(SBBClassifier(effort=0.02, random_state=0), X, y, 5000) > 0.97


def test_text_columns_of_pure_noise_do_not_flatter_the_validation_score():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(150, size=(8000, 10))).astype(str).add_prefix("noise")
    X["signal"] = rng.normal(size=8000)
    y = X["signal"] + 1.5 * rng.normal(size=8000) > 0
    model = SBBClassifier(effort=0.02, random_state=0)
    score = held_out_score(model, X, y, 4000)
    assert score > 0.66 and model.front_["validation_score"].max() < score + 0.04


def test_a_few_enormous_weights_leave_the_other_rows_a_say():
    X = np.random.default_rng(0).normal(size=(1500, 4))
    weights = np.where(np.arange(900) % 300, 1, 1e6)
    model = SBBClassifier(random_state=0)
    assert held_out_score(model, X, X[:, 0] + X[:, 1] > 0, 900, sample_weight=weights) > 0.85


def test_a_warm_start_keeps_the_front_and_does_not_flatter_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=600) > 0
    model = SBBClassifier(warm_start=True, effort=0.5, random_state=0).fit(X, y)
    before = model.front_
    after = model.fit(X, y).front_
    assert after["validation_score"].max() < before["validation_score"].max() + 0.02
    assert model.select(levels=1).n_instructions_ > 0


def test_shortlists_change_only_the_champion_and_only_for_the_better():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=1000) > 0
    gains = []
    for seed in range(8):
        published, default = (
            SBBClassifier(preset="thesis", n_generations=200, n_shortlists=n, random_state=seed)
            for n in (0, None)
        )
        scores = [balanced_accuracy_score(y, m.fit(X, y).predict(X)) for m in (published, default)]
        assert published.history_ == default.history_
        gains.append(scores[1] - scores[0])
    assert min(gains) > -1e-9 and max(gains) > 0


@pytest.mark.parametrize("preset", ["auto", "thesis"])
def test_a_column_that_training_never_saw_is_not_read(preset):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, blank = X[:, 1] > 0, X * [np.nan, 1]
    model = SBBClassifier(preset=preset, n_generations=6, random_state=0).fit(blank, y)
    assert 0 not in model.model_.features.specs["column"]
    assert (model.predict_proba(X * [1e6, 1]) == model.predict_proba(blank)).all()
