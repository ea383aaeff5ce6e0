"""`Listing`: a model's formulas under headings, with a key, ready for text or a page."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sbbgpu.programs.trees import MAX_SPLITS
from sbbgpu.reports.deep import Tree, TreeBidder
from sbbgpu.reports.key import key
from sbbgpu.reports.nodes import Node
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Bidder, Reading, Team


class Entry(NamedTuple):
    bidder: Bidder | TreeBidder
    action: str  # empty where the heading gives it
    formula: str
    parts: list[tuple[str, str]]


class Branch(NamedTuple):
    """A line of a tree."""

    depth: int
    word: str  # "if ", "elif " or "else"; on a row's path, "yes" or "no", padded
    condition: str
    parts: list[tuple[str, str]]
    outcome: str = ""  # a colon, and the action unless the next lines give it


class Block(NamedTuple):
    heading: str
    entries: list[Entry]
    branches: Sequence[Branch] = ()


class Excerpt(NamedTuple):
    """How much is listed of a model with trees, unless the user says."""

    n_programs: int = 10
    n_levels: int = 3  # of the trees, and of the voters
    n_splits: int = 7  # of each tree
    whole: int = 60  # splits and voters' bidders, up to which nothing is left out


class Section(NamedTuple):
    heading: str
    blocks: list[Block]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else "100%" if share == 1 else f"{share:.1%}"


def rule(reading: Reading) -> str:
    """How the bids become a result."""
    if reading.is_auction:
        return "The highest bid wins the row, and its class is predicted."
    term = "one number" if reading.deep else "one bid"
    trees = "\nIn a tree, each test is a team: a program that bids against a threshold."
    if reading.is_stack:
        goal = (
            "the prediction"
            if reading.kind == "regressor"
            else "a score, and the highest score wins"
        )
        return f"Each level adds {term} to {goal}.{trees if reading.deep else ''}"
    start = "Start at team 1. " if len(reading.teams) > 1 else ""
    return start + "The highest bid wins, or the first of equal ones, and its action is taken."


def basis(reading: Reading) -> str:
    """Which rows the shares are of, if any are shown."""
    only_trees = reading.deep and not reading.teams
    if only_trees and (reading.kind == "regressor" or not reading.tally):
        return ""
    if not reading.tally:
        return "Shares of wins need data, because the model keeps no counts from training."
    noun = "states" if reading.kind == "policy" else "rows"
    source = "given" if reading.rows is not None else "training"
    rows = f"{reading.tally.n_rows:,} {source} {noun}"
    is_alone = not reading.is_auction and any(len(team.bidders) == 1 for team in reading.teams)
    note = "\nOne without a rival always wins." if is_alone and reading.is_stack else ""
    if only_trees:
        return f"Choices are counted on {rows}."
    which = "Each bidder outside the trees" if reading.deep else "Each bidder"
    return f"{which} is shown with its share of wins on {rows}.{note}"


class Listing:
    """It remembers the formulas that it has `shown`, which the key then explains."""

    def __init__(
        self, reading: Reading, notation: Notation, excerpt: Excerpt | None = None
    ) -> None:
        self.reading, self.notation, self._excerpt = reading, notation, excerpt or Excerpt()
        self.shown: list[Node] = []
        self.omitted: list[str] = []  # sentences on what `sections` left out of a model with trees
        self.is_brief = False  # whether that was an excerpt

    def sections(self, top: int | None = None) -> list[Section]:
        """With `top`, only that many teams or levels are listed, those of most weight."""
        reading = self.reading
        if reading.deep:
            return [self._programs(), *self._deep_sections(top)]
        teams = sorted(reading.by_weight[:top], key=lambda team: team.number)
        if not reading.is_stack:
            return [Section("", [self.block(team) for team in teams])]
        return self._by_output([(team.output, self.block(team)) for team in teams], top is None)

    def _by_output(self, levels: list[tuple[int, Block]], is_whole: bool) -> list[Section]:
        blocks: list[list[Block]] = [[] for _ in self.reading.starts]
        for output, block in levels:
            blocks[output].append(block)
        listed = [(output, own) for output, own in enumerate(blocks) if own or is_whole]
        if self.reading.is_auction:  # an output has one team at most
            return [Section("", [own[0] if own else self._idle(output) for output, own in listed])]
        return [Section(self._heading(output), own) for output, own in listed]

    def _programs(self) -> Section:
        bidders = self.reading.deep.bidders
        entries = list(map(self.entry, bidders[: self._excerpt.n_programs]))
        heading = f"The strongest {len(entries)} of {len(bidders):,}, with their shares of the gain"
        return Section("The programs that bid in trees", [Block(heading, entries)])

    def _deep_sections(self, top: int | None) -> list[Section]:
        reading, (_, n_levels, n_splits, whole) = self.reading, self._excerpt
        trees = sorted(reading.deep.levels, key=lambda tree: -tree.weight)
        everything = reading.levels
        self.is_brief = (
            top is None and len(reading.deep.trees.splits) + len(reading.bidders) > whole
        )
        levels: list[Team | Tree]
        if self.is_brief:
            levels = [*reading.by_weight[:n_levels], *trees[:n_levels]]
        else:
            levels, n_splits = sorted(everything, key=lambda x: -x.weight)[:top], MAX_SPLITS
        n_hidden = len(everything) - len(levels)
        notes = []
        if n_hidden:
            gain = sum(x.weight for x in everything) - sum(x.weight for x in levels)
            notes.append(f"{counted(n_hidden, 'level')} with {percent(max(gain, 0))} of the gain")
        if any(isinstance(x, Tree) and x.size > n_splits for x in levels):
            notes.append("the trees' lower teams")
        if notes:
            hint = "explain(top=n) or --top n lists the n strongest levels whole."
            self.omitted = [f"Not shown: {', and '.join(notes)}.", hint]
        blocks = [
            (x.output, self._tree(x, n_splits) if isinstance(x, Tree) else self.block(x))
            for x in sorted(levels, key=lambda x: (x.output, x.level))
        ]
        return self._by_output(blocks, not n_hidden)

    def entry(self, bidder: TreeBidder) -> Entry:
        self.shown.append(formula := self.reading.deep.formula(bidder))
        return Entry(bidder, "", *self.notation.write(formula))

    def condition(self, node: Node) -> tuple[str, list[tuple[str, str]]]:
        """A fork's, which is 1 or 0 if the program always or never wins."""
        self.shown += node.args
        return self.notation.write(node, is_bare=True)

    def _tree(self, tree: Tree, n_splits: int) -> Block:
        """Its first `n_splits`, which were grown first."""
        heading = f"Level {tree.level}, a tree of {counted(tree.size, 'team')}"
        branches = list(self._branches(tree.root, tree.root + n_splits, 0))
        return Block(f"{heading} with {percent(tree.weight)} of the gain", [], branches)

    def _branches(self, link: int, end: int, depth: int) -> Iterator[Branch]:
        word = "if "
        while 0 <= link < end:
            condition, yes, link = self.reading.deep.fork(link)
            yield Branch(depth, word, *self.condition(condition), self._outcome(yes, end))
            if 0 <= yes < end:
                yield from self._branches(yes, end, depth + 1)
            word = "elif "
        yield Branch(depth, "else", "", [], self._outcome(link, end))

    def _outcome(self, link: int, end: int) -> str:
        if link >= 0:
            return ":" if link < end else ": ..."
        value = self.reading.deep.action(link)
        return (": -" if value < 0 else ": +") + self.notation.figure(abs(value))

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
        return list(key(self.reading, self.shown, self.notation, row, self.is_brief))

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
        n_levels += int((self.reading.deep.trees.outputs == output).sum())
        rest = f" plus {counted(n_levels, 'level')}" if n_levels else ""
        return f"{name} = {self.score(self.reading.starts[output])}{rest}"
