"""The instruction set. Every back end is generated from this table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sbbgpu.programs.arithmetic import clean, clip, cos, exp, log, maximum, minimum, sin, sqrt
from sbbgpu.programs.tracing import Value, equal, fma, input_names, select, variable


@dataclass(frozen=True, eq=False)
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
    body: Any = None  # the instructions that stand for a user's own operator

    @cached_property
    def graph(self) -> Value:
        return self.function(variable("r"), variable("y"), variable("k"))

    @cached_property
    def reads(self) -> set[str]:
        return input_names(self.graph)


class _Table(dict):
    """It lists the built-in operators, so what is compiled from it is the same in every process.

    Looking up also finds users' own, which `programs/own.py` enters in `own`.
    """

    def __init__(self, built_in: dict) -> None:
        super().__init__(built_in)
        self.own: dict = {}

    def __missing__(self, key: Any) -> Any:
        return self.own[key]


# Keyed by opcode. Stored models hold these numbers, so they never change. 0 is padding.
_BUILT_IN = {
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
    18: Operator("sin", "sin({y})", lambda r, y, k: sin(y)),
    19: Operator("sqrt", "sqrt({y})", lambda r, y, k: sqrt(y)),
    20: Operator("less", "({r} < {y})", lambda r, y, k: select(r < y, 1.0, 0.0)),
    21: Operator("match", "{r} + ({y} == {k})", lambda r, y, k: select(equal(y, k), r + 1.0, r)),
    22: Operator("only", "{r} * ({y} == {k})", lambda r, y, k: select(equal(y, k), r, 0.0), "0"),
}
OPERATORS = _Table(_BUILT_IN)
OPCODES = _Table({operator.name: opcode for opcode, operator in _BUILT_IN.items()})

# Bits of an own operator's opcode: its mark, and the registers of its body that get an argument.
OWN, OWN_R, OWN_Y, OWN_K = 32, 1, 2, 4


def opcodes_of(operators: Iterable[Any]) -> np.ndarray:
    """The opcodes of operators given by name, or as `define_operator` returned them."""
    try:
        return np.array([x.opcode if hasattr(x, "opcode") else OPCODES[x] for x in operators], "i8")
    except KeyError as error:
        raise ValueError(
            f"there is no operator {error} in this process; pass your own operator itself, "
            f"or one of {', '.join([*OPCODES, *OPCODES.own])}"
        ) from None


def opcode_set(predicate: Callable[[Operator], bool], own_flag: int = 0) -> int:
    """A bit per `opcode & 63`, for compiled code.

    It is set for the built-in operators that satisfy `predicate`, and own ones with `own_flag`.
    """
    opcodes = [opcode for opcode, operator in OPERATORS.items() if predicate(operator)]
    opcodes += [opcode for opcode in range(OWN, OWN + 8) if opcode & own_flag]
    return sum(1 << opcode for opcode in opcodes)


READS_R = opcode_set(lambda operator: "r" in operator.reads, OWN_R)
READS_K = opcode_set(lambda operator: "k" in operator.reads, OWN_K)
