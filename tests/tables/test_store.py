"""Stores give back what was written, and a faulty one is refused."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from sbbgpu.tables import rows, store
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.store import Store, is_store, write_store
from tests.problems import messy_problem

STORED = Path(__file__).parent / "stored" / "v1_store.h5"


def in_batches(X, y, size):
    return ((X[i : i + size], y[i : i + size]) for i in range(0, X.shape[0], size))


def assert_holds(stored, X, y):
    columns = Columns.of(X)
    assert stored.shape == X.shape and stored.columns == columns
    chosen = np.flatnonzero(np.random.default_rng(0).random(len(X)) < 0.2)
    for actual, expected in [
        (pd.concat(stored.batches()), X),
        (stored.take(chosen), X.iloc[chosen]),
    ]:
        np.testing.assert_array_equal(columns.to_numbers(actual), columns.to_numbers(expected))
    assert stored.target.name == y.name
    assert stored.target.take(chosen).tolist() == y[chosen].tolist()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_frame_comes_back_whatever_its_batches(kind, size, tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_VALUES", 64)
    monkeypatch.setattr(rows, "_GAP_VALUES", 9)
    X, y = messy_problem(kind, 40)
    X = X.astype({"colour": "category"})
    assert_holds(write_store(tmp_path / "s.h5", in_batches(X, y, size)), X, y)


def test_the_first_format_still_opens():
    stored = Store(STORED)
    assert stored.read(0, 3).astype(object).fillna("?").to_numpy().tolist() == [
        ["red", 1.5], ["?", "?"], ["blue", -2.0],
    ]  # fmt: skip
    assert stored.target.read(0, 3).tolist() == ["b", "a", "b"]


def test_a_sparse_matrix_stays_sparse(tmp_path):
    X = sparse.random_array((60, 10**5), density=1e-4, format="csr", rng=0)
    stored = write_store(tmp_path / "s.h5", in_batches(X, np.arange(60), 25))
    assert (stored.take(np.arange(3, 60, 2)) != X[3::2]).nnz == 0
    assert stored.path.stat().st_size < 60 * 10**5


def test_the_task_is_kept(tmp_path):
    path, batches = tmp_path / "s.h5", [(np.ones((3, 2)), [1, 2, 3])]
    assert write_store(path, batches, task="regression").task == "regression"
    assert Store(STORED).task is None
    with pytest.raises(ValueError, match="task must be"):
        write_store(path, batches, task="ranking")


def test_precision_is_kept(tmp_path):
    narrow, wide = np.ones((3, 2), np.float32), np.full((3, 2), 1_700_000_001.0)
    assert write_store(tmp_path / "s.h5", [(narrow, None)]).read(0, 3).dtype == np.float32
    assert (write_store(tmp_path / "s.h5", [(wide, None)]).read(0, 3) == wide).all()
    with pytest.raises(ValueError, match="row 3: X does not fit"):
        write_store(tmp_path / "s.h5", [(narrow, None), (wide, None)])


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (({"a": [np.inf], "t": ["u"]}, [0]), "'a' holds infinity"),
        (({"a": ["word"], "t": ["u"]}, [0]), "'a' must hold numbers"),
        (({"t": ["u"], "a": [1.0]}, [0]), "differ from the first"),
        (({"a": [1.0], "t": ["u"]}, ["no"]), "differ from the first"),
        (({"a": [1.0], "t": ["u"]}, [0.5]), "y does not fit"),
        (({"a": [1.0], "t": ["u"]}, [np.nan]), "target is missing"),
        (({"a": [1.0, 2.0], "t": ["v", "w"]}, [0, 1]), "'t' has over 2 different"),
    ],
)
def test_a_faulty_batch_is_named_and_damages_nothing(second, message, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_CATEGORIES", 2)
    path, first = tmp_path / "s.h5", (pd.DataFrame({"a": [1.0], "t": ["u"]}), [1])
    before = write_store(path, [first]).path.read_bytes()
    with pytest.raises(ValueError, match=message):
        write_store(path, [first, (pd.DataFrame(second[0]), second[1])])
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def _link_outside(file):
    del file["X"]
    file["X"] = h5py.ExternalLink("other.h5", "X")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.attrs.update(version=2), "format version 2"),
        (lambda file: file.attrs.update(format="other"), "another kind of file"),
        (lambda file: file["y"].resize(1, axis=0), "damaged"),
        (lambda file: file["indptr"].resize(10**12, axis=0), "damaged"),
        (lambda file: file["indices"].write_direct(np.full(4, 99, np.int32)), "cannot read"),
        (_link_outside, "not an array stored in the file"),
    ],
)
def test_a_faulty_store_is_refused(edit, message, tmp_path):
    path = write_store(tmp_path / "s.h5", [(sparse.eye_array(4), np.arange(4))]).path
    assert is_store(path) and not is_store(__file__)
    with h5py.File(path, "r+") as file:
        edit(file)
    with pytest.raises(ValueError, match=message):
        Store(path).read(0, 4)
