"""Formulas as plain text and as LaTeX."""

import keyword
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from sbbgpu.reports.functions import FUNCTIONS
from sbbgpu.reports.nodes import Node, rounded, rounded_terms, rounded_threshold, walk
from sbbgpu.tables.columns import Columns

_SUM, _PRODUCT, _ATOM = range(3)  # how tightly a written node binds
_MAX_LISTED = 4  # categories in a condition; more become a named set
_RESERVED = {*FUNCTIONS, "missing", "rate", "code", "clip"}


def printable(text: Any) -> str:
    """Any name on one line, with escapes in place of control characters."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def needs_all_digits(nodes: Sequence[Node]) -> bool:
    """A wave of a large value turns a small error in its argument into a wrong sign."""
    return any(node.data in ("cos", "sin") for node in nodes if node.kind == "call")


class Notation:
    """Writes formulas as text, and remembers in `sets` the long lists of categories it named."""

    short, long = 30, 400  # characters: a part over the first gets a name if it is used twice
    forms: ClassVar[dict[str, str]] = {
        "group": "({})",
        "condition": "[{}]",
        "mul": "{}*{}",
        "scaled": "{}*{}",
        "square": "{}^2",
        "call": "{}({})",
        "abs": "abs({})",
        "lookup": "{}[{}]",
        "set": "{{{}}}",
        "part": "t{}",
        "named set": "S{}",
        "missing": "{} is missing",
        "not missing": "{} is not missing",
        **{word: f" {word} " for word in ("and", ">", "<", "==", "!=", "in", "not in")},
    }

    def __init__(self, columns: Columns, digits: int, classes: Sequence[Any] = ()) -> None:
        self.columns, self.digits, self.classes = columns, digits, classes
        self.sets: dict[tuple[int, tuple[int, ...]], str] = {}

    def write(self, root: Node) -> tuple[str, list[tuple[str, str]]]:
        """The formula, and the definitions of its named parts, each in terms of earlier ones."""
        nodes, uses = walk(root)
        digits = max(self.digits, 9) if needs_all_digits(nodes) else self.digits
        uses.subtract(n.args[0] for n in nodes if n.kind == "mul" and n.args[0] is n.args[1])
        written: dict[Node, tuple[str, int]] = {}
        parts: list[tuple[str, str]] = []
        for node in nodes:
            if node.is_condition:
                text, binding = self._condition(node, written, digits), _ATOM
            else:
                text, binding = self._value(node, written, digits)
            limit = self.short if uses[node] > 1 else self.long
            if len(text) > limit and node is not root and not (node.is_condition or node.is_number):
                parts.append((self.forms["part"].format(len(parts) + 1), text))
                text, binding = parts[-1][0], _ATOM
            written[node] = text, binding
        return self._operand(root, written, _SUM), parts

    def column(self, index: int) -> str:
        name = self.columns.names[index]
        is_taken = name in _RESERVED or keyword.iskeyword(name) or re.fullmatch(r"[tS]\d+", name)
        if name.isidentifier() and name.isprintable() and not is_taken:
            return name
        return "`" + printable(name).replace("`", "``") + "`"

    def label(self, value: Any) -> str:
        """A category or a class."""
        return repr(value)

    def function(self, name: str) -> str:
        return name

    def number(self, value: float) -> str:
        return f"{value:.15g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")

    def quotient(self, a: Node, b: Node, written: dict[Node, tuple[str, int]]) -> str:
        return f"{self._operand(a, written, _PRODUCT)}/{self._operand(b, written, _ATOM)}"

    def categories(self, column: int, codes: Sequence[int]) -> str:
        names = self.columns.categories[column]
        return self.forms["set"].format(", ".join(self.label(names[code]) for code in codes))

    def _operand(self, node: Node, written: dict[Node, tuple[str, int]], least: int) -> str:
        text, binding = written[node]
        if node.is_condition:
            return self.forms["condition"].format(text)
        return text if binding >= least else self.forms["group"].format(text)

    def _value(self, node: Node, written: dict[Node, Any], digits: int) -> tuple[str, int]:
        forms = self.forms
        match node.kind:
            case "sum":
                return self._sum(node, written, digits)
            case "column":
                return self.column(node.data), _ATOM
            case "code":
                return forms["lookup"].format(
                    self.function("code"), self.column(node.data[0])
                ), _ATOM
            case "rate":
                column, rated = node.data[:2]
                of = f", {self.label(self.classes[rated])}" if 2 < len(self.classes) > rated else ""
                return forms["lookup"].format(
                    self.function("rate"), self.column(column) + of
                ), _ATOM
            case "div":
                return self.quotient(node.args[0], node.args[1], written), _PRODUCT
            case "mul":
                a, b = node.args
                if a is b:
                    return forms["square"].format(self._operand(a, written, _ATOM)), _PRODUCT
                right = _ATOM if node.can_overflow or b.kind == "div" else _PRODUCT
                factors = self._operand(a, written, _PRODUCT), self._operand(b, written, right)
                return forms["mul"].format(*factors), _PRODUCT
        args = ", ".join(
            self.number(rounded(arg.constant, digits, 3 * node.extent.unit))
            if arg.is_number
            else self._operand(arg, written, _SUM)
            for arg in node.args
        )
        if node.data == "abs":
            return forms["abs"].format(args), _ATOM
        return forms["call"].format(self.function(node.data), args), _ATOM

    def _sum(self, node: Node, written: dict[Node, Any], digits: int) -> tuple[str, int]:
        constant, factors = rounded_terms(node, digits)
        items = []
        for c, term in zip(factors, node.args, strict=True):
            # A scale must not change the step at which a product overflows.
            text = self._operand(term, written, _ATOM if term.can_overflow and abs(c) != 1 else 1)
            if abs(c) != 1 and text.startswith("1/"):
                text = self.number(abs(c)) + text[1:]
            elif abs(c) != 1:
                text = self.forms["scaled"].format(self.number(abs(c)), text)
            items.append((c < 0, text))
        if constant or not items:
            leads = constant > 0 and items and items[0][0]
            items.insert(0 if leads else len(items), (constant < 0, self.number(abs(constant))))
        (is_negative, first), *rest = items
        text = "-" * is_negative + first + "".join(f" {'+-'[sign]} {item}" for sign, item in rest)
        return text, _SUM if rest or is_negative else _PRODUCT if node.args else _ATOM

    def _condition(self, node: Node, written: dict[Node, Any], digits: int) -> str:
        forms = self.forms
        if node.kind == "all":
            return forms["and"].join(written[test][0] for test in node.args)
        if node.kind == "test":
            a, b = (self._operand(arg, written, _SUM) for arg in node.args)
            b = self.number(rounded_threshold(node, digits)) if node.args[1].is_number else b
            return a + forms[node.data] + b
        name, is_negated = self.column(node.data[0]), node.data[-1]
        if node.kind == "missing":
            return forms["not missing" if is_negated else "missing"].format(name)
        column, codes, _ = node.data
        if len(codes) == 1:
            category = self.columns.categories[column][codes[0]]
            return name + forms["!=" if is_negated else "=="] + self.label(category)
        if len(codes) > _MAX_LISTED:
            fresh = forms["named set"].format(len(self.sets) + 1)
            listed = self.sets.setdefault((column, codes), fresh)
        else:
            listed = self.categories(column, codes)
        return name + forms["not in" if is_negated else "in"] + listed


_ESCAPES = {c: "\\" + c for c in "#$%&_{}"} | {
    c: rf"\text{name}{{}}"
    for c, name in zip(
        "\\~^<>|", ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"], strict=True
    )
}


class Latex(Notation):
    """Writes formulas for math mode, with amsmath."""

    short, long = 90, 1000
    forms: ClassVar[dict[str, str]] = Notation.forms | {
        "group": r"\left({}\right)",
        "condition": r"\left[{}\right]",
        "mul": r"{} \cdot {}",
        "scaled": r"{} \cdot {}",
        "square": "{{{}}}^2",
        "call": r"{}\left({}\right)",
        "abs": r"\left|{}\right|",
        "set": r"\{{{}\}}",
        "part": "t_{{{}}}",
        "named set": "S_{{{}}}",
        "missing": r"{} \text{{ is missing}}",
        "not missing": r"{} \text{{ is not missing}}",
        "and": r" \land ",
        "==": " = ",
        "!=": r" \ne ",
        "in": r" \in ",
        "not in": r" \notin ",
    }

    def text(self, words: Any) -> str:
        return r"\text{" + "".join(_ESCAPES.get(c, c) for c in printable(words)) + "}"

    def column(self, index: int) -> str:
        return self.text(self.columns.names[index])

    def label(self, value: Any) -> str:
        return self.text(f"`{value}'" if isinstance(value, str) else value)

    def function(self, name: str) -> str:
        return r"\operatorname{" + name.replace("_", r"\_") + "}"

    def number(self, value: float) -> str:
        return re.sub(r"e(.+)", r" \\times 10^{\1}", super().number(value))

    def quotient(self, a: Node, b: Node, written: dict[Node, tuple[str, int]]) -> str:
        return rf"\frac{{{self._operand(a, written, _SUM)}}}{{{self._operand(b, written, _SUM)}}}"
