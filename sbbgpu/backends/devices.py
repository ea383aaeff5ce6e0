"""From a `device` argument to a back end, and the estimates by which "auto" decides."""

import re
from typing import Any, NamedTuple

from sbbgpu.backends.arrays import gpu_of
from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda_setup import DeviceError, has_started, open_cuda
from sbbgpu.backends.threads import count_threads

_START = 2.0  # seconds to import CuPy, make a context and load the kernels
_CALL = 1e-4  # a call that waits for the GPU
_CPU_STEP, _GPU_STEP = 7e-11, 2e-12  # one instruction on one point, for one core and for a GPU
_COPY = 5e-10  # one value, to or from a GPU


class Work(NamedTuple):
    """Rough seconds. The GPU's are assumed, not measured, and are meant to favour the CPU."""

    serial: float  # on the CPU, whatever its threads
    shared: float  # on one of its threads, and shared by more
    on_gpu: float

    @classmethod
    def of_calls(cls, n_calls: float, n_steps: float, n_values: float = 0) -> "Work":
        """Each call runs `n_steps` instructions on single points, and copies `n_values` in all."""
        on_gpu = n_calls * (_CALL + n_steps * _GPU_STEP) + n_values * _COPY
        return cls(n_calls * _CALL / 2, n_calls * n_steps * _CPU_STEP + n_values * _COPY, on_gpu)

    @classmethod
    def of_fit(cls, n_rows: int, n_columns: float) -> "Work":
        """With the default preset."""
        n_values = n_rows * (n_columns + 20)
        return cls(1.5 + 2e-8 * n_values, 1.5e-7 * n_values, 3 + 5e-9 * n_values)

    @classmethod
    def of_episodes(cls, n_calls: int, n_episodes: int) -> "Work":
        """A GPU compiles the task first, and each call lasts as long as its longest episode."""
        return cls(0, n_calls * n_episodes * 2e-6, 2 + n_calls * (0.03 + n_episodes * 1e-7))

    def suits_gpu(self, n_threads: int) -> bool:
        return self.on_gpu + _START * (not has_started()) < self.serial + self.shared / n_threads


def choose_backend(
    device: str, n_jobs: int | None, X: Any = None, work: Work | None = None
) -> Backend:
    """Pick the back end for some `work` on the array `X`. Without any, "auto" follows the data.

    Raises `DeviceError` when CUDA is asked for, by name or by where `X` lies, and cannot work.
    """
    cpu = Cpu(count_threads(n_jobs))
    if device == "cpu":
        return cpu
    named = isinstance(device, str) and re.fullmatch(r"auto|cuda(?::([0-9]{1,4}))?", device)
    if not named:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if named[1]:
        return open_cuda(int(named[1]))
    if gpu := gpu_of(X):
        return gpu
    if device == "cuda":
        return open_cuda(None)
    try:
        return open_cuda(None) if work and work.suits_gpu(cpu.n_threads) else cpu
    except DeviceError:
        return cpu
