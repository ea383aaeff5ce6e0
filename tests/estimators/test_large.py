"""Data that is learned a working set at a time, from wherever it lies."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.boosting import working_sets
from sbbgpu.tables import rows
from sbbgpu.tables.division import Division
from sbbgpu.tables.rows import Sliced
from sbbgpu.tables.store import Store, write_store
from tests.problems import assert_same_model, messy_problem, outputs, problem, quick


def large(kind, **parameters):
    return quick(kind, **{"working_rows": 1000, "n_jobs": 1} | parameters)


def to_store(path, X, y):
    return write_store(path, ((X[i : i + 700], y[i : i + 700]) for i in range(0, len(y), 700)))


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(rows, "BATCH_VALUES", 4000)


@pytest.mark.parametrize("n_rows", [1001, 7777, 50_000])
def test_the_sets_weigh_every_training_row_alike(n_rows):
    y = np.sort(np.random.default_rng(0).choice(4, n_rows, p=[0.9, 0.09, 0.009, 0.001]))
    division = Division(Sliced(np.empty((n_rows, 1))), Sliced(y), 1000, True)
    totals, pinned = np.zeros(n_rows), division.core[~division.is_held]
    for stripe in map(division.stripe, range(division.n_sets)):
        assert len(stripe) + len(division.core) < 1100
        totals[stripe] += 1
        totals[pinned] += division.core_factors[~division.is_held]
    assert set(y[pinned]) == set(y) and 50 < division.is_held.sum() < 200
    totals[division.core[division.is_held]] += 1
    np.testing.assert_allclose(totals, 1)
    labels = y[division.sample()]
    np.testing.assert_allclose(np.bincount(labels, division.sample_factors(labels)), np.bincount(y))


def test_every_home_of_an_array_gives_one_model(kind, tmp_path, small_batches):
    X, y = problem(kind, 3000)
    expected = large(kind).fit(X, y)
    assert expected.score(*problem(kind, 1000, seed=1)) > 0.85
    with h5py.File(tmp_path / "plain.h5", "w") as file:
        file.update(X=X, y=y)
        for data in [
            (to_store(tmp_path / "s.h5", X, y), None),
            (file["X"], file["y"]),
            (da.from_array(X, (800, 2)), da.from_array(y, 1100)),
        ]:
            assert_same_model(large(kind).fit(*data), expected, X)
            np.testing.assert_array_equal(outputs(expected, data[0]), outputs(expected, X))


@pytest.mark.parametrize("n_rows", [900, 3000])
def test_every_home_of_a_frame_gives_one_model(n_rows, tmp_path, small_batches):
    X, y = messy_problem("auto", n_rows)
    expected = large("auto", class_weight="balanced").fit(X, y)
    assert expected.score(X, y) > 0.99
    for data in [
        (to_store(tmp_path / "s.h5", X, y), None),
        (dd.from_pandas(X, 4), dd.from_pandas(y, 3)),
    ]:
        model = large("auto", class_weight="balanced").fit(*data)
        assert_same_model(model, expected, X)
        assert model.target_name_ == "verdict" and list(model.feature_names_in_) == list(X)
        assert (model.predict(data[0]) == expected.predict(X)).all()


def test_a_sparse_store_gives_the_model_of_its_matrix(tmp_path):
    X = sparse.random_array((2500, 40), density=0.2, format="csr", rng=0)
    y = X[:, [7]].toarray()[:, 0] > 0
    expected = large("auto").fit(X, y)
    assert expected.score(X, y) > 0.97
    assert_same_model(large("auto").fit(to_store(tmp_path / "s.h5", X, y)), expected, X)


def test_training_reaches_every_row_but_holds_few(tmp_path, monkeypatch, small_batches):
    X, y = problem("regression", 12_000)
    stored, seen, take = to_store(tmp_path / "s.h5", X, y), np.zeros(len(y), bool), Store.take

    def watch(self, rows):
        assert len(rows) < 1100
        seen[rows] = True
        return take(self, rows)

    monkeypatch.setattr(Store, "take", watch)
    large("regression", effort=0.2).fit(stored)
    assert seen.all()


def test_memory_does_not_grow_with_the_rows(small_batches):
    peaks = []
    for n_rows in (2000, 40_000, 400_000):  # the first loads the code
        X, y = problem("auto", n_rows)
        tracemalloc.start()
        large("auto", effort=0.01, max_instructions=20).fit(X, y)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 360_000


def test_sorted_rows_and_a_rare_class_are_learned():
    X, y = problem("auto", 20_000)
    y[X[:, 2] > 3] = 3
    X, y = X[np.argsort(y)], np.sort(y)
    hits = large("auto", class_weight="balanced").fit(X, y).predict(X) == y
    assert (y == 3).sum() < 40 and pd.Series(hits).groupby(y).mean().min() > 0.85


def test_rows_of_weight_zero_are_ignored():
    X, y = problem("auto", 4000)
    is_wrong = np.arange(4000) % 3 > 0
    model = large("auto").fit(X, np.where(is_wrong, (y + 1) % 3, y), sample_weight=~is_wrong)
    assert model.score(X, y) > 0.9


def test_rates_do_not_leak_labels_into_any_set():
    rng = np.random.default_rng(0)
    shops = rng.integers(1500, size=6000)
    y = rng.random(6000) < np.where(shops % 2, 0.85, 0.15)
    X = pd.DataFrame({"shop": shops.astype(str)})
    model = large("auto", working_rows=3000).fit(X[:4000], y[:4000])
    assert "rate[shop]" in model.explain()
    assert model.front_["validation_score"].max() < model.score(X[4000:], y[4000:]) + 0.07


def test_a_fault_in_any_row_is_found_before_training(small_batches):
    X, y = problem("regression", 5000)
    model = large("regression", callback=pytest.fail)
    with pytest.raises(ValueError, match="row 4321"):
        model.fit(X, np.where(np.arange(5000) == 4321, np.nan, y))
    X[4990, 2] = np.inf
    with pytest.raises(ValueError, match=r"'x2' holds infinity.* row 190 .*from row 4,800"):
        model.fit(X, y)
    with pytest.raises(ValueError, match="working_rows must be"):
        model.set_params(working_rows=10).fit(X, y)


TINY = {"n_generations": 2, "n_teams": 8, "max_instructions": 30, "effort": 0.001}


@pytest.mark.parametrize("free_bytes", [2**30, 0])
def test_a_gpu_keeps_the_sets_if_they_fit(emulator, free_bytes, monkeypatch):
    monkeypatch.setattr(working_sets, "_USE_PER_RENEWAL", 0)
    X, y = problem("regression", 1500)
    emulator.free_bytes = free_bytes
    model = large("regression", device="cuda", **TINY).fit(X, y)
    n_tables = sum(size > 5000 for size in emulator.side_uploads)
    assert n_tables == 4 if free_bytes else n_tables > 8  # two sets, each with its residuals
    assert_same_model(model.set_params(device="cpu"), large("regression", **TINY).fit(X, y), X)


@pytest.mark.parametrize("n_rounds", [0, 3])
def test_a_full_gpu_gets_smaller_batches(emulator, n_rounds):
    X, y = problem("regression", 700)
    expected, records = large("regression", **TINY).fit(X, y), []

    def fill_the_gpu(record=None):
        records.append(record)
        if len(records) > n_rounds:
            emulator.largest_allocation = 12_000

    open_cuda(None)
    fill_the_gpu()
    with pytest.warns(UserWarning, match="streamed"):
        model = large("regression", device="cuda", callback=fill_the_gpu, **TINY).fit(X, y)
    assert model.history_ == expected.history_ == records[1:] and model.device_ == "cuda:0"
    many = np.tile(X, (10, 1))
    assert_same_model(model, expected, many)
    emulator.largest_allocation = 100
    with pytest.raises(MemoryError):
        model.predict(many)
