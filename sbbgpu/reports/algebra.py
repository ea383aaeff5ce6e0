"""`Algebra`: builds formulas, and simplifies each step as it is made.

Scales move outwards and merge, so a column ends up beside numbers in its own units:
`min(0.07*age - 2.7, 0.1)` becomes `0.07*min(age, 40) - 2.7`. No rule removes a protection.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.reports.functions import FUNCTIONS, divide, finite
from sbbgpu.reports.nodes import Extent, Node, slack, snap, walk

CONDITION = Extent(0.0, 1.0)
_RELATIONS = {1: ">", -1: "<", 0: "=="}
_MAX_SPREAD = 16  # terms; a longer sum stays in brackets, so that each reuse does not repeat it
_MAX_FACTOR = 1e12  # a scale beyond this stays inside, where it keeps the steps within float32


class Algebra:
    def __init__(self) -> None:
        self._nodes: dict[tuple[str, tuple[Node, ...], Any], Node] = {}

    def node(self, kind: str, args: tuple[Node, ...], data: Any, extent: Extent) -> Node:
        """The node as given, without simplifying."""
        key = kind, args, data
        if (node := self._nodes.get(key)) is None:
            node = self._nodes[key] = Node(kind, args, data, extent, len(self._nodes))
        return node

    def number(self, value: float) -> Node:
        return self.node("sum", (), (value + 0.0, ()), Extent(value, value, value, 0.0))

    def sum(self, terms: Iterable[tuple[float, Node]], constant: float = 0.0) -> Node:
        """`constant` plus each node times its coefficient."""
        merged: dict[Node, float] = {}
        for outer, node in terms:
            if node.kind != "sum" or len(node.args) > _MAX_SPREAD:
                merged[node] = merged.get(node, 0.0) + outer
                continue
            constant += outer * node.constant
            for inner, term in node.terms:
                merged[term] = merged.get(term, 0.0) + outer * inner
        merged = {term: c for term, c in merged.items() if c}
        if not all(map(math.isfinite, [constant, *merged.values()])):
            return self.number(0.0)
        if not constant and list(merged.values()) == [1.0]:
            return next(iter(merged))
        low = high = mid = constant
        unit = 0.0
        for term, c in merged.items():
            own = term.extent
            low += c * (own.low if c > 0 else own.high)
            high += c * (own.high if c > 0 else own.low)
            mid += c * own.mid
            unit += abs(c) * own.unit
        data = (constant + 0.0, tuple(merged.values()))
        return self.node("sum", tuple(merged), data, Extent(low, high, mid, unit))

    def mul(self, a: Node, b: Node) -> Node:
        if folded := self._fold(lambda x, y: x * y, a, b):
            return folded
        if a.is_number or b.is_number:
            return self.sum([(a.constant, b) if a.is_number else (b.constant, a)])
        (p, x), (q, y) = self._factor(a), self._factor(b)
        if not 1 / _MAX_FACTOR < abs(p * q) < _MAX_FACTOR:
            (p, x), (q, y) = (1.0, a), (1.0, b)
        (xs, x_gates), (ys, y_gates) = _ungate(x), _ungate(y)
        factors = xs + ys + ([self._all(gates)] if (gates := x_gates + y_gates) else [])
        product = factors[0]
        for factor in factors[1:]:
            product = self.node("mul", (product, factor), None, _product(product, factor))
        return self.sum([(p * q, product)])

    def div(self, a: Node, b: Node) -> Node:
        if folded := self._fold(divide, a, b):
            return folded
        if b.is_number or (a.is_number and not a.constant):
            return self.sum([(1 / b.constant, a)] if b.constant else [])
        (p, x), (q, y) = self._factor(a), self._factor(b)
        if y.is_condition:
            return self.sum([(1 / q, self.mul(a, y))])
        if not 1 / _MAX_FACTOR < abs(p / q) < _MAX_FACTOR:
            (p, x), (q, y) = (1.0, a), (1.0, b)
        if x is y:
            return self.sum([(p / q, self.node("test", (x, self.number(0.0)), "!=", CONDITION))])
        unit = (abs(x.extent.mid) + x.extent.unit) / (abs(y.extent.mid) + y.extent.unit or 1.0)
        return self.sum([(p / q, self.node("div", (x, y), None, Extent(unit=unit)))])

    def compare(self, a: Node, b: Node, side: int) -> Node:
        """1 where `a` is above `b` (side 1), below it (-1) or equal to it (0), and otherwise 0."""
        if folded := self._fold(lambda x, y: np.sign(np.float32(x) - np.float32(y)) == side, a, b):
            return folded
        if a.is_number:
            return self.compare(b, a, -side)
        least, most = a.extent.low - b.extent.high, a.extent.high - b.extent.low
        signs = [0] if a is b else range(_sign(least), _sign(most) + 1)  # that a - b can have
        if len(signs) == 1 or side not in signs:
            return self.number(float(side in signs))
        if not b.is_number:
            return self.node("test", (a, b), _RELATIONS[side], CONDITION)
        return self._threshold(a, b.constant, side)

    def _threshold(self, a: Node, bound: float, side: int) -> Node:
        """`compare` with a number, as a test of the innermost value that decides it."""
        x, limit, turn = a, bound, side
        while True:  # take off whatever can be inverted
            if x.kind == "sum" and len(x.args) == 1:
                ((c, inner),) = x.terms
                x, limit, turn = inner, (limit - x.constant) / c, turn if c > 0 else -turn
            elif x.data == "slog" and abs(limit) < 80:
                x, spread = x.args[0].args
                limit = math.copysign(math.expm1(abs(limit)), limit) * spread.constant
            else:
                break
        if x.kind in ("rate", "code"):
            # An unknown category decides whether to list those that pass or those that fail.
            column, _, unknown, values = x.data
            rest = _sign(unknown - limit) == turn
            passes = np.sign(np.array(values) - limit) == turn
            codes = np.flatnonzero(passes != rest).tolist()
            return self.member(column, codes, rest) if codes else self.number(float(rest))
        # A limit often lies within rounding of a value in the data, which must stay on its side.
        short = snap(limit, x.extent)
        if _sign(self.model_value(a, short, bound) - bound) == side:
            limit = short - turn * slack(short, x.extent)
        elif side:
            limit = short
        return self.node("test", (x, self.number(limit)), _RELATIONS[turn], CONDITION)

    def model_value(self, node: Node, value: float, default: float) -> float:
        """If `node` is a feature, exactly what the model makes of this value of its column."""
        return default

    def member(self, column: int, codes: Iterable[int], is_negated: bool = False) -> Node:
        return self.node("member", (), (column, tuple(codes), is_negated), CONDITION)

    def call(self, name: str, *args: Node) -> Node:
        if name == "clip":
            capped = self.call("min", *args, self.number(BID_LIMIT))
            return self.call("max", capped, self.number(-BID_LIMIT))
        if folded := self._fold(FUNCTIONS[name].compute, *args):
            return folded
        if name in ("min", "max"):
            return self._extreme(name, *args)
        if name == "abs":
            return self._abs(*args)
        if name == "negif":
            a, b = args
            if (flips := self.compare(a, b, -1)).is_number or (a.is_number and not a.constant):
                return self.sum([(1 - 2 * flips.constant, a)])
            if b.is_number and not b.constant:
                return self._abs(a)
            return self.node("call", args, name, Extent(unit=abs(a.extent.mid) + a.extent.unit))
        return self.node("call", args, name, Extent(FUNCTIONS[name].low, FUNCTIONS[name].high))

    def absorb_scales(self, root: Node) -> Node:
        """Multiply each term's scale into any sums just inside it, which saves a number."""
        uses, terms = walk(root)[1], []
        for c, term in root.terms:
            is_extreme = term.kind == "call" and term.data in ("min", "max")
            inner = term.args if is_extreme else term.args[:1] if term.kind == "mul" else ()
            has_scales = all(x.is_number or (x.kind == "sum" and uses[x] == 1) for x in inner)
            if not (inner and has_scales) or term.can_overflow or uses[term] > 1:
                terms.append((c, term))
                continue
            scaled = [self.sum([(abs(c), x)]) for x in inner]
            if is_extreme:
                term = self._extreme(term.data, *scaled)
            elif len(inner[0].args) > 1 and inner[0].data[1][0] != 1:
                term = self.mul(scaled[0], term.args[1])
            else:
                terms.append((c, term))
                continue
            terms.append((math.copysign(1, c), term))
        return self.sum(terms, root.constant)

    def _abs(self, a: Node) -> Node:
        if a.extent.low >= 0 or a.extent.high <= 0:
            return self.sum([(1.0 if a.extent.low >= 0 else -1.0, a)])
        c, x = self._factor(a)
        low, high, mid, unit = x.extent
        extent = Extent(0.0, max(-low, high), abs(mid), unit)
        return self.sum([(abs(c), self.node("call", (x,), "abs", extent))])

    def _extreme(self, name: str, a: Node, b: Node) -> Node:
        for lower, upper in ((a, b), (b, a)):
            if a is b or lower.extent.high <= upper.extent.low:
                return lower if name == "min" else upper
        a, b = (b, a) if a.is_number else (a, b)
        if b.is_number and a.kind == "sum" and len(a.args) == 1:
            ((c, x),) = a.terms
            name = name if c > 0 else {"min": "max", "max": "min"}[name]
            limit = self.number(snap((b.constant - a.constant) / c, x.extent))
            return self.sum([(c, self._extreme(name, x, limit))], a.constant)
        pick = min if name == "min" else max
        low, high, mid = map(pick, a.extent[:3], b.extent[:3])
        extent = Extent(low, high, mid, max(a.extent.unit, b.extent.unit))
        return self.node("call", (a, b), name, extent)

    def _factor(self, a: Node) -> tuple[float, Node]:
        """`a` as a scale times the rest."""
        if a.is_number:
            return a.constant, self.number(1.0)
        if a.kind != "sum" or len(a.args) > 1 or (a.args[0].is_condition and a.constant):
            return 1.0, a
        ((c, x),) = a.terms
        return c, self.sum([(1.0, x)], -snap(-a.constant / c, x.extent))

    def _fold(self, function: Callable[..., Any], *args: Node) -> Node | None:
        """The result if the arguments are numbers, or have only the two values of a condition."""
        terms: set[Node] = set()
        for arg in args:
            terms.update(arg.args if arg.kind == "sum" else [arg])
        if len(terms) > 1 or not all(term.is_condition for term in terms):
            return None
        cases = [[arg.constant, arg.constant + sum(c for c, _ in arg.terms)] for arg in args]
        with np.errstate(all="ignore"):
            off, on = finite(np.float32(function(*np.array(cases)))).tolist()
        if not terms or off == on:
            return self.number(off)
        (term,) = terms
        if not on and term.kind in ("member", "missing"):
            opposite = self.node(term.kind, (), (*term.data[:-1], not term.data[-1]), CONDITION)
            return self.sum([(off, opposite)])
        return self.sum([(on - off, term)], off)

    def _all(self, conditions: list[Node]) -> Node:
        """Their conjunction. Of two limits on one side of a value, the tighter stays."""
        kept: dict[object, Node] = {}
        for test in conditions:
            is_limit = test.data in ("<", ">") and test.args[1].is_number
            key = (test.args[0], test.data) if is_limit else test
            old = kept.setdefault(key, test)
            if is_limit and (test.args[1].constant > old.args[1].constant) == (test.data == ">"):
                kept[key] = test
        tests = tuple(kept.values())
        return self.node("all", tests, None, CONDITION) if len(tests) > 1 else tests[0]


def _sign(x: float) -> int:
    return (x > 0) - (x < 0)


def _ungate(a: Node) -> tuple[list[Node], list[Node]]:
    """A product's value, if it has one, and the conditions that gate it, which come last."""
    if a.is_condition:
        return [], list(a.args) if a.kind == "all" else [a]
    if a.kind == "mul" and a.args[1].is_condition:
        return [a.args[0]], _ungate(a.args[1])[1]
    return [a], []


def _product(a: Node, b: Node) -> Extent:
    x, y = a.extent, b.extent
    ends = [p * q if p and q else 0.0 for p in x[:2] for q in y[:2]] + [0.0]  # overflow gives 0
    unit = abs(x.mid) * y.unit + x.unit * (abs(y.mid) + y.unit)
    return Extent(0.0 if a is b else min(ends), max(ends), x.mid * y.mid, unit)
