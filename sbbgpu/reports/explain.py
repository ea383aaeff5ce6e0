"""A model as text, and one row's auctions."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from sbbgpu.models.auctions import Auctions, hold_auctions
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.listing import Block, Entry, Listing, basis, percent, rule
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Reading, Team

LARGE = 24  # bidders, above which a summary comes first
_WIDTH = 100
_QUOTED = r"""`[^`]*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_N_LISTED = 10  # columns or teams in a summary


def headline(reading: Reading) -> str:
    form, n_columns = reading.form, len(reading.columns.names)
    return (
        f"Levels: {form.n_levels}. Bidders: {len(form.teams.members)}. Instructions: "
        f"{form.n_instructions}. Columns used: {len(reading.importances)} of {n_columns}."
    )


def explain_model(reading: Reading, notation: Notation, top: int | None) -> str:
    lines = [headline(reading), rule(reading), basis(reading)]
    if len(reading.bidders) > LARGE or top == 0:
        lines += _summary(reading, notation)
    listing = Listing(reading, notation, top)
    for section in listing.sections:
        lines += ["", section.heading] if section.heading else []
        for block in section.blocks:
            notes = [percent(entry.bidder.share).rjust(5) for entry in block.entries]
            lines += _block(block, notes, "  ") if section.heading else ["", *_block(block, notes)]
    if listing.n_hidden and top:
        lines += ["", f"Not shown: {listing.n_hidden:,} lesser teams of bidders."]
    return "\n".join(lines + _key(listing))


def explain_row(reading: Reading, notation: Notation, top: int | None) -> str:
    """`reading` is of a single row."""
    subject, form = reading.subject, reading.form
    auctions = next(hold_auctions(subject.model.features, form, reading.rows))
    result = subject.model.run(reading.rows, "cpu", 1)[:, 0]
    if isinstance(form, Stack):
        scores = subject.outputs.center + subject.outputs.spread * result.astype(float)
        choice, teams = int(scores.argmax()), reading.teams
        teams = sorted(teams, key=lambda team: -abs(_bids(team, auctions)[1]))
    else:
        choice, teams = result[0], [t for t in reading.teams if auctions.counts[t.source, 0]]
    if top is None and isinstance(form, Stack) and not reading.is_auction:
        top = _N_LISTED if len(reading.bidders) > LARGE else None
    listing = Listing(reading, notation, 0)
    unit = 3 * subject.outputs.spread
    verdict = f"{'Action' if reading.kind == 'policy' else 'Predicted'}: {reading.action(choice)}"
    lines = [
        verdict + (f" = {listing.number(scores[0], unit)}" if reading.kind == "regressor" else "")
    ]
    lines += [rule(reading), "Each bidder is shown with its bid, and a star marks a winner."]
    shown = sorted(teams[:top], key=lambda team: team.number)
    lines += ["", "Row", *_table(_values(reading, notation, shown))]
    if isinstance(form, Stack):
        table = [["", "score", "starts at"]] + [
            [
                reading.action(o),
                listing.number(scores[o], unit),
                listing.number(reading.starts[o], unit),
            ]
            for o in np.argsort(-scores, kind="stable").tolist()
        ]
        lines += [
            "",
            "Scores",
            *_table([r[:2] for r in table[1:]] if reading.is_auction else table),
        ]
    for team in shown:
        block, (bids, vote) = listing.block(team), _bids(team, auctions)
        winner = auctions.winners[team.source, 0] if auctions.counts[team.source, 0] else None
        notes = [
            f"{listing.number(bid):>9} {'*' if bidder.seat == winner else ' '}"
            for bidder, bid in zip(team.bidders, bids, strict=True)
        ]
        if not isinstance(form, Stack):
            block = block._replace(heading=f"Team {team.number}")
        elif not reading.is_auction:
            action = reading.action(team.bidders[0].action)
            block = block._replace(
                heading=f"{block.heading}: adds {listing.number(vote)} to {action}"
            )
        lines += ["", *_block(block, notes)]
    if len(shown) < len(teams):
        lines += ["", f"Not shown: {len(teams) - len(shown):,} lesser teams of bidders."]
    return "\n".join(lines + _key(listing, reading.rows[0]))


def _bids(team: Team, auctions: Auctions) -> tuple[list[float], float]:
    """A team's bids in the formulas' units, and the winning one as it counts."""
    bids = [team.shift + team.scale * float(auctions.bids[b.program, 0]) for b in team.bidders]
    best = bids[auctions.winners[team.source, 0] - team.bidders[0].seat]
    return bids, float(np.clip(best, *team.limits))


def _values(reading: Reading, notation: Notation, teams: list[Team]) -> Iterator[list[str]]:
    for column in sorted({c for team in teams for bidder in team.bidders for c in bidder.columns}):
        value, names = reading.rows[0, column], reading.columns.categories.get(column)
        if np.isnan(value) or names is None:
            shown = "missing" if np.isnan(value) else str(value).removesuffix(".0")
        else:
            shown = repr(names[int(value)]) if value >= 0 else "a category unseen in training"
        yield [notation.column(column), shown]


def _summary(reading: Reading, notation: Notation) -> Iterator[str]:
    is_stack = isinstance(reading.form, Stack)
    columns = [[notation.column(c), percent(share)] for c, share in reading.importances]
    yield from ("", "Summary")
    yield from _table(
        [["column", f"share of {'gain' if is_stack else 'reads'}"], *columns[:_N_LISTED]]
    )
    if len(columns) > _N_LISTED:
        yield f"  and {len(columns) - _N_LISTED:,} more"
    if reading.kind != "regressor":
        counts = np.bincount(
            [b.action for b in reading.bidders if b.action >= 0], None, len(reading.names)
        )
        rows = [
            [reading.action(o), str(n), percent(reading.share_of(o))] for o, n in enumerate(counts)
        ]
        yield from ("", *_table([["action", "bidders", "chosen" * bool(reading.tally)], *rows]))
    if is_stack:
        rows = [
            [
                ", ".join(f"#{bidder.number}" for bidder in team.bidders),
                f"{reading.action(team.bidders[0].action)}, level {team.level}",
                percent(team.weight),
            ]
            for team in sorted(reading.teams, key=lambda team: -team.weight)[:5]
        ]
        yield from ("", *_table([["strongest bidders", "for", "share of gain"], *rows]))
    front = [
        p for p in reading.subject.front if p.stack.n_instructions <= reading.form.n_instructions
    ]
    if len(front) > 1:
        rows = [
            [str(p.stack.n_instructions), f"{p.score:.3f}"]
            for p in front[:: -max(1, len(front) // 5)][::-1]
        ]
        yield from (
            "",
            "  Smaller models read more easily; select(n) or --max-instructions n picks one:",
        )
        yield from _table([["instructions", "validation score"], *rows])


def _table(rows: Iterable[Sequence[str]]) -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _block(block: Block, notes: list[str], indent: str = "") -> Iterator[str]:
    yield indent + block.heading
    starts = _table(
        [f"#{e.bidder.number}".ljust(3), note, e.action and e.action + ":", "|"]
        if e.action
        else [f"#{e.bidder.number}".ljust(3), note, "|"]
        for e, note in zip(block.entries, notes, strict=True)
    )
    for entry, start in zip(block.entries, starts, strict=True):
        yield from _entry(entry, indent + start[:-1])


def _entry(entry: Entry, start: str) -> Iterator[str]:
    yield from _wrap(start, entry.formula)
    for name, part in entry.parts:
        yield from _wrap(" " * len(start) + f"where {name} = ", part)


def _key(listing: Listing, row: Any = None) -> list[str]:
    lines = [line for item in listing.key(row) for line in _wrap("  ", item, r"(?<=,) ")]
    return ["", "Key", *lines] if lines else []


def _wrap(start: str, text: str, gaps: str = r" (?=[-+] |and )|(?<=,) ") -> Iterator[str]:
    """Break a long line at `gaps`, outside brackets where it can, and never in a quoted name."""
    depth, depths = 0, {len(text): -1}
    for match in re.finditer(rf"{_QUOTED}|([(\[])|([)\]])|({gaps})", text):
        depth += bool(match[1]) - bool(match[2])
        if match[3]:
            depths[match.start()] = depth
    ends, begin = sorted(depths), 0
    while begin < len(text):
        first = bisect.bisect(ends, begin)
        fitting = ends[first : max(first + 1, bisect.bisect(ends, begin + _WIDTH - len(start)))]
        late = [end for end in fitting if end > begin + 20] or fitting
        end = min(reversed(late), key=depths.__getitem__)
        yield start + text[begin:end]
        start, begin = " " * (len(start) + 2 * (not begin)), end + 1
