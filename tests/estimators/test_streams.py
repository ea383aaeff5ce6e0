"""`partial_fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sbbgpu import SBBRegressor, load
from tests.problems import assert_same_model, problem, quick

each_stack = pytest.mark.parametrize("kind", ["auto", "regression"])


def streaming(kind, **parameters):
    return quick(kind, **{"effort": 0.5} | parameters)


def feed(model, X, y, size=100, **first):
    for start in range(0, len(y), size):
        model.partial_fit(X[start : start + size], y[start : start + size], **first)
    return model


@each_stack
def test_a_stream_is_learned_and_its_drift_followed(kind):
    (X, y), (X_test, y_test) = problem(kind, 1200), problem(kind, 500, seed=1)
    model = feed(streaming(kind), X[:700], y[:700])
    assert model.score(X_test, y_test) > 0.9 > model.score(X_test[:, ::-1], y_test) + 0.3
    feed(model, X[700:, ::-1], y[700:])
    assert model.score(X_test[:, ::-1], y_test) > 0.88
    scores = [record["score"] for record in model.history_]  # each from before its batch is learned
    assert len(scores) == 12 and scores[7] < 0.6 < min(scores[6], scores[-1])


@each_stack
def test_a_fitted_model_gives_way_only_to_a_better_one(kind, tmp_path):
    X, y = problem(kind, 1500)
    fitted = quick(kind).fit(X[:1000], y[:1000])
    fitted.save(tmp_path / "model.h5")
    model = load(tmp_path / "model.h5").set_params(effort=0.5)
    assert_same_model(feed(model, X[1000:1040], y[1000:1040], 5), fitted, X)
    assert feed(model, X[1040:, ::-1], y[1040:], 230).score(X[:, ::-1], y) > 0.8
    model.save(tmp_path / "model.h5")
    assert_same_model(load(tmp_path / "model.h5"), model, X)


def test_threads_and_pickling_change_nothing():
    X, y = problem("auto", 400)
    halfway = pickle.loads(pickle.dumps(feed(streaming("auto", n_jobs=2), X[:200], y[:200])))
    assert_same_model(feed(halfway, X[200:], y[200:]), feed(streaming("auto", n_jobs=1), X, y), X)


def test_memory_and_size_stay_bounded():
    model, sizes = streaming("auto", working_rows=1000, max_instructions=20, effort=0.1), []
    for seed in range(6):
        sizes.append(len(pickle.dumps(model.partial_fit(*problem("auto", 500, seed)))))
        assert 0 < model.n_instructions_ <= 20
    assert sizes[-1] < 1.1 * sizes[1]


def test_single_rows():
    X, y = problem("regression", 150)
    assert feed(streaming("regression"), X, y * 1e9, 1).score(X, y * 1e9) > 0.8
    model = feed(streaming("auto"), X, X[:, 0] > 0, 1, classes=[False, True])
    assert model.score(X, X[:, 0] > 0) > 0.9


def test_columns_and_categories_that_come_late_are_used():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"city": rng.choice(["b", "m", "a"], 600), "size": rng.normal(size=600)})
    y = ((X["city"] == "a") | (X["size"] > 1)).to_numpy()
    model = streaming("auto").partial_fit(
        pd.DataFrame({"city": [None], "size": [0.0]}), [False], [False, True]
    )
    model.partial_fit(X[X["city"] != "a"].assign(size=0.0)[:20], [False] * 20)
    assert feed(model, X, y).score(X, y) > 0.97


def test_sparse_and_dense_batches_mix():
    X, y = problem("auto", 300)
    model = streaming("auto")
    for part, kind in zip(
        np.split(np.arange(300), 3), [np.array, sparse.csr_array, np.array], strict=True
    ):
        model.partial_fit(kind(X[part]), y[part])
    assert_same_model(model, feed(streaming("auto"), X, y), X)


def test_weights_count_across_batches():
    X, y = problem("auto", 400)
    model = streaming("auto").partial_fit(X[:300], y[:300], sample_weight=np.full(300, 1000))
    assert model.partial_fit(X[300:], (y[300:] + 1) % 3).score(X, y) > 0.8


def test_a_faulty_batch_changes_nothing():
    X, y = problem("auto")
    model, twin = (streaming("auto").partial_fit(X[:100], y[:100]) for _ in range(2))
    for arguments, message in [
        ((X, y + 1), "cannot add the class 3"),
        ((X, y, [0, 1, 2, 3]), "classes must stay"),
        ((X[:, :2], y), "has 2 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    assert_same_model(*(m.partial_fit(X[100:], y[100:]) for m in (model, twin)), X)
    with pytest.raises(ValueError, match="apply only to fit"):
        model.set_params(initial_programs="r0 = x0").partial_fit(X, y)
    with pytest.raises(ValueError, match="only preset='auto'"):
        SBBRegressor(preset="thesis").partial_fit(X, y)
