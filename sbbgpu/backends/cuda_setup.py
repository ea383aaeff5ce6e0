"""Finding a working GPU, or saying why there is none."""

from sbbgpu.backends.backend import Backend


class DeviceError(RuntimeError):
    """A device that was asked for cannot be used. The message says why, and how to fix it."""


def open_cuda(index: int | None) -> Backend:
    """The back end for GPU `index`, or for the current one. Raises `DeviceError`."""
    raise DeviceError("CUDA is not available")
