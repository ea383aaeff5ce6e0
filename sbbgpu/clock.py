"""The clock of time limits. It stands still while Numba compiles, so a first run gets its time."""

import time

from numba.core import event

_compiling = event.TimingListener()
event.register("numba:compile", _compiling)


def clock() -> float:
    """Seconds since an arbitrary moment."""
    return time.monotonic() - (_compiling.duration if _compiling.done else 0.0)
