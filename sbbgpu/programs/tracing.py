"""Traced arithmetic: a Python function over `Value`s becomes a graph that any target can emit.

Every primitive is exact or rounds once, to nearest, so all targets compute the same bits.

| Primitive | Meaning |
|---|---|
| `add`, `sub`, `mul`, `div`, `fma`, `abs` | float32; `add` and `sub` also int32, wrapping |
| `less`, `equal`, `both`, `select` | comparison, logical and, choice |
| `and`, `shl`, `shr` | int32; `shr` keeps the sign |
| `bits`, `from_bits`, `to_float`, `to_int` | reinterpretation; conversion of whole numbers |
| `gate` | the first operand where the second, never negative, is not 0; otherwise 0 |
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

Kind = Literal["float", "int", "bool"]
T = TypeVar("T")
HALFWAY = "halfway"


@dataclass(frozen=True, eq=False)
class Value:
    """A node of the graph. An `input` is named by `label`; a `literal` holds it."""

    primitive: str
    kind: Kind
    operands: tuple[Value, ...] = ()
    label: str | float = ""

    def __add__(self, other: Operand) -> Value:
        return _node("add", self.kind, self, other)

    def __sub__(self, other: Operand) -> Value:
        return _node("sub", self.kind, self, other)

    def __rsub__(self, other: Operand) -> Value:
        return _node("sub", self.kind, other, self)

    def __mul__(self, other: Operand) -> Value:
        return _node("mul", "float", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return _node("div", "float", self, other)

    def __abs__(self) -> Value:
        return _node("abs", "float", self)

    def __lt__(self, other: Operand) -> Value:
        return _node("less", "bool", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _node("less", "bool", other, self)

    def __and__(self, other: Operand) -> Value:
        return _node("both" if self.kind == "bool" else "and", self.kind, self, other)

    def __lshift__(self, count: int) -> Value:
        return _node("shl", "int", self, count)

    def __rshift__(self, count: int) -> Value:
        return _node("shr", "int", self, count)


# A Python float stands for a float32 literal, and a Python int for an int32 one.
Operand = Value | float | int


def _node(primitive: str, kind: Kind, *operands: Operand) -> Value:
    values = tuple(
        x if isinstance(x, Value) else Value("literal", "int" if type(x) is int else "float", (), x)
        for x in operands
    )
    return Value(primitive, kind, values)


def literal(number: float) -> Value:
    return Value("literal", "float", (), float(number))


def variable(name: str) -> Value:
    """A float32 input."""
    return Value("input", "float", (), name)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return _node("fma", "float", a, b, c)


def equal(a: Value, b: Operand) -> Value:
    return _node("equal", "bool", a, b)


def select(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return _node("select", "float", condition, if_true, if_false)


def gate(x: Value, flags: Value) -> Value:
    return _node("gate", "float", x, flags)


def bits(x: Value) -> Value:
    return _node("bits", "int", x)


def from_bits(x: Value) -> Value:
    return _node("from_bits", "float", x)


def to_float(x: Value) -> Value:
    return _node("to_float", "float", x)


def to_int(x: Value) -> Value:
    return _node("to_int", "int", x)


def halfway(x: Value) -> Value:
    """Mark where the CPU ends one loop and starts another. It changes no result.

    A core overlaps the turns of two short loops better than those of one long one.
    """
    return replace(x, label=HALFWAY)


def in_order(outputs: Sequence[Value]) -> list[Value]:
    """Every node once, operands first."""
    done: dict[Value, None] = {}
    waiting = list(outputs)[::-1]
    while waiting:
        if missing := [operand for operand in waiting[-1].operands if operand not in done]:
            waiting += missing[::-1]
        else:
            done[waiting.pop()] = None
    return list(done)


def input_names(value: Value) -> set[str]:
    """The inputs that `value` depends on."""
    return {str(node.label) for node in in_order([value]) if node.primitive == "input"}


def render(
    outputs: Sequence[Value], inputs: Mapping[str, T], emit: Callable[[Value, list[T]], T]
) -> list[T]:
    """Call `emit(node, its rendered operands)` once per node, operands first."""
    done: dict[Value, T] = {}
    for node in in_order(outputs):
        if node.primitive == "input":
            done[node] = inputs[str(node.label)]
        else:
            done[node] = emit(node, [done[operand] for operand in node.operands])
    return [done[output] for output in outputs]


def halves(value: Value) -> list[Value]:
    """The graph up to its `halfway` mark, if it has one, and the rest, with that as an input."""
    marked = [node for node in in_order([value]) if node.label == HALFWAY]

    def copy(node: Value, operands: list[Value]) -> Value:
        return variable(HALFWAY) if node in marked else replace(node, operands=tuple(operands))

    return marked + render([value], {name: variable(name) for name in input_names(value)}, copy)
