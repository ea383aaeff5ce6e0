"""A model as SymPy expressions."""

from collections.abc import Callable, Iterator
from typing import Any

import sympy
from sympy.core.parameters import distribute
from sympy.utilities.lambdify import implemented_function

from sbbgpu.reports.algebra import CONDITION
from sbbgpu.reports.functions import FUNCTIONS, divide, finite
from sbbgpu.reports.nodes import Node, rounded, rounded_terms, rounded_threshold, walk
from sbbgpu.reports.reading import Reading, Team

_DIGITS = 9
_MAX_SIZE = 20_000  # nodes of one bid, with each reuse written out, as SymPy's own functions do
_MAX_DEEP = 50_000  # instructions in trees, which take SymPy some seconds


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


def to_sympy(reading: Reading, protected: bool) -> Any:
    """See `Readable.to_sympy`."""
    if reading.deep.trees.n_instructions > _MAX_DEEP:
        raise ValueError(
            f"this model's trees have {reading.deep.trees.n_instructions:,} instructions, and the "
            f"SymPy form takes up to {_MAX_DEEP:,}; select({_MAX_DEEP}) or "
            f"--max-instructions {_MAX_DEEP} picks a smaller model"
        )
    converter = _Converter(reading, _PROTECTED if protected else _PLAIN)
    with distribute(False):  # or a scale would be copied into each of a sum's terms
        if not reading.is_stack:
            bids = (bid for team in reading.teams for bid in converter.bids(team))
            return dict(enumerate(bids, 1))
        scores = {}
        for output, name in enumerate(reading.names):
            votes = [converter.vote(team) for team in reading.teams_for[output]]
            start = 0.0 if reading.is_auction and votes else reading.starts[output]
            roots = [tree.root for tree in reading.deep.levels if tree.output == output]
            votes += [leaf for root in roots for leaf in converter.leaves(root)]
            scores[name] = sympy.Add(_number(start), *votes)
    return scores[reading.names[0]] if reading.kind == "regressor" else scores


def _number(value: float) -> Any:
    return sympy.Integer(int(value)) if value.is_integer() else sympy.Float(value)


class _Converter:
    def __init__(self, reading: Reading, functions: dict[str, Callable[..., Any]]) -> None:
        self._reading, self._functions = reading, functions
        self._notation = reading.notation(_DIGITS)
        self._done: dict[Node, Any] = {}
        self._sizes: dict[Node, int] = {}
        self._categories: dict[tuple[int, int], Any] = {}

    def bids(self, team: Team) -> list[Any]:
        return [self._expression(formula) for formula in self._reading.formulas_of(team)]

    def vote(self, team: Team) -> Any:
        """What a stack's team adds to its score."""
        formulas, functions = self._reading.formulas_of(team), self._functions
        best = functions["max" if team.scale > 0 else "min"](*map(self._expression, formulas))
        if not team.can_clip(formulas):
            return best
        low, high = (_number(rounded(limit, _DIGITS)) for limit in team.limits)
        return functions["max"](functions["min"](best, high), low)

    def leaves(self, link: int, *path: Any) -> Iterator[Any]:
        """Each action below a split, times the conditions that lead to it."""
        if link < 0:
            yield sympy.Mul(_number(self._reading.deep.action(link)), *path)
            return
        condition, yes, no = self._reading.deep.fork(link)
        holds = self._expression(condition)
        yield from self.leaves(yes, *path, holds)
        yield from self.leaves(no, *path, 1 - holds)

    def _expression(self, root: Node) -> Any:
        done, sizes = self._done, self._sizes
        for node in walk(root)[0]:
            if node in done:
                continue
            sizes[node] = 1 + sum(sizes[arg] for arg in node.args)
            if sizes[node] > _MAX_SIZE:
                raise ValueError(
                    "a bid reuses its registers too often to be written out for SymPy; "
                    "explain() and to_latex() name the shared parts"
                )
            done[node] = self._convert(node, [done[arg] for arg in node.args])
            if node.can_overflow and node.kind in ("mul", "div", "sum"):
                done[node] = self._functions["finite"](done[node])
        return done[root]

    def _convert(self, node: Node, args: list[Any]) -> Any:
        functions = self._functions
        match node.kind:
            case "sum":
                constant, factors = rounded_terms(node, _DIGITS)
                terms = map(sympy.Mul, map(_number, factors), args)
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
                if node.data in ("<", ">"):
                    return functions["above"](*((a, b) if node.data == ">" else (b, a)))
                differs = functions["above"](a, b) + functions["above"](b, a)
                return differs if node.data == "!=" else 1 - differs
            case "column":
                return sympy.Symbol(self._notation.columns.names[node.data], real=True)
            case "member":  # one symbol per category, so that every name defines itself
                column, codes, is_negated = node.data
                total = sympy.Add(*(self._category(column, code) for code in codes))
                return 1 - total if is_negated else total
        return self._symbol(node)

    def _category(self, column: int, code: int) -> Any:
        if (column, code) not in self._categories:
            test = Node("member", (), (column, (code,), False), CONDITION, 0)
            self._categories[column, code] = self._symbol(test)
        return self._categories[column, code]

    def _symbol(self, node: Node) -> Any:
        return sympy.Symbol(self._notation.write(node)[0], real=True)
