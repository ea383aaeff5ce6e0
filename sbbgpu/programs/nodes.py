"""The first pass of lowering: programs to nodes, with constants folded and work shared.

A node is a step whose `SLOT` operands hold the index of an earlier node. It is handled as two int64
words. A reference to a value is one int64, with its kind and field where a step has those of `a`.
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.jit import folded, helper, pick
from sbbgpu.programs.encoding import (
    MAX_REGISTERS,
    REGISTER,
    body_of,
    find_effective,
    trimmed_length,
)
from sbbgpu.programs.llvm import apply_operator, clean_scalar
from sbbgpu.programs.operators import OPCODES, OPERATORS, OWN, READS_K, READS_R
from sbbgpu.programs.slots import UNUSED
from sbbgpu.programs.tape import CONSTANT, FEATURE

WORDS = np.dtype([("head", "<i8"), ("tail", "<i8")])
ZERO = CONSTANT << 8  # the reference to 0; as a mask, the bit that only constants have
N_HASHES = 1 << 13

_COPY = OPCODES["copy"]
_R, _Y = 1, 2


def _shortcuts() -> np.ndarray:
    """By opcode, whether `r` is 0 and whether `y` is: the operand that is the result, if one is."""
    table = np.zeros((OWN, 2, 2), np.uint8)
    for opcode, operator in OPERATORS.items():
        table[opcode, 1, :] |= np.uint8({None: 0, "0": _R, "y": _Y}[operator.if_r_zero])
        table[opcode, :, 1] |= np.uint8({None: 0, "0": _Y, "r": _R}[operator.if_y_zero])
    return table


_SHORTCUTS = _shortcuts()


class Graph(NamedTuple):
    """The segment being built. Its number of nodes, `size`, is passed around beside it."""

    nodes: np.ndarray  # of `WORDS`
    seen: np.ndarray  # by hash, the latest node with it; a stale one only loses some sharing
    registers: np.ndarray  # a program's, then those of an own operator's body
    positions: np.ndarray  # scratch for `find_effective`
    share: bool
    skips_introns: bool  # which saves time only if there are some: unused nodes are dropped later


@folded
def constant(value: float) -> int:
    return ZERO | (int(np.int64(np.float32(value).view(np.uint32))) << 32)


@folded
def _number(reference: int) -> np.float32:
    return np.uint32(reference >> 32).view(np.float32)


@helper
def _fold(op: int, r: int, y: int, k: int) -> int:
    return constant(apply_operator(op, _number(r), _number(y), _number(k)))


@folded
def _words(op: int, dest: int, a: int, b: int, k: int) -> tuple[int, int]:
    """The fields of `STEP`, packed. `k` has its bits in the high half."""
    head = op | a | ((b & 0xF00) << 4) | ((dest & 0xFFFF) << 16)
    return head, ((b >> 32) & 0xFFFFFFFF) | k


@folded
def append(graph: Graph, size: int, op: int, dest: int, a: int, b: int) -> int:
    """Add a node that is no operator, and return the new size."""
    graph.nodes[size]["head"], graph.nodes[size]["tail"] = _words(op, dest, a, b, 0)
    return size + 1


@folded
def _operands(instruction: np.void, registers: np.ndarray) -> tuple[int, int, int]:
    """References to an instruction's `r` and `y`, and the bits of `k`. What is not read is 0."""
    op, dest = np.int64(instruction["op"]) & 63, np.int64(instruction["dest"])
    mode, source = np.int64(instruction["mode"]), np.int64(instruction["source"])
    r = pick((READS_R >> op) & 1, registers[dest], ZERO)
    y = pick(mode == REGISTER, registers[source & 63], (FEATURE << 8) | (source << 32))
    reads_k = (READS_K >> op) & 1
    if reads_k | (mode == CONSTANT):
        number = constant(clean_scalar(instruction["constant"]))
        return r, pick(mode == CONSTANT, number, y), pick(reads_k, number ^ ZERO, 0)
    return r, y, 0


@folded
def _operate(graph: Graph, size: int, op: int, r: int, y: int, k: int) -> tuple[int, int]:
    """The reference to a built-in operator's result, and the new size."""
    if op == _COPY:
        return y, size
    if (pick((READS_R >> (op & 63)) & 1, r, 0) | y) & ZERO:  # it reads a constant
        shortcut = _SHORTCUTS[np.uint64(op), np.uint8(r == ZERO), np.uint8(y == ZERO)]
        if shortcut:
            return pick(shortcut == _R, r, y), size
        if r & y & ZERO:
            return _fold(op, r, y, k), size
    head, tail = _words(op, UNUSED, r, y, k)
    hashed = ((head * 0x5851F42D4C957F2D + tail * 0x1E3779B97F4A7C15) >> 51) & (N_HASHES - 1)
    seen = np.int64(graph.seen[hashed])
    if seen < pick(graph.share, size, 0):
        twin = graph.nodes[seen]
        if twin["head"] == head and twin["tail"] == tail:
            return int(seen) << 32, size
    graph.seen[hashed], node = size, graph.nodes[np.uint64(size)]
    node["head"], node["tail"] = head, tail
    return size << 32, size + 1


@folded
def _clear(registers: np.ndarray) -> None:
    for i in range(MAX_REGISTERS):
        registers[i] = ZERO


@helper
def _expand(graph: Graph, size: int, own: int, r: int, y: int, k: int) -> tuple[int, int]:
    """`_operate` for an own operator, whose body has registers to itself."""
    body, registers = body_of(own), graph.registers[MAX_REGISTERS:]
    _clear(registers)
    registers[0], registers[1], registers[2] = r, y, ZERO | k
    for i in range(len(body)):
        op, dest = np.int64(body[i]["op"]), np.int64(body[i]["dest"])
        r, y, k = _operands(body[i], registers)
        registers[dest], size = _operate(graph, size, op, r, y, k)
    return registers[0], size


@folded
def add_program(graph: Graph, size: int, program: np.ndarray) -> tuple[int, int]:
    """Add the nodes that the segment lacks. Return the reference to the bid, and the new size."""
    registers, program = graph.registers, program[: trimmed_length(program)]
    _clear(registers)
    count = find_effective(program, graph.positions) if graph.skips_introns else len(program)
    for i in range(count):
        position = graph.positions[np.uint64(count - 1 - i)] if graph.skips_introns else i
        instruction = program[np.uint32(position)]
        op, dest = np.int64(instruction["op"]), np.int64(instruction["dest"])
        if op == 0:
            continue
        r, y, k = _operands(instruction, registers)
        if op & OWN:
            registers[dest], size = _expand(graph, size, op, r, y, k)
        else:
            registers[dest], size = _operate(graph, size, op, r, y, k)
    return registers[0], size
