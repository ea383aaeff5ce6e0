"""The CPU interpreter's inner loops over one tile, as explicit LLVM vector code.

Arrays are passed by address. A count is a positive multiple of `LANES`, except in `store_row`.
An operand with stride 0 is a constant, read again and again from one `LANES`-wide buffer.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.measures import MEASURES, OFFER_GRAPH, OFFER_INPUTS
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
        inputs = {name: builder.load(p, align=4) for name, p in zip(OFFER_INPUTS, at, strict=True)}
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


@_kernel(*[_I64] * 7)
def add_measure(context: Any, builder: ir.IRBuilder, *arguments: Any) -> None:
    """Add a tile's terms to a row of int64 totals. int32 lanes are safe up to 8,176 points."""
    number, totals, value, stride, columns, pitch, count = arguments
    emitter = Emitter(context, builder, _SUM_LANES)
    rounds = builder.trunc(builder.sdiv(count, _LONG(_SUM_LANES)), INT)
    for measure in switch(builder, number, dict(enumerate(MEASURES))):
        start = emitter.splat(builder.mul(rounds, INT(-ROUNDER_BITS)))
        sums = [cgutils.alloca_once_value(builder, start) for _ in measure.graph]
        names = ("value", *measure.columns)
        rows = [builder.add(columns, builder.mul(pitch, _LONG(i))) for i in range(len(names) - 1)]
        for at in _vectors(emitter, count, [(value, stride), *((row, _DENSE) for row in rows)]):
            inputs = {name: builder.load(p, align=4) for name, p in zip(names, at, strict=True)}
            for term, total in zip(emitter.emit(measure.graph, inputs), sums, strict=True):
                builder.store(builder.add(builder.load(total), term), total)
        for i, total in enumerate(sums):
            wide = builder.sext(builder.load(total), ir.VectorType(_LONG, _SUM_LANES))
            added = emitter.call(f"llvm.vector.reduce.add.v{_SUM_LANES}i64", _LONG, wide)
            pointer = _pointer(builder, builder.add(totals, _LONG(8 * i)), _LONG)
            builder.store(builder.add(builder.load(pointer), added), pointer)
