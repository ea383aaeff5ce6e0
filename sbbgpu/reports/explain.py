"""A model as text, and one row's auctions."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from sbbgpu.models.auctions import Auctions, Bidding, hold_auctions
from sbbgpu.reports.deep import Tree
from sbbgpu.reports.layout import block_lines, key_lines, table
from sbbgpu.reports.listing import Block, Branch, Listing, basis, counted, percent, rule
from sbbgpu.reports.notation import Notation
from sbbgpu.reports.reading import Bidder, Reading, Team

_LARGE = 24  # bidders, above which a summary comes first
_N_LISTED = 10  # columns in a summary, or teams for a row
_N_PATHS = 5  # levels for a row, if there are trees


def explain_model(reading: Reading, notation: Notation, top: int | None) -> str:
    deep, listing = reading.deep, Listing(reading, notation)
    lines = [
        f"Levels: {reading.form.n_levels}. Bidders: {len(reading.all_bidders)}. "
        f"Instructions: {reading.model.n_instructions}. "
        f"Columns used: {len(reading.readers)} of {len(reading.columns.names)}."
        + (f"\nTrees: {len(deep)}. Teams in them: {len(deep.trees.splits)}." if deep else ""),
        *filter(None, [rule(reading), basis(reading)]),
    ]
    if len(reading.bidders) > _LARGE or top == 0 or deep:
        lines += _summary(reading, notation)
    for heading, blocks in listing.sections(top):
        if heading:
            lines += ["", heading]
        for block in blocks:
            notes = [percent(entry.bidder.share).rjust(5) for entry in block.entries]
            lines += (
                block_lines(block, notes, "  ") if heading else ["", *block_lines(block, notes)]
            )
    if listing.omitted:
        lines += ["", *listing.omitted]
    elif top and not deep:
        lines += _hidden(len(reading.teams) - top)
    return "\n".join(lines + key_lines(listing.key()))


def _hidden(n_teams: int) -> list[str]:
    return ["", f"Not shown: {n_teams:,} lesser teams of bidders."] if n_teams > 0 else []


def _summary(reading: Reading, notation: Notation) -> list[str]:
    columns = [[notation.column(c), percent(share)] for c, share in reading.importances[:_N_LISTED]]
    measure = "share of gain" if reading.is_stack else "share of reads"
    lines = ["", "Summary", *table([["column", measure], *columns])]
    if len(reading.importances) > _N_LISTED:
        lines.append(f"  and {len(reading.importances) - _N_LISTED:,} more")
    if reading.kind != "regressor":
        counts = Counter(bidder.action for bidder in reading.bidders)
        if reading.deep:
            counts = Counter(level.output for level in reading.levels)
        rows = [
            ["action", "levels" if reading.deep else "bidders", "chosen" if reading.tally else ""]
        ]
        for action in range(len(reading.names)):
            share = percent(reading.share_of(action))
            rows.append([reading.action(action), str(counts[action]), share])
        lines += ["", *table(rows)]
    if reading.is_stack and not reading.deep:
        rows = [["strongest bidders", "for", "share of gain"]]
        for team in reading.by_weight[:5]:
            numbers = ", ".join(f"#{bidder.number}" for bidder in team.bidders)
            place = f"{reading.action(team.output)}, level {team.level}"
            rows.append([numbers, place, percent(team.weight)])
        lines += ["", *table(rows)]
    size = reading.model.n_instructions
    front = [point for point in reading.subject.front if point.size <= size]
    if len(front) > 1:
        step = max(1, len(front) // 5)
        points = front[(len(front) - 1) % step :: step]  # ending with this model
        rows = [[str(point.size), f"{point.score:.3f}"] for point in points]
        hint = "  Smaller models read more easily; select(n) or --max-instructions n picks one:"
        lines += ["", hint, *table([["instructions", "validation score"], *rows])]
    return lines


def explain_row(reading: Reading, notation: Notation, top: int | None) -> str:
    """`reading` is of a single row."""
    auctions = next(hold_auctions(reading.model.features, reading.form, reading.rows))
    result, listing = reading.model.run(reading.rows, "cpu", 1)[:, 0], Listing(reading, notation)
    levels: list[Team | Tree]
    if reading.is_stack:
        scores = reading.center + reading.spread * result.astype(float)
        choice, paths = int(scores.argmax()), _paths(reading)

        def effect(level: Team | Tree) -> float:
            if isinstance(level, Tree):
                return reading.deep.action(paths[level][-1])
            return _vote(level, auctions)

        levels = sorted(reading.levels, key=lambda level: -abs(effect(level)))
        if top is None and reading.deep:
            top = _N_PATHS
        elif top is None and not reading.is_auction and len(reading.bidders) > _LARGE:
            top = _N_LISTED
        shown = sorted(levels[:top], key=lambda level: (level.output, level.level))
    else:
        choice = result[0]
        levels = [t for t in reading.teams if any(auctions.wins[b.seat, 0] for b in t.bidders)]
        shown = levels[:top]
    hidden = levels[len(shown) :]

    verdict = f"{'Action' if reading.kind == 'policy' else 'Predicted'}: {reading.action(choice)}"
    if reading.kind == "regressor":
        verdict += f" = {listing.score(scores[0])}"
    lines, body, columns = [verdict, rule(reading)], [], set()
    if reading.teams or not reading.deep:
        lines.append("Each bidder is shown with its bid, and a star marks a winner.")
    for level in shown:
        if isinstance(level, Tree):
            body += ["", *_path(listing, level, paths[level])]
            columns.update(reading.deep.columns(paths[level][:-1]))
        else:
            body += ["", *_auction(listing, level, auctions)]
            columns.update(column for bidder in level.bidders for column in bidder.columns)
    lines += ["", "Row", *table(_values(reading, notation, columns))]
    if reading.is_stack:
        lines += ["", "Scores", *table(_scores(listing, scores))]
    lines += body
    if reading.deep and hidden:
        sums = np.bincount([level.output for level in hidden], list(map(effect, hidden)))
        rows = [[reading.action(o), notation.figure(x)] for o, x in enumerate(sums.tolist()) if x]
        lines += [
            "",
            f"Not shown: {counted(len(hidden), 'lesser level')}, adding in all",
            *table(rows),
        ]
    else:
        lines += _hidden(len(hidden))
    return "\n".join(lines + key_lines(listing.key(reading.rows[0])))


def _paths(reading: Reading) -> dict[Tree, list[int]]:
    deep = reading.deep
    bids = Bidding(reading.model.features, [reading.form], reading.rows).bids(deep.trees.programs)
    return {tree: deep.path(tree, bids[:, 0]) for tree in deep.levels}


def _path(listing: Listing, tree: Tree, path: list[int]) -> Iterator[str]:
    reading, branches = listing.reading, []
    for split, following in itertools.pairwise(path):
        condition, yes, _ = reading.deep.fork(split)
        word = "yes  " if following == yes else "no   "
        branches.append(Branch(0, word, *listing.condition(condition)))
    value = listing.notation.figure(reading.deep.action(path[-1]))
    heading = f"Level {tree.level}, a tree: adds {value} to {reading.action(tree.output)}"
    return block_lines(Block(heading, [], branches), [])


def _values(reading: Reading, notation: Notation, columns: set[int]) -> Iterator[list[str]]:
    for column in sorted(columns):
        value, names = reading.rows[0, column], reading.columns.categories.get(column)
        if np.isnan(value):
            shown = "missing"
        elif names is None:
            shown = str(value).removesuffix(".0")
        else:
            shown = repr(names[int(value)]) if value >= 0 else "a category unseen in training"
        yield [notation.column(column), shown]


def _scores(listing: Listing, scores: np.ndarray) -> Iterator[list[str]]:
    """Highest first. In one auction the starts are part of the bids."""
    reading = listing.reading
    if not reading.is_auction:
        yield ["", "score", "starts at"]
    for output in np.argsort(-scores, kind="stable").tolist():
        start = [] if reading.is_auction else [listing.score(reading.starts[output])]
        yield [reading.action(output), listing.score(scores[output]), *start]


def _auction(listing: Listing, team: Team, auctions: Auctions) -> Iterator[str]:
    reading, figure, block = listing.reading, listing.notation.figure, listing.block(team)
    if not reading.is_stack:
        block = block._replace(heading=f"Team {team.number}")
    elif not reading.is_auction:
        effect = f"adds {figure(_vote(team, auctions))} to {reading.action(team.output)}"
        block = block._replace(heading=f"{block.heading}: {effect}")
    notes = [
        f"{figure(_bid(team, bidder, auctions)):>9} {'*' if auctions.wins[bidder.seat, 0] else ' '}"
        for bidder in team.bidders
    ]
    return block_lines(block, notes)


def _bid(team: Team, bidder: Bidder, auctions: Auctions) -> float:
    """In the formula's units."""
    return team.shift + team.scale * float(auctions.bids[bidder.program, 0])


def _vote(team: Team, auctions: Auctions) -> float:
    """A stack's leading bid, as it counts."""
    leader = next(bidder for bidder in team.bidders if auctions.leads[bidder.seat, 0])
    low, high = team.limits
    return min(max(_bid(team, leader, auctions), low), high)
