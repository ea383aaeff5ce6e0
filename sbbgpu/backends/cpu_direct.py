"""The CPU evaluator for compiled callers. On a few points, running a program beats lowering it.

All arrays are CPU tables for the same number of points.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.cpu_interpreter import TARGET, interpret
from sbbgpu.backends.cpu_loops import COPY, fill_constant, store_row
from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.backends.measures import OFFER_GRAPH, OFFER_INPUTS
from sbbgpu.jit import helper, inline, pick
from sbbgpu.programs.encoding import CONSTANT, MAX_REGISTERS, REGISTER, body_of, expanded_width
from sbbgpu.programs.llvm import INT, Emitter, clean_scalar
from sbbgpu.programs.lowering import Jobs, lower_into
from sbbgpu.programs.operators import OPERATORS, OWN, OWN_K, OWN_R, OWN_Y, Operator
from sbbgpu.programs.tape import STEP

_BLANK, _SPARE, _BANK = range(MAX_REGISTERS, MAX_REGISTERS + 3)  # the rows after the registers
REGISTER_ROWS = 2 * _BANK  # the second bank serves the bodies of own operators


def _each_operator(b: ir.IRBuilder, op: Any, opcodes: list[int]) -> Iterator[Operator]:
    """Yield each operator inside its branch. Unlike a tree of tests, a chain mispredicts once."""
    if opcodes:
        with b.if_else(b.icmp_signed("<=", op, op.type(opcodes[0]))) as (this, later):
            with this:
                yield OPERATORS[opcodes[0]]
            with later:
                yield from _each_operator(b, op, opcodes[1:])


@intrinsic
def _operate(typing_context: Any, op: Any, dest: Any, r: Any, y: Any, k: Any, size: Any) -> Any:
    """`dest = op(r, y, k)` on the rows of `size` bytes at those addresses.

    The interpreter's own loops are made for long rows, and take longer to start.
    """

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        op, *addresses, k, size = arguments
        emitter, step = Emitter(b, LANES), size.type(4 * LANES)
        for operator in _each_operator(b, op, sorted(OPERATORS)):
            with cgutils.for_range_slice(b, size.type(0), size, step) as (offset, _):
                dest, r, y = (
                    b.inttoptr(b.add(at, offset), emitter.float.as_pointer()) for at in addresses
                )
                inputs = {"r": b.load(r, align=4), "y": b.load(y, align=4), "k": emitter.splat(k)}
                b.store(emitter.emit([operator.graph], inputs)[0], dest, align=4)
        return context.get_dummy_value()

    return types.void(*[types.int64] * 4, types.float32, types.int64), generate


@helper
def _fill(row: int, value: np.float32, size: int) -> None:
    for address in range(row, row + size, 4 * LANES):
        fill_constant((address, np.float32(value).view(np.int32)))


@inline
def _operands(instruction: np.void, written: int, bank: int, features: int, pitch: int) -> tuple:
    """The addresses of an instruction's `r` and `y`, and its `k`."""
    dest, source = np.int64(instruction["dest"]), np.int64(instruction["source"])
    mode, k = instruction["mode"], clean_scalar(instruction["constant"])
    r = bank + pick((written >> (dest & 63)) & 1, dest, _BLANK) * pitch
    if mode == CONSTANT:
        _fill(bank + _SPARE * pitch, k, pitch)
        return r, bank + _SPARE * pitch, k
    register = bank + pick((written >> (source & 63)) & 1, source, _BLANK) * pitch
    return r, pick(mode == REGISTER, register, features + source * pitch), k


@helper
def _run_built_in(
    program: np.ndarray, start: int, written: int, bank: int, features: int, pitch: int
) -> tuple[int, int]:
    """Run up to the next own operator, in the `bank`. Return its position and `written`.

    `written` has a bit per register; the others are read as 0.
    """
    for i in range(start, len(program)):
        instruction = program[np.uint64(i)]
        op, dest = np.int64(instruction["op"]), np.int64(instruction["dest"])
        if op & OWN:
            return i, written
        r, y, k = _operands(instruction, written, bank, features, pitch)
        _operate(op, bank + dest * pitch, r, y, k, pitch)
        written |= int(1 << (dest & 63))
    return len(program), written


@helper
def _copy(dest: int, source: int, size: int) -> None:
    store_row((dest, source, 4, size // 4, COPY))


@inline
def run_program(program: np.ndarray, table: np.ndarray, registers: np.ndarray) -> None:
    """Leave the bids of a program without padding in `registers[0]`.

    `registers` is a table of `REGISTER_ROWS` rows, which starts as zeros and may be used again.
    """
    features, pitch = np.int64(table.ctypes.data), table.strides[0]
    bank, start = np.int64(registers.ctypes.data), np.int64(0)
    at, written = _run_built_in(program, start, start, bank, features, pitch)
    while at < len(program):
        op, dest = np.int64(program[at]["op"]), np.int64(program[at]["dest"])
        r, y, k = _operands(program[at], written, bank, features, pitch)
        inner = bank + _BANK * pitch
        _copy(inner, r, pitch)
        _copy(inner + pitch, y, pitch)
        _fill(inner + 2 * pitch, k, pitch)
        _run_built_in(body_of(op), start, op & (OWN_R | OWN_Y | OWN_K), inner, features, pitch)
        _copy(bank + dest * pitch, inner, pitch)
        at, written = _run_built_in(program, at + 1, written | 1 << dest, bank, features, pitch)
    if not written & 1:
        _copy(bank, bank + _BLANK * pitch, pitch)


@intrinsic
def run_auction(
    typing_context: Any, table: Any, bids: Any, payoffs: Any, won: Any, seats: Any
) -> Any:
    """Hold an auction on each point, among seats whose `bids` and `payoffs` are rows of `table`.

    The winner's payoff goes to `won`, and its seat to the int32 `seats`.
    """

    def generate(context: Any, b: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        cells, bid_rows, payoff_rows, *results = (
            context.make_array(kind)(context, b, argument)
            for kind, argument in zip(signature.args, arguments, strict=True)
        )
        emitter, width = Emitter(b, LANES), b.extract_value(cells.shape, 1)

        def vector(array: Any, row: Any, point: Any) -> Any:
            index = b.add(b.mul(row, width), point)
            return b.bitcast(b.gep(array.data, [index]), emitter.float.as_pointer())

        def offer(seat: Any, point: Any) -> list[Any]:
            rows = (b.load(b.gep(rows.data, [seat])) for rows in (bid_rows, payoff_rows))
            tag = b.bitcast(emitter.splat(b.trunc(seat, INT)), emitter.float)
            return [*(b.load(vector(cells, row, point), align=4) for row in rows), tag]

        zero, one = width.type(0), width.type(1)
        with cgutils.for_range_slice(b, zero, width, width.type(LANES)) as (point, _):
            best, *choices = (cgutils.alloca_once_value(b, x) for x in offer(zero, point))
            with cgutils.for_range_slice(b, one, bid_rows.nitems, one) as (seat, _):
                (bid, *actions), to_beat = offer(seat, point), b.load(best)
                for action, choice in zip(actions, choices, strict=True):
                    inputs = zip(OFFER_INPUTS, (bid, action, to_beat, b.load(choice)), strict=True)
                    highest, chosen = emitter.emit(OFFER_GRAPH, dict(inputs))
                    b.store(chosen, choice)
                b.store(highest, best)
            for choice, result in zip(choices, results, strict=True):
                b.store(b.load(choice), vector(result, zero, point), align=4)
        return context.get_dummy_value()

    return types.void(table, bids, payoffs, won, seats), generate


@inline
def sum_bids(
    jobs: Jobs, table: np.ndarray, measure: int, n_terms: int, columns: np.ndarray
) -> np.ndarray:
    """`Cpu.sums` of `MEASURES[measure]` on one thread, for jobs that are all bids."""
    n_jobs = len(jobs.roots)
    steps = np.empty(n_jobs * (expanded_width(jobs.code) + 3), STEP)
    segments = np.empty((n_jobs + 1, 2), np.int64)
    n_segments, n_slots = lower_into(jobs, TARGET, steps, segments)
    totals = np.zeros((n_jobs, n_terms), np.int64)
    out, address = np.int64(totals.ctypes.data), np.int64(columns.ctypes.data)
    steps, start = steps[: segments[n_segments, 0]], np.int64(0)
    interpret(
        steps, n_slots, table, start, table.shape[1], np.int64(measure), out, 8 * n_terms, address
    )
    return totals
