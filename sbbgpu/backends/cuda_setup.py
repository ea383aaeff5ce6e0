"""Finding a working GPU, or saying why there is none."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.backends.backend import Backend

_WHEELS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_INSTALL = (
    'run `pip install ".[cuda12]"` in a checkout of sbbgpu, or `pip install "cupy-cuda12x[ctk]"` '
    "(with 13 in place of 12 for CUDA 13)"
)
_FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA was initialised. Start workers "
    'with multiprocessing.get_context("spawn"), or give them device="cpu".'
)
_NOT_INITIALISED, _STUB_DRIVER, _OLD_DRIVER, _NO_DEVICE = 3, 34, 35, 100  # cudaError_t


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used. The message says why, and how to fix it."""


class _Runtime(NamedTuple):
    cupy: Any
    n_devices: int
    process: int


def open_cuda(index: int | None) -> Backend:
    """The back end for GPU `index`, or for the current one. Raises `DeviceError`.

    Outcomes, failures included, are remembered for the life of the process.
    """
    cupy, _, process = _once(_start_runtime)
    refuse_fork(process)
    return _once(_start_device, cupy.cuda.runtime.getDevice() if index is None else index)


def has_started() -> bool:
    """Whether CuPy is loaded, which is most of what the first call on a GPU waits for."""
    return "cupy" in sys.modules


def describe_cuda() -> list[tuple[str, bool, str]]:
    """Each GPU's name, whether it works, and either its description or why it does not work."""
    try:
        cupy, n_devices, _ = _once(_start_runtime)
    except DeviceError as error:
        return [("cuda", False, str(error))]
    return [(f"cuda:{index}", *_describe(cupy, index)) for index in range(n_devices)]


def refuse_fork(process: int) -> None:
    """Raise `DeviceError` unless this is the `process` that initialised CUDA."""
    if process != os.getpid():
        raise DeviceError(_FORKED)


def _describe(cupy: Any, index: int) -> tuple[bool, str]:
    try:
        open_cuda(index)
    except DeviceError as error:
        return False, str(error)
    runtime = cupy.cuda.runtime
    gpu = runtime.getDeviceProperties(index)
    return True, (
        f"{gpu['name'].decode()}, {gpu['totalGlobalMem'] / 2**30:.0f} GiB, compute capability "
        f"{gpu['major']}.{gpu['minor']}, driver for CUDA {_version(runtime.driverGetVersion())}, "
        f"CuPy {cupy.__version__}"
    )


def _once(start: Callable[..., Any], *arguments: int) -> Any:
    outcome = _outcome(start, *arguments)
    if isinstance(outcome, str):
        raise DeviceError(outcome)
    return outcome


@functools.cache
def _outcome(start: Callable[..., Any], *arguments: int) -> Any:
    """What `start` returns, or the message that it fails with."""
    try:
        return start(*arguments)
    except DeviceError as error:
        return _clash_of_wheels() or str(error)


def _start_runtime() -> _Runtime:
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # a damaged installation can raise anything
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise DeviceError(f"CuPy is not installed. To use a GPU, {_INSTALL}.") from None
        raise DeviceError(_explain(error, "CuPy cannot be imported")) from None
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(_explain_driver(cupy.cuda.runtime, error)) from None
    try:
        cupy.cuda.nvrtc.getVersion()
    except (RuntimeError, ImportError, OSError):
        raise DeviceError(
            f"CuPy cannot find NVRTC, which compiles the kernels. To get it, {_INSTALL}."
        ) from None
    return _Runtime(cupy, n_devices, os.getpid())


def _start_device(index: int) -> Backend:
    from sbbgpu.backends.cuda import Cuda

    cupy, n_devices, _ = _once(_start_runtime)
    if not 0 <= index < n_devices:
        raise DeviceError(
            f"There is no cuda:{index}: the last visible GPU is cuda:{n_devices - 1}. "
            "Choose another, or check CUDA_VISIBLE_DEVICES."
        )
    try:
        backend = Cuda(cupy, index)
        backend.place(np.ones((1, 1), np.float32))  # compiles, launches and awaits a tiny kernel
    except Exception as error:  # CuPy's errors share no narrower base
        raise DeviceError(_explain(error, f"cuda:{index} cannot run a kernel")) from None
    return backend


def _explain(error: Exception, failure: str) -> str:
    if isinstance(error, OSError) and error.errno is not None:  # a library's loader sets none
        return (
            f"CuPy cannot write its kernel cache ({error}). "
            "Set CUPY_CACHE_DIR to a folder that you can write to."
        )
    if isinstance(error, MemoryError) or "memoryallocation" in str(error).lower():
        return f"{failure}: its memory is full. Stop what else uses it, and start Python again."
    return (
        f"{failure} ({type(error).__name__}: {str(error).strip()}). Check that `nvidia-smi` shows "
        f"a free GPU. For a CuPy that matches the CUDA version shown there, {_INSTALL}."
    )


def _explain_driver(runtime: Any, error: RuntimeError) -> str:
    status = getattr(error, "status", None)
    if status == _NOT_INITIALISED:
        return _FORKED
    if status == _NO_DEVICE:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
    if status == _STUB_DRIVER or (status == _OLD_DRIVER and runtime.driverGetVersion() == 0):
        return (
            "No NVIDIA driver was found. Install one, so that `nvidia-smi` works; "
            "start a container with `--gpus all`."
        )
    if status == _OLD_DRIVER:
        return (
            f"The NVIDIA driver is too old for this CuPy: it supports CUDA "
            f"{_version(runtime.driverGetVersion())}. Update the driver or, if it supports "
            'CUDA 12, replace CuPy with `pip install "cupy-cuda12x[ctk]"`.'
        )
    return _explain(error, "CUDA cannot start")


def _clash_of_wheels() -> str | None:
    """Two CuPy wheels overwrite each other's files, which can explain any failure."""
    found = [name for name in _WHEELS if any(metadata.distributions(name=name))]
    if len(found) < 2:
        return None
    return (
        f"Several CuPy packages are installed, and they overwrite each other. "
        f"Run `pip uninstall {' '.join(found)}`, then {_INSTALL}."
    )


def _version(number: int) -> str:
    return f"{number // 1000}.{number % 1000 // 10}"
