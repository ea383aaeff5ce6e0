"""`Formulas`: a model's programs as formulas over the user's columns."""

import ast
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from sbbgpu.backends.feature_kinds import IS_CATEGORY, IS_MISSING, RATED, SCALED, SQUASHED
from sbbgpu.programs.encoding import CONSTANT, REGISTER
from sbbgpu.programs.operators import OPERATORS, Operator
from sbbgpu.reports.algebra import CONDITION, Algebra
from sbbgpu.reports.functions import FUNCTIONS
from sbbgpu.reports.nodes import Extent, Node
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import Features

Meaning = Callable[[Algebra, dict[str, Node]], Node]  # builds a result from `r`, `y` and `k`

_BINARY: dict[type, Callable[[Algebra, Node, Node], Node]] = {
    ast.Add: lambda algebra, a, b: algebra.sum([(1.0, a), (1.0, b)]),
    ast.Sub: lambda algebra, a, b: algebra.sum([(1.0, a), (-1.0, b)]),
    ast.Mult: Algebra.mul,
    ast.Div: Algebra.div,
    ast.Gt: partial(Algebra.compare, side=1),
    ast.Lt: partial(Algebra.compare, side=-1),
    ast.Eq: partial(Algebra.compare, side=0),
}


@cache
def _meaning(text: str) -> Meaning:
    """An operator means what its text form says."""
    return _read(ast.parse(text.format(r="r", y="y", k="k"), mode="eval").body)


def _read(syntax: ast.expr) -> Meaning:
    match syntax:
        case ast.Name(name):
            return lambda algebra, operands: operands[name]
        case ast.Call(ast.Name(name), args):
            parts = list(map(_read, args))
            return lambda algebra, x: algebra.call(name, *[part(algebra, x) for part in parts])
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            combine, a, b = _BINARY[type(op)], _read(left), _read(right)
            return lambda algebra, x: combine(algebra, a(algebra, x), b(algebra, x))
    raise NotImplementedError(f"formulas have no form for {ast.unparse(syntax)}")


class Formulas(Algebra):
    """With `expand`, a user's own operator is replaced by its definition."""

    def __init__(self, features: Features, columns: Columns, expand: bool = False) -> None:
        super().__init__()
        self._features, self._columns, self._expand = features, columns, expand
        self._inputs: dict[int, Node] = {}
        self._singles: dict[Node, Features] = {}  # each input alone, reading column 0

    def of(self, program: np.ndarray, *arguments: Node) -> Node:
        """A program's bid. Its first registers start as `arguments`."""
        zero, registers = self.number(0.0), dict(enumerate(arguments))
        for op, dest, mode, source, constant in program[program["op"] != 0].tolist():
            y = k = self.number(constant)
            if mode != CONSTANT:
                y = registers.get(source, zero) if mode == REGISTER else self._input(source)
            registers[dest] = self._apply(OPERATORS[op], registers.get(dest, zero), y, k)
        return registers.get(0, zero)

    def model_value(self, node: Node, value: float, default: float) -> float:
        feature = self._singles.get(node)
        return default if feature is None else feature.compute(np.array([[value]])).item()

    def _apply(self, operator: Operator, r: Node, y: Node, k: Node) -> Node:
        operands = {"r": r, "y": y, "k": k}
        if operator.body is None:
            return _meaning(operator.text)(self, operands)
        if self._expand or operator.name in FUNCTIONS:
            return self.of(operator.body, r, y, k)
        args = tuple(node for name, node in operands.items() if f"{{{name}}}" in operator.text)
        return self.node("call", args, operator.name, Extent())

    def _input(self, index: int) -> Node:
        if index not in self._inputs:
            spec = self._features.specs[[index]]
            node = self._inputs[index] = self._feature(*spec[0].tolist())
            rounded = np.flatnonzero([spec["column"][0] in self._features.rounded])
            spec["column"] = 0
            self._singles[node] = Features(spec, self._features.rates, rounded)
        return self._inputs[index]

    def _feature(self, column: int, kind: int, center: float, spread: float, fill: float) -> Node:
        if kind == IS_MISSING:
            return self.node("missing", (), (column, False), CONDITION)
        if kind == IS_CATEGORY:
            return self.member(column, [int(center)])
        if kind == RATED:
            rates = self._features.rates[int(center) : int(center + spread)].tolist()
            extent = Extent(min([0.0, *rates]), max([0.0, *rates]))
            return self.node("rate", (), (column, int(fill), 0.0, tuple(rates)), extent)
        extent = Extent(mid=center, unit=spread)
        if names := self._columns.categories.get(column):
            value = self.node("code", (), (column, 0, fill, range(len(names))), extent)
        else:
            value = self.node("column", (), column, extent)
        shifted = self.sum([(1.0, value)], -center)
        if kind == SCALED:
            return self.sum([(1 / spread, shifted)])
        if kind != SQUASHED:
            raise NotImplementedError(f"formulas have no form for features of kind {kind}")
        ratio = self.node("div", (shifted, self.number(spread)), None, Extent())
        return self.node("call", (ratio,), "slog", Extent())
