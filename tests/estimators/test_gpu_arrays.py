"""Estimators on arrays that lie on a GPU, and fits under the caller's own stream."""

import numpy as np
import pytest

from sbbgpu import SBBClassifier, SBBRegressor
from sbbgpu.backends import cuda_device
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.copies import find_originals
from sbbgpu.tables.scaling import scaled_features
from tests.backends.samples import Foreign, assert_same_bits

BRIEF = {"n_generations": 2, "n_teams": 8, "effort": 0.002, "random_state": 0}


def awkward(n_rows, dtype, seed=0):
    """Columns that are heavy-tailed, gapped, constant, far from 0, tiny and few-valued."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 9))
    y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)
    X[:, 3], X[:, 4], X[:, 5] = np.exp(3 * X[:, 3]), 7, 1e9 + 1e3 * X[:, 5]
    X[:, 6] *= np.where(rng.random(n_rows) < 0.5, 1e-40, 1e-20)
    X[:, 7] = X[:, 7] > 2.2
    X[::7, 2] = X[:, 8] = np.nan
    return X.astype(dtype), y


def on_gpu(*arrays):
    return [open_cuda(None).cupy.asarray(array) for array in arrays]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_a_gpu_chooses_and_computes_the_same_features(each_cuda, dtype, order):
    X, y = awkward(1001, dtype)
    (there,) = on_gpu(X := np.asarray(X, order=order))
    expected, found = (scaled_features(rows, Columns.of(X), y, 2)[0] for rows in (X, there))
    assert found.specs.tobytes() == expected.specs.tobytes()
    assert found.rounded.tolist() == expected.rounded.tolist()
    assert_same_bits(found.compute(there[::-1]), expected.compute(X[::-1]))


def test_a_gpu_finds_the_same_copies(each_cuda):
    X, y = awkward(300, np.float64)
    X, y = np.tile(X, (2, 1)), np.tile(y, 2)
    assert find_originals(*on_gpu(X), y).tolist() == [*range(300)] * 2


@pytest.mark.parametrize("working_rows", [None, 1000])
@pytest.mark.parametrize("estimator", [SBBClassifier, SBBRegressor])
def test_device_arrays_give_the_same_model(each_cuda, estimator, working_rows, tmp_path):
    X, y = awkward(1500, np.float32)
    weights, settings = np.arange(1500) % 3, BRIEF | {"working_rows": working_rows}
    settings |= {"max_instructions": 200, "levels": 3}
    expected = estimator(device="cpu", **settings).fit(X, y, weights)
    with open_cuda(None).cupy.cuda.Stream(non_blocking=True):
        there = list(map(Foreign, on_gpu(X, y, weights)))
        model = estimator(n_jobs=2, checkpoint=tmp_path / "run.h5", **settings).fit(*there)
        assert model.device_.startswith("cuda") and model.history_ == expected.history_
        for rows in (there[0], *on_gpu(X[:1])):
            assert_same_bits(model.predict(rows), expected.predict(X[: rows.shape[0]]))
        assert model.score(*there) == expected.score(X, y, weights)


def test_rows_on_a_gpu_stay_there(emulator):
    X = np.random.default_rng(0).integers(9, size=(80_000, 40), dtype=np.int16)
    (there,) = on_gpu(X)
    emulator.uploads.clear()
    SBBClassifier(max_instructions=9, **BRIEF).fit(there, X[:, 0] > 3).predict(there)
    assert sum(emulator.downloads) < 4 * X.size / 2 > sum(emulator.uploads)


def test_rows_on_the_host_are_copied_once_and_scaled_on_the_gpu(emulator, monkeypatch):
    monkeypatch.setattr(cuda_device, "_MOST_PINNED", 10_000)
    emulator.free_bytes, (X, y) = 2**33, awkward(1500, np.float64)
    settings = BRIEF | {"working_rows": 1000, "max_instructions": 9}
    model, expected = (SBBClassifier(device=d, **settings).fit(X, y) for d in ("cuda", "cpu"))
    assert model.history_ == expected.history_ and emulator.uploads.count(X.nbytes) == 1
    assert "compute_features" in (launch[0] for launch in emulator.launches)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("is_there", [False, True])
def test_rows_go_to_the_host_if_the_gpu_has_less_room_than_it_says(emulator, dtype, is_there):
    X = (100 * np.random.default_rng(0).random((3000, 20))).astype(dtype)
    rows, y, settings = on_gpu(X)[0] if is_there else X, X[:, 0] > 50, BRIEF | {"levels": 1}
    emulator.free_bytes, emulator.largest_allocation = 2**33, 200_000
    with pytest.warns(UserWarning, match="streamed"):
        model = SBBClassifier(device="cuda", **settings).fit(rows, y)
    assert model.history_ == SBBClassifier(device="cpu", **settings).fit(X, y).history_


def test_other_calls_copy_them_to_the_host(each_cuda):
    X, y = awkward(200, np.float32)
    thesis = {"preset": "thesis", "n_generations": 3, "random_state": 0}
    for fit in (
        lambda *rows: SBBClassifier(**thesis).fit(*rows),
        lambda *rows: SBBClassifier(device="cpu", **BRIEF).fit(*rows),
        lambda *rows: SBBClassifier(**BRIEF).partial_fit(*rows),
    ):
        model, expected = fit(*on_gpu(X, y)), fit(X, y)
        assert model.device_ == "cpu" and model.history_ == expected.history_
        assert model.predict(*on_gpu(X)).tolist() == expected.predict(X).tolist()


def test_faults_in_device_arrays_are_named(each_cuda):
    X, y = awkward(50, np.float32)
    with pytest.raises(ValueError, match=r"matrix of real numbers.*\(50,\)"):
        SBBClassifier().fit(*on_gpu(X[:, 0].copy(), y))
    X[31, 1] = np.inf
    with pytest.raises(ValueError, match=r"'x1' holds infinity.*row 31"):
        SBBClassifier().fit(*on_gpu(X, y))
