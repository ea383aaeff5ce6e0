"""Users' arrays, from NumPy or any library with DLPack, on the host or on a GPU."""

from typing import Any

import numpy as np

from sbbgpu.backends.backend import Array, Backend, is_on_gpu


def to_host(values: Any) -> np.ndarray:
    if is_on_gpu(values):
        return np.from_dlpack(values, device="cpu")
    has_only_dlpack = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
    return np.from_dlpack(values) if has_only_dlpack else np.asarray(values)


def as_matrix(X: Any, may_stay_on_gpu: bool) -> Any:
    """Check that `X` is a dense matrix of real numbers, and not empty."""
    if hasattr(X, "toarray"):
        raise TypeError("the evaluator needs dense data: pass X.toarray()")
    if not (may_stay_on_gpu and is_on_gpu(X)):
        X = to_host(X)
        if X.dtype == object:
            X = X.astype(np.float64)
        if X.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {X.dtype}")
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (points, features) and not be empty: {tuple(X.shape)}")
    return X


def as_output(out: Any, backend: Backend, shape: tuple[int, int], dtype: type) -> Array:
    """The memory of `out` as an array of NumPy or CuPy, checked to suit `backend.store`."""
    if is_on_gpu(out) and hasattr(backend, "cupy"):
        out = backend.cupy.from_dlpack(out)
    elif is_on_gpu(out) or not hasattr(out, "__dlpack__"):
        raise TypeError("out must be a NumPy or DLPack array, on the host or on this device")
    elif not isinstance(out, np.ndarray):
        out = np.from_dlpack(out)
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must be {np.dtype(dtype)} of shape {shape}, not {out.dtype} of {out.shape}"
        )
    if shape[0] and shape[1] > 1 and out.strides[1] != 4:
        raise ValueError("each row of out must be contiguous")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return out
