"""The nodes of a formula, and how many digits their numbers need. `+ 0.0` turns -0 into 0."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple


class Extent(NamedTuple):
    """The bounds of a node's values, where they typically lie, and how much they typically vary."""

    low: float = -math.inf
    high: float = math.inf
    mid: float = 0.0
    unit: float = 1.0


class Node:
    """Equal nodes of one `Algebra` are one object, so a reused register costs nothing.

    | `kind` | `args` | `data` |
    |---|---|---|
    | `sum` | the terms; none for a number | the constant, and a coefficient per term |
    | `mul`, `div` | two | |
    | `call` | the arguments | the function's name |
    | `column` | | the column |
    | `rate`, `code` | | the column, the class rated, an unknown category's value, and each one's |
    | `test` | what is compared, and with what | `>`, `<`, `==` or `!=` |
    | `member` | | the column, its codes, and whether the test is negated |
    | `missing` | | the column, and whether the test is negated |
    | `all` | conditions | |
    """

    __slots__ = ("args", "can_overflow", "constant", "data", "extent", "index", "kind")

    def __init__(
        self, kind: str, args: tuple[Node, ...], data: Any, extent: Extent, index: int
    ) -> None:
        self.kind, self.args, self.data, self.extent = kind, args, data, extent
        self.index = index  # higher than that of any argument
        self.constant: float = data[0] if kind == "sum" else 0.0
        # Whether it holds an exponential, and nothing has bounded that.
        self.can_overflow: bool = False
        if extent.high - extent.low == math.inf and data != "log":
            self.can_overflow = data == "exp" and args[0].extent.high > 20
            for arg in args:
                self.can_overflow |= arg.can_overflow

    @property
    def is_number(self) -> bool:
        return self.kind == "sum" and not self.args

    @property
    def is_condition(self) -> bool:
        return self.kind in ("test", "member", "missing", "all")

    @property
    def terms(self) -> Iterable[tuple[float, Node]]:
        """Each with its coefficient."""
        return zip(self.data[1], self.args, strict=True) if self.kind == "sum" else [(1.0, self)]


def walk(*roots: Node) -> tuple[list[Node], dict[Node, int]]:
    """The nodes under `roots`, arguments first, and how often each is an argument."""
    uses = dict.fromkeys(roots, 0)
    pending = list(uses)
    while pending:
        for arg in pending.pop().args:
            if arg not in uses:
                pending.append(arg)
            uses[arg] = uses.get(arg, 0) + 1
    return sorted(uses, key=lambda node: node.index), uses


def decimals(size: float, digits: int) -> int:
    """The decimal places that give a number of this size so many significant digits."""
    return digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else digits


def rounded(value: float, digits: int, unit: float = math.inf) -> float:
    """Keep `digits` of `value`, and more if it is large beside `unit`, the variation around it."""
    return round(value, decimals(min(abs(value), unit), digits)) + 0.0


def rounded_terms(node: Node, digits: int) -> tuple[float, list[float]]:
    """A sum's constant and coefficients. Large typical values cancel, so they need more digits."""
    factors = [
        rounded(c, digits, abs(c) * term.extent.unit / (abs(term.extent.mid) or 1e-300) * 3)
        for c, term in node.terms
    ]
    if factors == [1.0]:
        return rounded_origin(node.constant, digits, node.extent.unit), factors
    return rounded(node.constant, digits, node.extent.unit * 3 or math.inf), factors


def rounded_origin(value: float, digits: int, unit: float) -> float:
    """A number that is taken from a column. A short one may be a value, and must cancel exactly."""
    return value if value == rounded(value, digits + 2) else rounded(value, digits, unit * 3)


def rounded_threshold(node: Node, digits: int) -> float:
    """A test's number, rounded so that values with no more decimals than it stay on their side."""
    threshold, unit = node.args[1].constant, node.args[0].extent.unit
    if node.data not in "<>":
        return threshold
    places = max(0, decimals(min(unit, abs(threshold) or unit), digits))
    nearest, side = round(threshold, places), -1 if node.data == ">" else 1
    if (nearest - threshold) * side < 0:
        nearest = round(nearest + side * 10.0**-places, places)
    return nearest + 0.0


def slack(value: float, extent: Extent) -> float:
    """How far float32's rounding may have moved a value of a column."""
    scaling = 3e-7 * (extent.unit + abs(value - extent.mid))
    return scaling + min(1e-7 * abs(value), 1e-4 * extent.unit)


def snap(value: float, extent: Extent) -> float:
    """Undo that rounding if a short number is near, as when 40 has come back as 39.999998."""
    error = slack(value, extent)
    short = round(value, decimals(300 * error, 1))
    return short + 0.0 if abs(short - value) <= error else value
