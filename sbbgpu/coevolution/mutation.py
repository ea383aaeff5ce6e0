"""Random programs, and the mutations of one program.

A program is `program[:length]`. Constants come from the first `n_points` of a `table` of inputs.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from sbbgpu.jit import helper, inline, pick
from sbbgpu.programs.encoding import CONSTANT, FEATURE, REGISTER
from sbbgpu.programs.operators import READS_K
from sbbgpu.settings import ThesisSettings
from sbbgpu.variation.drafts import Draft, note_registers, shift
from sbbgpu.variation.random import bell, below, happens, two_of

_PUBLISHED_OPCODES = range(1, 9)


class Variation(NamedTuple):
    """The settings that compiled breeding reads."""

    opcodes: np.ndarray
    numbers: np.ndarray  # per opcode, its place in `opcodes`; the last entry serves all higher
    max_program_length: int
    max_team_size: int
    mixing_tournament: int
    n_registers: int
    p_remove_member: float
    p_add_member: float
    p_mutate_member: float
    p_mutate_action: float
    p_delete: float
    p_insert: float
    p_mutate: float
    p_swap: float
    p_constant: float

    @classmethod
    def of(cls, settings: ThesisSettings) -> "Variation":
        opcodes = np.array(settings.operators or _PUBLISHED_OPCODES, np.int64)
        numbers = np.zeros(opcodes.max() + 2, np.int32)
        np.maximum.at(numbers, opcodes, np.arange(len(opcodes)))
        return cls(opcodes, numbers, *(getattr(settings, name) for name in cls._fields[2:]))


@helper
def _draw_constant(rng: np.ndarray, instruction: np.void, table: np.ndarray, n_points: int) -> None:
    """Beside a feature, one of its values. Otherwise a number of about unit size."""
    if instruction["mode"] == FEATURE:
        instruction["constant"] = table[instruction["source"], below(rng, n_points)]
    else:
        instruction["constant"] = 2 * bell(rng)


@helper
def _reads_constant(instruction: np.void) -> bool:
    return (instruction["mode"] == CONSTANT) | ((READS_K >> (instruction["op"] & 63)) & 1 == 1)


@inline
def _draw_source(
    rng: np.ndarray, instruction: np.void, settings: Variation, table: np.ndarray, n_points: int
) -> None:
    """Choose a register or a feature, as the mode says, and any constant that goes with it."""
    count = pick(instruction["mode"] == FEATURE, len(table), settings.n_registers)
    instruction["source"], instruction["constant"] = below(rng, count), 0
    may_be_constant = settings.p_constant > 0 and not (READS_K >> (instruction["op"] & 63)) & 1
    if may_be_constant and happens(rng, settings.p_constant):
        instruction["mode"], instruction["source"] = CONSTANT, 0
    if _reads_constant(instruction):
        _draw_constant(rng, instruction, table, n_points)


@inline
def _randomise(
    rng: np.ndarray, instruction: np.void, settings: Variation, table: np.ndarray, n_points: int
) -> None:
    instruction["op"] = settings.opcodes[np.uint64(below(rng, len(settings.opcodes)))]
    instruction["dest"] = below(rng, settings.n_registers)
    instruction["mode"] = happens(rng, 0.5)
    _draw_source(rng, instruction, settings, table, n_points)


@helper
def _width(count: int) -> int:
    """The bits that it takes to number `count` things."""
    return 64 - leading_zeros(np.int64(count - 1))


@helper
def _flipped(value: int, bits: int, count: int) -> int:
    """One of `count` things with those `bits` flipped that its number has, modulo `count`."""
    bits &= (1 << _width(count)) - 1
    flipped = np.int64(value) ^ bits
    return pick((bits != 0) & (flipped >= count), flipped - count, flipped)


@inline
def _flip_bit(
    rng: np.ndarray, instruction: np.void, settings: Variation, table: np.ndarray, n_points: int
) -> None:
    """Flip one bit of the instruction, as if each field had just the bits that it needs.

    An instruction with a constant has that moved instead, half of the time.
    """
    had_constant = _reads_constant(instruction)
    if had_constant and happens(rng, 0.5):
        old = instruction["constant"]
        _draw_constant(rng, instruction, table, n_points)
        share = (1.0, 0.25, 0.0625)[below(rng, 3)]
        instruction["constant"] = old * (1 - share) + instruction["constant"] * share
        return
    opcodes, numbers, n_registers = settings.opcodes, settings.numbers, settings.n_registers
    op, mode = np.int64(instruction["op"]), instruction["mode"]
    n_sources = pick(mode == FEATURE, len(table), pick(mode == REGISTER, n_registers, 1))
    first_dest_bit = _width(len(opcodes))
    first_source_bit = first_dest_bit + _width(n_registers)
    mode_bit = first_source_bit + _width(n_sources)
    bit = below(rng, mode_bit + 1)
    if bit == mode_bit:
        instruction["mode"] = mode != FEATURE
        _draw_source(rng, instruction, settings, table, n_points)
        return
    bits = 1 << bit
    number = _flipped(numbers[np.uint64(np.minimum(op, len(numbers) - 1))], bits, len(opcodes))
    instruction["op"] = pick(bit < first_dest_bit, opcodes[np.uint64(number)], op)
    instruction["dest"] = _flipped(instruction["dest"], bits >> first_dest_bit, n_registers)
    instruction["source"] = _flipped(instruction["source"], bits >> first_source_bit, n_sources)
    if (READS_K >> (instruction["op"] & 63)) & 1:
        if mode == CONSTANT:
            instruction["mode"] = REGISTER
        if not had_constant:
            _draw_constant(rng, instruction, table, n_points)


@helper
def random_program(
    rng: np.ndarray, program: np.ndarray, settings: Variation, table: np.ndarray, n_points: int
) -> int:
    """Fill a program of uniformly chosen length, and return that length."""
    length = 1 + below(rng, len(program))
    for i in range(length):
        _randomise(rng, program[i], settings, table, n_points)
    return length


@inline
def mutate(
    rng: np.ndarray,
    draft: Draft,
    length: int,
    spare: int,
    settings: Variation,
    table: np.ndarray,
    n_points: int,
) -> tuple[int, bool]:
    """Apply deletion, insertion, a bit flip and a swap, each by chance. Slot `spare` is unused.

    Return the new length, and whether the effective code may have changed. If so, it must be
    traced again.
    """
    pool, notes, order, touched = draft.pool, draft.notes, draft.order, 0
    if length > 1 and happens(rng, settings.p_delete):
        position = 1 + below(rng, length)
        old = notes[order[np.uint64(position)]]
        touched |= old["needed"] & old["writes"]
        shift(order, length, position, position + 1)
        length -= 1

    if length < settings.max_program_length and (length == 0 or happens(rng, settings.p_insert)):
        position, slot = 1 + below(rng, length + 1), np.uint64(spare)
        new = notes[slot]
        new["needed"] = notes[order[np.uint64(position - 1)]]["needed"]
        shift(order, length, position + 1, position)
        order[np.uint64(position)] = slot
        _randomise(rng, pool[slot], settings, table, n_points)
        note_registers(pool[slot], new)
        touched |= new["needed"] & new["writes"]
        length += 1

    if happens(rng, settings.p_mutate):
        slot = order[np.uint64(1 + below(rng, length))]
        flipped, wrote = notes[slot], notes[slot]["writes"]
        _flip_bit(rng, pool[slot], settings, table, n_points)
        note_registers(pool[slot], flipped)
        touched |= flipped["needed"] & (wrote | flipped["writes"])

    if length > 1 and happens(rng, settings.p_swap):
        first, second = two_of(rng, length)
        i, j = np.uint64(1 + first), np.uint64(1 + second)
        a, b = notes[order[i]], notes[order[j]]
        order[i], order[j] = order[j], order[i]
        a["needed"], b["needed"] = b["needed"], a["needed"]
        touched |= (a["needed"] | b["needed"]) & (a["writes"] | b["writes"])
    return length, touched != 0
