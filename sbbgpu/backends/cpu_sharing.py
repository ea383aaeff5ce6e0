"""Sharing one run of the interpreter between threads, without the GIL.

Waking a thread through Python takes as long as many a kernel. So a caller posts its job on a board
that no other call is using, and helpers claim tasks from there. They linger a moment, in case
another job follows.
"""

import contextlib
import functools
import itertools
import os
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from sbbgpu.backends.cpu_interpreter import TILE, interpret
from sbbgpu.backends.measures import BLOCK
from sbbgpu.backends.threads import thread_pool
from sbbgpu.jit import inline, jit
from sbbgpu.programs.tape import STEP, Tape

_MOST_THREADS = (os.cpu_count() or 1) + 1  # the pool's, and the caller
_THREAD_WORK = 1 << 17  # steps x points that repay a thread, or a task
_TASKS_PER_THREAD = 16  # to even out the loads
_WAVE_WORK = 1 << 28  # steps x points per thread, between chances to notice Ctrl-C
_PATIENCE = 1000  # turns without a task, after which a helper leaves: under a millisecond

# A board's words. `_OFFER` has the job's threads in its high half, and its free tasks in the low.
# The job stays as it is while any task is `_UNFINISHED`. Last is a flag per helper on its way.
_OFFER, _UNFINISHED, _FAILED, _JOB, _CALLED = 0, 1, 2, 8, 32

_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
_yield_core = types.ExternalFunction(_YIELD, types.int32())


class Output(NamedTuple):
    """The arguments of `interpret`, and the bytes from one thread's `out` to the next one's."""

    sink: int
    out: int
    out_pitch: int
    columns: int
    thread_pitch: int = 0


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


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
def _run_task(board: np.ndarray, thread: int, n_free: int) -> None:
    """The tasks are a grid of ranges of points by parts of the tape."""
    last_task, n_ranges, n_parts, grain, n_points = board[_JOB : _JOB + 5]
    steps, segments, n_segments, n_slots, table, n_columns, length = board[_JOB + 5 : _JOB + 12]
    sink, out, out_pitch, columns, thread_pitch = board[_JOB + 12 : _JOB + 17]
    (i, j), n_grains = divmod(last_task - n_free, n_parts), -(-n_points // grain)
    cuts = numba.carray(_pointer(segments), (n_segments + 1, 2), np.int64)
    first, last = cuts[j * n_segments // n_parts, 0], cuts[(j + 1) * n_segments // n_parts, 0]
    interpret(
        numba.carray(_pointer(steps), last, STEP)[first:],
        n_slots,
        numba.carray(_pointer(table), (n_columns, length), np.float32),
        i * n_grains // n_ranges * grain,
        min(n_points, (i + 1) * n_grains // n_ranges * grain),
        sink,
        out + thread * thread_pitch,
        out_pitch,
        columns,
    )


@jit
def _serve(board: np.ndarray, thread: int, posted: int) -> None:
    """Thread 0 posts an offer, and works until all is done. Others work until they tire."""
    if thread == 0:
        board[_UNFINISHED] = posted & 0xFFFFFFFF
        _add(board, _OFFER, posted - _add(board, _OFFER, 0))
    n_idle = 0
    while _add(board, _UNFINISHED, 0) if thread == 0 else n_idle < _PATIENCE:
        offer = _add(board, _OFFER, 0)
        if thread >= offer >> 32 or not offer & 0xFFFFFFFF:
            n_idle += 1
            _yield_core()
        elif _replace(board, _OFFER, offer, offer - 1):
            try:
                _run_task(board, thread, offer & 0xFFFFFFFF)
            except Exception:  # no memory for the scratch rows
                board[_FAILED] = 1
            _add(board, _UNFINISHED, -1)
            n_idle = 0
    board[_CALLED + thread] = 0


@functools.cache
def _idle_boards(process: int) -> list[np.ndarray]:
    """The last one may still have helpers. A forked child has none, so it needs its own."""
    return []


def threads_for(tape: Tape, n_points: int, n_threads: int) -> int:
    """How many of `n_threads` have enough to do."""
    return max(1, min(n_threads, _MOST_THREADS, len(tape.steps) * n_points // _THREAD_WORK))


def run_shared(
    tape: Tape, table: np.ndarray, n_points: int, output: Output, n_threads: int
) -> None:
    """`interpret` a whole tape, on this thread and on helpers. None writes after the return."""
    work = len(tape.steps) * n_points
    n_waves = 1 + work // (_WAVE_WORK * n_threads)
    if n_threads == n_waves == 1:
        interpret(tape.steps, tape.n_slots, table, 0, n_points, *output[:4])
        return
    n_tasks = min(n_waves * n_threads * _TASKS_PER_THREAD, work // _THREAD_WORK)
    n_segments = len(tape.segments) - 1
    grain = TILE if n_points * n_segments >= TILE * n_threads else 2 * BLOCK  # in points
    n_ranges = min(n_tasks, -(-n_points // grain), max(n_threads, -(-n_points // TILE)))
    n_parts = min(-(-n_tasks // n_ranges), n_segments)
    try:
        board = _idle_boards(os.getpid()).pop()
    except IndexError:
        board = np.zeros(_CALLED + _MOST_THREADS, np.int64)
    job = (
        *(n_ranges, n_parts, grain, n_points),
        *(tape.steps.ctypes.data, tape.segments.ctypes.data, n_segments, tape.n_slots),
        *(table.ctypes.data, len(table), table.strides[0] // 4, *output),
    )
    ends = [wave * n_ranges * n_parts // n_waves for wave in range(n_waves + 1)]
    for first, last in itertools.pairwise(ends):
        board[_JOB : _JOB + 1 + len(job)] = (last, *job)
        for thread in range(1, min(n_threads, last - first)):
            if not board[_CALLED + thread]:
                board[_CALLED + thread] = 1
                with contextlib.suppress(RuntimeError):  # Python is exiting, so we work alone
                    thread_pool(os.getpid()).submit(_serve, board, thread, 0)
        _serve(board, 0, n_threads << 32 | last - first)
        if board[_FAILED]:
            raise MemoryError("no memory is left for the interpreter")
    _idle_boards(os.getpid()).append(board)  # not after an exception, which may leave a flag set
