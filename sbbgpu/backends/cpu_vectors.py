"""Helpers for writing the CPU's inner loops as explicit LLVM vector code.

Arrays are passed by address. An operand is an address and a stride in bytes. With stride 0 it is a
constant, read again and again from one `LANES`-wide buffer.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.programs.llvm import REGISTER_LANES, Emitter

LANES = max(32, 4 * REGISTER_LANES)  # LLVM splits this into as many registers as it takes
LONG = ir.IntType(64)
DENSE = LONG(4)

Operands = Mapping[str, tuple[Any, Any]]


def kernel(*argument_types: Any) -> Callable[[Callable[..., None]], Any]:
    """Turn `function(builder, *arguments)` into an intrinsic that returns nothing."""

    def decorate(function: Callable[..., None]) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            function(builder, *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value()

        def typer(typing_context: Any, arguments: Any) -> Any:
            return types.void(types.Tuple(argument_types)), generate

        return intrinsic(typer)

    return decorate


def pointer_to(builder: ir.IRBuilder, address: Any, pointee: ir.Type) -> Any:
    return builder.inttoptr(address, pointee.as_pointer())


def vectors(emitter: Emitter, count: Any, operands: Operands) -> Iterator[dict[str, Any]]:
    """Emit a loop over `count` points, at least one vector, yielding a pointer per operand."""
    b = emitter.builder
    entry, loop, done = b.block, b.append_basic_block("loop"), b.append_basic_block("after")
    b.branch(loop)
    b.position_at_end(loop)
    point = b.phi(LONG)
    moved = from_point(b, operands, point)
    yield {name: pointer_to(b, address, emitter.float) for name, (address, _) in moved.items()}
    following = b.add(point, LONG(emitter.lanes))
    point.add_incoming(LONG(0), entry)
    point.add_incoming(following, b.block)
    branch = b.cbranch(b.icmp_signed("<", following, count), loop, done)
    # The vectors are already several registers wide, and more unrolling only bloats the code.
    hints = b.module.add_metadata([ir.MetaDataString(b.module, f"{loop.name}")])
    hints.operands = (hints, b.module.add_metadata(["llvm.loop.unroll.disable"]))
    branch.set_metadata("llvm.loop", hints)
    b.position_at_end(done)


def blocks(emitter: Emitter, count: Any, size: int) -> Iterator[tuple[Any, Any]]:
    """Emit a loop over blocks of up to `size` points, yielding the first point and the length."""
    b = emitter.builder
    with cgutils.for_range_slice(b, LONG(0), count, LONG(size)) as (first, _):
        yield first, emitter.call("llvm.smin.i64", LONG, b.sub(count, first), LONG(size))


def from_point(builder: ir.IRBuilder, operands: Operands, point: Any) -> dict[str, tuple[Any, Any]]:
    return {
        name: (builder.add(address, builder.mul(point, stride)), stride)
        for name, (address, stride) in operands.items()
    }


def load(builder: ir.IRBuilder, pointers: Mapping[str, Any]) -> dict[str, Any]:
    """A vector per operand. LLVM drops the loads that nothing uses."""
    return {name: builder.load(pointer, align=4) for name, pointer in pointers.items()}


def stack_buffer(emitter: Emitter, n_points: int) -> tuple[Any, Any]:
    buffer = cgutils.alloca_once(emitter.builder, emitter.float, n_points // emitter.lanes)
    return emitter.builder.ptrtoint(buffer, LONG), DENSE
