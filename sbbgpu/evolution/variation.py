"""Random programs, and the mutations of one program.

A program is `program[:length]`. Constants come from the first `n_points` of a `table` of inputs.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

from sbbgpu.evolution.random import bell, below, uniform
from sbbgpu.evolution.settings import ThesisSettings
from sbbgpu.jit import helper, inline, pick
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION, REGISTER
from sbbgpu.programs.operators import READS_K

_PUBLISHED_OPCODES = range(1, 9)


class Variation(NamedTuple):
    """The settings that compiled breeding reads."""

    opcodes: np.ndarray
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
        return cls(opcodes, *(getattr(settings, name) for name in cls._fields[1:]))


@intrinsic
def _move(typing_context: Any, program: Any, target: Any, source: Any, count: Any) -> Any:
    """`program[target:][:count] = program[source:][:count]`, where the two may overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(program)(context, builder, arguments[0]).data
        ends = [builder.gep(data, [index]) for index in arguments[1:3]]
        cgutils.raw_memmove(builder, *ends, arguments[3], INSTRUCTION.itemsize)
        return context.get_dummy_value()

    return types.void(program, types.int64, types.int64, types.int64), generate


@helper
def delete_instruction(program: np.ndarray, length: int, position: int) -> None:
    _move(program, position, position + 1, length - position - 1)
    program[length - 1]["op"] = 0


@helper
def make_room(program: np.ndarray, length: int, position: int) -> None:
    _move(program, position + 1, position, length - position)


@helper
def swap_instructions(rng: np.ndarray, program: np.ndarray, length: int) -> None:
    first = below(rng, length)
    second = below(rng, length - 1)
    a, b = program[np.uint64(first)], program[np.uint64(second + (second >= first))]
    a["op"], b["op"] = b["op"], a["op"]
    a["dest"], b["dest"] = b["dest"], a["dest"]
    a["mode"], b["mode"] = b["mode"], a["mode"]
    a["source"], b["source"] = b["source"], a["source"]
    a["constant"], b["constant"] = b["constant"], a["constant"]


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
    if may_be_constant and uniform(rng) < settings.p_constant:
        instruction["mode"], instruction["source"] = CONSTANT, 0
    if _reads_constant(instruction):
        _draw_constant(rng, instruction, table, n_points)


@inline
def _randomise(
    rng: np.ndarray, instruction: np.void, settings: Variation, table: np.ndarray, n_points: int
) -> None:
    instruction["op"] = settings.opcodes[below(rng, len(settings.opcodes))]
    instruction["dest"] = below(rng, settings.n_registers)
    instruction["mode"] = uniform(rng) < 0.5
    _draw_source(rng, instruction, settings, table, n_points)


@helper
def _width(count: int) -> int:
    """The bits that it takes to number `count` things."""
    return 64 - leading_zeros(np.int64(count - 1))


@helper
def _flipped(value: int, bit: int, count: int) -> int:
    """One of `count` things with a bit of its number flipped, modulo `count` without dividing."""
    flipped = np.int64(value) ^ 1 << bit
    return pick(flipped >= count, flipped - count, flipped)


@inline
def _flip_bit(
    rng: np.ndarray, instruction: np.void, settings: Variation, table: np.ndarray, n_points: int
) -> None:
    """Flip one bit of the instruction, as if each field had just the bits that it needs.

    An instruction with a constant has that moved instead, half of the time.
    """
    had_constant = _reads_constant(instruction)
    if had_constant and uniform(rng) < 0.5:
        old = instruction["constant"]
        _draw_constant(rng, instruction, table, n_points)
        share = (1.0, 0.25, 0.0625)[below(rng, 3)]
        instruction["constant"] = old * (1 - share) + instruction["constant"] * share
        return
    opcodes, n_registers, mode = settings.opcodes, settings.n_registers, instruction["mode"]
    n_sources = pick(mode == FEATURE, len(table), pick(mode == REGISTER, n_registers, 1))
    op_bits, dest_bits, source_bits = _width(len(opcodes)), _width(n_registers), _width(n_sources)
    bit = below(rng, op_bits + dest_bits + source_bits + 1)
    if bit < op_bits:
        index = 0
        for i in range(len(opcodes)):
            index = pick(opcodes[i] == instruction["op"], i, index)
        instruction["op"] = opcodes[_flipped(index, bit, len(opcodes))]
        if mode == CONSTANT and (READS_K >> (instruction["op"] & 63)) & 1:
            instruction["mode"] = REGISTER
        if _reads_constant(instruction) and not had_constant:
            _draw_constant(rng, instruction, table, n_points)
    elif bit < op_bits + dest_bits:
        instruction["dest"] = _flipped(instruction["dest"], bit - op_bits, n_registers)
    elif bit < op_bits + dest_bits + source_bits:
        instruction["source"] = _flipped(
            instruction["source"], bit - op_bits - dest_bits, n_sources
        )
    else:
        instruction["mode"] = mode != FEATURE
        _draw_source(rng, instruction, settings, table, n_points)


@helper
def random_program(
    rng: np.ndarray, program: np.ndarray, settings: Variation, table: np.ndarray, n_points: int
) -> int:
    """Fill a program of uniformly chosen length, and return that length."""
    length = 1 + below(rng, len(program))
    for i in range(length):
        _randomise(rng, program[i], settings, table, n_points)
    return length


@helper
def mutate_program(
    rng: np.ndarray,
    program: np.ndarray,
    length: int,
    settings: Variation,
    table: np.ndarray,
    n_points: int,
) -> int:
    """Apply deletion, insertion, a bit flip and a swap, each by chance. Return the new length."""
    if length > 1 and uniform(rng) < settings.p_delete:
        delete_instruction(program, length, below(rng, length))
        length -= 1
    if length < len(program) and (length == 0 or uniform(rng) < settings.p_insert):
        position = below(rng, length + 1)
        make_room(program, length, position)
        _randomise(rng, program[position], settings, table, n_points)
        length += 1
    if uniform(rng) < settings.p_mutate:
        _flip_bit(rng, program[below(rng, length)], settings, table, n_points)
    if length > 1 and uniform(rng) < settings.p_swap:
        swap_instructions(rng, program, length)
    return length
