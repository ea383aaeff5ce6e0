"""The CPU's interpreter for one team's tape on a few lanes, as explicit LLVM vector code.

The evaluator's interpreter goes through memory at every step, which only long tiles repay. A batch
of episodes is short and shrinking, so this one keeps the latest result in registers, as a GPU does.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.backends.measures import OFFER_GRAPH, OFFER_INPUTS
from sbbgpu.programs.llvm import FLOAT, INT, Emitter, switch
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.tape import CLOSE, CONSTANT, FEATURE, OFFER, OPEN, PREVIOUS

NARROW = 8  # lanes, for the last few of a batch
SEAT, BEST, FIRST_SLOT = range(3)  # the rows of the scratch table
_FIELDS = ((0, 255), (8, 15), (12, 15))  # shifts and masks: a step's opcode and operand kinds
_LONG = ir.IntType(64)


def _auction(n_lanes: int) -> Any:
    @intrinsic
    def hold(typing_context: Any, steps: Any, features: Any, scratch: Any, pitch: Any) -> Any:
        """Run a tape up to its `CLOSE` on `n_lanes` lanes, and leave the winners in the row `SEAT`.

        The arguments are the addresses of the tape and of the first lane in two tables, whose rows
        are `pitch` bytes apart.
        """

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
            _Interpreter(Emitter(builder, n_lanes), *arguments[1:]).emit(arguments[0])
            return context.get_dummy_value()

        return types.void(*[types.int64] * 4), generate

    return hold


hold_auction, hold_narrow_auction = _auction(LANES), _auction(NARROW)


class _Interpreter:
    def __init__(self, emitter: Emitter, features: Any, scratch: Any, pitch: Any) -> None:
        self.emitter, self.b, self.features, self.pitch = emitter, emitter.builder, features, pitch
        self.seat, self.best = (self._row(scratch, INT(row)) for row in (SEAT, BEST))
        self.slots = self.b.add(scratch, self.b.mul(pitch, _LONG(FIRST_SLOT)))
        self.latest, self.y = (cgutils.alloca_once(self.b, emitter.float, zfill=True) for _ in "ry")

    def emit(self, steps: Any) -> None:
        b, emitter = self.b, self.emitter
        cursor = cgutils.alloca_once_value(b, b.inttoptr(steps, INT.as_pointer()))
        loop, end = b.append_basic_block("step"), b.append_basic_block("closed")
        b.branch(loop)
        b.position_at_end(loop)
        step = b.load(cursor)
        head, first, second, k = (b.load(b.gep(step, [INT(i)])) for i in range(4))
        b.store(b.gep(step, [INT(4)]), cursor)
        op, a_kind, b_kind = (b.and_(b.lshr(head, INT(i)), INT(n)) for i, n in _FIELDS)

        with b.if_then(b.icmp_signed("<", op, INT(CLOSE)), likely=True):
            self._fetch(self.y, b_kind, second)
            self._fetch(self.latest, a_kind, first)
            for operator in switch(b, op, OPERATORS):
                inputs = {"r": b.load(self.latest), "y": b.load(self.y)}
                inputs["k"] = emitter.splat(b.bitcast(k, FLOAT))
                b.store(emitter.emit([operator.graph], inputs)[0], self.latest)
            dest = b.ashr(head, INT(16))
            with b.if_then(b.icmp_signed(">=", dest, INT(0)), likely=False):
                b.store(b.load(self.latest), self._row(self.slots, dest), align=4)
            b.branch(loop)

        self._fetch(self.y, a_kind, first)
        offered = [b.load(self.y), emitter.splat(b.bitcast(second, FLOAT))]
        for is_first in switch(b, op, {OPEN: True, OFFER: False}):
            leaders = offered
            if not is_first:
                held = [b.load(row, align=4) for row in (self.best, self.seat)]
                leaders = emitter.emit(
                    OFFER_GRAPH, dict(zip(OFFER_INPUTS, offered + held, strict=True))
                )
            for value, row in zip(leaders, (self.best, self.seat), strict=True):
                b.store(value, row, align=4)
        b.cbranch(b.icmp_signed("==", op, INT(CLOSE)), end, loop)
        b.position_at_end(end)

    def _fetch(self, target: Any, kind: Any, field: Any) -> None:
        b = self.b
        with b.if_else(b.icmp_signed("==", kind, INT(PREVIOUS))) as (is_latest, is_other):
            with is_latest:
                b.store(b.load(self.latest), target)
            with (
                is_other,
                b.if_else(b.icmp_signed("==", kind, INT(CONSTANT))) as (constant, stored),
            ):
                with constant:
                    b.store(self.emitter.splat(b.bitcast(field, FLOAT)), target)
                with stored:
                    table = b.select(
                        b.icmp_signed("==", kind, INT(FEATURE)), self.features, self.slots
                    )
                    b.store(b.load(self._row(table, field), align=4), target)

    def _row(self, table: Any, row: Any) -> Any:
        address = self.b.add(table, self.b.mul(self.b.sext(row, _LONG), self.pitch))
        return self.b.inttoptr(address, self.emitter.float.as_pointer())
