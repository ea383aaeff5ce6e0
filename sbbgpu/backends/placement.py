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

_SPARE_BYTES = 2 << 30  # that choosing the features may take on a GPU


class Placement(NamedTuple):
    device: str
    n_jobs: int | None
    client: Any = None  # of a Dask cluster, whose workers then each use `device`
    work: Work | None = None

    def settled(self, X: Any) -> tuple["Placement", Any]:
        """Decide the device, and bring the table `X` there if it is an array and there is room."""
        is_remote = self.client is not None
        backend = choose_backend("cpu" if is_remote else self.device, self.n_jobs, X, self.work)
        if not isinstance(backend, Cuda):
            X = off_gpu(X)
        elif is_on_gpu(X) or (_is_plain(X) and 2 * X.nbytes + _SPARE_BYTES < backend.free_bytes()):
            X = backend.adopt(X)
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


def _is_plain(X: Any) -> bool:
    return type(X) is np.ndarray and X.dtype in (np.float32, np.float64)
