"""A stand-in for the module `cupy`, with only what sbbgpu and its tests use."""

import contextlib
import sys
import threading
from types import SimpleNamespace

import numpy as np

from sbbgpu.backends import cuda_setup
from tests.emulation.arrays import DeviceArray
from tests.emulation.kernels import Kernel


class _Stream:
    def __init__(self, thread):
        self._thread = thread

    def __enter__(self):
        self._thread.n_streams = getattr(self._thread, "n_streams", 0) + 1

    def __exit__(self, *fault):
        self._thread.n_streams -= 1

    def synchronize(self):
        pass


class EmulatedGpu:
    """Two small GPUs, which keep a record of their launches and transfers."""

    __version__ = "emulated"
    __spec__ = None
    ndarray = DeviceArray

    def __init__(self):
        self.sanitizers = ""  # an argument of g++'s -fsanitize
        self.edit = lambda source: source  # may plant a fault in the kernels
        self.shared_bytes = 227 * 1024
        self.largest_allocation = 2**40  # bytes; anything larger is out of memory
        self.free_bytes = 2**30
        self.side_uploads = []  # those of the uploads that were made on a stream of their own
        self.launches, self.uploads, self.downloads = [], [], []
        self._thread = threading.local()
        properties = {"name": b"Emulated GPU", "totalGlobalMem": 2**30, "major": 9, "minor": 0}
        runtime = SimpleNamespace(
            getDevice=lambda: self.current,
            getDeviceCount=lambda: 2,
            getDeviceProperties=lambda index: properties,
            driverGetVersion=lambda: 12040,
            memGetInfo=lambda: (self.free_bytes, 2**30),
            deviceSynchronize=lambda: None,
        )
        nvrtc = SimpleNamespace(getVersion=lambda: (12, 9))
        self.cuda = SimpleNamespace(
            runtime=runtime,
            nvrtc=nvrtc,
            Device=self._device,
            Stream=lambda non_blocking: _Stream(self._thread),
        )

    @property
    def current(self):
        return getattr(self._thread, "device", 0)

    def _device(self, index):
        @contextlib.contextmanager
        def use():
            before, self._thread.device = self.current, index
            try:
                yield
            finally:
                self._thread.device = before

        device = use()
        device.attributes = {
            "ClockRate": 1_000_000,
            "MultiProcessorCount": 2,
            "MaxSharedMemoryPerBlockOptin": self.shared_bytes,
        }
        return device

    def RawModule(self, *, code, options):
        return SimpleNamespace(
            get_function=lambda name: Kernel(self.edit(code), name, options, self)
        )

    def zeros(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > self.largest_allocation:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        allocation = np.zeros(size, np.uint8)
        return DeviceArray(self, allocation.view(dtype).reshape(shape), allocation, self.current)

    def empty(self, shape, dtype):
        array = self.zeros(shape, dtype)
        array.allocation[:] = 0x7F
        return array

    def copy(self, values):
        """A new device array, in Fortran order if `values` are."""
        if values.flags.f_contiguous and not values.flags.c_contiguous:
            return self.copy(values.T).T
        array = self.zeros(values.shape, values.dtype)
        array.memory[...] = values
        return array

    def asarray(self, values):
        if isinstance(values, DeviceArray):
            return values if values.device.id == self.current else self.copy(values.memory)
        array = self.copy(values)
        self.uploads.append(values.nbytes)
        if getattr(self._thread, "n_streams", 0):
            self.side_uploads.append(values.nbytes)
        return array

    def from_dlpack(self, array):
        return array.__dlpack__()

    def flatnonzero(self, array):
        return self.copy(np.flatnonzero(array.memory))


@contextlib.contextmanager
def installed_as_cupy(module):
    """Make `open_cuda` find `module`, and forget whatever it found before."""
    before = sys.modules.get("cupy")
    sys.modules["cupy"] = module
    cuda_setup._outcome.cache_clear()
    try:
        yield module
    finally:
        cuda_setup._outcome.cache_clear()
        sys.modules.pop("cupy", None)
        if before is not None:
            sys.modules["cupy"] = before
