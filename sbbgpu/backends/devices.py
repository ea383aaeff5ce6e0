"""From a `device` argument to a back end."""

import re
from typing import Any

from sbbgpu.backends.backend import Backend, is_on_gpu
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda_setup import DeviceError, open_cuda
from sbbgpu.backends.threads import count_threads

# Fewer points cannot occupy a large GPU, and launches and copies then outweigh the work.
MIN_GPU_POINTS = 32_768


def choose_backend(device: str, n_jobs: int | None, X: Any) -> Backend:
    """Pick the back end for the (points, features) array `X`.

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
    if is_on_gpu(X):
        return open_cuda(int(X.__dlpack_device__()[1]))
    if device == "cuda":
        return open_cuda(None)
    try:
        return open_cuda(None) if X.shape[0] >= MIN_GPU_POINTS else cpu
    except DeviceError:
        return cpu
