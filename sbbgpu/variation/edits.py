"""Small edits to short programs, with constants taken from the data.

Programs here hold only effective instructions, and each lineage keeps one of the palette's
anchors as its `home`, so that its thresholds and centres describe one place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.jit import helper, jit
from sbbgpu.programs.encoding import CONSTANT, FEATURE, REGISTER, find_effective
from sbbgpu.programs.operators import OPCODES, READS_K, READS_R
from sbbgpu.variation.drafts import move
from sbbgpu.variation.random import bell, below, two_of, uniform

_DRAWN = "add sub mul div min max addmul addmul above above below below distance distance step exp"
_OPENERS = [OPCODES[name] for name in ("copy", "distance", "step", "match")]  # need no old r
_ADDMUL, _MIN, _MAX = OPCODES["addmul"], OPCODES["min"], OPCODES["max"]
_COPY, _SUB, _DISTANCE = OPCODES["copy"], OPCODES["sub"], OPCODES["distance"]
_PAIRINGS = tuple(OPCODES[name] for name in ("add", "mul", "sub", "sub", "sub"))
_EXACT = 1 << OPCODES["match"] | 1 << OPCODES["only"]  # a constant beside a value would never match


class Palette(NamedTuple):
    """What edits draw from."""

    anchors: np.ndarray  # (features, points), of a few points that matter
    operators: np.ndarray  # opcodes, repeated by weight
    openers: np.ndarray  # those that may start a register
    n_registers: int


def make_palette(anchors: np.ndarray, opcodes: Sequence[int] = (), n_registers: int = 2) -> Palette:
    """No `opcodes` means the default ones. Copying a feature is always allowed."""
    opcodes = opcodes if len(opcodes) else [OPCODES[name] for name in _DRAWN.split()]
    openers = [_OPENERS[0], *(opcode for opcode in _OPENERS[1:] if opcode in opcodes)]
    return Palette(anchors, np.array(opcodes, np.int64), np.array(openers, np.int64), n_registers)


@helper
def _is_in(operator_set: int, opcode: int) -> bool:
    return (operator_set >> (opcode & 63)) & 1 == 1


@helper
def _set(instruction: np.void, op: int, dest: int, mode: int, source: int) -> None:
    instruction["op"], instruction["dest"] = op, dest
    instruction["mode"], instruction["source"], instruction["constant"] = mode, source, 0


@helper
def _delete(program: np.ndarray, length: int, position: int) -> None:
    move(program, position, position + 1, length - position - 1)
    program[length - 1]["op"] = 0


@helper
def _make_room(program: np.ndarray, length: int, position: int) -> None:
    move(program, position + 1, position, length - position)


@helper
def _swap(rng: np.ndarray, program: np.ndarray, length: int) -> None:
    first, second = two_of(rng, length)
    a, b = program[np.uint64(first)], program[np.uint64(second)]
    a["op"], b["op"] = b["op"], a["op"]
    a["dest"], b["dest"] = b["dest"], a["dest"]
    a["mode"], b["mode"] = b["mode"], a["mode"]
    a["source"], b["source"] = b["source"], a["source"]
    a["constant"], b["constant"] = b["constant"], a["constant"]


@helper
def _draw_constant(rng: np.ndarray, instruction: np.void, palette: Palette, home: int) -> None:
    if instruction["op"] == _ADDMUL or instruction["mode"] != FEATURE:
        is_zero = instruction["mode"] == CONSTANT and uniform(rng) < 0.25
        instruction["constant"] = (
            0.0 if is_zero else bell(rng) * (0.5, 1.0, 1.0, 2.0)[below(rng, 4)]
        )
        return
    values = palette.anchors[instruction["source"]]
    start = values[home if uniform(rng) < 0.5 else below(rng, len(values))]
    share = (0.5, 0.0625, 2.0**-10)[below(rng, 3)]  # between two values, or just beside one
    share *= not _is_in(_EXACT, instruction["op"])
    instruction["constant"] = start + (values[below(rng, len(values))] - start) * share


@helper
def _read_feature(rng: np.ndarray, instruction: np.void, palette: Palette, home: int) -> None:
    instruction["mode"], instruction["source"] = FEATURE, below(rng, len(palette.anchors))
    _draw_constant(rng, instruction, palette, home)


@helper
def _randomise(
    rng: np.ndarray, instruction: np.void, dest: int, opens: bool, palette: Palette, home: int
) -> None:
    choices = palette.openers if opens else palette.operators
    op = choices[below(rng, len(choices))]
    mode, source = FEATURE, below(rng, len(palette.anchors))
    if opens:
        pass
    elif not _is_in(READS_R, op):
        mode, source = REGISTER, dest
    elif not _is_in(READS_K, op) and uniform(rng) < (0.6 if op in (_MIN, _MAX) else 0.2):
        mode, source = CONSTANT, 0
    elif uniform(rng) < 0.04:
        mode, source = REGISTER, below(rng, palette.n_registers)
    instruction["op"], instruction["dest"] = op, dest
    instruction["mode"], instruction["source"] = mode, source
    _draw_constant(rng, instruction, palette, home)


@helper
def _insert(rng: np.ndarray, program: np.ndarray, n: int, palette: Palette, home: int) -> None:
    """Add a random instruction, or the one before it again on another feature."""
    at = n if uniform(rng) < 0.4 else below(rng, n + 1)
    _make_room(program, n, at)
    if at and program[at - 1]["mode"] == FEATURE and uniform(rng) < 0.3:
        program[at] = program[at - 1]
        _read_feature(rng, program[at], palette, home)
    else:
        dest = np.int64(program[at - 1]["dest"]) if at else 0
        _randomise(rng, program[at], dest, at == 0, palette, home)


@helper
def _branch(rng: np.ndarray, program: np.ndarray, n: int, palette: Palette, home: int) -> int:
    """Compute a small term in a spare register and join it to r0. Count the instructions added."""
    at = n if uniform(rng) < 0.5 else 1 + below(rng, n)
    count, spare = 2 + below(rng, 2), 1 + below(rng, palette.n_registers - 1)
    for i in range(count):
        _make_room(program, n + i, at + i)
        _randomise(rng, program[at + i], spare * (i < count - 1), i == 0, palette, home)
    join = program[at + count - 1]
    join["mode"], join["source"] = REGISTER, spare
    _draw_constant(rng, join, palette, home)
    return count


@helper
def _alter(rng: np.ndarray, program: np.ndarray, n: int, palette: Palette, home: int) -> None:
    """Change one instruction, its feature or its operator, or swap two."""
    at, kind = below(rng, n), uniform(rng)
    instruction = program[at]
    if kind < 0.4:
        _randomise(rng, instruction, np.int64(instruction["dest"]), at == 0, palette, home)
    elif kind < 0.75 and instruction["mode"] == FEATURE:
        _read_feature(rng, instruction, palette, home)
    elif kind < 0.9 or n < 2:
        op = palette.operators[below(rng, len(palette.operators))]
        if not (instruction["mode"] == CONSTANT and _is_in(READS_K, op)):
            instruction["op"] = op
    else:
        _swap(rng, program, n)


@helper
def _has_constant(instruction: np.void) -> bool:
    return instruction["mode"] == CONSTANT or _is_in(READS_K, instruction["op"])


@helper
def _tune(rng: np.ndarray, program: np.ndarray, n: int, palette: Palette, home: int) -> None:
    """Move all constants a little, or one by more, or draw one afresh."""
    step = (0.04, 0.12, 0.35, 1.0)[below(rng, 4)]
    if uniform(rng) < 0.3:
        for i in range(n):
            if not _is_in(_EXACT, program[i]["op"]):
                program[i]["constant"] += bell(rng) * step * 0.4
        return
    instruction = program[below(rng, n)]
    for _ in range(4):
        if not _has_constant(instruction):
            instruction = program[below(rng, n)]
    if uniform(rng) < 0.15 or _is_in(_EXACT, instruction["op"]):
        _draw_constant(rng, instruction, palette, home)
    else:
        instruction["constant"] += bell(rng) * step


@helper
def edit_program(
    rng: np.ndarray, program: np.ndarray, n: int, mate: np.ndarray, palette: Palette, home: int
) -> int:
    """Make one random edit to `program[:n]`, and return its new length."""
    kind, room = uniform(rng), len(program) - n
    if n == 0 or (kind < 0.35 and room):
        _insert(rng, program, n, palette, home)
        return n + 1
    if 0.35 <= kind < 0.43 and room >= 3 and palette.n_registers > 1:
        return n + _branch(rng, program, n, palette, home)
    if 0.43 <= kind < 0.48 and room and len(mate):
        at = below(rng, n + 1)
        _make_room(program, n, at)
        program[at] = mate[below(rng, len(mate))]
        return n + 1
    if 0.48 <= kind < 0.56 and n > 1:
        _delete(program, n, below(rng, n))
        return n - 1
    if 0.56 <= kind < 0.73:
        _alter(rng, program, n, palette, home)
    else:
        _tune(rng, program, n, palette, home)
    return n


@helper
def vary_program(
    rng: np.ndarray,
    program: np.ndarray,
    length: int,
    mate: np.ndarray,
    palette: Palette,
    home: int,
    positions: np.ndarray,
) -> int:
    """Make one edit or more, then drop the introns and pad. `positions` is int32 scratch."""
    while True:
        length = edit_program(rng, program, length, mate, palette, home)
        if uniform(rng) >= 0.3:
            break
    length = find_effective(program[:length], positions)
    for i in range(len(program)):
        if i < length:
            program[i] = program[positions[length - 1 - i]]
            program[i]["constant"] = program[i]["constant"] if _has_constant(program[i]) else 0
        else:
            _set(program[i], 0, 0, 0, 0)
    return length


@jit
def breed_edits(
    rng: np.ndarray,
    code: np.ndarray,
    lengths: np.ndarray,
    homes: np.ndarray,
    n_parents: int,
    palette: Palette,
    p_fresh: float,
) -> None:
    """Fill the rows after the parents, who are sorted best first, with children or newcomers.

    The last column is left alone.
    """
    max_length = code.shape[1] - 1
    positions = np.empty(max_length, np.int32)
    for child in range(n_parents, len(code)):
        program = code[child, :max_length]
        length, home, mate = 0, below(rng, palette.anchors.shape[1]), program[:0]
        if n_parents and uniform(rng) >= p_fresh:
            parent, other = min(below(rng, n_parents), below(rng, n_parents)), below(rng, n_parents)
            length, home, mate = lengths[parent], homes[parent], code[other, : lengths[other]]
            for i in range(length):
                program[i] = code[parent, i]
        length = vary_program(rng, program, length, mate, palette, home, positions)
        lengths[child], homes[child] = length, home


@jit
def draw_pairs(rng: np.ndarray, code: np.ndarray, favoured: np.ndarray, palette: Palette) -> None:
    """Fill blank rows with programs that join two features, half of which are among `favoured`.

    Some bid the distance between the two, which no chain of small edits would lead to. The last
    column is left alone.
    """
    n_features, max_length, allowed = len(palette.anchors), code.shape[1] - 1, 0
    for op in palette.operators:
        allowed |= 1 << (op & 63)
    has_distance = max_length > 2 and palette.n_registers > 1 and _is_in(allowed, _DISTANCE)
    for program in code:
        op, is_distance = _PAIRINGS[below(rng, len(_PAIRINGS))], uniform(rng) < 0.33
        if not _is_in(allowed, op):
            op = palette.operators[below(rng, len(palette.operators))]
        dest = np.int64(is_distance and has_distance and op == _SUB)
        for i in range(min(2, max_length)):
            is_favoured = len(favoured) > 0 and uniform(rng) < 0.5
            source = favoured[below(rng, len(favoured))] if is_favoured else below(rng, n_features)
            _set(program[i], op if i else _COPY, dest, FEATURE, np.int64(source))
        if dest:
            _set(program[2], _DISTANCE, 0, REGISTER, dest)
        elif max_length > 1 and not _is_in(READS_R, op):
            program[0] = program[1]
            _set(program[1], 0, 0, 0, 0)
