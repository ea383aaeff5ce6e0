"""The instruction set. Every back end is generated from this table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sbbgpu.programs.arithmetic import clean, clip, cos, exp, log, maximum, minimum
from sbbgpu.programs.tracing import Value, fma, input_names, select, variable


@dataclass(frozen=True)
class Operator:
    """One operation, `rD = function(r, y, k)`.

    `r` is the old value of `rD`, `y` the source and `k` the instruction's constant. `text` is the
    right-hand side of the text form. `if_r_zero` and `if_y_zero` give the result when that
    operand is 0, where it needs no computing.
    """

    name: str
    text: str
    function: Callable[[Value, Value, Value], Value]
    if_r_zero: Literal["y", "0"] | None = None
    if_y_zero: Literal["r", "0"] | None = None

    @cached_property
    def graph(self) -> Value:
        return self.function(variable("r"), variable("y"), variable("k"))

    @cached_property
    def reads(self) -> set[str]:
        return input_names(self.graph)


# Keyed by opcode. Stored models hold these numbers, so they never change. 0 is padding.
OPERATORS = {
    1: Operator("add", "{r} + {y}", lambda r, y, k: clean(r + y), "y", "r"),
    2: Operator("sub", "{r} - {y}", lambda r, y, k: clean(r - y), None, "r"),
    3: Operator("mul", "{r} * {y}", lambda r, y, k: clean(r * y), "0", "0"),
    4: Operator("div", "{r} / {y}", lambda r, y, k: clean(r / y), "0", "0"),
    5: Operator("cos", "cos({y})", lambda r, y, k: cos(y)),
    6: Operator("log", "log({y})", lambda r, y, k: log(y)),
    7: Operator("exp", "exp({y})", lambda r, y, k: exp(y)),
    8: Operator("negif", "negif({r}, {y})", lambda r, y, k: select(r < y, 0.0 - r, r), "0"),
    9: Operator("copy", "{y}", lambda r, y, k: y, "y"),
    10: Operator("min", "min({r}, {y})", lambda r, y, k: minimum(r, y)),
    11: Operator("max", "max({r}, {y})", lambda r, y, k: maximum(r, y)),
    12: Operator("addmul", "{r} + {k} * {y}", lambda r, y, k: clean(fma(k, y, r)), None, "r"),
    13: Operator("vote", "{r} + {k} * clip({y})", lambda r, y, k: clean(fma(k, clip(y), r))),
    14: Operator("above", "{r} * ({y} > {k})", lambda r, y, k: select(y > k, r, 0.0), "0"),
    15: Operator("below", "{r} * ({y} < {k})", lambda r, y, k: select(y < k, r, 0.0), "0"),
    16: Operator("distance", "{r} + abs({y} - {k})", lambda r, y, k: clean(r + abs(y - k))),
    17: Operator("step", "{r} + ({y} > {k})", lambda r, y, k: select(y > k, r + 1.0, r)),
}
OPCODES = {operator.name: opcode for opcode, operator in OPERATORS.items()}


def opcode_set(predicate: Callable[[Operator], bool]) -> int:
    """The operators that satisfy `predicate`, as a bit per opcode, for compiled code."""
    return sum(1 << opcode for opcode, operator in OPERATORS.items() if predicate(operator))


READS_R = opcode_set(lambda operator: "r" in operator.reads)
READS_K = opcode_set(lambda operator: "k" in operator.reads)
