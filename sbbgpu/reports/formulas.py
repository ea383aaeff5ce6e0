"""`Formulas`: a model's programs as formulas over the user's columns."""

import ast
from functools import cache

import numpy as np

from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.encoding import CONSTANT, REGISTER
from sbbgpu.programs.operators import OPERATORS, Operator
from sbbgpu.reports.algebra import CONDITION, Algebra
from sbbgpu.reports.nodes import Extent, Node
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import IS_CATEGORY, IS_MISSING, RATED, SCALED, Features


@cache
def _syntax(text: str) -> ast.expr:
    """An operator means what its text form says."""
    return ast.parse(text.format(r="r", y="y", k="k"), mode="eval").body


class Formulas(Algebra):
    """With `expand`, a user's own operator is replaced by its definition."""

    def __init__(self, features: Features, columns: Columns, expand: bool = False) -> None:
        super().__init__()
        self._features, self._columns, self._expand = features, columns, expand
        self._inputs: dict[int, Node] = {}

    def of(self, program: np.ndarray) -> Node:
        """A program's bid."""
        zero, registers = self.number(0.0), dict[int, Node]()
        for op, dest, mode, source, constant in program[program["op"] != 0].tolist():
            y = k = self.number(constant)
            if mode != CONSTANT:
                y = registers.get(source, zero) if mode == REGISTER else self._input(source)
            registers[dest] = self.apply(OPERATORS[op], registers.get(dest, zero), y, k)
        return registers.get(0, zero)

    def apply(self, operator: Operator, r: Node, y: Node, k: Node) -> Node:
        if self._expand and getattr(operator, "body", None) is not None:
            return operator.expand(self.apply, self.number, r, y, k)
        return self._read(_syntax(operator.text), {"r": r, "y": y, "k": k})

    def _read(self, syntax: ast.expr, operands: dict[str, Node]) -> Node:
        match syntax:
            case ast.Name(name):
                return operands[name]
            case ast.Call(ast.Name("clip"), [arg]):
                capped = self.call("min", self._read(arg, operands), self.number(BID_LIMIT))
                return self.call("max", capped, self.number(-BID_LIMIT))
            case ast.Call(ast.Name(name), args):
                return self.call(name, *(self._read(arg, operands) for arg in args))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                a, b = self._read(left, operands), self._read(right, operands)
                if isinstance(op, ast.Add | ast.Sub):
                    return self.sum([(1.0, a), (1.0 if isinstance(op, ast.Add) else -1.0, b)])
                if isinstance(op, ast.Gt | ast.Lt):
                    return self.greater(a, b) if isinstance(op, ast.Gt) else self.greater(b, a)
                return self.mul(a, b) if isinstance(op, ast.Mult) else self.div(a, b)
        raise NotImplementedError(f"formulas have no form for {ast.unparse(syntax)}")

    def _input(self, index: int) -> Node:
        if index not in self._inputs:
            self._inputs[index] = self._feature(*self._features.specs[index].tolist())
        return self._inputs[index]

    def _feature(self, column: int, kind: int, center: float, spread: float, fill: float) -> Node:
        if kind == IS_MISSING:
            return self.node("missing", (), (column, False), CONDITION)
        if kind == IS_CATEGORY:
            return self.member(column, [int(center)])
        if kind == RATED:
            rates = self._features.rates[int(center) : int(center + spread)].tolist()
            extent = Extent(min([0.0, *rates]), max([0.0, *rates]))
            return self.node("rate", (), (column, int(fill), tuple(rates)), extent)
        name = "code" if column in self._columns.categories else "column"
        value = self.node(name, (), column, Extent(mid=center, unit=spread))
        shifted = self.sum([(1.0, value)], -center)
        if kind == SCALED:
            return self.sum([(1 / spread, shifted)])
        ratio = self.node("div", (shifted, self.number(spread)), None, Extent())
        return self.node("call", (ratio,), "slog", Extent())
