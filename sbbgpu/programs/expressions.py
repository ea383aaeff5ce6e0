"""Formulas over features, written as Python expressions and compiled to instructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sbbgpu.programs.encoding import CONSTANT, FEATURE, INSTRUCTION, REGISTER
from sbbgpu.programs.operators import OPCODES
from sbbgpu.programs.programs import pad_rows


@dataclass(frozen=True, eq=False, slots=True)
class Expression:
    """Feature number `y` if `operator` is None, and otherwise `operator(r, y, k)`."""

    operator: str | None
    r: Expression | float
    y: Expression | float
    k: float = 0.0

    def then(self, operator: str, y: Expression | float, k: float = 0.0) -> Expression:
        return Expression(operator, self, y, k)

    def __add__(self, other: Expression | float) -> Expression:
        return self.then("add", other)

    def __sub__(self, other: Expression | float) -> Expression:
        return self.then("sub", other)

    def __mul__(self, other: Expression | float) -> Expression:
        return self.then("mul", other)

    def __truediv__(self, other: Expression | float) -> Expression:
        return self.then("div", other)

    def __abs__(self) -> Expression:
        return apply("distance", self)

    def clip(self, low: float, high: float) -> Expression:
        return self.then("max", low).then("min", high)


def feature(index: int) -> Expression:
    return Expression(None, 0.0, index)


def apply(operator: str, y: Expression, k: float = 0.0) -> Expression:
    """An operator whose `r` is 0, or is not read."""
    return Expression(operator, 0.0, y, k)


def _emit(expression: Expression | float, register: int, program: list[tuple]) -> None:
    chain = []  # a long sum nests to the left, which a loop can follow to any depth
    while isinstance(expression, Expression) and expression.operator:
        chain.append((expression.operator, expression.y, expression.k))
        expression = expression.r
    for operator, y, k in [("copy", expression, 0.0), *reversed(chain)]:
        operand: tuple
        if not isinstance(y, Expression):
            operand = (CONSTANT, 0, y)
        elif y.operator is None:
            operand = (FEATURE, y.y, k)
        else:
            _emit(y, register + 1, program)
            operand = (REGISTER, register + 1, k)
        program.append((OPCODES[operator], register, *operand))


def compile_expressions(expressions: Sequence[Expression | float]) -> np.ndarray:
    """An instruction array with one program per expression."""
    rows = []
    for expression in expressions:
        program: list[tuple] = []
        _emit(expression, 0, program)
        rows.append(np.array(program, INSTRUCTION))
    return pad_rows(rows)
