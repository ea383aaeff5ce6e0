"""Arrays that live on the host, but allow only what an array on a GPU would."""

from types import SimpleNamespace

import numpy as np


def compute(gpu, function, *arguments, **options):
    """A NumPy function as one of CuPy's. It takes no host array, and reads subnormals as 0."""

    def plain(x):
        if isinstance(x, list):
            return list(map(plain, x))
        assert not (isinstance(x, np.ndarray) and x.ndim), "a host array is no operand on a GPU"
        if not isinstance(x, DeviceArray):
            return x
        assert x.device.id == gpu.current, "the array is on another device"
        x.allocation.use()
        is_subnormal = x.dtype == np.float32 and abs(x.memory) < np.finfo(np.float32).tiny
        return np.where(is_subnormal, 0 * x.memory, x.memory) if np.any(is_subnormal) else x.memory

    with np.errstate(all="ignore"):
        result = function(*map(plain, arguments), **options)
    return tuple(map(gpu.copy, result)) if isinstance(result, tuple) else gpu.copy(result)


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for `cupy.ndarray`. `memory` is a view of the bytes in `allocation`."""

    def __init__(self, memory, allocation):
        self.gpu, self.memory, self.allocation = allocation.gpu, memory, allocation
        self.device = SimpleNamespace(id=allocation.device)

    def __getattr__(self, name):
        if name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"):
            return getattr(self.memory, name)
        if name in ("any", "sum", "nonzero"):
            return lambda **options: compute(self.gpu, getattr(np, name), self, **options)
        raise AttributeError(name)

    def __array_ufunc__(self, ufunc, method, *operands, out=None):
        result = compute(self.gpu, getattr(ufunc, method), *operands)
        if out:
            out[0][...] = result
        return out[0] if out else result

    def _view(self, memory):
        return DeviceArray(memory, self.allocation)

    def __len__(self):
        return len(self.memory)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if all(isinstance(part, slice | int | np.integer | None) for part in parts):
            return self._view(self.memory[(*parts, ...)])
        self.allocation.use()
        return self.gpu.copy(self.memory[_on_host(parts)])

    def __setitem__(self, index, value):
        self.allocation.use(writes=True)
        parts = index if isinstance(index, tuple) else (index,)
        self.memory[_on_host(parts)] = value if np.isscalar(value) else value.memory

    @property
    def T(self):
        return self._view(self.memory.T)

    def set(self, values):
        assert self.memory.flags.c_contiguous
        assert (values.shape, values.dtype) == (self.shape, self.dtype)
        self.gpu.note_upload(self)
        self.memory[...] = values

    def reshape(self, shape):
        assert self.memory.flags.c_contiguous
        return self._view(self.memory.reshape(shape))

    def view(self, dtype):
        return self._view(self.memory.view(dtype))

    def astype(self, dtype, order="K", copy=True):
        if self.dtype == dtype and not copy:
            return self
        return compute(self.gpu, lambda values: values.astype(dtype, order), self)

    def get(self, out=None):
        self.allocation.use()
        self.gpu.stream.synchronize()
        self.gpu.downloads.append(self.memory.nbytes)
        if out is None:
            return self.memory.copy()
        assert out.flags.c_contiguous and (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self.memory
        return out

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, *, stream=None):
        """Like PyTorch 2.8, it makes no copy for the host."""
        return self


def _on_host(parts):
    return tuple(x.memory if isinstance(x, DeviceArray) else x for x in parts)
