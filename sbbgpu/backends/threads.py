"""A thread pool for kernels that release the GIL. It is safe across threads and forks."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba
import numpy as np

T = TypeVar("T")


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: None or -1 is every core allowed, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    allowed = numba.config.NUMBA_NUM_THREADS  # joblib lowers it in its workers
    if hasattr(os, "sched_getaffinity"):
        allowed = min(allowed, len(os.sched_getaffinity(0)))
    return max(1, allowed + 1 + int(n_jobs or -1))


@functools.cache
def thread_pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child inherits no threads. Threads start on demand."""
    return ThreadPoolExecutor(os.cpu_count(), "sbbgpu")


def run_all(work: Callable[[T], object], tasks: Iterable[T], n_threads: int) -> None:
    """Call `work` on every task, on up to `n_threads` threads that include the caller's."""
    waiting = list(tasks)[::-1]

    def drain() -> None:
        while True:
            try:
                task = waiting.pop()
            except IndexError:
                return
            work(task)

    helpers = [
        thread_pool(os.getpid()).submit(drain) for _ in range(min(n_threads, len(waiting)) - 1)
    ]
    try:
        drain()
    finally:  # also on Ctrl-C: nothing may write to the caller's arrays after we return
        waiting.clear()
        for future in helpers:
            if not future.cancel():
                future.result()
