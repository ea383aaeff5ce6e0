"""Sharing brief tasks between threads, without the GIL.

Waking a thread through Python takes as long as many a kernel. So a caller posts its tasks on a
board that no other call is using, and helpers claim them from there. They linger a moment, in case
more follow. The caller works too, so it never depends on a helper that has not come.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from sbbgpu.backends.threads import thread_pool
from sbbgpu.jit import inline

MOST_THREADS = (os.cpu_count() or 1) + 1  # the pool's, and the caller
_PATIENCE = 1000  # turns without a task, after which a helper leaves: under a millisecond

# A board's words. `_OFFER` has the job's threads in its high half, and its free tasks in the low.
# The `JOB` stays as it is while any task is `_UNFINISHED`. Last is a flag per helper on its way.
_OFFER, _UNFINISHED, FAILED, _HOLD, JOB, _CALLED = 0, 1, 2, 3, 8, 32

_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
_yield_core = types.ExternalFunction(_YIELD, types.int32())


def _word(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    words = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(words, [arguments[1]])


@intrinsic
def _add(typing_context: Any, board: Any, index: Any, amount: Any) -> Any:
    """Add to a word atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = _word(context, builder, signature, arguments)
        return builder.atomic_rmw("add", word, arguments[2], "seq_cst")

    return types.int64(board, types.int64, types.int64), generate


@intrinsic
def _replace(typing_context: Any, board: Any, index: Any, old: Any, new: Any) -> Any:
    """Set a word atomically if it is still `old`, and say whether it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = _word(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(word, *arguments[2:], "seq_cst"), 1)

    return types.boolean(board, *[types.int64] * 3), generate


@inline
def serve(board: np.ndarray, thread: int, posted: int, run: Any, state: Any) -> None:
    """Thread 0 posts an offer, and works until all is done. Others work until they tire.

    `run(board, thread, n_free, state)` does one task, where `n_free` counts down to 1.
    """
    if thread == 0:
        board[_UNFINISHED] = posted & 0xFFFFFFFF
        _add(board, _OFFER, posted - _add(board, _OFFER, 0))
    n_idle = 0
    while _add(board, _UNFINISHED, 0) if thread == 0 else n_idle < _PATIENCE:
        offer = _add(board, _OFFER, 0)
        if thread >= offer >> 32 or not offer & 0xFFFFFFFF:
            n_idle += 1 - board[_HOLD]
            _yield_core()
        elif _replace(board, _OFFER, offer, offer - 1):
            run(board, thread, offer & 0xFFFFFFFF, state)
            _add(board, _UNFINISHED, -1)
            n_idle = 0
    board[_CALLED + thread] = 0


def new_board() -> np.ndarray:
    return np.zeros(_CALLED + MOST_THREADS, np.int64)


@contextlib.contextmanager
def holding_helpers(board: np.ndarray) -> Iterator[None]:
    """Helpers stay while this lasts, however long they wait, and leave at once after it."""
    board[_HOLD] = 1
    try:
        yield
    finally:
        board[_HOLD] = -_PATIENCE


def call_helpers(board: np.ndarray, n_threads: int, work: Callable[..., None], *rest: Any) -> None:
    """Start `work(board, thread, *rest)` on those of the other threads that are not there yet."""
    for thread in range(1, n_threads):
        if not board[_CALLED + thread]:
            board[_CALLED + thread] = 1
            with contextlib.suppress(RuntimeError):  # Python is exiting, so we work alone
                thread_pool(os.getpid()).submit(work, board, thread, *rest)
