"""A model's auctions on some rows: who bid what, who won, and by how much."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.arithmetic import BID_LIMIT
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams
from sbbgpu.tables.features import Features

Form = Stack | Hierarchy

_CHUNK_VALUES = 1 << 22


class Auctions(NamedTuple):
    """Each array ends in an axis of rows. A seat is a position in `form.teams.members`."""

    bids: np.ndarray  # per program
    winners: np.ndarray  # per team: the seat of its highest bid
    counts: np.ndarray  # per team: whether that bid has a say in the result
    scores: np.ndarray  # per output; a hierarchy has none
    choices: np.ndarray
    margins: np.ndarray


def is_one_auction(form: Form) -> bool:
    """Whether a stack's choice is the action of its highest bid, once each is scaled."""
    if not isinstance(form, Stack) or len(form.offsets) < 2 or form.n_levels > 1:
        return False
    return bool(np.all((form.scales > 0) | (form.teams.sizes == 1)))


class Bidding:
    """Rows from `Columns.to_numbers`, with those features computed that some forms read."""

    def __init__(self, features: Features, forms: list[Form], X: Any) -> None:
        self._used = np.unique(np.concatenate([[0], *(form.programs.features for form in forms)]))
        self.evaluator = Evaluator(features[self._used].compute(X), "cpu", 1)

    def renumber(self, programs: Programs) -> Programs:
        code = programs.code.copy()
        reads = code["mode"] == FEATURE
        code["source"][reads] = self._used.searchsorted(code["source"][reads])
        return Programs(code)

    def hold(self, form: Form) -> Auctions:
        bids = self.evaluator.bids(self.renumber(form.programs))
        return _add_up(form, bids) if isinstance(form, Stack) else _descend(form, bids)


def hold_auctions(features: Features, form: Form, X: Any) -> Iterator[Auctions]:
    """The auctions on one chunk of rows after another."""
    step = max(1, _CHUNK_VALUES // (1 + len(form.teams.members) + len(form.programs.features)))
    for start in range(0, X.shape[0], step):
        yield Bidding(features, [form], X[start : start + step]).hold(form)


def _contest(teams: Teams, bids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each team's winning seat, its bid, and the next highest. Of equal bids, the first wins."""
    starts = teams.starts[:-1].astype(np.int32)
    best = bids[teams.members[starts]]
    second, winners = np.full_like(best, -np.inf), np.repeat(starts[:, None], bids.shape[1], 1)
    for rank in range(1, teams.sizes.max(initial=0)):
        among = np.flatnonzero(teams.sizes > rank)
        seats, leading = starts[among] + rank, best[among]
        bid = bids[teams.members[seats]]
        winners[among] = np.maximum(winners[among], seats[:, None] * (bid > leading))
        second[among] = np.maximum(second[among], np.minimum(leading, bid))
        best[among] = np.maximum(leading, bid)
    return winners, best, second


def _add_up(form: Stack, bids: np.ndarray) -> Auctions:
    winners, best, second = _contest(form.teams, bids)
    scales = form.scales[:, None]
    votes = best.clip(-BID_LIMIT, BID_LIMIT) * scales
    totals = [votes[form.outputs == output].sum(axis=0) for output in range(len(form.offsets))]
    scores = form.offsets[:, None] + totals
    choices = scores.argmax(axis=0)
    if len(scores) > 1:
        margins = np.diff(np.sort(scores, axis=0)[-2:], axis=0)[0]
    else:  # a lone score has no rival, so average over the teams where bids have one
        gaps = abs(votes - second.clip(-BID_LIMIT, BID_LIMIT) * scales)[form.teams.sizes > 1]
        margins = gaps.sum(axis=0) / max(1, len(gaps))
    counts = form.outputs[:, None] == choices if is_one_auction(form) else np.ones_like(best, bool)
    return Auctions(bids, winners, counts, scores, choices, margins)


def _descend(form: Hierarchy, bids: np.ndarray) -> Auctions:
    winners, best, second = _contest(form.teams, bids)
    root, actions = form.roots[0], form.actions[form.teams.members]
    counts, choices = np.zeros_like(best, bool), np.full(bids.shape[1], ~root)
    for team in range(root, -1, -1):
        counts[team] = choices == ~team
        choices = np.where(counts[team], actions[winners[team]], choices)
    margins = expit(best[root]) - expit(second[root])  # the thesis's bids pass through a sigmoid
    return Auctions(bids, winners, counts, bids[:0], choices, margins)
