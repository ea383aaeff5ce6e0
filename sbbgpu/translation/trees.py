"""The expression trees of DEAP and gplearn, as `Programs`. Neither library is imported.

Each primitive is translated once, from its own Python function, into a template of instructions.
Trees are read as tokens in prefix order: a primitive's number, `_NUMBER`, or `_FEATURE - index`.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sbbgpu.jit import helper, jit
from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION, MAX_LENGTH, REGISTER
from sbbgpu.programs.operators import OPCODES, READS_K
from sbbgpu.programs.programs import Programs, pad_rows
from sbbgpu.translation.functions import translate
from sbbgpu.translation.stand_ins import Function

_NUMBER, _FEATURE = -1, -2
_COPY = OPCODES["copy"]
_MAX_ARITY = 32

# A node's fields. Its subtree ends before token `_END`, and takes `_SIZE` instructions from
# position `_AT` and `_NEED` registers from `_BASE`, where its result lands.
_END, _SIZE, _NEED, _AT, _BASE = range(5)

Primitive = tuple[Function, str, int]  # with its name and arity


class _Templates(NamedTuple):
    """Per primitive. A template finds its arguments from r0 up, and may overwrite them."""

    code: np.ndarray
    arities: np.ndarray
    lengths: np.ndarray
    extras: np.ndarray  # the registers beyond the arguments
    direct: np.ndarray  # per argument: the highest token that can be read in place, as a source


def compile_trees(trees: Iterable[Any], pset: Any = None) -> Programs:
    """One program per tree, whose bid is the tree's value.

    Parameters
    ----------
    trees : DEAP's `PrimitiveTree`s, or gplearn's programs
    pset : DEAP's primitive set, whose arguments become the features in order

    Raises
    ------
    TypeError, ValueError
        If a primitive cannot be translated, or a tree is malformed or too large.
    """
    rows = [getattr(tree, "program", tree) for tree in trees]
    for index, row in enumerate(rows):
        if not isinstance(row, list):
            raise TypeError(f"tree {index} must be from DEAP or gplearn, not {type(row).__name__}")
    nodes = list(itertools.chain.from_iterable(rows))
    listed, numbers, primitives = _read_gplearn(nodes) if pset is None else _read_deap(nodes, pset)
    tokens, constants = np.array(listed, np.int64), np.zeros(len(nodes), np.float32)
    with np.errstate(over="ignore"):
        constants[tokens == _NUMBER] = numbers
    templates, starts = _gather(primitives), np.cumsum([0, *map(len, rows)])
    fields = np.empty((len(nodes), 5), np.int64)
    if (faulty := _measure(tokens, starts, templates, fields)) >= 0:
        raise ValueError(f"tree {faulty} is malformed: its nodes do not match their arities")
    sizes = fields[starts[:-1], _SIZE]
    if (width := sizes.max(initial=0)) > MAX_LENGTH:
        raise ValueError(
            f"tree {sizes.argmax()} needs {width:,} instructions, and the limit is {MAX_LENGTH:,}"
        )
    code = np.zeros((len(rows), width), INSTRUCTION)
    _write(tokens, constants, starts, templates, fields, code)
    return Programs(code)


def _read_gplearn(nodes: list[Any]) -> tuple[list[int], list[float], tuple[Primitive, ...]]:
    index: dict[Any, int] = {}  # by function
    tokens, numbers = [], []
    for node in nodes:
        if isinstance(node, float):
            tokens.append(_NUMBER)
            numbers.append(node)
        elif isinstance(node, int) and node >= 0:
            tokens.append(_FEATURE - node)
        elif hasattr(node, "function"):
            tokens.append(index.setdefault(node, len(index)))
        else:
            raise TypeError("these are not gplearn's programs; for DEAP's trees, pass pset too")
    return tokens, numbers, tuple((each.function, each.name, each.arity) for each in index)


def _read_deap(nodes: list[Any], pset: Any) -> tuple[list[int], list[float], tuple[Primitive, ...]]:
    index = {pset.mapping[name].name: _FEATURE - i for i, name in enumerate(pset.arguments)}
    primitives: list[Primitive] = []
    for name, entry in pset.mapping.items():
        if hasattr(entry, "args"):
            if name not in pset.context:
                raise TypeError(f"{name} is an automatically defined function; those are not read")
            index[name] = len(primitives)
            primitives.append((pset.context[name], name, entry.arity))
    tokens = [index.get(node.name, _NUMBER) for node in nodes]
    leaves = (node for node, token in zip(nodes, tokens, strict=True) if token == _NUMBER)
    return tokens, [_number(leaf, pset) for leaf in leaves], tuple(primitives)


def _number(leaf: Any, pset: Any) -> Any:
    value = getattr(leaf, "value", None)
    value = pset.context.get(value) if isinstance(value, str) else value  # a named terminal
    if not isinstance(value, (float, int, np.number, np.bool_)):
        raise TypeError(f"{leaf.name} is not a number, an argument or a primitive of pset")
    return value


@functools.lru_cache(256)
def _template(function: Function, name: str, arity: int) -> np.ndarray:
    if not 1 <= arity <= _MAX_ARITY:
        raise TypeError(f"{name} must take 1 to {_MAX_ARITY} arguments, not {arity}")
    return translate(function, name, range(arity), strict=False)


@functools.lru_cache(16)
def _gather(primitives: tuple[Primitive, ...]) -> _Templates:
    bodies = list(itertools.starmap(_template, primitives))
    arities = np.array([arity for _, _, arity in primitives], np.int64)
    direct = np.full((len(bodies), _MAX_ARITY), _NUMBER)
    for row, body in zip(direct, bodies, strict=True):
        for op, _, _, source, _ in body.tolist():
            if READS_K >> op & 1 and source < _MAX_ARITY:
                row[source] = _FEATURE  # the instruction has no room for a second constant
        overwritten = body["dest"][body["dest"] < _MAX_ARITY]
        row[overwritten] = np.iinfo(np.int64).min  # these must be copied to a register
    used = np.array([body["dest"].max() + 1 for body in bodies], np.int64)
    lengths = np.array(list(map(len, bodies)), np.int64)
    return _Templates(pad_rows(bodies), arities, lengths, np.maximum(used - arities, 0), direct)


@helper
def _rank(fields: np.ndarray, parent: int, child: int) -> tuple[int, int]:
    """How many siblings run before a child, and their instructions.

    The neediest goes first (Sethi and Ullman's order), so a tree of any depth takes few registers.
    """
    rank = before = 0
    sibling = parent + 1
    while sibling < fields[parent, _END]:
        lead = fields[sibling, _NEED] - fields[child, _NEED]
        if lead > 0 or (lead == 0 and sibling < child):
            rank, before = rank + 1, before + fields[sibling, _SIZE]
        sibling = fields[sibling, _END]
    return rank, before


@jit
def _measure(
    tokens: np.ndarray, starts: np.ndarray, templates: _Templates, fields: np.ndarray
) -> int:
    """Fill `_END`, `_SIZE` and `_NEED` from the leaves up. Return a malformed tree, or -1."""
    for tree in range(len(starts) - 1):
        start, stop = starts[tree], starts[tree + 1]
        for node in range(stop - 1, start - 1, -1):
            token, child, size, need = tokens[node], node + 1, 1, 1
            fields[node, _END] = child
            if token >= 0:
                size, need = templates.lengths[token], templates.extras[token]
                for argument in range(templates.arities[token]):
                    if child == stop:
                        return tree
                    if tokens[child] <= templates.direct[token, argument]:
                        fields[child, _SIZE] = fields[child, _NEED] = 0
                    size, need = size + fields[child, _SIZE], need + (fields[child, _NEED] > 0)
                    child = fields[child, _END]
                fields[node, _END], child = child, node + 1
                size += _rank(fields, node, child)[0] > 0  # to move the result to the base
                while child < fields[node, _END]:
                    need = max(need, _rank(fields, node, child)[0] + fields[child, _NEED])
                    child = fields[child, _END]
            fields[node, _SIZE], fields[node, _NEED] = size, need
        if start == stop or fields[start, _END] != stop:
            return tree
    return -1


@helper
def _set(target: np.void, op: int, dest: int, mode: int, source: int, constant: float) -> None:
    target["op"], target["dest"], target["mode"] = op, min(dest, 255), mode
    target["source"], target["constant"] = source, constant


@helper
def _load(target: np.void, dest: int, token: int, constant: float) -> None:
    mode = CONSTANT if token == _NUMBER else FEATURE
    _set(target, np.int64(_COPY), dest, mode, max(_FEATURE - token, 0), constant)


@helper
def _instantiate(template: np.ndarray, places: np.ndarray, spare: int, target: np.ndarray) -> None:
    """Copy a template, with its arguments at `places` and its other registers from `spare` up."""
    arity = len(places)
    for i in range(len(template)):
        step = template[i]
        dest, mode = np.int64(step["dest"]), np.int64(step["mode"])
        source, constant = np.int64(step["source"]), step["constant"]
        dest = np.int64(places[dest]["source"]) if dest < arity else spare + dest - arity
        if mode == REGISTER and source >= arity:
            source += spare - arity
        elif mode == REGISTER:
            place = places[source]
            mode, source = np.int64(place["mode"]), np.int64(place["source"])
            constant = place["constant"] if mode == CONSTANT else constant
        _set(target[i], np.int64(step["op"]), dest, mode, source, constant)


@jit
def _write(
    tokens: np.ndarray,
    constants: np.ndarray,
    starts: np.ndarray,
    templates: _Templates,
    fields: np.ndarray,
    code: np.ndarray,
) -> None:
    """Place each subtree within its parent's instructions and registers, from the roots down."""
    places = np.empty(_MAX_ARITY, INSTRUCTION)  # per argument, a copy of it to the node's base
    copy, register = np.int64(_COPY), np.int64(REGISTER)
    for tree in range(len(starts) - 1):
        program = code[tree]
        fields[starts[tree], _AT] = fields[starts[tree], _BASE] = 0
        for node in range(starts[tree], starts[tree + 1]):
            token, at, base = tokens[node], fields[node, _AT], fields[node, _BASE]
            if token < 0:
                if fields[node, _SIZE]:
                    _load(program[at], base, token, constants[node])
                continue
            arity, child, spare, end = templates.arities[token], node + 1, base, at
            for argument in range(arity):
                rank, before = _rank(fields, node, child)
                fields[child, _AT], fields[child, _BASE] = at + before, base + rank
                if fields[child, _NEED]:
                    _set(places[argument], copy, base, register, base + rank, np.float32(0))
                    spare, end = spare + 1, end + fields[child, _SIZE]
                else:
                    _load(places[argument], base, tokens[child], constants[child])
                child = fields[child, _END]
            template = templates.code[token, : templates.lengths[token]]
            _instantiate(template, places[:arity], spare, program[end:])
            if places[0]["source"] != base:
                program[end + len(template)] = places[0]
