"""A model as SymPy expressions."""

import dataclasses
from collections.abc import Callable
from typing import Any

import sympy
from sympy.utilities.lambdify import implemented_function

from sbbgpu.programs.stack import Stack
from sbbgpu.reports.functions import FUNCTIONS, divide, finite
from sbbgpu.reports.nodes import Node, rounded, rounded_terms, rounded_threshold, walk
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Reading, Team

_DIGITS = 9
_MAX_SIZE = 20_000  # nodes of one bid, with each reuse written out, as SymPy's own functions do


def _opaque(name: str, compute: Callable[..., Any]) -> Any:
    """A function that SymPy leaves alone, and that `lambdify` and `evalf` can compute."""
    return implemented_function(sympy.Function(name, real=True), compute)


_PLAIN: dict[str, Callable[..., Any]] = {
    "abs": lambda a: sympy.Abs(a, evaluate=False),
    "min": lambda *args: sympy.Min(*args, evaluate=False),
    "max": lambda *args: sympy.Max(*args, evaluate=False),
    "cos": sympy.cos,
    "sin": sympy.sin,
    "exp": sympy.exp,
    "sqrt": lambda a: sympy.sqrt(abs(a)),
    "log": lambda a: sympy.log(abs(a)),
    "slog": lambda a: sympy.sign(a) * sympy.log(1 + abs(a)),
    "negif": lambda a, b: a * (1 - 2 * sympy.Heaviside(b - a, 0)),
    "div": lambda a, b: a / b,
    "finite": lambda a: a,
    "above": lambda a, b: sympy.Heaviside(a - b, 0),
}
_PROTECTED = _PLAIN | {
    **{n: _opaque(f"p{n}", FUNCTIONS[n].compute) for n in ("cos", "sin", "exp", "sqrt", "log")},
    **{n: _opaque(n, FUNCTIONS[n].compute) for n in ("slog", "negif")},
    "div": _opaque("pdiv", divide),
    "finite": _opaque("finite", finite),
    "above": _opaque("above", lambda a, b: (a > b) * 1.0),
}


def to_sympy(reading: Reading, notation: Notation, protected: bool) -> Any:
    """See `Readable.to_sympy`."""
    functions = _PROTECTED if protected else _PLAIN

    def bid(formula: Node) -> Any:
        return _expression(formula, notation, functions)

    def vote(team: Team) -> Any:
        formulas = [reading.formula(team, bidder) for bidder in team.bidders]
        best = functions["max" if team.scale > 0 else "min"](*(bid(f) for f in formulas))
        if not reading.is_clipped(team, formulas):
            return best
        low, high = (_number(rounded(limit, _DIGITS)) for limit in team.limits)
        return functions["max"](functions["min"](best, high), low)

    if not isinstance(reading.form, Stack):
        return {b.number: bid(reading.formula(t, b)) for t in reading.teams for b in t.bidders}
    scores = {}
    for output, name in enumerate(reading.names):
        votes = [vote(team) for team in reading.teams_for(output)]
        start = 0.0 if reading.is_auction and votes else reading.starts[output]
        scores[name] = sympy.Add(_number(start), *votes)
    return scores[reading.names[0]] if reading.kind == "regressor" else scores


def _number(value: float) -> Any:
    return sympy.Integer(int(value)) if value.is_integer() else sympy.Float(value)


def _expression(root: Node, notation: Notation, functions: dict[str, Callable[..., Any]]) -> Any:
    done: dict[Node, Any] = {}
    sizes: dict[Node, int] = {}
    for node in walk(root)[0]:
        sizes[node] = 1 + sum(sizes[arg] for arg in node.args)
        if sizes[node] > _MAX_SIZE:
            raise ValueError(
                "a bid reuses its registers too often to be written out for SymPy; "
                "explain() and to_latex() name the shared parts"
            )
        result = _convert(node, [done[arg] for arg in node.args], notation, functions)
        is_guarded = node.can_overflow and node.kind in ("mul", "div", "sum")
        done[node] = functions["finite"](result) if is_guarded else result
    return done[root]


def _convert(node: Node, args: list[Any], notation: Notation, functions: dict[str, Any]) -> Any:
    match node.kind:
        case "sum":
            constant, factors = rounded_terms(node, _DIGITS)
            terms = (_number(c) * arg for c, arg in zip(factors, args, strict=True))
            return sympy.Add(_number(constant), *terms)
        case "mul" | "all":
            return sympy.Mul(*args)
        case "div":
            return args[0] / args[1] if node.args[1].is_number else functions["div"](*args)
        case "call":
            return functions[node.data](*args)
        case "test":
            a, b = args
            b = _number(rounded_threshold(node, _DIGITS)) if node.args[1].is_number else b
            over, under = functions["above"](a, b), functions["above"](b, a)
            return {">": over, "<": under, "!=": over + under, "==": 1 - over - under}[node.data]
        case "column":
            return sympy.Symbol(notation.columns.names[node.data], real=True)
        case "member":  # one symbol per category, so that every name defines itself
            column, codes, is_negated = node.data
            singles = (dataclasses.replace(node, data=(column, (c,), False)) for c in codes)
            total = sympy.Add(*(sympy.Symbol(notation.write(s)[0], real=True) for s in singles))
            return 1 - total if is_negated else total
    return sympy.Symbol(notation.write(node)[0], real=True)
