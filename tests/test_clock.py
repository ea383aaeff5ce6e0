"""The clock of time limits."""

import time

from numba.core import event

from sbbgpu.clock import clock


def test_the_clock_loses_the_time_spent_compiling():
    behind = time.monotonic() - clock()
    with event.trigger_event("numba:compile"):
        time.sleep(0.05)
    assert time.monotonic() - clock() > behind + 0.04
