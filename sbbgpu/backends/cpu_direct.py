"""The CPU evaluator for compiled callers. On a few points, running a program beats lowering it.

All arrays are CPU tables for the same number of points.
"""

import numpy as np

from sbbgpu.backends.cpu import TARGET, interpret
from sbbgpu.backends.cpu_loops import COPY, fill_constant, run_offer, run_operator, store_row
from sbbgpu.jit import helper, inline, jit, pick
from sbbgpu.programs.encoding import CONSTANT, MAX_REGISTERS, REGISTER, body_of, expanded_width
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs, lower_into
from sbbgpu.programs.operators import OWN, OWN_K, OWN_R, OWN_Y
from sbbgpu.programs.tape import STEP

_BLANK, _SPARE, _BANK = range(MAX_REGISTERS, MAX_REGISTERS + 3)  # the rows after the registers
REGISTER_ROWS = 2 * _BANK  # the second bank serves the bodies of own operators


@inline
def _operands(instruction: np.void, written: int, first: int, table: np.ndarray) -> tuple:
    """The address and stride of an instruction's `r`, the same for its `y`, and its `k`."""
    pitch, features = table.strides[0], np.int64(table.ctypes.data)
    mode, k = np.int64(instruction["mode"]), clean_scalar(instruction["constant"])
    source, register = np.int64(instruction["source"]), np.int64(instruction["dest"])
    is_blank = (mode == REGISTER) & ~(written >> (source & 63)) & 1
    spare = first + _SPARE * pitch
    fill_constant((spare, pick(mode == CONSTANT, np.float32(k).view(np.int32), 0)))
    is_constant, is_set = (mode == CONSTANT) | is_blank, (written >> register) & 1
    y = pick(is_constant, spare, pick(mode == REGISTER, first, features) + source * pitch)
    return first + pick(is_set, register, _BLANK) * pitch, 4 * is_set, y, pick(is_constant, 0, 4), k


@helper
def _run_built_in(
    program: np.ndarray, start: int, written: int, first: int, table: np.ndarray
) -> tuple[int, int]:
    """Run up to the next own operator, on the bank at `first`. Return its position and `written`.

    `written` has a bit per register; the others are read as the constant 0.
    """
    for i in range(start, len(program)):
        instruction = program[np.uint64(i)]
        op, register = np.int64(instruction["op"]), np.int64(instruction["dest"])
        if op & OWN:
            return i, written
        r, r_stride, y, y_stride, k = _operands(instruction, written, first, table)
        dest = first + register * table.strides[0]
        run_operator((op, dest, r, r_stride, y, y_stride, k, table.shape[1], dest))
        written |= int(1 << register)
    return len(program), written


@helper
def _copy(dest: int, source: int, stride: int, count: int) -> None:
    store_row((dest, source, stride, count, COPY))


@helper
def run_program(program: np.ndarray, table: np.ndarray, registers: np.ndarray) -> None:
    """Leave the bids of a program without padding in `registers[0]`.

    `registers` is a table of `REGISTER_ROWS` rows, which starts as zeros and may be used again.
    """
    count, pitch, first = table.shape[1], table.strides[0], np.int64(registers.ctypes.data)
    at, written = _run_built_in(program, np.int64(0), np.int64(0), first, table)
    while at < len(program):
        op, register = np.int64(program[at]["op"]), np.int64(program[at]["dest"])
        r, r_stride, y, y_stride, k = _operands(program[at], written, first, table)
        inner = first + _BANK * pitch
        spare = inner + _SPARE * pitch
        fill_constant((spare, np.float32(k).view(np.int32)))
        _copy(inner, r, r_stride, count)
        _copy(inner + pitch, y, y_stride, count)
        _copy(inner + 2 * pitch, spare, np.int64(0), count)
        _run_built_in(body_of(op), np.int64(0), op & (OWN_R | OWN_Y | OWN_K), inner, table)
        _copy(first + register * pitch, inner, np.int64(4), count)
        at, written = _run_built_in(program, at + 1, written | 1 << register, first, table)
    if not written & 1:
        _copy(first, first + _BLANK * pitch, np.int64(0), count)


@helper
def run_auction(bids: np.ndarray, members: np.ndarray, result: np.ndarray) -> None:
    """Leave the winners' places in `members` in `result[0]`. Two more rows are scratch."""
    count, pitch = bids.shape[1], bids.strides[0]
    choice = np.int64(result.ctypes.data)
    best, tag = choice + pitch, choice + 2 * pitch
    for seat in range(len(members)):
        bid = np.int64(bids.ctypes.data) + members[seat] * pitch
        fill_constant((tag, np.float32(seat).view(np.int32)))
        if seat:
            run_offer((bid, 4, tag, 0, best, choice, count))
        else:
            store_row((best, bid, 4, count, COPY))
            store_row((choice, tag, 0, count, COPY))


@jit
def sum_bids(
    jobs: Jobs, table: np.ndarray, measure: int, n_terms: int, columns: np.ndarray
) -> np.ndarray:
    """`Cpu.sums` of `MEASURES[measure]` on one thread, for jobs that are all bids."""
    n_jobs = len(jobs.roots)
    steps = np.empty(len(jobs.code) * expanded_width(jobs.code) + n_jobs, STEP)
    segments = np.empty((n_jobs + 1, 2), np.int64)
    n_segments, n_slots = lower_into(jobs, TARGET, steps, segments)
    totals = np.zeros((n_jobs, n_terms), np.int64)
    out, address = np.int64(totals.ctypes.data), np.int64(columns.ctypes.data)
    steps, start = steps[: segments[n_segments, 0]], np.int64(0)
    interpret(
        steps, n_slots, table, start, table.shape[1], np.int64(measure), out, 8 * n_terms, address
    )
    return totals
