"""`Listing`: a model's formulas under headings, with a key, ready for text or a page."""

from typing import Any, NamedTuple

from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.functions import FUNCTIONS
from sbbgpu.reports.nodes import Extent, Node, rounded, rounded_origin, walk
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Bidder, Reading, Team
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import SQUASHED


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
    if isinstance(reading.form, Stack):
        return "Each level adds one bid to a score, and the highest score wins."
    start = "Start at team 1. " if len(reading.teams) > 1 else ""
    return start + "The highest bid wins, or the first of equal ones, and its action is taken."


def basis(reading: Reading) -> str:
    """Which rows the shares are of."""
    if not reading.tally:
        return "Shares of wins need data, because the model keeps no counts from training."
    noun = "states" if reading.kind == "policy" else "rows"
    source = "given" if reading.rows is not None else "training"
    return (
        f"Each bidder is shown with its share of wins on {reading.tally.n_rows:,} {source} {noun}."
    )


class Listing:
    """With `top`, only that many teams are listed, those of most weight."""

    def __init__(self, reading: Reading, notation: Notation, top: int | None = None) -> None:
        self.reading, self.notation = reading, notation
        self._shown: list[Node] = []
        ranked = sorted(reading.teams, key=lambda team: -team.weight)[:top]
        self.n_hidden = len(reading.teams) - len(ranked)
        teams = sorted(ranked, key=lambda team: team.number)
        if not isinstance(reading.form, Stack):
            self.sections = [Section("", [self.block(team) for team in teams])]
            return
        blocks: list[list[Block]] = [[] for _ in reading.starts]
        for team in teams:
            blocks[team.bidders[0].action].append(self.block(team))
        self.sections = [
            self._section(output, own) for output, own in enumerate(blocks) if own or top is None
        ]
        if reading.is_auction:
            self.sections = [Section("", [b for section in self.sections for b in section.blocks])]

    def number(self, value: float, unit: float = float("inf")) -> str:
        """A number among words, and so in plain text under any notation."""
        return Notation.number(self.notation, rounded(value, self.notation.digits, unit))

    def _section(self, output: int, blocks: list[Block]) -> Section:
        reading = self.reading
        start = self.number(reading.starts[output], 3 * reading.subject.outputs.spread)
        name = reading.action(output)
        if reading.is_auction:
            share = f", and wins {percent(reading.share_of(output))}" if reading.tally else ""
            return Section("", blocks or [Block(f"{name} always bids {start}{share}", [])])
        name = name if reading.kind == "regressor" else f"Score of {name}"
        n_levels = len(reading.teams_for(output))
        rest = f" plus {n_levels:,} level{'s' * (n_levels > 1)}" if n_levels else ""
        return Section(f"{name} = {start}{rest}", blocks)

    def block(self, team: Team) -> Block:
        reading = self.reading
        formulas = [reading.formula(team, bidder) for bidder in team.bidders]
        self._shown += formulas
        is_stack = isinstance(reading.form, Stack)
        entries = [
            Entry(
                bidder, "" if is_stack else reading.action(bidder.action), *self.notation.write(f)
            )
            for bidder, f in zip(team.bidders, formulas, strict=True)
        ]
        if not is_stack:
            reach = f", reached by {percent(team.weight)}" * bool(team.number > 1 and reading.tally)
            return Block(f"Team {team.number} (level {team.level}{reach})", entries)
        low, high = map(self.number, team.limits)
        clip = f", kept within {low} and {high}" if reading.is_clipped(team, formulas) else ""
        if reading.is_auction:
            return Block(f"Bids for {reading.action(team.bidders[0].action)}{clip}", entries)
        which = f", the {'highest' if team.scale > 0 else 'lowest'} bid" * (len(entries) > 1)
        return Block(f"Level {team.level}{which}{clip}", entries)

    def key(self, row: Any = None) -> list[str]:
        """What the listed formulas need explained. Of a table, a `row` needs only its own entry."""
        nodes, notation, digits = walk(*self._shown)[0], self.notation, self.notation.digits
        calls = {node.data for node in nodes if node.kind == "call"}
        lines = []
        if any(node.is_condition for node in nodes):
            lines.append("[condition] is 1 if it holds, and otherwise 0")
        if any(node.kind == "div" and not node.args[1].is_number for node in nodes):
            lines.append("a/0 is 0")
        lines += [f.meaning for name, f in FUNCTIONS.items() if name in calls and f.meaning]
        lines += self._own_operators(calls)
        lines += [f"{name} = {notation.categories(*key)}" for key, name in notation.sets.items()]
        lines += [self._table(node, row) for node in nodes if node.kind in ("rate", "code")]
        specs = self.reading.subject.model.features.specs
        numeric = specs[specs["kind"] <= SQUASHED]
        fills = dict(zip(numeric["column"].tolist(), numeric["fill"].tolist(), strict=True))
        gaps = [
            f"{notation.column(c)} = {notation.number(rounded_origin(fills[c], digits, u))}"
            for c, u in sorted((n.data, n.extent.unit) for n in nodes if n.kind == "column")
        ]
        if gaps and self.reading.kind != "policy":
            lines.append("A missing number counts as " + ", ".join(gaps))
        return lines

    def _table(self, node: Node, row: Any) -> str:
        column, _, rest, values = node.data
        head = self.notation.write(node)[0]
        if row is not None:
            code = row[column]
            value = values[int(code)] if 0 <= code < len(values) else rest
            return f"{head} is {self.number(value, 1)} in this row"
        pairs = sorted(zip(values, self.reading.columns.categories[column], strict=False))
        table = "".join(f"{name!r}: {self.number(value, 1)}, " for value, name in pairs)
        return f"{head} = {table}otherwise {rest:g}"

    def _own_operators(self, calls: set[str]) -> list[str]:
        letters = Columns(["r", "y", "k"], {})
        formulas = Formulas(self.reading.subject.model.features, letters, expand=True)
        operands = [formulas.node("column", (), index, Extent()) for index in range(3)]
        lines = []
        for opcode in sorted(set(self.reading.form.programs.code["op"].ravel().tolist()) - {0}):
            if (operator := OPERATORS[opcode]).name in calls - FUNCTIONS.keys():
                text, parts = Notation(letters, 7).write(formulas.of(operator.body, *operands))
                where = "".join(f", with {name} = {part}" for name, part in parts)
                lines.append(f"{operator.text.format(r='r', y='y', k='k')} is {text}{where}")
        return lines
