"""Sharing one run of the interpreter between threads."""

import functools
import itertools
import os
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from sbbgpu.backends.cpu_board import FAILED, JOB, MOST_THREADS, call_helpers, new_board, serve
from sbbgpu.backends.cpu_interpreter import TILE, interpret
from sbbgpu.backends.measures import BLOCK
from sbbgpu.jit import inline, jit
from sbbgpu.programs.tape import STEP, Tape

_THREAD_WORK = 1 << 17  # steps x points that repay a thread, or a task
_TASKS_PER_THREAD = 16  # to even out the loads
_WAVE_WORK = 1 << 28  # steps x points per thread, between chances to notice Ctrl-C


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


@inline
def _run_task(board: np.ndarray, thread: int, n_free: int) -> None:
    """The tasks are a grid of ranges of points by parts of the tape."""
    last_task, n_ranges, n_parts, grain, n_points = board[JOB : JOB + 5]
    steps, segments, n_segments, n_slots, table, n_columns, length = board[JOB + 5 : JOB + 12]
    sink, out, out_pitch, columns, thread_pitch = board[JOB + 12 : JOB + 17]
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


@inline
def _try_task(board: np.ndarray, thread: int, n_free: int, _: int) -> None:
    try:
        _run_task(board, thread, n_free)
    except Exception:  # no memory for the scratch rows
        board[FAILED] = 1


@jit
def _serve(board: np.ndarray, thread: int, posted: int) -> None:
    serve(board, thread, posted, _try_task, 0)


@functools.cache
def _idle_boards(process: int) -> list[np.ndarray]:
    """The last one may still have helpers. A forked child has none, so it needs its own."""
    return []


def threads_for(tape: Tape, n_points: int, n_threads: int) -> int:
    """How many of `n_threads` have enough to do."""
    return max(1, min(n_threads, MOST_THREADS, len(tape.steps) * n_points // _THREAD_WORK))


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
        board = new_board()
    job = (
        *(n_ranges, n_parts, grain, n_points),
        *(tape.steps.ctypes.data, tape.segments.ctypes.data, n_segments, tape.n_slots),
        *(table.ctypes.data, len(table), table.strides[0] // 4, *output),
    )
    ends = [wave * n_ranges * n_parts // n_waves for wave in range(n_waves + 1)]
    for first, last in itertools.pairwise(ends):
        board[JOB : JOB + 1 + len(job)] = (last, *job)
        call_helpers(board, min(n_threads, last - first), _serve, 0)
        _serve(board, 0, n_threads << 32 | last - first)
        if board[FAILED]:
            raise MemoryError("no memory is left for the interpreter")
    _idle_boards(os.getpid()).append(board)  # not after an exception, which may leave a flag set
