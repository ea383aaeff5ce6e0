"""One GPU as CuPy offers it: memory, copies, streams and launches.

A fit makes tens of thousands of small calls, so each is kept to a few microseconds of Python.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from sbbgpu.backends import cuda_source
from sbbgpu.backends.backend import Array
from sbbgpu.backends.cuda_plan import Hardware, Tuning
from sbbgpu.backends.cuda_setup import open_cuda, refuse_fork

_ALREADY_CURRENT = nullcontext()
_MOST_PINNED = 1 << 22  # bytes


class CudaDevice:
    """Work goes on the calling thread's current stream. `upload` and `launch` need `device()`."""

    def __init__(self, cupy: Any, index: int, tuning: Tuning | None = None) -> None:
        self.cupy, self.index, self.tuning = cupy, index, tuning or Tuning()
        self.name = f"cuda:{index}"
        attributes = cupy.cuda.Device(index).attributes
        self.hardware = Hardware(
            attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"]
        )
        self._process = os.getpid()
        self._modules: dict[str, Any] = {}  # by source
        self._kernels: dict[tuple[str, str], Any] = {}
        self._copies: Any = None  # one stream, since CuPy pools memory by stream

    def __reduce__(self) -> tuple:
        return open_cuda, (self.index,)

    def device(self) -> AbstractContextManager[None]:
        """A context in which this is the thread's current GPU."""
        refuse_fork(self._process)
        is_current = self.cupy.cuda.runtime.getDevice() == self.index
        return _ALREADY_CURRENT if is_current else self._made_current()

    def empty(self, shape: tuple[int, int], dtype: type) -> Array:
        with self.device():
            return self.cupy.empty(shape, dtype)

    def view(self, array: Any) -> Array:
        """A CuPy array of the same memory, from any DLPack array on a GPU."""
        with self.device():
            return array if isinstance(array, self.cupy.ndarray) else self.cupy.from_dlpack(array)

    def adopt(self, array: Any) -> Array:
        """A matrix on this GPU, from the host or any GPU. It is copied only if need be."""
        with self.device():
            if not isinstance(array, np.ndarray):
                return self.cupy.asarray(self.view(array))
            is_by_column = abs(array.strides[0]) < abs(array.strides[1])
            return self.upload(array.T).T if is_by_column else self.upload(array)

    def upload(self, values: np.ndarray) -> Array:
        """`asarray` does not wait, but pins as much of the host's memory as it copies."""
        if values.nbytes <= _MOST_PINNED:
            return self.cupy.asarray(np.ascontiguousarray(values))
        array = self.cupy.empty(values.shape, values.dtype)
        step = max(1, self.tuning.chunk_values * len(values) // values.size)
        for start in range(0, len(values), step):
            part = np.ascontiguousarray(values[start : start + step])
            array[start : start + step].set(part)
            self.wait()
        return array

    def fetch(self, array: Array) -> np.ndarray:
        with self.device():
            return array.get()

    def launch(
        self, name: str, source: str, blocks: int, threads: int, *arguments: Any, shared: int = 0
    ) -> None:
        """An `int` is passed as a long long. `shared` is in bytes per block."""
        kernel = self._kernels.get((name, source)) or self._load(name, source)
        kernel((blocks,), (threads,), arguments, shared_mem=shared)

    def wait(self) -> None:
        """Until this thread's stream has done its work."""
        with self.device():
            self.cupy.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        with self.device():
            pooled = self.cupy.get_default_memory_pool().free_bytes()
            return int(self.cupy.cuda.runtime.memGetInfo()[0] + pooled)

    @contextmanager
    def copying(self) -> Iterator[None]:
        """Put this thread's work on a stream that runs beside the others, and then wait for it."""
        with self.device():
            self._copies = self._copies or self.cupy.cuda.Stream(non_blocking=True)
            with self._copies as stream:
                yield
            stream.synchronize()

    @contextmanager
    def _made_current(self) -> Iterator[None]:
        """A thread that had no GPU stays on this one: going back would start up an unused GPU 0."""
        runtime = self.cupy.cuda.runtime
        before = runtime.getDevice() if self.cupy.cuda.driver.ctxGetCurrent() else self.index
        runtime.setDevice(self.index)
        try:
            yield
        finally:
            runtime.setDevice(before)

    def _load(self, name: str, source: str) -> Any:
        if source not in self._modules:
            self._modules[source] = self.cupy.RawModule(code=source, options=cuda_source.OPTIONS)
        kernel = self._modules[source].get_function(name)
        kernel.max_dynamic_shared_size_bytes = self.hardware.shared_bytes
        self._kernels[name, source] = kernel
        return kernel
