"""The CPU evaluator for compiled callers. On a few points, running a program beats lowering it.

All arrays are CPU tables for the same number of points.
"""

import numpy as np

from sbbgpu.backends.cpu import TARGET, interpret
from sbbgpu.backends.cpu_loops import COPY, fill_constant, run_offer, run_operator, store_row
from sbbgpu.jit import helper, jit, pick
from sbbgpu.programs.encoding import CONSTANT, MAX_REGISTERS, REGISTER
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs, lower_into
from sbbgpu.programs.tape import STEP

REGISTER_ROWS = MAX_REGISTERS + 2


@helper
def run_program(program: np.ndarray, table: np.ndarray, registers: np.ndarray) -> None:
    """Leave the bids of a program without padding in `registers[0]`.

    `registers` is a table of `REGISTER_ROWS` rows, which starts as zeros and may be used again.
    """
    count, pitch = table.shape[1], table.strides[0]
    features, first = np.int64(table.ctypes.data), np.int64(registers.ctypes.data)
    blank, spare = first + MAX_REGISTERS * pitch, first + (MAX_REGISTERS + 1) * pitch
    written = np.int64(0)  # a bit per register; the others are read as the constant 0
    for i in range(len(program)):
        instruction = program[i]
        mode, k = np.int64(instruction["mode"]), clean_scalar(instruction["constant"])
        bits = np.float32(k).view(np.int32)
        source, register = np.int64(instruction["source"]), np.int64(instruction["dest"])
        dest = first + register * pitch
        is_blank = (mode == REGISTER) & ~(written >> (source & 63)) & 1
        fill_constant((spare, pick(mode == CONSTANT, bits, 0)))
        is_constant, is_set = (mode == CONSTANT) | is_blank, (written >> register) & 1
        y = pick(is_constant, spare, pick(mode == REGISTER, first, features) + source * pitch)
        r, op = pick(is_set, dest, blank), np.int64(instruction["op"])
        run_operator((op, dest, r, 4 * is_set, y, pick(is_constant, 0, 4), k, count, dest))
        written |= 1 << register
    if not written & 1:
        store_row((first, blank, 0, count, COPY))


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
    steps, segments = np.empty(jobs.code.size + n_jobs, STEP), np.empty((n_jobs + 1, 2), np.int64)
    n_segments, n_slots = lower_into(jobs, TARGET, steps, segments)
    totals = np.zeros((n_jobs, n_terms), np.int64)
    out, address = np.int64(totals.ctypes.data), np.int64(columns.ctypes.data)
    steps, start = steps[: segments[n_segments, 0]], np.int64(0)
    interpret(
        steps, n_slots, table, start, table.shape[1], np.int64(measure), out, 8 * n_terms, address
    )
    return totals
