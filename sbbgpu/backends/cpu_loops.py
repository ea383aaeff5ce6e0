"""The CPU interpreter's loops over one tile: operators, alone or in pairs, auctions and copies.

A count is a positive multiple of `LANES`, except in `store_row`.
"""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from sbbgpu.backends.cpu_vectors import (
    DENSE,
    LANES,
    LONG,
    Operands,
    blocks,
    from_point,
    kernel,
    load,
    pointer_to,
    stack_buffer,
    vectors,
)
from sbbgpu.backends.measures import OFFER_GRAPH, OFFER_INPUTS, OUTCOMES
from sbbgpu.programs.llvm import FLOAT, INT, REGISTER_LANES, Emitter, switch
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.tape import EMIT
from sbbgpu.programs.tracing import HALFWAY, Value, halves, variable

COPY, CONVERT = -1, -2  # how `store_row` writes: as float32, or as int32
CACHE_LINE = 64  # bytes

# Taken through one half of a long operator, then through the other. AVX-512 is quicker without.
_HALFWAY_POINTS = 512
_I64, _F32 = types.int64, types.float32


def _common_pairs() -> tuple[np.ndarray, dict[int, Value]]:
    """Number the pairs of steps that share a loop, and build their graphs.

    The table goes by the first opcode, the second, and whether that takes the first's result as its
    `y` rather than its `r`. It holds 0 for other pairs, since each loop adds to the compile time.
    """
    arithmetic = ("add", "sub", "mul", "div")  # most of any expression tree
    learned = ("step", "distance", "above", "below", "div", "max")  # most of the default learner's
    table, graphs = np.zeros((EMIT + 1, EMIT + 1, 2), np.uint8), dict[int, Value]()
    for first, second, as_y in [
        *itertools.product(arithmetic, arithmetic, (0, 1)),
        *itertools.product(learned, learned, (0,)),
        *itertools.product(learned, ("max", "vote"), (1,)),
    ]:
        numbers = table[OPCODES[first], OPCODES[second]]
        if not numbers[as_y]:
            number, result, z = len(graphs) + 1, OPERATORS[OPCODES[first]].graph, variable("z")
            r, y = (z, result) if as_y else (result, z)
            graphs[number] = OPERATORS[OPCODES[second]].function(r, y, variable("second_k"))
            numbers[slice(None) if second in ("add", "mul", "max") else as_y] = number  # symmetric
    return table, graphs


PAIRS, _PAIR_GRAPHS = _common_pairs()


def _prefetch(emitter: Emitter, pointer: Any, n_lines: int) -> None:
    b = emitter.builder
    for line in range(n_lines):
        address = b.add(b.ptrtoint(pointer, LONG), LONG(line * CACHE_LINE))
        arguments = pointer_to(b, address, FLOAT), INT(0), INT(2), INT(1)  # to read, into L2, data
        emitter.call("llvm.prefetch.p0", ir.VoidType(), *arguments)


def _compute(
    emitter: Emitter, graph: Value, count: Any, operands: Operands, **scalars: Any
) -> None:
    """Emit the loop that writes a graph's values to `dest`, and prefetches `ahead` if given."""
    b, emitter = emitter.builder, emitter.holding([graph])
    splats = {name: emitter.splat(scalar) for name, scalar in scalars.items()}
    for at in vectors(emitter, count, operands):
        if "ahead" in at:
            _prefetch(emitter, at["ahead"], 4 * LANES // CACHE_LINE)
        b.store(emitter.emit([graph], load(b, at) | splats)[0], at["dest"], align=4)


@kernel(_I64, _I64)
def fill_constant(builder: ir.IRBuilder, address: Any, bits: Any) -> None:
    emitter = Emitter(builder, LANES)
    vector = emitter.splat(builder.trunc(bits, INT))
    builder.store(vector, pointer_to(builder, address, emitter.int), align=4)


@kernel(_I64)
def prefetch_line(builder: ir.IRBuilder, address: Any) -> None:
    _prefetch(Emitter(builder, 1), pointer_to(builder, address, FLOAT), 1)


@kernel(*[_I64] * 6, _F32, _I64, _I64)
def run_operator(builder: ir.IRBuilder, *arguments: Any) -> None:
    """Apply an operator, and meanwhile prefetch `count` values at the address `ahead`."""
    op, dest, r, r_stride, y, y_stride, k, count, ahead = arguments
    emitter = Emitter(builder, LANES)
    narrow = Emitter(builder, LANES // 2)  # leaves registers for a series' coefficients
    operands = {"r": (r, r_stride), "y": (y, y_stride)}
    operands |= {"dest": (dest, DENSE), "ahead": (ahead, DENSE)}
    buffer = stack_buffer(emitter, _HALFWAY_POINTS)
    for operator in switch(builder, op, OPERATORS):
        *first_half, rest = halves(operator.graph) if REGISTER_LANES < 16 else [operator.graph]
        if not first_half:
            _compute(emitter, rest, count, operands, k=k)
            continue
        for first, length in blocks(emitter, count, _HALFWAY_POINTS):
            block = from_point(builder, operands, first)
            _compute(narrow, first_half[0], length, {"y": block["y"], "dest": buffer})
            _compute(emitter, rest, length, block | {HALFWAY: buffer})


@kernel(*[_I64] * 6, _F32, _I64, _I64, _F32, _I64)
def run_pair(builder: ir.IRBuilder, *arguments: Any) -> None:
    """Apply two operators by their number in `PAIRS`. `z` is the second's other operand."""
    number, dest, r, r_stride, y, y_stride, k, z, z_stride, second_k, count = arguments
    emitter = Emitter(builder, LANES)
    operands = {"r": (r, r_stride), "y": (y, y_stride), "z": (z, z_stride), "dest": (dest, DENSE)}
    for graph in switch(builder, number, _PAIR_GRAPHS):
        _compute(emitter, graph, count, operands, k=k, second_k=second_k)


@kernel(*[_I64] * 7)
def run_offer(builder: ir.IRBuilder, *arguments: Any) -> None:
    bid, bid_stride, action, action_stride, best, choice, count = arguments
    emitter = Emitter(builder, LANES)
    rows = (bid, bid_stride), (action, action_stride), (best, DENSE), (choice, DENSE)
    for at in vectors(emitter, count, dict(zip(OFFER_INPUTS, rows, strict=True))):
        results = emitter.emit(OFFER_GRAPH, load(builder, at))
        # Hidden, or LLVM makes masked stores of these, which are ten times slower on AMD cores.
        for result, name in zip(results, ("best", "choice"), strict=True):
            builder.store(result, emitter.hide(at[name]), align=4)


@kernel(*[_I64] * 6)
def run_outcome(builder: ir.IRBuilder, *arguments: Any) -> None:
    sink, dest, value, stride, target, count = arguments
    operands = {"value": (value, stride), "target": (target, DENSE), "dest": (dest, DENSE)}
    for graph in switch(builder, sink, OUTCOMES):
        _compute(Emitter(builder, LANES), graph, count, operands)


@kernel(*[_I64] * 5)
def store_row(builder: ir.IRBuilder, *arguments: Any) -> None:
    """Write exactly `count` values, in the manner `COPY` or `CONVERT`."""
    dest, source, stride, count, manner = arguments
    b, emitter = builder, Emitter(builder, LANES)
    operands = {"origin": (source, stride), "target": (dest, DENSE)}

    def move(converts: bool, origin: Any, target: Any) -> None:
        values = b.load(origin, align=4)
        if converts:
            values = b.bitcast(b.fptosi(values, emitter.int), emitter.float)
        b.store(values, target, align=4)

    for converts in switch(b, manner, {COPY: False, CONVERT: True}):
        last = b.sub(count, LONG(LANES))
        with b.if_else(b.icmp_signed("<", last, LONG(0))) as (short, long):
            with short:
                spare = cgutils.alloca_once(b, emitter.float)
                move(converts, pointer_to(b, source, emitter.float), spare)
                cgutils.raw_memcpy(b, pointer_to(b, dest, FLOAT), spare, count, 4)
            with long:  # the last vector may overlap the one before
                for at in vectors(emitter, last, operands):
                    move(converts, **at)
                ends = from_point(b, operands, last).values()
                move(converts, *(pointer_to(b, address, emitter.float) for address, _ in ends))
