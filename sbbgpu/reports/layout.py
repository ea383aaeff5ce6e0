"""Lines of plain text: tables, and formulas broken to the page's width."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence

from sbbgpu.reports.listing import Block

_WIDTH = 100
_QUOTED = r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_AFTER_COMMA = "(?<=,) "
_IN_FORMULA = f" (?=[-+] |and )|{_AFTER_COMMA}"


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def block_lines(block: Block, notes: list[str], indent: str = "") -> Iterator[str]:
    """Each bidder's number, note, action if any, and formula; or a tree's branches."""
    yield indent + block.heading
    rows = []
    for entry, note in zip(block.entries, notes, strict=True):
        action = [f"{entry.action}:"] if entry.action else []
        rows.append([f"#{entry.bidder.number}".ljust(3), note, *action, "|"])  # keeps the padding
    for entry, row in zip(block.entries, table(rows), strict=True):
        yield from _formula_lines(indent + row.removesuffix("|"), entry.formula, entry.parts)
    for branch in block.branches:
        start = indent + "  " * (branch.depth + 1) + branch.word
        yield from _formula_lines(start, f"{branch.condition}{branch.outcome}", branch.parts)


def _formula_lines(start: str, formula: str, parts: list[tuple[str, str]]) -> Iterator[str]:
    yield from _wrap(start, formula, _IN_FORMULA)
    for name, part in parts:
        yield from _wrap(" " * len(start) + f"where {name} = ", part, _IN_FORMULA)


def key_lines(key: list[str]) -> list[str]:
    lines = [line for item in key for line in _wrap("  ", item, _AFTER_COMMA)]
    return ["", "Key", *lines] if lines else []


def _wrap(start: str, text: str, gaps: str) -> Iterator[str]:
    """Break a long line at `gaps`, outside brackets where it can, and never in a quoted name."""
    if len(start) + len(text) <= _WIDTH:
        yield start + text
        return
    depth, depths = 0, {len(text): -1}  # by where a line may end
    for match in re.finditer(rf"{_QUOTED}|([(\[])|([)\]])|({gaps})", text):
        depth += bool(match[1]) - bool(match[2])
        if match[3]:
            depths[match.start()] = depth
    ends, begin, indent = sorted(depths), 0, " " * (len(start) + 2)
    while begin < len(text):
        first = bisect.bisect(ends, begin)
        fitting = ends[first : max(first + 1, bisect.bisect(ends, begin + _WIDTH - len(start)))]
        late = [end for end in fitting if end > begin + 20] or fitting
        end = min(reversed(late), key=depths.__getitem__)
        yield start + text[begin:end]
        start, begin = indent, end + 1
