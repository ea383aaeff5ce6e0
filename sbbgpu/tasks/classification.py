"""Classification as the thesis poses it: a point is a training row, and an outcome a hit."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.cpu_direct import run_auction
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.random import below
from sbbgpu.jit import jit
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs


class _Urn(NamedTuple):
    """The training rows, for drawing without replacement."""

    labels: np.ndarray
    by_class: np.ndarray  # class `c` has the rows `by_class[starts[c]:starts[c + 1]]`
    starts: np.ndarray
    is_drawn: np.ndarray
    n_left: np.ndarray  # per class


@jit
def _redraw(rng: np.ndarray, urn: _Urn, rows: np.ndarray, slots: np.ndarray) -> None:
    """Put back the rows in `slots` (-1: none), then draw a class and a row of it for each."""
    for i in range(len(slots)):
        row = rows[slots[i]]
        if row >= 0:
            urn.is_drawn[row] = False
            urn.n_left[urn.labels[row]] += 1
    for i in range(len(slots)):
        label = below(rng, len(urn.n_left))
        while urn.n_left[label] == 0:
            label = below(rng, len(urn.n_left))
        row = -1
        while row < 0 or urn.is_drawn[row]:
            first = urn.starts[label]
            row = urn.by_class[first + below(rng, urn.starts[label + 1] - first)]
        urn.is_drawn[row] = True
        urn.n_left[label] -= 1
        rows[slots[i]] = row


@jit
def _scatter(target: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(rows)):
        for j in range(len(columns)):
            target[rows[i], columns[j]] = values[i, j]


@jit
def _hold_auctions(
    hosts: Hosts, actions: np.ndarray, bids: np.ndarray, is_right: np.ndarray, result: np.ndarray
) -> np.ndarray:
    """Every host's outcome at every point, from stored bids."""
    outcomes = np.zeros((len(hosts.sizes), is_right.shape[1]), np.float32)
    for host in range(len(outcomes)):
        members = hosts.members[host, : hosts.sizes[host]]
        run_auction(bids, members, result)
        for seat in range(len(members)):
            reward, n_wins = is_right[actions[members[seat]]], 0
            for point in range(len(reward)):
                wins = result[0, point] == np.float32(seat)
                outcomes[host, point] += reward[point] * np.float32(wins)
                n_wins += wins
            hosts.has_won[host, seat] |= n_wins > 0
    return outcomes


class Classification:
    """The `Task` of predicting `labels` (0, 1, ...) from the float32 rows of `X`.

    `weights` count only in the choice of the champion, where each class also counts equally.
    """

    def __init__(
        self,
        X: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray,
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.X, self.labels, self.weights = (
            np.ascontiguousarray(X),
            labels.astype(np.int64),
            weights,
        )
        self.device, self.n_jobs = device, n_jobs
        self.n_actions = n_classes

    def urn(self) -> _Urn:
        counts = np.bincount(self.labels)
        by_class, starts = self.labels.argsort(kind="stable"), np.cumsum([0, *counts])
        return _Urn(self.labels, by_class, starts, np.zeros(len(self.X), bool), counts)

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        rows = np.full(min(count, len(self.X)), -1)
        _redraw(rng, self.urn(), rows, np.arange(len(rows)))
        return self.X[rows]

    def arena(self, n_points: int, below: Hierarchy | None) -> "_Sample":
        return _Sample(self, min(n_points, len(self.X)), below)

    def score(self, candidates: Hierarchy) -> np.ndarray:
        """Balanced accuracy on all training rows."""
        weights = self.weights / np.bincount(self.labels, self.weights)[self.labels]
        evaluator = Evaluator(self.X, self.device, self.n_jobs, labels=self.labels, weights=weights)
        programs, teams, actions = candidates.programs, candidates.teams, candidates.actions
        return evaluator.scores(programs, teams, actions, roots=candidates.roots)


class _Sample:
    """The `Arena`: a class-balanced sample of rows, with every living symbiont's bids on it."""

    def __init__(self, task: Classification, n_points: int, below: Hierarchy | None) -> None:
        self.task, self.n_points, self.below = task, n_points, below
        self.backend = choose_backend(task.device, task.n_jobs, task.X[:n_points])
        self.urn = task.urn()
        self.rows = np.full(n_points, -1)
        self.is_new = np.zeros(n_points, bool)
        n_actions = task.n_actions if below is None else len(below.roots)
        self.is_right = np.zeros((n_actions, n_points), np.float32)
        self.bids, self.scratch = zero_table(0, n_points), zero_table(3, n_points)

    def renew(self, rng: np.ndarray, points: np.ndarray) -> None:
        _redraw(rng, self.urn, self.rows, points)
        self.is_new[points] = True

    def play(self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray) -> np.ndarray:
        if not len(self.bids):
            self.bids = zero_table(len(symbionts.code), self.n_points)
        new, old = self.is_new.nonzero()[0], (~self.is_new).nonzero()[0]
        self.is_new[new] = False
        self._bid(symbionts, symbionts.references.nonzero()[0], new)
        if len(old):
            self._bid(symbionts, fresh, old)

        if (below := self.below) is None:
            predictions = np.arange(self.task.n_actions)[:, None]
        else:
            on_new = Evaluator(self.task.X[self.rows[new]], self.task.device, self.task.n_jobs)
            predictions = on_new.choices(
                below.programs, below.teams, below.actions, roots=below.roots
            )
        self.is_right[:, new] = predictions == self.task.labels[self.rows[new]]
        return _hold_auctions(hosts, symbionts.actions, self.bids, self.is_right, self.scratch)

    def _bid(self, symbionts: Symbionts, bidders: np.ndarray, points: np.ndarray) -> None:
        backend = self.backend
        table = backend.place(self.task.X.take(self.rows[points], axis=0))
        bids = np.empty((len(bidders), len(points)), np.float32)
        backend.store(
            backend.lower(Jobs(symbionts.effective, bidders.astype(np.int32))), table, bids
        )
        _scatter(self.bids, bidders, points, bids)
