"""A model's auctions on some rows: who bid what, who won, and by how much."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.backends.scoring import lower_trees
from sbbgpu.models.model import Form
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams
from sbbgpu.programs.trees import Trees
from sbbgpu.tables.features import Features

_CHUNK_VALUES, _MIN_ROWS = 1 << 20, 64


class Auctions(NamedTuple):
    """Each array ends in an axis of rows. A seat is a position in `form.teams.members`.

    A stack's trees have no seats, but they count in the choices and in the margins between scores.
    """

    bids: np.ndarray  # per program
    leads: np.ndarray  # per seat: whether it has its team's highest bid
    wins: np.ndarray  # per seat: whether it leads, and that bid has a say in the result
    choices: np.ndarray
    margins: np.ndarray


def is_one_auction(form: Form) -> bool:
    """Whether a stack's choice is the action of its highest bid, once each is scaled."""
    if not isinstance(form, Stack) or len(form.offsets) < 2 or form.trees or form.n_levels > 1:
        return False
    return bool(np.all((form.scales > 0) | (form.teams.sizes == 1)))


class Bidding:
    """Rows from `Columns.to_numbers`, with those features computed that some forms read."""

    def __init__(self, features: Features, forms: list[Form], X: Any) -> None:
        self._used = _features_of(forms)
        self.evaluator = Evaluator(features[self._used].compute(X), "cpu", 1)

    def renumber(self, programs: Programs) -> Programs:
        return programs.compact(self._used)

    def bids(self, programs: Programs) -> np.ndarray:
        return self.evaluator.bids(self.renumber(programs))

    def add(self, trees: Trees, scores: np.ndarray) -> None:
        """Add the trees' actions to float32 `scores`."""
        trees, backend = (
            replace(trees, programs=self.renumber(trees.programs)),
            self.evaluator.backend,
        )
        backend.add_trees(lower_trees(backend, trees), self.evaluator.table, scores)

    def hold(self, form: Form, added: np.ndarray | None) -> Auctions:
        """`added` is what a stack's trees add to its scores."""
        return _settle(form, self.bids(form.programs), added)


def hold_auctions(features: Features, form: Form, X: Any) -> Iterator[Auctions]:
    """The auctions on one chunk of rows after another."""
    used = _features_of([form])
    features, form = features[used], form.compact(used)
    parts = lower_trees(Cpu(1), form.trees) if isinstance(form, Stack) else []
    step = max(_MIN_ROWS, _CHUNK_VALUES // (len(form.teams.members) + len(used)))
    for start in range(0, X.shape[0], step):
        evaluator, added = Evaluator(features.compute(X[start : start + step]), "cpu", 1), None
        if isinstance(form, Stack) and parts:
            added = np.zeros((len(form.offsets), evaluator.n_points), np.float32)
            evaluator.backend.add_trees(parts, evaluator.table, added)
        yield _settle(form, evaluator.bids(form.programs), added)


def _features_of(forms: list[Form]) -> np.ndarray:
    """Feature 0 is always among them, because a table cannot be empty."""
    return np.unique(np.concatenate([[0], *(form.features for form in forms)]))


def _settle(form: Form, bids: np.ndarray, added: np.ndarray | None) -> Auctions:
    return _add_up(form, bids, added) if isinstance(form, Stack) else _descend(form, bids)


def _contest(teams: Teams, bids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Whether each seat leads, and each team's best two bids. Of equal bids, the first leads."""
    leads = np.empty((len(teams.members), bids.shape[1]), bool)
    best, second = np.empty((2, len(teams), bids.shape[1]), np.float32)
    for size in np.unique(teams.sizes):
        among = np.flatnonzero(teams.sizes == size)
        seats = teams.starts[among] + np.arange(size)[:, None]
        offers = bids[teams.members[seats]]  # (size, teams, rows)
        highest, next_highest = offers[0], -np.inf
        for offer in offers[1:]:
            next_highest = np.maximum(next_highest, np.minimum(highest, offer))
            highest = np.maximum(highest, offer)
        best[among], second[among] = highest, next_highest
        is_open = np.ones_like(highest, bool)
        for seat, offer in zip(seats, offers, strict=True):
            leads[seat] = is_open & (is_highest := offer == highest)
            is_open &= ~is_highest
    return leads, best, second


def _add_up(form: Stack, bids: np.ndarray, added: np.ndarray | None) -> Auctions:
    leads, best, second = _contest(form.teams, bids)
    scales = form.scales[:, None]
    votes = best.clip(-BID_LIMIT, BID_LIMIT, out=best)
    votes *= scales
    totals = [votes[form.outputs == output].sum(axis=0) for output in range(len(form.offsets))]
    scores = form.offsets[:, None] + totals
    if added is not None:
        scores += added
    choices = scores.argmax(axis=0)
    if len(scores) > 1:
        margins = np.diff(np.sort(scores, axis=0)[-2:], axis=0)[0]
    else:  # a lone score has no rival, so average over the teams where bids have one
        rivals = form.teams.sizes > 1
        gaps = abs(votes[rivals] - second[rivals].clip(-BID_LIMIT, BID_LIMIT) * scales[rivals])
        margins = gaps.sum(axis=0) / max(1, len(gaps))
    wins = leads
    if is_one_auction(form):
        wins = leads & (form.outputs.repeat(form.teams.sizes)[:, None] == choices)
    return Auctions(bids, leads, wins, choices, margins)


def _descend(form: Hierarchy, bids: np.ndarray) -> Auctions:
    leads, best, second = _contest(form.teams, bids)
    root, starts, actions = form.roots[0], form.teams.starts, form.actions[form.teams.members]
    wins, choices = np.zeros_like(leads), np.full(bids.shape[1], ~root)
    for team in range(root, -1, -1):
        seats = slice(starts[team], starts[team + 1])
        wins[seats] = leads[seats] & (choices == ~team)
        for action, won in zip(actions[seats], wins[seats], strict=True):
            np.putmask(choices, won, action)
    margins = expit(best[root]) - expit(second[root])  # the thesis's bids pass through a sigmoid
    return Auctions(bids, leads, wins, choices, margins)
