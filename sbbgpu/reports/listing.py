"""`Listing`: a model's formulas under headings, with a key, ready for text or a page."""

from typing import Any, NamedTuple

from sbbgpu.reports.key import key
from sbbgpu.reports.nodes import Node
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Bidder, Reading, Team


class Entry(NamedTuple):
    bidder: Bidder
    action: str  # empty where the heading gives it
    formula: str
    parts: list[tuple[str, str]]


class Block(NamedTuple):
    heading: str
    entries: list[Entry]


class Section(NamedTuple):
    heading: str
    blocks: list[Block]


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else "100%" if share == 1 else f"{share:.1%}"


def rule(reading: Reading) -> str:
    """How the bids become a result."""
    if reading.is_auction:
        return "The highest bid wins the row, and its class is predicted."
    if reading.kind == "regressor":
        return "Each level adds one bid to the prediction."
    if reading.is_stack:
        return "Each level adds one bid to a score, and the highest score wins."
    start = "Start at team 1. " if len(reading.teams) > 1 else ""
    return start + "The highest bid wins, or the first of equal ones, and its action is taken."


def basis(reading: Reading) -> str:
    """Which rows the shares are of."""
    if not reading.tally:
        return "Shares of wins need data, because the model keeps no counts from training."
    noun = "states" if reading.kind == "policy" else "rows"
    source = "given" if reading.rows is not None else "training"
    rows = f"{reading.tally.n_rows:,} {source} {noun}"
    is_alone = not reading.is_auction and any(len(team.bidders) == 1 for team in reading.teams)
    note = "\nOne without a rival always wins." if is_alone and reading.is_stack else ""
    return f"Each bidder is shown with its share of wins on {rows}.{note}"


class Listing:
    """It remembers the formulas that it has `shown`, which the key then explains."""

    def __init__(self, reading: Reading, notation: Notation) -> None:
        self.reading, self.notation = reading, notation
        self.shown: list[Node] = []

    def sections(self, top: int | None = None) -> list[Section]:
        """With `top`, only that many teams are listed, those of most weight."""
        reading = self.reading
        teams = sorted(reading.by_weight[:top], key=lambda team: team.number)
        if not reading.is_stack:
            return [Section("", [self.block(team) for team in teams])]
        blocks: list[list[Block]] = [[] for _ in reading.starts]
        for team in teams:
            blocks[team.output].append(self.block(team))
        listed = [(output, own) for output, own in enumerate(blocks) if own or top is None]
        if reading.is_auction:  # an output has one team at most
            return [Section("", [own[0] if own else self._idle(output) for output, own in listed])]
        return [Section(self._heading(output), own) for output, own in listed]

    def block(self, team: Team) -> Block:
        reading = self.reading
        formulas = reading.formulas_of(team)
        self.shown += formulas
        entries = []
        for bidder, formula in zip(team.bidders, formulas, strict=True):
            action = "" if reading.is_stack else reading.action(bidder.action)
            entries.append(Entry(bidder, action, *self.notation.write(formula)))
        if not reading.is_stack:
            is_counted = team.number > 1 and reading.tally
            reach = f", reached by {percent(team.weight)}" if is_counted else ""
            return Block(f"Team {team.number} (level {team.level}{reach})", entries)
        if reading.is_auction:
            heading = f"Bids for {reading.action(team.output)}"
        elif len(entries) > 1:
            heading = f"Level {team.level}, the {'highest' if team.scale > 0 else 'lowest'} bid"
        else:
            heading = f"Level {team.level}"
        if team.can_clip(formulas):
            heading += ", kept within {} and {}".format(*map(self.notation.figure, team.limits))
        return Block(heading, entries)

    def key(self, row: Any = None) -> list[str]:
        return list(key(self.reading, self.shown, self.notation, row))

    def score(self, value: float) -> str:
        return self.notation.figure(value, 3 * self.reading.spread)

    def _idle(self, output: int) -> Block:
        reading = self.reading
        share = f", and wins {percent(reading.share_of(output))}" if reading.tally else ""
        start = self.score(reading.starts[output])
        return Block(f"{reading.action(output)} always bids {start}{share}", [])

    def _heading(self, output: int) -> str:
        name = self.reading.action(output)
        name = name if self.reading.kind == "regressor" else f"Score of {name}"
        n_levels = len(self.reading.teams_for[output])
        rest = f" plus {n_levels:,} level{'s' if n_levels > 1 else ''}" if n_levels else ""
        return f"{name} = {self.score(self.reading.starts[output])}{rest}"
