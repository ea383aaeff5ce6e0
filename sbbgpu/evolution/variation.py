"""Random programs, and the mutations of one program. A program is `program[:length]`."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic

from sbbgpu.evolution.random import below, uniform
from sbbgpu.evolution.settings import ThesisSettings
from sbbgpu.jit import helper
from sbbgpu.programs.encoding import FEATURE, INSTRUCTION

_N_OPERATORS = 8  # the thesis's operators are opcodes 1 to 8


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
def _randomise(rng: np.ndarray, instruction: np.void, n_registers: int, n_features: int) -> None:
    instruction["op"] = 1 + below(rng, _N_OPERATORS)
    instruction["dest"] = below(rng, n_registers)
    instruction["mode"] = uniform(rng) < 0.5
    instruction["source"] = below(rng, n_features if instruction["mode"] else n_registers)


@helper
def _width(count: int) -> int:
    """The bits that it takes to number `count` things."""
    return 64 - leading_zeros(np.int64(count - 1))


@helper
def _flip_bit(rng: np.ndarray, instruction: np.void, n_registers: int, n_features: int) -> None:
    """Flip one bit of the instruction, as if each field had just the bits that it needs."""
    n_sources = n_features if instruction["mode"] == FEATURE else n_registers
    op_bits, dest_bits, source_bits = _width(_N_OPERATORS), _width(n_registers), _width(n_sources)
    bit = below(rng, op_bits + dest_bits + source_bits + 1)
    if bit < op_bits:
        instruction["op"] = 1 + ((instruction["op"] - 1) ^ 1 << bit)
    elif bit < op_bits + dest_bits:
        instruction["dest"] = (instruction["dest"] ^ 1 << bit - op_bits) % n_registers
    elif bit < op_bits + dest_bits + source_bits:
        instruction["source"] = (instruction["source"] ^ 1 << bit - op_bits - dest_bits) % n_sources
    else:
        instruction["mode"] ^= 1
        instruction["source"] = below(rng, n_features if instruction["mode"] else n_registers)


@helper
def random_program(rng: np.ndarray, program: np.ndarray, n_registers: int, n_features: int) -> int:
    """Fill a program of uniformly chosen length, and return that length."""
    length = 1 + below(rng, len(program))
    for i in range(length):
        _randomise(rng, program[i], n_registers, n_features)
    return length


@helper
def mutate_program(
    rng: np.ndarray, program: np.ndarray, length: int, settings: ThesisSettings, n_features: int
) -> int:
    """Apply deletion, insertion, a bit flip and a swap, each by chance. Return the new length."""
    if length > 1 and uniform(rng) < settings.p_delete:
        delete_instruction(program, length, below(rng, length))
        length -= 1
    if length < len(program) and uniform(rng) < settings.p_insert:
        position = below(rng, length + 1)
        make_room(program, length, position)
        _randomise(rng, program[position], settings.n_registers, n_features)
        length += 1
    if uniform(rng) < settings.p_mutate:
        _flip_bit(rng, program[below(rng, length)], settings.n_registers, n_features)
    if length > 1 and uniform(rng) < settings.p_swap:
        swap_instructions(rng, program, length)
    return length
