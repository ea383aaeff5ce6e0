"""The CPU interpreter's loops that add a tile's terms of a measure to a job's totals."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from sbbgpu.backends.cpu_vectors import (
    DENSE,
    LONG,
    Operands,
    blocks,
    from_point,
    kernel,
    load,
    pointer_to,
    vectors,
)
from sbbgpu.backends.measures import BIN_SHIFT, BLOCK, FIRST_SCALE_BITS, MEASURES, Measure
from sbbgpu.programs.arithmetic import ROUNDER_BITS
from sbbgpu.programs.llvm import FLOAT, INT, Emitter, switch

_LANES = 16  # few enough for the running sums to stay in registers
_MAX_POINTS = 4096  # in a tile, so that no lane's int32 sum can overflow


@kernel(*[types.int64] * 8)
def add_measure(builder: ir.IRBuilder, *arguments: Any) -> None:
    """Add the terms of `MEASURES[number]` to a row of int64 totals. `spare` is a scratch row."""
    number, totals, value, stride, columns, pitch, count, spare = arguments
    b, emitter = builder, Emitter(builder, _LANES)
    for measure in switch(b, number, dict(enumerate(MEASURES))):
        operands = {"value": (value, stride)}
        for i, name in enumerate(measure.columns):
            operands[name] = (b.add(columns, b.mul(pitch, LONG(i))), DENSE)
        if measure.size:
            bins = _find_sizes(emitter, measure, count, operands | {"size": (spare, DENSE)})
            _add_bins(emitter, measure, totals, count, spare, bins)
        else:
            _add_terms(emitter, measure, totals, count, operands)


def _add_terms(
    emitter: Emitter, measure: Measure, totals: Any, count: Any, operands: Operands, **fixed: Any
) -> None:
    b, emitter = emitter.builder, emitter.holding(measure.graph)
    rounds = b.trunc(b.udiv(count, LONG(_LANES)), INT)
    start = emitter.splat(b.mul(rounds, INT(-ROUNDER_BITS)))
    sums = [cgutils.alloca_once_value(b, start) for _ in measure.graph]
    for at in vectors(emitter, count, operands):
        for term, total in zip(emitter.emit(measure.graph, load(b, at) | fixed), sums, strict=True):
            b.store(b.add(b.load(total), term), total)
    for i, total in enumerate(sums):
        lanes = b.sext(b.load(total), ir.VectorType(LONG, _LANES))
        added = emitter.call(f"llvm.vector.reduce.add.v{_LANES}i64", LONG, lanes)
        pointer = pointer_to(b, b.add(totals, LONG(8 * i)), LONG)
        b.store(b.add(b.load(pointer), added), pointer)


def _find_sizes(emitter: Emitter, measure: Measure, count: Any, operands: Operands) -> Any:
    """Write a floating measure's sizes to the operand `size`. Return each block's bin, then -1."""
    b, emitter = emitter.builder, emitter.holding([measure.size_graph])
    bins = cgutils.alloca_once(b, INT, _MAX_POINTS // BLOCK + 1)
    for first, length in blocks(emitter, count, BLOCK):
        most = cgutils.alloca_once_value(b, ir.Constant(emitter.int, 0))
        for at in vectors(emitter, length, from_point(b, operands, first)):
            size = emitter.emit([measure.size_graph], load(b, at))[0]
            b.store(size, at["size"], align=4)
            pair = b.load(most), b.bitcast(size, emitter.int)  # sizes sort as their bits do
            b.store(emitter.call(f"llvm.smax.v{_LANES}i32", emitter.int, *pair), most)
        largest = emitter.call(f"llvm.vector.reduce.smax.v{_LANES}i32", INT, b.load(most))
        here = b.gep(bins, [b.udiv(first, LONG(BLOCK))])
        b.store(b.lshr(largest, INT(BIN_SHIFT)), here)
        b.store(INT(-1), b.gep(here, [LONG(1)]))
    return bins


def _add_bins(
    emitter: Emitter, measure: Measure, totals: Any, count: Any, sizes: Any, bins: Any
) -> None:
    """Add the terms of each run of blocks that have one bin to that bin's totals."""
    b = emitter.builder
    run_start = cgutils.alloca_once_value(b, LONG(0))
    for first, length in blocks(emitter, count, BLOCK):
        here = b.gep(bins, [b.udiv(first, LONG(BLOCK))])
        number = b.load(here)
        with b.if_then(b.icmp_signed("!=", number, b.load(b.gep(here, [LONG(1)])))):
            start, stop = b.load(run_start), b.add(first, length)
            b.store(stop, run_start)
            scale = b.bitcast(b.sub(INT(FIRST_SCALE_BITS), b.shl(number, INT(BIN_SHIFT))), FLOAT)
            row = b.add(totals, b.mul(b.zext(number, LONG), LONG(8 * len(measure.graph))))
            run = from_point(b, {"value": (sizes, DENSE)}, start)
            _add_terms(emitter, measure, row, b.sub(stop, start), run, scale=emitter.splat(scale))
