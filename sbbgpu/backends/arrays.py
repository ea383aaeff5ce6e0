"""Users' arrays, from NumPy or any library with DLPack, on the host or on a GPU."""

from contextlib import AbstractContextManager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from sbbgpu.backends.backend import Array, Backend, is_on_gpu
from sbbgpu.backends.cuda_setup import DeviceError, open_cuda


def gpu_of(values: Any) -> Any:
    """The back end of the GPU that holds `values`, or None."""
    return open_cuda(int(values.__dlpack_device__()[1])) if is_on_gpu(values) else None


def library_of(values: Any) -> Any:
    """NumPy or CuPy, whichever computes where `values` lie."""
    return gpu.cupy if (gpu := gpu_of(values)) else np


def beside(values: Any) -> AbstractContextManager[None]:
    """A context in which that library's new arrays lie beside `values`."""
    return gpu.device() if (gpu := gpu_of(values)) else nullcontext()


def to_host(values: Any) -> np.ndarray:
    if is_on_gpu(values):
        with suppress(DeviceError):  # without CuPy, the array's own library may make the copy
            return (gpu := gpu_of(values)).fetch(gpu.view(values))
        return np.from_dlpack(values, device="cpu")
    has_only_dlpack = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
    return np.from_dlpack(values) if has_only_dlpack else np.asarray(values)


def off_gpu(values: Any) -> Any:
    """An array on a GPU as one on the host, and anything else as it is."""
    return to_host(values) if is_on_gpu(values) else values


def _host_view(array: Any) -> np.ndarray:
    """DLPack before 1.0 cannot mark an array as read-only, so NumPy assumes that it is."""
    view = np.from_dlpack(array)
    try:
        array.__dlpack__(max_version=(1, 0))
    except TypeError:
        writable = view.__array_interface__ | {"data": (view.ctypes.data, False)}
        return np.asarray(SimpleNamespace(__array_interface__=writable, owner=view))
    return view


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
    if is_on_gpu(out) and hasattr(backend, "view"):
        out = backend.view(out)
    elif is_on_gpu(out) or not hasattr(out, "__dlpack__"):
        raise TypeError("out must be a NumPy or DLPack array, on the host or on this device")
    elif not isinstance(out, np.ndarray):
        out = _host_view(out)
    if out.shape != shape or out.dtype != dtype:
        raise ValueError(
            f"out must be {np.dtype(dtype)} of shape {shape}, not {out.dtype} of {out.shape}"
        )
    if shape[0] and shape[1] > 1 and out.strides[1] != 4:
        raise ValueError("each row of out must be contiguous")
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise ValueError("out is read-only")
    return out
