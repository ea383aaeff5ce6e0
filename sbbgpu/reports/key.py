"""The key: what some formulas need explained."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sbbgpu.backends.feature_kinds import SQUASHED
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.own import own_opcodes
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.functions import FUNCTIONS
from sbbgpu.reports.nodes import Extent, Node, rounded_origin, walk
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Reading
from sbbgpu.tables.columns import Columns

_N_BRIEF = 8  # categories


def key(
    reading: Reading,
    formulas: Sequence[Node],
    notation: Notation,
    row: Any = None,
    is_brief: bool = False,
) -> Iterator[str]:
    """Of a table of categories, a `row` needs only its own entry. A brief key cuts long lists."""
    limit = _N_BRIEF if is_brief else sys.maxsize
    nodes = walk(*formulas)[0]
    calls = {node.data for node in nodes if node.kind == "call"}
    if any(node.is_condition for node in nodes):
        yield "[condition] is 1 if it holds, and otherwise 0"
    if any(node.kind == "div" and not node.args[1].is_number for node in nodes):
        yield "a/0 is 0"
    yield from (f.meaning for name, f in FUNCTIONS.items() if name in calls and f.meaning)
    yield from _own_operators(reading, calls - FUNCTIONS.keys())
    for (column, codes), name in notation.sets.items():
        more = f" and {len(codes) - limit:,} more" if len(codes) > limit else ""
        yield f"{name} = {notation.categories(column, codes[:limit])}{more}"
    yield from (
        _table(node, notation, row, limit) for node in nodes if node.kind in ("rate", "code")
    )
    numeric = sorted((node.data, node.extent.unit) for node in nodes if node.kind == "column")
    if numeric and reading.kind != "policy":
        yield "A missing number counts as " + ", ".join(_fills(reading, numeric, notation))


def _own_operators(reading: Reading, names: set[str]) -> Iterator[str]:
    letters = Columns(["r", "y", "k"], {})
    formulas = Formulas(reading.model.features, letters, expand=True)
    operands = [formulas.node("column", (), index, Extent()) for index in range(3)]
    codes = (reading.form.programs.code, reading.deep.trees.programs.code)
    for opcode in own_opcodes(np.concatenate([code.ravel() for code in codes])):
        if (operator := OPERATORS[opcode]).name in names:
            text, parts = Notation(letters, 7).write(formulas.of(operator.body, *operands))
            where = "".join(f", with {name} = {part}" for name, part in parts)
            yield f"{operator.text.format(r='r', y='y', k='k')} is {text}{where}"


def _table(node: Node, notation: Notation, row: Any, limit: int) -> str:
    column, _, rest, values = node.data
    head = notation.write(node)[0]
    if row is not None:
        code = row[column]
        value = values[int(code)] if 0 <= code < len(values) else rest
        return f"{head} is {notation.figure(value, 1)} in this row"
    pairs = sorted(zip(values, notation.columns.categories[column], strict=False))
    items = [f"{name!r}: {notation.figure(value, 1)}" for value, name in pairs]
    if len(items) > limit:
        items[limit // 2 : -limit // 2] = [f"{len(items) - limit:,} more in between"]
    return f"{head} = " + ", ".join([*items, f"otherwise {rest:g}"])


def _fills(reading: Reading, columns: list[tuple[int, float]], notation: Notation) -> Iterator[str]:
    """What stands for a missing value in each column, which comes with its unit."""
    specs = reading.model.features.specs
    numeric = specs[specs["kind"] <= SQUASHED]
    fills = dict(zip(numeric["column"].tolist(), numeric["fill"].tolist(), strict=True))
    for column, unit in columns:
        fill = rounded_origin(fills[column], notation.digits, unit)
        yield f"{notation.column(column)} = {notation.number(fill)}"
