"""`Placement`: where a fit runs, and where it goes on when that fails."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.streamed import Streamed


class Placement(NamedTuple):
    device: str
    n_jobs: int | None
    client: Any = None  # of a Dask cluster, whose workers then each use `device`

    def run(self, attempt: Callable[[Backend, int], None], n_points: int) -> None:
        """Call `attempt(backend, room)` until it ends. It may keep `room` bytes on the device."""
        backend = choose_backend(
            "cpu" if self.client else self.device, self.n_jobs, np.empty((n_points, 0))
        )
        if self.client:
            from sbbgpu.backends.cluster import run_on_cluster

            return run_on_cluster(attempt, self.client, self.device, self.n_jobs, n_points)
        if not isinstance(backend, Cuda):
            return attempt(backend, 0)
        with contextlib.suppress(MemoryError):
            return attempt(backend, backend.free_bytes())
        warnings.warn(f"the rows do not fit on {backend.name}, so they are streamed", stacklevel=2)
        return attempt(Streamed(backend), 0)
