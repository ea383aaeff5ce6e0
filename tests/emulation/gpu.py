"""A stand-in for the module `cupy`, with only what sbbgpu and its tests use."""

import contextlib
import functools
import sys
import threading
from types import SimpleNamespace

import numpy as np

from sbbgpu.backends import cuda_setup
from tests.emulation.arrays import DeviceArray, compute
from tests.emulation.kernels import Kernel
from tests.emulation.streams import Allocation, Stream

_FUNCTIONS = (
    "arange", "concatenate", "count_nonzero", "sort", "sqrt", "square", "where",
)  # fmt: skip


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
        self.free_bytes, self.pooled_bytes = 2**30, 0
        self.side_uploads = []  # those of the uploads that were made on a stream of their own
        self.launches, self.uploads, self.downloads, self.waits = [], [], [], []
        self.races = []  # accesses from two streams with no wait between them
        self.started = set()  # the devices that have been made current
        self._thread, self._default_stream = threading.local(), Stream(self)
        properties = {"name": b"Emulated GPU", "totalGlobalMem": 2**30, "major": 9, "minor": 0}
        runtime = SimpleNamespace(
            getDevice=lambda: self.current,
            setDevice=self._set_device,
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
            Stream=lambda non_blocking: Stream(self),
            Event=lambda: SimpleNamespace(record=lambda: None),
            get_elapsed_time=lambda start, end: 1.0,
            get_current_stream=lambda: self.stream,
            driver=SimpleNamespace(ctxGetCurrent=self._context),
        )

    def __getattr__(self, name):
        if name not in _FUNCTIONS:
            raise AttributeError(name)
        return functools.partial(compute, self, getattr(np, name))

    @property
    def current(self):
        return self._context() - 1 if self._context() else 0

    @property
    def streams(self):
        """Those that this thread has entered, after the default one."""
        return vars(self._thread).setdefault("streams", [self._default_stream])

    @property
    def stream(self):
        return self.streams[-1]

    def _context(self):
        return getattr(self._thread, "context", 0)

    def _set_device(self, index):
        self.started.add(index)
        self._thread.context = index + 1

    def _device(self, index):
        @contextlib.contextmanager
        def use():
            before = self.current
            self._set_device(index)
            try:
                yield
            finally:
                self._set_device(before)

        device = use()
        device.attributes = {
            "ClockRate": 1_000_000,
            "MultiProcessorCount": 2,
            "MaxSharedMemoryPerBlockOptin": self.shared_bytes,
        }
        return device

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: self.pooled_bytes)

    def RawModule(self, *, code, options):
        return SimpleNamespace(
            get_function=lambda name: Kernel(self.edit(code), name, options, self)
        )

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > self.largest_allocation:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        self._set_device(self.current)  # the first use makes a context
        allocation = Allocation(self, size)
        allocation.bytes[:] = 0x7F
        return DeviceArray(allocation.bytes.view(dtype).reshape(shape), allocation)

    def zeros(self, shape, dtype):
        array = self.empty(shape, dtype)
        array[...] = 0
        return array

    def copy(self, values):
        """A new device array, in Fortran order if `values` are."""
        values = np.asarray(values)
        if values.flags.f_contiguous and not values.flags.c_contiguous:
            return self.copy(values.T).T
        array = self.zeros(values.shape, values.dtype)
        array.memory[...] = values
        return array

    def note_upload(self, array):
        array.allocation.use(writes=True)
        self.uploads.append(array.nbytes)
        if len(self.streams) > 1:
            self.side_uploads.append(array.nbytes)

    def asarray(self, values):
        if isinstance(values, DeviceArray):
            return values if values.device.id == self.current else self.copy(values.memory)
        self.note_upload(array := self.copy(values))
        return array

    def from_dlpack(self, array):
        return array.__dlpack__()

    def flatnonzero(self, array):
        self.stream.synchronize()
        return compute(self, np.flatnonzero, array)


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
