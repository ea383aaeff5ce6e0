"""Arrays that live on the host, but allow only what an array on a GPU would."""

from types import SimpleNamespace

import numpy as np


class DeviceArray:
    """Stands in for `cupy.ndarray`. `memory` is a view of the bytes in `allocation`."""

    def __init__(self, gpu, memory, allocation, device):
        self.gpu, self.memory, self.allocation = gpu, memory, allocation
        self.device = SimpleNamespace(id=device)
        self.shape, self.strides, self.dtype = memory.shape, memory.strides, memory.dtype

    def _view(self, memory):
        return DeviceArray(self.gpu, memory, self.allocation, self.device.id)

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, index):
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, DeviceArray) for part in parts):
            plain = tuple(x.memory if isinstance(x, DeviceArray) else x for x in parts)
            return self.gpu.copy(self.memory[plain])
        assert all(isinstance(part, slice | int | np.integer) for part in parts)
        return self._view(self.memory[(*parts, ...)])

    def __setitem__(self, index, value):
        self.memory[index] = value if np.isscalar(value) else value.memory

    @property
    def T(self):
        return self._view(self.memory.T)

    def reshape(self, shape):
        assert self.memory.flags.c_contiguous
        return self._view(self.memory.reshape(shape))

    def astype(self, dtype, copy=True):
        if self.dtype == dtype and not copy:
            return self
        with np.errstate(over="ignore"):
            return self.gpu.copy(self.memory.astype(dtype))

    def get(self, out=None):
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

    def __dlpack__(self, *, dl_device=None, **options):
        """Only a consumer that asks for the host gets a real capsule."""
        return self.get().__dlpack__(**options) if dl_device == (1, 0) else self
