"""A program under mutation, in a form that is quick to edit.

Its instructions stay in the slots of a pool, and only their order moves. Each slot records the
registers that are needed after it, which tells at once whether an edit can reach the bid.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.jit import helper, inline, pick
from sbbgpu.programs.encoding import INSTRUCTION, REGISTER
from sbbgpu.programs.operators import READS_R

MAX_MUTATIONS = 2000  # of one draft
_REGISTER_SETS = np.dtype([("writes", "i8"), ("reads", "i8"), ("needed", "i8")])  # a bit each
_SHORT = 64  # a move of this fixed length is a few vector instructions, and has no branch


class Draft(NamedTuple):
    """The program is `pool[order[1 : length + 1]]`. Slot 0 is empty, and always stands first."""

    pool: np.ndarray
    registers: np.ndarray  # per slot
    order: np.ndarray
    effective: np.ndarray  # the slots that can affect the bid, last first

    @classmethod
    def empty(cls, max_length: int) -> "Draft":
        n_slots = 1 + max_length + MAX_MUTATIONS
        order, effective = np.zeros(max_length + _SHORT + 2, "u2"), np.zeros(max_length + 1, "i4")
        return cls(
            np.zeros(n_slots, INSTRUCTION), np.zeros(n_slots, _REGISTER_SETS), order, effective
        )


@intrinsic
def move(typing_context: Any, array: Any, target: Any, source: Any, count: Any) -> Any:
    """`array[target:][:count] = array[source:][:count]`, where the two may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = context.make_array(array)(context, builder, arguments[0]).data
        ends = [builder.gep(items, [index]) for index in arguments[1:3]]
        cgutils.raw_memmove(
            builder, *ends, arguments[3], context.get_abi_sizeof(items.type.pointee)
        )
        return context.get_dummy_value()

    return types.void(array, types.int64, types.int64, types.int64), generate


@helper
def shift(order: np.ndarray, length: int, target: int, source: int) -> None:
    """Move the program from position `source` on to position `target`."""
    if length <= _SHORT:
        move(order, target, source, _SHORT)
    else:
        move(order, target, source, length + 1 - source)


@helper
def note_registers(instruction: np.void, registers: np.void) -> None:
    writes = 1 << (np.int64(instruction["dest"]) & 63)
    reads = np.int64(instruction["mode"] == REGISTER) << (instruction["source"] & 63)
    registers["writes"] = writes
    registers["reads"] = reads | writes * ((READS_R >> (instruction["op"] & 63)) & 1)


@inline
def open_draft(draft: Draft, program: np.ndarray, length: int) -> None:
    """Begin with `program[:length]`, which may lie in `pool[1:]` already."""
    for i in range(length):
        slot = np.uint64(i + 1)
        draft.pool[slot], draft.order[slot] = program[i], slot
        note_registers(program[i], draft.registers[slot])


@inline
def trace_effective(draft: Draft, length: int) -> int:
    """Bring `effective` and the needed registers up to date. Count the effective instructions."""
    needed, count = 1, 0
    for position in range(length, -1, -1):
        slot = draft.order[np.uint64(position)]
        registers = draft.registers[slot]
        registers["needed"], draft.effective[np.uint64(count)] = needed, slot
        is_effective = needed & registers["writes"] != 0
        count += is_effective
        needed = pick(is_effective, needed ^ registers["writes"] | registers["reads"], needed)
    return count
