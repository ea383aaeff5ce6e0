"""The CPU interpreter's inner loops over one tile, as explicit LLVM vector code.

Arrays are passed by address. A count is a positive multiple of `LANES`, except in `store_row`.
An operand with stride 0 is a constant, read again and again from one `LANES`-wide buffer.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.measures import (
    BIN_SHIFT,
    BLOCK,
    FIRST_SCALE_BITS,
    MEASURES,
    OFFER_GRAPH,
    OFFER_INPUTS,
    OUTCOMES,
    Measure,
)
from sbbgpu.programs.arithmetic import ROUNDER_BITS
from sbbgpu.programs.llvm import FLOAT, INT, Emitter, switch
from sbbgpu.programs.operators import OPERATORS

LANES = 32  # LLVM splits this into as many machine vectors as it takes
_SUM_LANES = 16  # narrower, so that the running sums stay in registers
_LONG = ir.IntType(64)

COPY, CONVERT = -1, -2  # how `store_row` writes: as float32, or as int32


def _kernel(*argument_types: Any) -> Callable[[Callable[..., None]], Any]:
    """Turn `function(context, builder, *arguments)` into an intrinsic that returns nothing."""

    def decorate(function: Callable[..., None]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            function(context, builder, *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value()

        def typer(typing_context: Any, arguments: Any) -> Any:
            return types.void(types.Tuple(argument_types)), generate

        return intrinsic(typer)

    return decorate


def _pointer(builder: ir.IRBuilder, address: Any, pointee: ir.Type) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


def _vectors(
    emitter: Emitter, count: Any, operands: Sequence[tuple[Any, Any]]
) -> Iterator[list[Any]]:
    """Emit a loop over `count` points, yielding a vector pointer per (address, stride) operand."""
    b = emitter.builder
    entry, loop, done = b.block, b.append_basic_block("loop"), b.append_basic_block("after")
    b.branch(loop)
    b.position_at_end(loop)
    point = b.phi(_LONG)
    yield [_pointer(b, b.add(at, b.mul(point, stride)), emitter.float) for at, stride in operands]
    following = b.add(point, _LONG(emitter.lanes))
    point.add_incoming(_LONG(0), entry)
    point.add_incoming(following, b.block)
    branch = b.cbranch(b.icmp_signed("<", following, count), loop, done)
    # The vectors are already several registers wide, and more unrolling only bloats the code.
    hints = b.module.add_metadata([ir.MetaDataString(b.module, f"{loop.name}")])
    hints.operands = (hints, b.module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", hints)
    b.position_at_end(done)


def _load(builder: ir.IRBuilder, names: Iterable[str], pointers: Sequence[Any]) -> dict[str, Any]:
    return {name: builder.load(at, align=4) for name, at in zip(names, pointers, strict=True)}


_DENSE = _LONG(4)
_I64, _F32 = types.int64, types.float32


@_kernel(_I64, _I64)
def fill_constant(context: Any, builder: ir.IRBuilder, address: Any, bits: Any) -> None:
    emitter = Emitter(context, builder, LANES)
    vector = emitter.splat(builder.trunc(bits, INT))
    builder.store(vector, _pointer(builder, address, emitter.int), align=4)


@_kernel(*[_I64] * 6, _F32, _I64, _I64)
def run_operator(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    """Apply an operator, and meanwhile prefetch `count` bytes for writing at address `ahead`."""
    op, dest, r, r_stride, y, y_stride, k, count, ahead = arguments
    emitter = Emitter(context, builder, LANES)
    operands = [(dest, _DENSE), (r, r_stride), (y, y_stride), (ahead, _LONG(1))]
    for operator in switch(builder, op, OPERATORS):
        inputs = {"k": emitter.splat(k)}
        for at in _vectors(emitter, count, operands):
            emitter.call("llvm.prefetch.p0", ir.VoidType(), at[3], INT(1), INT(2), INT(1))
            inputs.update(r=builder.load(at[1], align=4), y=builder.load(at[2], align=4))
            builder.store(emitter.emit([operator.graph], inputs)[0], at[0], align=4)


@_kernel(*[_I64] * 7)
def run_offer(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    bid, bid_stride, action, action_stride, best, choice, count = arguments
    emitter = Emitter(context, builder, LANES)
    operands = [(bid, bid_stride), (action, action_stride), (best, _DENSE), (choice, _DENSE)]
    for at in _vectors(emitter, count, operands):
        inputs = _load(builder, OFFER_INPUTS, at)
        for result, pointer in zip(emitter.emit(OFFER_GRAPH, inputs), at[2:], strict=True):
            builder.store(result, pointer, align=4)


@_kernel(*[_I64] * 5)
def store_row(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    """Write exactly `count` values, in the manner `COPY` or `CONVERT`."""
    dest, source, stride, count, manner = arguments
    b, emitter = builder, Emitter(context, builder, LANES)

    def at(address: Any, step: Any, point: Any) -> Any:
        return _pointer(b, b.add(address, b.mul(point, step)), emitter.float)

    def move(origin: Any, target: Any, converts: bool) -> None:
        values = b.load(origin, align=4)
        if converts:
            values = b.bitcast(b.fptosi(values, emitter.int), emitter.float)
        b.store(values, target, align=4)

    for converts in switch(b, manner, {COPY: False, CONVERT: True}):
        last = b.sub(count, _LONG(LANES))
        with b.if_else(b.icmp_signed("<", last, _LONG(0))) as (short, long):
            with short:
                spare = cgutils.alloca_once(b, emitter.float)
                move(_pointer(b, source, emitter.float), spare, converts)
                cgutils.raw_memcpy(b, _pointer(b, dest, FLOAT), spare, count, 4)
            with long:  # the last vector may overlap the one before
                for origin, target in _vectors(emitter, last, [(source, stride), (dest, _DENSE)]):
                    move(origin, target, converts)
                move(at(source, stride, last), at(dest, _DENSE, last), converts)


@_kernel(*[_I64] * 6)
def run_outcome(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    sink, dest, value, stride, target, count = arguments
    emitter = Emitter(context, builder, LANES)
    for graph in switch(builder, sink, OUTCOMES):
        for at in _vectors(emitter, count, [(value, stride), (target, _DENSE), (dest, _DENSE)]):
            inputs = _load(builder, ("value", "target"), at[:2])
            builder.store(emitter.emit([graph], inputs)[0], at[2], align=4)


@_kernel(*[_I64] * 7)
def add_measure(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    """Add a tile's terms to a row of int64 totals. int32 lanes are safe up to 8,176 points."""
    number, totals, value, stride, columns, pitch, count = arguments
    b, emitter = builder, Emitter(context, builder, _SUM_LANES)
    for measure in switch(b, number, dict(enumerate(MEASURES))):
        operands = {"value": (value, stride)}
        for i, name in enumerate(measure.columns):
            operands[name] = (b.add(columns, b.mul(pitch, _LONG(i))), _DENSE)
        (_add_blocks if measure.size else _add_terms)(emitter, measure, totals, count, operands)


def _add_terms(
    emitter: Emitter, measure: Measure, totals: Any, count: Any, operands: dict, **fixed: Any
) -> None:
    b = emitter.builder
    rounds = b.trunc(b.udiv(count, _LONG(_SUM_LANES)), INT)
    start = emitter.splat(b.mul(rounds, INT(-ROUNDER_BITS)))
    sums = [cgutils.alloca_once_value(b, start) for _ in measure.graph]
    for at in _vectors(emitter, count, list(operands.values())):
        terms = emitter.emit(measure.graph, _load(b, operands, at) | fixed)
        for term, total in zip(terms, sums, strict=True):
            b.store(b.add(b.load(total), term), total)
    kind = INT if measure.size else _LONG  # a block's terms fit in 32 bits
    for i, total in enumerate(sums):
        lanes = b.sext(b.load(total), ir.VectorType(kind, _SUM_LANES))
        added = emitter.call(f"llvm.vector.reduce.add.v{_SUM_LANES}{kind}", kind, lanes)
        pointer = _pointer(b, b.add(totals, _LONG(8 * i)), _LONG)
        b.store(b.add(b.load(pointer), b.sext(added, _LONG)), pointer)


def _add_blocks(
    emitter: Emitter, measure: Measure, totals: Any, count: Any, operands: dict
) -> None:
    """Add the terms of a floating measure, each block's to its bin."""
    b, vector = emitter.builder, f"v{_SUM_LANES}i32"
    buffer = b.ptrtoint(cgutils.alloca_once(b, emitter.float, BLOCK // _SUM_LANES), _LONG)
    with cgutils.for_range_slice(b, _LONG(0), count, _LONG(BLOCK)) as (first, _):
        length = emitter.call("llvm.smin.i64", _LONG, b.sub(count, first), _LONG(BLOCK))
        rows = [(b.add(at, b.mul(first, stride)), stride) for at, stride in operands.values()]
        most = cgutils.alloca_once_value(b, ir.Constant(emitter.int, 0))
        for at in _vectors(emitter, length, [*rows, (buffer, _DENSE)]):
            size = emitter.emit([measure.size_graph], _load(b, operands, at[:-1]))[0]
            b.store(size, at[-1], align=4)
            pair = b.load(most), b.bitcast(size, emitter.int)  # sizes sort as their bits do
            b.store(emitter.call(f"llvm.smax.{vector}", emitter.int, *pair), most)
        largest = emitter.call(f"llvm.vector.reduce.smax.{vector}", INT, b.load(most))
        number = b.lshr(largest, INT(BIN_SHIFT))
        scale = b.bitcast(b.sub(INT(FIRST_SCALE_BITS), b.shl(number, INT(BIN_SHIFT))), FLOAT)
        row = b.add(totals, b.mul(b.zext(number, _LONG), _LONG(8 * len(measure.graph))))
        sizes = {"value": (buffer, _DENSE)}
        _add_terms(emitter, measure, row, length, sizes, scale=emitter.splat(scale))
