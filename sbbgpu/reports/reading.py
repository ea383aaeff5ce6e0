"""`Reading`: a model as teams of bidders with formulas, which every view of it starts from."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbbgpu.models.auctions import hold_auctions, is_one_auction
from sbbgpu.models.census import Tally
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.formulas import Formulas
from sbbgpu.reports.nodes import Node
from sbbgpu.reports.notation import printable
from sbbgpu.reports.subject import Subject


class Bidder(NamedTuple):
    number: int  # from 1, in the order shown
    seat: int  # in `form.teams.members`
    program: int
    action: int  # an output, or `~t` for the form's team `t`
    share: float | None  # of all rows, that it wins
    n_instructions: int
    columns: tuple[int, ...]


class Team(NamedTuple):
    """Bidders that compete. In a stack, a bid as shown is `shift + scale * the program's bid`."""

    number: int  # from 1, in the order shown
    source: int  # in `form.teams`
    level: int  # from 1
    bidders: list[Bidder]
    weight: float  # its share of the training gain or, in a hierarchy, of the rows that reach it
    scale: float = 1.0
    shift: float = 0.0

    @property
    def limits(self) -> tuple[float, float]:
        return self.shift - abs(self.scale) * BID_LIMIT, self.shift + abs(self.scale) * BID_LIMIT


class Reading:
    """Shares are those on the user's rows `X` if given, and otherwise those of training."""

    def __init__(
        self, subject: Subject, X: Any = None, y: Any = None, expand: bool = False
    ) -> None:
        self.subject, self.form, self.columns = subject, subject.model.form, subject.columns
        self.kind, self.names, center, spread = subject.outputs
        self.is_auction = is_one_auction(self.form)
        self.formulas = Formulas(subject.model.features, subject.columns, expand)
        self.rows: Any = None if X is None else subject.to_numbers(X)
        dtype = float if self.kind == "regressor" else None
        self.targets: Any = None if y is None else np.asarray(y, dtype).ravel()
        if self.targets is not None and (
            self.rows is None or self.rows.shape[0] != len(self.targets)
        ):
            raise ValueError("y needs X, and one value for each of its rows")
        if self.targets is not None and (missing := pd.isna(self.targets)).any():
            raise ValueError(f"y is missing (NaN) in row {missing.argmax()}")
        self.tally = subject.census.tally(self.form)
        if self.rows is not None:
            chunks = hold_auctions(subject.model.features, self.form, self.rows)
            self.tally = Tally.of(self.form, chunks)
        # Each output's score before any team's bid, in the user's units.
        offsets = self.form.offsets.tolist() if isinstance(self.form, Stack) else []
        self.starts = [center + spread * offset for offset in offsets]

    @cached_property
    def teams(self) -> list[Team]:
        """A stack's by output and then level; a hierarchy's from the root down."""
        form = self.form
        if isinstance(form, Stack):
            levels, gains = form.levels + 1, form.gains.clip(0).astype(float)
            order, weights = np.lexsort((levels, form.outputs)), gains / (gains.sum() or 1)
            actions = np.repeat(form.outputs, form.teams.sizes)
        else:
            levels, actions = _depths(form), form.actions[form.teams.members]
            order = np.lexsort((-np.arange(len(levels)), -levels))
        starts, members, lengths = form.teams.starts, form.teams.members, form.programs.lengths
        code, column_of = form.programs.code, self.subject.model.features.specs["column"]
        reads = (code["op"] != 0) & (code["mode"] == FEATURE)
        shares = (self.tally.wins / self.tally.n_rows).tolist() if self.tally else None
        teams, numbers = [], itertools.count(1)
        for number, index in enumerate(order.tolist(), 1):
            bidders = []
            for seat in range(starts[index], starts[index + 1]):
                program, share = int(members[seat]), shares[seat] if shares else None
                used = tuple(
                    sorted(set(column_of[code["source"][program, reads[program]]].tolist()))
                )
                size = int(lengths[program])
                bidders.append(
                    Bidder(next(numbers), seat, program, int(actions[seat]), share, size, used)
                )
            team = Team(number, index, int(levels[index]), bidders, 0.0)
            if isinstance(form, Stack):
                scale = float(form.scales[index]) * self.subject.outputs.spread
                shift = self.starts[form.outputs[index]] if self.is_auction else 0.0
                teams.append(team._replace(weight=float(weights[index]), scale=scale, shift=shift))
            else:
                teams.append(team._replace(weight=sum(b.share or 0.0 for b in bidders)))
        return teams

    @cached_property
    def bidders(self) -> list[Bidder]:
        return [bidder for team in self.teams for bidder in team.bidders]

    @cached_property
    def team_of(self) -> dict[int, Team]:
        """By index in `form.teams`."""
        return {team.source: team for team in self.teams}

    def teams_for(self, output: int) -> list[Team]:
        return [team for team in self.teams if team.bidders[0].action == output]

    def formula(self, team: Team, bidder: Bidder) -> Node:
        bid = self.formulas.of(self.form.programs.code[bidder.program])
        return self.formulas.absorb_scales(self.formulas.sum([(team.scale, bid)], team.shift))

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

    def is_clipped(self, team: Team, formulas: list[Node]) -> bool:
        """Whether a stack's limit on bids can ever apply."""
        low, high = team.limits
        is_within = all(low <= f.extent.low and f.extent.high <= high for f in formulas)
        return isinstance(self.form, Stack) and not is_within

    @cached_property
    def predictions(self) -> np.ndarray:
        """Each given row's action or, from a regressor, its value."""
        result, outputs = self.subject.model.run(self.rows, "cpu", None), self.subject.outputs
        if self.kind == "regressor":
            return outputs.center + outputs.spread * result[0].astype(float)
        return result.argmax(axis=0) if isinstance(self.form, Stack) else result[0]

    @cached_property
    def labels(self) -> tuple[np.ndarray, list[Any]]:
        """Each given target as a position in a list: the actions, then one for any others."""
        codes, values = pd.factorize(pd.Series(self.targets).astype(object))
        known = {str(name): i for i, name in enumerate(self.names)}  # as a file spells them
        if self.kind == "policy":
            known |= {str(i): i for i in range(len(self.names))}
        known |= {name: i for i, name in enumerate(self.names)}
        positions = np.array([known.get(v, known.get(str(v), len(self.names))) for v in values])
        return positions[codes], [*self.names, *["(other)"] * (len(self.names) in positions)]

    @cached_property
    def readers(self) -> Counter[int]:
        """How many bidders read each column."""
        return Counter(column for bidder in self.bidders for column in bidder.columns)

    @cached_property
    def importances(self) -> list[tuple[int, float]]:
        """The columns in use and their shares, largest first."""
        shares = self.subject.model.importances(len(self.columns.names))
        return sorted(
            ((c, float(shares[c])) for c in self.readers), key=lambda pair: (-pair[1], pair[0])
        )


def _depths(form: Hierarchy) -> np.ndarray:
    """Each team's level: 1 if all its members act, and otherwise one above those it defers to."""
    depths = np.ones(len(form.teams), np.int64)
    for index, team in enumerate(form.teams):
        actions = form.actions[team]
        depths[index] += depths[~actions[actions < 0]].max(initial=0)
    return depths
