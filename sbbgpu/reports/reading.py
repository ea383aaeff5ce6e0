"""`Reading`: a model as teams of bidders with formulas, which every view of it starts from."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbbgpu.models.auctions import hold_auctions, is_one_auction
from sbbgpu.models.census import Tally
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.deep import DeepLevels, Tree, TreeBidder, columns_read
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.nodes import Node
from sbbgpu.reports.notation import Notation, printable
from sbbgpu.reports.subject import Subject
from sbbgpu.tables.rows import Rows


class Bidder(NamedTuple):
    number: int  # from 1, in the order shown
    seat: int  # in `form.teams.members`
    program: int
    action: int  # an output, or `~t` for the form's team `t`
    share: float | None  # of all rows, that it wins
    n_instructions: int
    columns: list[int]


class Team(NamedTuple):
    """Bidders that compete. In a stack, a bid as shown is `shift + scale * the program's bid`."""

    number: int  # from 1, in the order shown
    source: int  # in `form.teams`
    level: int  # from 1
    bidders: list[Bidder]
    weight: float  # its share of the training gain or, in a hierarchy, of the rows that reach it
    scale: float
    shift: float

    @property
    def output(self) -> int:
        """The score that a stack's team adds to."""
        return self.bidders[0].action

    @property
    def limits(self) -> tuple[float, float]:
        """Within which a stack keeps the winning bid."""
        return self.shift - abs(self.scale) * BID_LIMIT, self.shift + abs(self.scale) * BID_LIMIT

    def can_clip(self, formulas: list[Node]) -> bool:
        low, high = self.limits
        return not all(low <= each.extent.low and each.extent.high <= high for each in formulas)


class Reading:
    """Shares are those on the user's rows `X` if given, and otherwise those of training.

    With `expand`, formulas hold the definitions of users' own operators rather than their names.
    """

    def __init__(
        self, subject: Subject, X: Any = None, y: Any = None, expand: bool = False
    ) -> None:
        self.subject, self.model, self.columns = subject, subject.model, subject.columns
        self.kind, self.names, self.center, self.spread = subject.outputs
        self.form = self.model.form
        self.is_stack, self.is_auction = isinstance(self.form, Stack), is_one_auction(self.form)
        self.rows: Any = None if X is None else subject.to_numbers(X)
        self.targets: Any = None if y is None else self._check_targets(y)
        # Each output's score before any team's bid, in the user's units.
        offsets = self.form.offsets.tolist() if isinstance(self.form, Stack) else []
        self.starts = [self.center + self.spread * offset for offset in offsets]
        self._formulas = Formulas(self.model.features, self.columns, expand)
        self.deep = DeepLevels(self.model, self._formulas, self.spread)

    def _check_targets(self, y: Any) -> np.ndarray:
        y = y.read(0, len(y)) if isinstance(y, Rows) else y
        dtype = None if hasattr(y, "dtype") else object  # or a list's NaN could become text
        targets = np.asarray(y, float if self.kind == "regressor" else dtype).ravel()
        if self.rows is None or self.rows.shape[0] != len(targets):
            raise ValueError("y needs X, and one value for each of its rows")
        if (missing := pd.isna(targets)).any():
            raise ValueError(f"y is missing (NaN) in row {missing.argmax()}")
        if self.kind == "regressor" and (infinite := np.isinf(targets)).any():
            raise ValueError(f"y is infinite in row {infinite.argmax()}")
        return targets

    @cached_property
    def tally(self) -> Tally | None:
        if self.rows is None:
            return self.subject.census.tally(self.form)
        return Tally.of(self.form, hold_auctions(self.model.features, self.form, self.rows))

    @cached_property
    def teams(self) -> list[Team]:
        """A stack's voters by output and then level; a hierarchy's teams from the root down."""
        form = self.form
        if isinstance(form, Stack):
            levels, gains = form.levels + 1, form.gains.clip(0).astype(float)
            order, weights = np.lexsort((levels, form.outputs)), gains / self.deep.total_gain
            actions = np.repeat(form.outputs, form.teams.sizes)
        else:
            levels, actions = _depths(form), form.actions[form.teams.members]
            order = np.lexsort((-np.arange(len(levels)), -levels))
        starts, members = form.teams.starts.tolist(), form.teams.members.tolist()
        lengths, columns = form.programs.lengths.tolist(), columns_read(self.model, form.programs)
        shares = (self.tally.wins / self.tally.n_rows).tolist() if self.tally else None
        teams, n_bidders = [], 0
        for number, index in enumerate(order.tolist(), 1):
            bidders = []
            for seat in range(starts[index], starts[index + 1]):
                n_bidders += 1
                program, share = members[seat], shares[seat] if shares else None
                facts = int(actions[seat]), share, lengths[program], columns[program]
                bidders.append(Bidder(n_bidders, seat, program, *facts))
            if isinstance(form, Stack):
                weight, scale = float(weights[index]), float(form.scales[index]) * self.spread
                shift = self.starts[form.outputs[index]] if self.is_auction else 0.0
            else:
                weight, scale, shift = sum(bidder.share or 0.0 for bidder in bidders), 1.0, 0.0
            teams.append(Team(number, index, int(levels[index]), bidders, weight, scale, shift))
        return teams

    @cached_property
    def by_weight(self) -> list[Team]:
        """Heaviest first."""
        return sorted(self.teams, key=lambda team: -team.weight)

    @cached_property
    def bidders(self) -> list[Bidder]:
        return [bidder for team in self.teams for bidder in team.bidders]

    @cached_property
    def levels(self) -> list[Team | Tree]:
        """A stack's voters and trees."""
        return [*self.teams, *self.deep.levels]

    @cached_property
    def all_bidders(self) -> list[Bidder | TreeBidder]:
        return [*self.bidders, *self.deep.bidders]

    @cached_property
    def team_of(self) -> dict[int, Team]:
        """By index in `form.teams`."""
        return {team.source: team for team in self.teams}

    @cached_property
    def teams_for(self) -> dict[int, list[Team]]:
        """A stack's, by output."""
        teams = defaultdict(list)
        for team in self.teams:
            teams[team.output].append(team)
        return teams

    def formulas_of(self, team: Team) -> list[Node]:
        """Each member's bid."""
        algebra, code = self._formulas, self.form.programs.code
        bids = (algebra.of(code[bidder.program]) for bidder in team.bidders)
        return [algebra.absorb_scales(algebra.sum([(team.scale, bid)], team.shift)) for bid in bids]

    def notation(self, digits: int) -> Notation:
        return Notation(self.columns, int(digits), self.names)

    def action(self, action: int) -> str:
        """An action in words."""
        if action < 0:
            return f"team {self.team_of[~action].number}"
        name = self.names[action]
        if self.kind == "classifier":
            return f"class {name!r}"
        return repr(name) if re.fullmatch(r"\s*|team \d+", str(name)) else printable(name)

    def share_of(self, output: int) -> float | None:
        """The share of the rows that get this action."""
        tally = self.tally
        return float(tally.chosen[output : output + 1].sum() / tally.n_rows) if tally else None

    @cached_property
    def predictions(self) -> np.ndarray:
        """Each given row's action or, from a regressor, its value."""
        result = self.model.run(self.rows, "cpu", None)
        if self.kind == "regressor":
            return self.center + self.spread * result[0].astype(float)
        return result.argmax(axis=0) if self.is_stack else result[0]

    @cached_property
    def labels(self) -> tuple[np.ndarray, list[Any]]:
        """Each given target as a position in a list: the actions, then one for any others."""
        codes, values = pd.factorize(pd.Series(self.targets).astype(object))
        known = {str(name): i for i, name in enumerate(self.names)}  # as a file spells them
        if self.kind == "policy":
            known |= {str(i): i for i in range(len(self.names))}
        known |= {name: i for i, name in enumerate(self.names)}
        positions = np.array([known.get(v, known.get(str(v), len(self.names))) for v in values])
        others = ["(other)"] if len(self.names) in positions else []
        return positions[codes], [*self.names, *others]

    @cached_property
    def readers(self) -> Counter[int]:
        """How many bidders read each column."""
        return Counter(column for bidder in self.all_bidders for column in bidder.columns)

    @cached_property
    def importances(self) -> list[tuple[int, float]]:
        """The columns in use and their shares, largest first."""
        shares = self.model.importances(len(self.columns.names))
        columns = sorted(self.readers, key=lambda column: (-shares[column], column))
        return [(column, float(shares[column])) for column in columns]


def _depths(form: Hierarchy) -> np.ndarray:
    """Each team's level: 1 if all its members act, and otherwise one above those it defers to."""
    depths = np.ones(len(form.teams), np.int64)
    for index, team in enumerate(form.teams):
        actions = form.actions[team]
        depths[index] += depths[~actions[actions < 0]].max(initial=0)
    return depths
