"""`Placement`: where a fit runs, and where it goes on when that fails."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.backends.backend import Backend, is_on_gpu
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.devices import Work, choose_backend
from sbbgpu.backends.streamed import Streamed

_SPARE_BYTES, _SPARE_PER_VALUE = 2 << 30, 64  # that choosing the features may take on a GPU


class Placement(NamedTuple):
    device: str
    n_jobs: int | None
    client: Any = None  # of a Dask cluster, whose workers then each use `device`
    work: Work | None = None

    def settled(self, X: Any) -> tuple["Placement", Any]:
        """Decide the device, and bring the table `X` there if it is an array and there is room."""
        is_remote = self.client is not None
        backend = choose_backend("cpu" if is_remote else self.device, self.n_jobs, X, self.work)
        X = _brought_to(backend, X) if isinstance(backend, Cuda) else off_gpu(X)
        return self if is_remote else self._replace(device=backend.name), X

    def run(self, attempt: Callable[[Backend, int], None]) -> None:
        """Call `attempt(backend, room)` until it ends. It may keep `room` bytes on the device."""
        if self.client:
            from sbbgpu.backends.cluster import run_on_cluster

            return run_on_cluster(attempt, self.client, self.device, self.n_jobs, self.work)
        backend = choose_backend(self.device, self.n_jobs, work=self.work)
        if not isinstance(backend, Cuda):
            return attempt(backend, 0)
        with backend.device():
            with contextlib.suppress(MemoryError):
                return attempt(backend, backend.free_bytes())
            warnings.warn(
                f"the rows do not fit on {backend.name}, so they are streamed", stacklevel=2
            )
            return attempt(Streamed(backend), 0)


def _brought_to(gpu: Cuda, X: Any) -> Any:
    """`X` on the GPU, or on the host if it leaves no room there for choosing the features."""
    if not is_on_gpu(X):
        is_plain = type(X) is np.ndarray and X.dtype in (np.float32, np.float64)
        if not (is_plain and 2 * X.nbytes + _SPARE_BYTES < gpu.free_bytes()):
            return X
    try:
        there = gpu.adopt(X)
        # This goes straight back to CuPy's pool, where no other process can take it.
        gpu.empty((1, min(_SPARE_BYTES, _SPARE_PER_VALUE * X.size)), np.uint8)
    except MemoryError:
        return off_gpu(X)
    return there
