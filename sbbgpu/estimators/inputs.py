"""Whatever users pass as `X`, `y` and `sample_weight`, as checked rows."""

from collections.abc import Container
from contextlib import suppress
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d

from sbbgpu.backends.arrays import beside, gpu_of, to_host
from sbbgpu.backends.backend import is_on_gpu
from sbbgpu.backends.evaluator import relative_weights
from sbbgpu.tables.columns import FLOATS, Columns, as_frame, float_type
from sbbgpu.tables.rows import Rows, Sliced

_MATRICES = (np.ndarray, sparse.csr_array, sparse.csr_matrix)


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def as_rows(X: Any, client: Any = None) -> Rows:
    """`X` as a table, without reading or copying what may be large."""
    if isinstance(X, Rows):
        return X
    if gpu := gpu_of(X):
        return Sliced(_as_gpu_floats(gpu.view(X)))
    if hasattr(X, "__dlpack__") and not (isinstance(X, np.ndarray) or hasattr(X, "columns")):
        X = to_host(X)
    if is_dask(X):
        from sbbgpu.tables.partitions import Partitions

        return Partitions(X, client)
    if (frame := as_frame(X)) is not None:
        if 0 in frame.shape:
            raise ValueError(f"X is empty: it has shape {frame.shape}")
        return Sliced(frame)
    if isinstance(X, np.ndarray | h5py.Dataset) and X.ndim == 2 and X.size:
        return Sliced(X)
    return Sliced(_as_floats(X))


def is_plain(X: Any) -> bool:
    """Whether features can be computed from `X` as it is."""
    return _is_matrix(X) and (type(X) is np.ndarray or X.dtype in FLOATS)


def checked(part: Any) -> Any:
    """Some of the rows, as a frame or else as a float array or CSR matrix."""
    return part if isinstance(part, pd.DataFrame) or is_on_gpu(part) else _as_floats(part)


def to_numbers(columns: Columns, part: Any, needed: Container[int] | None = None) -> Any:
    if columns.categories and not isinstance(part, pd.DataFrame):
        raise ValueError("this model reads text columns, so X must be a data frame")
    return columns.to_numbers(checked(part), needed)


def _as_floats(X: Any) -> Any:
    # Both shortcuts spare small calls the cost of `check_array`.
    if _is_matrix(X):
        return X if X.dtype in FLOATS else X.astype(float_type([X.dtype]))
    if isinstance(X, list) and _is_matrix(values := np.asarray(X)):
        return values.astype(np.float64, copy=False)
    is_typed = isinstance(X, np.ndarray) or sparse.issparse(X)
    dtype = float_type([X.dtype]) if is_typed else np.float64
    try:
        return check_array(X, "csr", dtype=dtype, ensure_all_finite=False, input_name="X")
    except ValueError as error:
        if "convert string" not in str(error):
            raise
        raise ValueError(
            f"{error}; pass text columns in a data frame, and one row of it as X.iloc[[0]]"
        ) from None


def _as_gpu_floats(X: Any) -> Any:
    if X.ndim != 2 or not X.size or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be a matrix of real numbers, not {X.dtype} of shape {X.shape}")
    with beside(X), suppress(MemoryError):
        return X.astype(float_type([X.dtype]), copy=False)
    return to_host(X)


def _is_matrix(X: Any) -> bool:
    return type(X) in _MATRICES and X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "biuf"


def as_targets(y: Any, n_rows: int) -> Rows:
    if is_dask(y):
        y = y.compute()
    elif hasattr(y, "__dlpack__"):
        y = to_host(y)
    if isinstance(y, pd.Series) or (isinstance(y, h5py.Dataset) and y.ndim == 1):
        y = Sliced(y)
    elif not isinstance(y, Rows):
        given, y = y, Sliced(column_or_1d(y[()] if isinstance(y, h5py.Dataset) else y, warn=True))
        if y.values.dtype.kind in "SU" and not isinstance(given, np.ndarray):
            check_present(np.asarray(given, object))  # NumPy has turned NaN into the text "nan"
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: [{n_rows}, {len(y)}]"
        )
    return y


def check_present(y: np.ndarray) -> None:
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y is missing (NaN) in row {missing.argmax()}")


def as_weights(weights: Any, n_rows: int) -> np.ndarray:
    """Checked weights, the largest 1. Equal ones take no memory."""
    weights = np.asarray(to_host(1.0 if weights is None else weights), np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}")
    return np.broadcast_to(relative_weights(weights), n_rows)
