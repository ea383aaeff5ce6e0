"""`Notation`: formulas as plain text."""

import keyword
import math
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from sbbgpu.reports.functions import FUNCTIONS
from sbbgpu.reports.nodes import Node, rounded, rounded_terms, rounded_threshold, walk
from sbbgpu.tables.columns import Columns

SUM, PRODUCT, ATOM = range(3)  # how tightly a written node binds
Written = dict[Node, tuple[str, int]]  # each node's text, and how tightly that binds

_MAX_LISTED = 4  # categories in a condition; more become a named set
_RESERVED = {*FUNCTIONS, "missing", "rate", "code", "clip"}


def printable(text: Any) -> str:
    """Any name on one line, with escapes in place of control characters."""
    if (text := str(text)).isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def plain_number(value: float) -> str:
    return f"{value:.15g}".replace("e+", "e").replace("e0", "e").replace("e-0", "e-")


class Notation:
    """Writes formulas as text, and remembers in `sets` the long lists of categories it named."""

    # A part gets a name if it has over `long` characters, or over `short` and is used twice.
    short, long = 30, 400
    forms: ClassVar[dict[str, str]] = {
        "group": "({})",
        "condition": "[{}]",
        "mul": "{}*{}",
        "square": "{}^2",
        "call": "{}({})",
        "abs": "abs({})",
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

    def write(self, root: Node, is_bare: bool = False) -> tuple[str, list[tuple[str, str]]]:
        """The formula, and the definitions of its named parts, each in terms of earlier ones.

        A condition that `is_bare` has no brackets.
        """
        nodes, uses = walk(root)
        digits = self.digits
        for node in nodes:
            if node.kind == "call" and node.data in ("cos", "sin"):
                digits = max(digits, 9)  # a small error in a large argument changes a wave's sign
            elif node.kind == "mul" and node.args[0] is node.args[1]:
                uses[node.args[0]] -= 1  # a square is written once
        written: Written = {}
        parts: list[tuple[str, str]] = []
        for node in nodes:
            if node.is_condition:
                text, binding = self._condition(node, written, digits), ATOM
            else:
                text, binding = self._value(node, written, digits)
            limit = self.short if uses[node] > 1 else self.long
            if len(text) > limit and node is not root and not (node.is_condition or node.is_number):
                parts.append((self.forms["part"].format(len(parts) + 1), text))
                text, binding = parts[-1][0], ATOM
            written[node] = text, binding
        return written[root][0] if is_bare else self.operand(root, written, SUM), parts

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
        return plain_number(value)

    def figure(self, value: float, unit: float = math.inf) -> str:
        """A rounded number among words, and so in plain text under any notation."""
        return plain_number(rounded(value, self.digits, unit))

    def quotient(self, a: Node, b: Node, written: Written) -> str:
        return f"{self.operand(a, written, PRODUCT)}/{self.operand(b, written, ATOM)}"

    def categories(self, column: int, codes: Sequence[int]) -> str:
        names = self.columns.categories[column]
        return self.forms["set"].format(", ".join(self.label(names[code]) for code in codes))

    def operand(self, node: Node, written: Written, least: int) -> str:
        text, binding = written[node]
        if node.is_condition:
            return self.forms["condition"].format(text)
        return text if binding >= least else self.forms["group"].format(text)

    def _value(self, node: Node, written: Written, digits: int) -> tuple[str, int]:
        forms = self.forms
        match node.kind:
            case "sum":
                return self._sum(node, written, digits)
            case "column":
                return self.column(node.data), ATOM
            case "code" | "rate":
                column, rated = node.data[:2]
                index = self.column(column)
                if node.kind == "rate" and len(self.classes) > max(2, rated):
                    index += f", {self.label(self.classes[rated])}"
                return f"{self.function(node.kind)}[{index}]", ATOM
            case "div":
                return self.quotient(node.args[0], node.args[1], written), PRODUCT
            case "mul":
                a, b = node.args
                if a is b:
                    return forms["square"].format(self.operand(a, written, ATOM)), PRODUCT
                right = ATOM if node.can_overflow or b.kind == "div" else PRODUCT
                factors = self.operand(a, written, PRODUCT), self.operand(b, written, right)
                return forms["mul"].format(*factors), PRODUCT
        args = ", ".join(
            self.number(rounded(arg.constant, digits, 3 * node.extent.unit))
            if arg.is_number
            else self.operand(arg, written, SUM)
            for arg in node.args
        )
        if node.data == "abs":
            return forms["abs"].format(args), ATOM
        return forms["call"].format(self.function(node.data), args), ATOM

    def _sum(self, node: Node, written: Written, digits: int) -> tuple[str, int]:
        constant, factors = rounded_terms(node, digits)
        items = []
        for c, term in zip(factors, node.args, strict=True):
            # A scale must not change the step at which a product overflows.
            least = ATOM if term.can_overflow and abs(c) != 1 else PRODUCT
            text = self.operand(term, written, least)
            if abs(c) != 1 and text.startswith("1/"):
                text = self.number(abs(c)) + text[1:]
            elif abs(c) != 1:
                text = self.forms["mul"].format(self.number(abs(c)), text)
            items.append((c < 0, text))
        if constant or not items:
            leads = constant > 0 and items and items[0][0]
            items.insert(0 if leads else len(items), (constant < 0, self.number(abs(constant))))
        (is_negative, first), *rest = items
        text = ("-" if is_negative else "") + first
        text += "".join(f" - {item}" if is_minus else f" + {item}" for is_minus, item in rest)
        return text, SUM if rest or is_negative else PRODUCT if node.args else ATOM

    def _condition(self, node: Node, written: Written, digits: int) -> str:
        forms = self.forms
        if node.kind == "all":
            return forms["and"].join(written[test][0] for test in node.args)
        if node.kind == "test":
            a, b = (self.operand(arg, written, SUM) for arg in node.args)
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
