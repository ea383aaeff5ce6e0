"""Labels, weights, probabilities and real-valued targets."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score, log_loss

from tests.problems import assert_same_model, problem, quick

each_preset = pytest.mark.parametrize("preset", ["auto", "thesis"])


def overlapping(n_rows, share, seed):
    """Two unit normals 2 apart, and the true chance of the second, which has the given share."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < share).astype(int)
    X = rng.normal(size=(n_rows, 3)) + np.outer(y, [2, 0, 0])
    return X, y, 1 / (1 + (1 - share) / share * np.exp(2 - 2 * X[:, 0]))


@each_preset
@pytest.mark.parametrize(
    "labels",
    [
        np.array([-3, 0, 4]),
        np.array([2**63, 2**63 + 1, 2**63 + 2], np.uint64),
        np.array([0.25, 0.5, 2.0]),
        np.array(["", "nan", "é"]),
        np.array([b"a", b"b", b"c"]),
        np.array(["a", 1, 2.5], object),
        np.array(["2020-01-01", "2021-01-01", "2022-01-01"], "datetime64[ns]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_are_only_names(preset, labels):
    X, y = problem(preset)
    model = quick(preset).fit(X, labels[y])
    np.testing.assert_array_equal(model.classes_, labels, strict=True)
    expected = labels[quick(preset).fit(X, y).predict(X)]
    np.testing.assert_array_equal(model.predict(X), expected, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "boolean", "Int64", "string", "category"])
def test_labels_in_a_series(dtype):
    X, y = problem("auto")
    labels = pd.Series(y == 2, index=np.arange(len(y))[::-1]).astype(dtype)
    assert quick("auto").fit(X, labels).score(X, labels) > 0.9


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1] * 40, "has 1 class"),
        (np.linspace(0, 1, 40), "use SBBRegressor"),
        ([0, 1, np.nan, 1] * 10, "missing .* in row 2"),
        (["a", None, "b", "a"] * 10, "missing .* in row 1"),
        (["a", np.nan, "b", "a"] * 10, "missing .* in row 1"),
        ([0, np.inf] * 20, "infinity"),
        ([0, 1] * 19, "inconsistent numbers of samples"),
        ([[0, 1]] * 40, "1d array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faulty_labels(y, message):
    with pytest.raises(ValueError, match=message):
        quick("auto").fit(problem("auto", 40)[0], y)


def test_a_hundred_classes():
    rng, y = np.random.default_rng(0), np.arange(3000) % 100
    X = rng.normal(size=(100, 12))[y] + rng.normal(0, 0.2, (3000, 12))
    model = quick("auto", effort=0.5).fit(X[:2000], y[:2000])
    assert model.score(X[2000:], y[2000:]) > 0.7


@each_preset
@pytest.mark.parametrize("n_rare", [1, 4])
def test_a_rare_class_is_learnt(preset, n_rare):
    X, y = problem(preset, 500)
    X[:n_rare, 4], y[:n_rare] = 8, 3
    model = quick(
        preset, class_weight="balanced", n_generations=300 if preset == "thesis" else None
    )
    assert (model.fit(X, y).predict(X[:n_rare]) == 3).all()


@each_preset
def test_the_minority_of_a_noisy_split_is_found(preset):
    model = quick(preset, class_weight="balanced").fit(*overlapping(2000, 0.05, seed=0)[:2])
    X, y, _ = overlapping(10_000, 0.05, seed=1)
    assert model.predict(X[y == 1]).mean() > 0.6
    assert balanced_accuracy_score(y, model.predict(X)) > 0.75  # 0.84 is the best possible


def test_probabilities_are_calibrated():
    model = quick("auto", effort=0.2).fit(*overlapping(3000, 0.3, seed=0)[:2])
    X, y, truth = overlapping(20_000, 0.3, seed=1)
    proba = model.predict_proba(X)
    assert log_loss(y, proba) < 1.08 * log_loss(y, truth)
    np.testing.assert_allclose(*calibration_curve(y, proba[:, 1], strategy="quantile"), atol=0.06)


@each_preset
def test_probabilities_agree_with_predictions(preset):
    X, y = problem(preset)
    model, X = quick(preset).fit(X, y), np.vstack([X, X * 1e30])
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


def test_class_weights_multiply_sample_weights():
    X, y, _ = overlapping(400, 0.3, seed=0)
    weights = 1 + np.arange(400) % 2
    model = quick("auto", class_weight={1: 8}).fit(X, y, weights)
    assert_same_model(model, quick("auto").fit(X, y, weights * 8**y), X)
    assert model.predict(X).mean() > quick("auto").fit(X, y).predict(X).mean() + 0.1


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_heavy_rows_outvote_light_ones(kind):
    X, y = problem(kind, 300)
    lies = np.random.default_rng(0).permutation(y)
    weights = np.repeat([1, 0.01], [300, 900])
    model = quick(kind, effort=0.2).fit(np.tile(X, (4, 1)), np.r_[y, lies, lies, lies], weights)
    assert model.score(X, y) > 0.85


def test_rows_of_weight_zero_and_the_unit_of_weight_do_not_count(kind):
    X, y = problem(kind, 256)
    model = quick(kind).fit(np.vstack([X, X * 1e9]), np.r_[y, y[::-1]], np.repeat([1e-30, 0], 256))
    assert_same_model(model, quick(kind).fit(X, y), X)


@pytest.mark.parametrize("weights", [[0] * 40, [-1] + [1] * 39, [np.nan] * 40, [1] * 39])
def test_faulty_weights(kind, weights):
    with pytest.raises(ValueError, match="weight"):
        quick(kind).fit(*problem(kind, 40), weights)


@pytest.mark.parametrize(("scale", "shift"), [(1e-200, 0), (1e200, 0), (1, 1e12)])
def test_regression_at_any_scale(scale, shift):
    X, y = problem("regression")
    predictions = (quick("regression").fit(X, y * scale + shift).predict(X) - shift) / scale
    assert np.std(predictions - y) < 0.3 * y.std() and abs(np.mean(predictions - y)) < 2


@pytest.mark.parametrize("value", [0.0, 0.1, -7e9])
def test_regression_of_a_constant(value):
    X, _ = problem("regression")
    model = quick("regression").fit(X, np.full(len(X), value))
    np.testing.assert_allclose(model.predict(X), value, rtol=1e-12)
    assert model.n_instructions_ == 0 and not model.feature_importances_.any()


def test_regression_on_text_points_to_the_classifier():
    with pytest.raises(ValueError, match="use SBBClassifier"):
        quick("regression").fit(problem("regression", 40)[0], ["a", "b"] * 20)
