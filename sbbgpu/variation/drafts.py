"""A program under mutation, in a form that is quick to edit.

Its instructions stay in the slots of a pool, and only their order moves. Each slot notes the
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

MAX_MUTATIONS = 2000  # of one draft; each has a spare slot for its insertion
_SHORT = 48  # a move of this fixed length takes three vectors, and no branch

# Three sets of registers, with a bit each, and the slot of the next effective instruction, or 0.
_NOTE = np.dtype([("writes", "i8"), ("reads", "i8"), ("needed", "i8"), ("next", "u8")])


class Draft(NamedTuple):
    """The program is `pool[order[1 : length + 1]]`. Slot 0 is empty, and always stands first."""

    pool: np.ndarray
    notes: np.ndarray  # per slot
    order: np.ndarray
    positions: np.ndarray  # scratch for `vary_program`

    @classmethod
    def empty(cls, max_length: int) -> "Draft":
        n_slots = 1 + max_length + MAX_MUTATIONS
        return cls(
            np.zeros(n_slots, INSTRUCTION),
            np.zeros(n_slots, _NOTE),
            np.zeros(max_length + _SHORT + 2, np.uint16),
            np.zeros(max_length, np.int32),
        )


@intrinsic
def move(typing_context: Any, array: Any, target: Any, source: Any, count: Any) -> Any:
    """`array[target:][:count] = array[source:][:count]`, where the two may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = context.make_array(array)(context, builder, arguments[0]).data
        ends = [builder.gep(items, [index]) for index in arguments[1:3]]
        itemsize = context.get_abi_sizeof(items.type.pointee)
        cgutils.raw_memmove(builder, *ends, arguments[3], itemsize)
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
def note_registers(instruction: np.void, note: np.void) -> None:
    writes = 1 << (np.int64(instruction["dest"]) & 63)
    reads = np.int64(instruction["mode"] == REGISTER) << (instruction["source"] & 63)
    note["writes"] = writes
    note["reads"] = reads | writes * ((READS_R >> (instruction["op"] & 63)) & 1)


@inline
def open_draft(draft: Draft, program: np.ndarray, length: int) -> None:
    """Begin with `program[:length]`, which may lie in `pool[1:]` already. It needs tracing."""
    for i in range(length):
        slot = np.uint64(i + 1)
        draft.pool[slot], draft.order[slot] = program[i], slot
        note_registers(program[i], draft.notes[slot])


@inline
def trace_effective(draft: Draft, length: int) -> None:
    """Bring each note's `needed` and `next` up to date (algorithm 3.6), without branches."""
    needed, following = 1, 0
    for position in range(length, -1, -1):
        slot = draft.order[np.uint64(position)]
        note = draft.notes[slot]
        note["needed"], note["next"] = needed, following
        is_effective = needed & note["writes"] != 0
        following = pick(is_effective, slot, following)
        needed = pick(is_effective, needed ^ note["writes"] | note["reads"], needed)


@inline
def close_draft(draft: Draft, length: int, code: np.ndarray, effective: np.ndarray) -> int:
    """Write out a traced program, with and without its introns. Return the length without."""
    for i in range(length):
        code[i] = draft.pool[draft.order[np.uint64(i + 1)]]
    count, slot = 0, draft.notes[0]["next"]
    while slot:
        effective[np.uint64(count)] = draft.pool[slot]
        count, slot = count + 1, draft.notes[slot]["next"]
    return count
