"""Frames, sparse matrices and awkward numbers as `X`."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from sbbgpu.backends import cpu
from sbbgpu.estimators import fitted
from sbbgpu.tables import features, rows, scaling
from tests.problems import assert_same_model, messy_problem, outputs, problem, quick

each_stack = pytest.mark.parametrize("kind", ["auto", "regression"])


def test_text_and_missing_values(kind):
    X, y = messy_problem(kind)
    before = X.copy()
    model = quick(kind).fit(X, y)
    pd.testing.assert_frame_equal(X, before)
    assert model.feature_names_in_.tolist() == ["colour", "net weight", "age"]
    assert model.score(*messy_problem(kind, seed=1)) > (0.9 if kind == "auto" else 0.65)


@pytest.mark.parametrize(
    "dtypes",
    [
        {"colour": object, "net weight": object, "age": object},
        {"colour": "string", "net weight": "Float64", "age": "Int64"},
        {"colour": pd.CategoricalDtype(["red", "unused", "grün", "blue"]), "age": "uint8"},
        {"net weight": "Sparse[float]", "age": "Sparse[int]"},
    ],
    ids=["object", "nullable", "category", "sparse"],
)
def test_column_types_do_not_change_the_model(dtypes):
    X, y = messy_problem("auto")
    plain = quick("auto").fit(X, y)
    assert_same_model(quick("auto").fit(X.astype(dtypes), y), plain, X)
    np.testing.assert_array_equal(outputs(plain, X.astype(dtypes)), outputs(plain, X))


def test_values_that_training_lacked(kind):
    model = quick(kind).fit(*messy_problem(kind))
    X = pd.DataFrame({"colour": ["pink", "cyan", None], "net weight": 0.5, "age": None})
    result = outputs(model, X)
    assert np.isfinite(result).all()
    np.testing.assert_array_equal(result[0], result[1])
    np.testing.assert_array_equal(outputs(model, X[2:].assign(colour=np.nan)), result[2:])


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_times_are_numbers(zone):
    when = pd.Series(pd.date_range("2024-01-01", periods=200, freq="h", tz=zone))
    X, y = (
        pd.DataFrame({"when": when.mask(when.index == 5), "age": when - when[0]}),
        when > when[99],
    )
    for column in X:
        model = quick("auto").fit(X[[column]][::2], y[::2])
        assert model.score(X[[column]][1::2], y[1::2]) > 0.9


def test_a_text_column_with_many_categories():
    codes = np.random.default_rng(0).integers(60, size=4000)
    X, y = (
        pd.DataFrame({"town": [f"t{code}" for code in codes], "id": map(str, range(4000))}),
        codes,
    )
    model = quick("auto").fit(X[:3000], y[:3000] % 2)
    assert model.score(X[3000:], y[3000:] % 2) > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(age="old"), "column 'age' must hold numbers"),
        (lambda X: X.assign(age=np.inf), "column 'age' holds infinity"),
        (lambda X: X.assign(age=-1e39), "too large for float32"),
        (lambda X: X.assign(age=[[1]] * len(X)), "column 'age' must hold numbers"),
        (lambda X: X.assign(colour=[["red"]] * len(X)), "column 'colour'"),
        (lambda X: X.drop(columns="age"), "missing:\n- age"),
        (lambda X: X[:0], "empty"),
        (lambda X: X.to_numpy(), "pass text columns in a data frame"),
        (lambda X: np.zeros((3, 3)), "must be a data frame"),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_faulty_frame_is_explained(change, message):
    X, y = messy_problem("auto", 40)
    model = quick("auto").fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.predict(change(X))


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_equals_dense(kind, container):
    X, y = problem(kind)
    X[abs(X) < 0.7], X[3, 0] = 0, np.nan
    dense = quick(kind).fit(X, y)
    assert_same_model(quick(kind).fit(container(X), y), dense, X)
    np.testing.assert_array_equal(outputs(dense, container(X)), outputs(dense, X))


@each_stack
def test_a_huge_sparse_matrix_keeps_its_telling_columns(kind, monkeypatch):
    monkeypatch.setattr(scaling, "MAX_DENSE_VALUES", 1000)
    X, y = problem(kind)
    noise = sparse.random(200, 100_000, 1e-3, random_state=np.random.default_rng(0))
    wide = sparse.hstack([noise, abs(X[:, :1]), X[:, :2]])
    model = quick(kind, effort=0.2).fit(wide, y)
    assert len(model.model_.features) <= 256
    assert model.feature_importances_[-3:].sum() > 0.7


def test_chunks_do_not_change_predictions(kind, monkeypatch):
    X, y = problem(kind)
    model = quick(kind).fit(X, y)
    expected = outputs(model, X)
    monkeypatch.setattr(rows, "BATCH_VALUES", 400)
    monkeypatch.setattr(cpu, "TILE", 32)
    monkeypatch.setattr(cpu, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(features, "BLOCK_VALUES", 30)
    for same in (X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], sparse.csr_array(X)):
        np.testing.assert_array_equal(outputs(model, same), expected)


def test_a_row_alone_gets_its_answer_in_a_batch(kind):
    X, y = problem(kind)
    model, X = quick(kind).fit(X, y), X[:30]
    expected = outputs(model, X)
    for convert in (np.asarray, np.ndarray.tolist, sparse.csr_array):
        parts = [outputs(model, convert(part)) for part in np.split(X, [1, 2, 5, 13])]
        np.testing.assert_array_equal(np.concatenate(parts), expected)


def test_repeated_and_unsorted_entries_of_a_sparse_matrix_add_up():
    X, y = problem("regression")
    model, n_columns = quick("regression").fit(X, y), X.shape[1]
    columns = np.tile(np.arange(n_columns)[::-1], 2 * len(X))
    starts = np.arange(len(X) + 1) * 2 * n_columns
    halves = sparse.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), columns, starts))
    np.testing.assert_array_equal(model.predict(halves), model.predict(X))


@each_stack
@pytest.mark.parametrize(("scale", "shift"), [(1e37, 0), (1e-60, 0), (1e-3, 1e9)])
def test_columns_of_any_scale(kind, scale, shift):
    X, y = problem(kind)
    assert quick(kind).fit(X * scale + shift, y).score(X * scale + shift, y) > 0.85


@each_stack
def test_one_outlier_does_not_flatten_a_column(kind):
    X, y = problem(kind)
    X[0] = 3e38
    assert quick(kind, effort=0.2).fit(X, y).score(*problem(kind, seed=1)) > 0.65


@pytest.mark.parametrize("value", [0.0, 3e38, np.nan])
def test_columns_that_say_nothing(kind, value):
    X, y = np.full((30, 2), value), np.arange(30) % 3 > 0
    predictions = quick(kind, n_generations=5).fit(X, y).predict(X)
    assert len(set(predictions)) == 1
    assert kind == "thesis" or predictions[0] == pytest.approx(1 if kind == "auto" else 2 / 3, 0.05)


def test_two_rows(kind):
    predictions = quick(kind).fit([[0], [1]], [0, 1]).predict([[0], [1]])
    assert 0 <= predictions[0] <= predictions[1] <= 1.1


def test_importances_point_at_the_columns_that_matter(kind):
    importances = quick(kind, max_instructions=30).fit(*problem(kind, 500)).feature_importances_
    assert importances.shape == (5,) and importances.min() >= 0
    assert importances.sum() == pytest.approx(1)
    assert importances[:2].sum() > (0.5 if kind == "thesis" else 0.8)


def test_many_classes_do_not_take_memory_for_all_rows_at_once(monkeypatch):
    X = np.random.default_rng(0).normal(size=(60_000, 1))
    model = quick("auto", effort=0.001).fit(X[:200], X[:200, 0].argsort().argsort() // 10)
    expected = model.predict(X)
    monkeypatch.setattr(fitted, "BATCH_VALUES", X.size)
    tracemalloc.start()
    predictions, peak = model.predict(X), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (predictions == expected).all() and peak < 4 * 20 * len(X) / 2


@pytest.mark.parametrize("dtype", [bool, "u1", "i8", ">i4", "f2", ">f8"])
def test_every_type_of_number_predicts_as_its_float64(dtype):
    X, y = problem("regression")
    model, X = quick("regression").fit(X, y), abs(X).astype(dtype)
    np.testing.assert_array_equal(model.predict(X), model.predict(X.astype(float)))


def test_a_text_column_that_the_model_does_not_read_changes_nothing():
    X, y = messy_problem("auto", 600)
    X.insert(0, "constant", "a")
    model = quick("auto", max_instructions=12).fit(X, y)
    assert model.model_.used_columns >= {1} and 0 not in model.model_.used_columns
    alone = np.concatenate([outputs(model, X[i : i + 50]) for i in range(0, 600, 50)])
    for same in (X, X.astype({"colour": "category"}), X.assign(constant="b")):
        np.testing.assert_array_equal(outputs(model, same), alone)


def test_an_arrow_table_is_a_frame():
    X, y = messy_problem("auto")
    model = quick("auto").fit(pa.table(X), y)
    assert_same_model(model, quick("auto").fit(X, y), pa.table(X))


def test_an_array_after_a_frame_gets_a_warning_and_the_same_answer():
    X, y = problem("regression")
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = quick("regression").fit(frame, y)
    with pytest.warns(UserWarning, match="X does not have valid feature names, but SBBRegressor"):
        np.testing.assert_array_equal(model.predict(X), model.predict(frame))
