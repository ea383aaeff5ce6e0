"""A model as a LaTeX `align*` environment."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

from sbbgpu.reports.key import key
from sbbgpu.reports.listing import Listing
from sbbgpu.reports.nodes import Node
from sbbgpu.reports.notation import SUM, Notation, Written, plain_number, printable
from sbbgpu.reports.reading import Reading

_NAMED = {"\\": "backslash", "~": "asciitilde", "^": "asciicircum"}
_NAMED |= {"<": "less", ">": "greater", "|": "bar"}
_ESCAPES = {ord(c): "\\" + c for c in "#$%&_{}"}
_ESCAPES |= {ord(c): rf"\text{name}{{}}" for c, name in _NAMED.items()}


class Latex(Notation):
    """Writes formulas for math mode, with amsmath."""

    short, long = 90, 1000
    forms: ClassVar[dict[str, str]] = Notation.forms | {
        "group": r"\left({}\right)",
        "condition": r"\left[{}\right]",
        "mul": r"{} \cdot {}",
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
        return r"\text{" + printable(words).translate(_ESCAPES) + "}"

    def column(self, index: int) -> str:
        return self.text(self.columns.names[index])

    def label(self, value: Any) -> str:
        return self.text(f"`{value}'" if isinstance(value, str) else value)

    def function(self, name: str) -> str:
        return r"\operatorname{" + name.replace("_", r"\_") + "}"

    def number(self, value: float) -> str:
        return re.sub(r"e(.+)", r" \\times 10^{\1}", plain_number(value))

    def quotient(self, a: Node, b: Node, written: Written) -> str:
        return rf"\frac{{{self.operand(a, written, SUM)}}}{{{self.operand(b, written, SUM)}}}"


def to_latex(reading: Reading, digits: int, top: int | None) -> str:
    """The listing of `explain`, with headings as lines of text, and the key in comments."""
    latex = Latex(reading.columns, int(digits), reading.names)
    listing = Listing(reading, latex)
    body = " \\\\\n".join(_lines(listing, latex, top))
    comments = key(reading, listing.shown, reading.notation(digits), None, listing.is_brief)
    return "\n".join([r"\begin{align*}", body, r"\end{align*}", *(f"% {x}" for x in comments)])


def _where(parts: list[tuple[str, str]]) -> Iterator[str]:
    return (rf"\text{{where }} {name} &= {part}" for name, part in parts)


def _lines(listing: Listing, latex: Latex, top: int | None) -> Iterator[str]:
    for section in listing.sections(top):
        if section.heading:
            yield "& " + latex.text(section.heading)
        for block in section.blocks:
            yield "& " + latex.text(block.heading)
            for entry in block.entries:
                action = rf" \quad \to {latex.text(entry.action)}" if entry.action else ""
                yield f"b_{{{entry.bidder.number}}} &= {entry.formula}{action}"
                yield from _where(entry.parts)
            for depth, word, condition, parts, outcome in block.branches:
                start = rf"& \hspace{{{depth + 1}em}} {latex.text(word)}"
                yield f"{start} {condition} {latex.text(outcome)}"
                yield from _where(parts)
    yield from ("& " + latex.text(sentence) for sentence in listing.omitted)
    for (column, codes), name in latex.sets.items():
        yield f"{name} &= {latex.categories(column, codes)}"
