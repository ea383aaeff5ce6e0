"""Classification as the thesis poses it: a point is a training row, and an outcome a hit."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.coevolution.arena import Arena
from sbbgpu.coevolution.bid_matrix import BidMatrix, hold_auctions
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.jit import entry, jit
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.teams import as_indices
from sbbgpu.variation.random import below

_CHUNK_VALUES = 1 << 24

# Rates predicted labels against the true ones, under weights. Higher is better.
Fitness = Callable[[np.ndarray, np.ndarray, np.ndarray], float]


class _Urn(NamedTuple):
    """The training rows, for drawing without replacement."""

    labels: np.ndarray
    by_class: np.ndarray  # class `c` has the rows `by_class[starts[c]:starts[c + 1]]`
    starts: np.ndarray
    is_drawn: np.ndarray
    n_left: np.ndarray  # per class


@entry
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


@entry
def _mark_labels(hits: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
    """`hits[label, point]` becomes 1 where that is the label of the point's row, and else 0."""
    for label in range(len(hits)):
        for point in range(len(rows)):
            hits[label, point] = labels[rows[point]] == label


@jit
def _hit_rates(hits: np.ndarray) -> np.ndarray:
    rates = np.empty(len(hits), np.float32)
    for host in range(len(hits)):
        count = np.int32(0)  # 32 bits keep the vectors as wide as the hits'
        for point in range(hits.shape[1]):
            count = np.int32(count + np.int32(hits[host, point]))
        rates[host] = np.float32(count) / np.float32(hits.shape[1])
    return rates


@jit
def _older(references: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """The living symbionts that are not `fresh`."""
    counts, older, size = references.copy(), np.empty(len(references), np.int64), 0
    for i in range(len(fresh)):
        counts[fresh[i]] = 0
    for symbiont in range(len(counts)):
        older[np.uint64(size)] = symbiont
        size += counts[symbiont] > 0
    return older[:size]


class Classification:
    """The `Task` of predicting `labels` (0, 1, ...) from the float32 rows of `X`.

    `weights` count only in the choice of the champion, where each class also counts equally.
    A `fitness` takes the place of that balanced accuracy, and also rates the hosts' merits.
    """

    def __init__(
        self,
        X: np.ndarray,
        labels: np.ndarray,
        n_classes: int,
        weights: np.ndarray,
        device: str,
        n_jobs: int | None,
        fitness: Fitness | None = None,
    ) -> None:
        self.X, self.labels = np.ascontiguousarray(X), labels.astype(np.int64)
        self.weights, self.fitness = weights, fitness
        self.device, self.n_jobs = device, n_jobs
        self.n_actions, self.class_totals = n_classes, np.bincount(self.labels, weights)

    def urn(self) -> _Urn:
        counts = np.bincount(self.labels)
        by_class, starts = self.labels.argsort(kind="stable"), np.cumsum([0, *counts])
        return _Urn(self.labels, by_class, starts, np.zeros(len(self.X), bool), counts)

    def sample_inputs(self, rng: np.ndarray, count: int) -> np.ndarray:
        rows = np.full(min(count, len(self.X)), -1)
        _redraw(rng, self.urn(), rows, np.arange(len(rows)))
        return self.X[rows]

    def arena(self, n_points: int, below: Hierarchy | None, points: np.ndarray | None) -> Arena:
        rows = np.full(min(n_points, len(self.X)), -1)
        if points is not None:
            rows[:] = as_indices(points, "its points", 0, len(self.X))
        return _Sample(self, rows, below)

    def score(self, candidates: Hierarchy) -> np.ndarray:
        """The balanced accuracy, or the `fitness`, on all training rows."""
        programs, teams, actions = candidates.programs, candidates.teams, candidates.actions
        if self.fitness is None:
            return self._evaluator.scores(programs, teams, actions, roots=candidates.roots)
        scores, step = [], max(1, _CHUNK_VALUES // len(self.X))
        for start in range(0, len(candidates.roots), step):
            roots = candidates.roots[start : start + step]
            for choices in self._evaluator.choices(programs, teams, actions, roots=roots):
                scores.append(self.fitness(self.labels, choices, self.weights))
        return np.array(scores)

    @cached_property
    def _evaluator(self) -> Evaluator:
        weights = self.weights / self.class_totals[self.labels]
        return Evaluator(self.X, self.device, self.n_jobs, labels=self.labels, weights=weights)


class _Sample(Arena):
    """A class-balanced sample of rows, with every living symbiont's bids on it."""

    is_binary = True

    def __init__(self, task: Classification, rows: np.ndarray, below: Hierarchy | None) -> None:
        self.task, self.points, self.below = task, rows, below
        drawn = rows[rows >= 0]
        self.backend = choose_backend(task.device, task.n_jobs)
        self.urn = task.urn()
        self.urn.is_drawn[drawn] = True
        np.subtract.at(self.urn.n_left, task.labels[drawn], 1)
        if below:
            jobs = Jobs.choices(below.programs.code, below.teams, below.actions, below.roots)
            self.tape_below = self.backend.lower(jobs)
        self.matrix: BidMatrix | None = None
        self.news: BidMatrix | None = None  # a matrix of just the new points

    def renew(self, rng: np.ndarray, slots: np.ndarray, parents: np.ndarray) -> None:
        _redraw(rng, self.urn, self.points, slots)
        self.new = slots if self.matrix else np.arange(len(self.points))

    def play(
        self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray, children: np.ndarray
    ) -> np.ndarray:
        if not self.matrix:
            self.matrix = self._make_matrix(len(self.points), symbionts)
            self.picks = np.zeros((len(hosts.sizes), len(self.points)), np.float32)
        new, older = self.new, _older(symbionts.references, fresh)
        if not self.news or len(new) not in (0, self.news.n_points):
            self.news = self._make_matrix(len(new), symbionts)
        self.matrix.bid(symbionts, fresh, self.points)
        if len(new):
            self.news.bid(symbionts, older, rows := self.points[new])
            self._pay(self.news.payoffs, rows)
        tables = self.news.table, self.matrix.table, self.picks
        hold_auctions(*hosts, symbionts.actions, children, older, new, *tables)
        if self.task.fitness is None:
            return self.picks
        return (self.picks == self.task.labels[self.points]).astype(np.float32)

    def merits(self, outcomes: np.ndarray) -> np.ndarray:
        task = self.task
        if task.fitness is None:
            return _hit_rates(outcomes)
        labels, weights = task.labels[self.points], task.weights[self.points]
        # Each class gets back the weight that it has among all rows.
        weights = weights * task.class_totals[labels] / np.bincount(labels, weights)[labels]
        return np.array([task.fitness(labels, row, weights) for row in self.picks.astype(int)])

    def _make_matrix(self, n_points: int, symbionts: Symbionts) -> BidMatrix:
        n_actions = len(self.below.roots) if self.below else self.task.n_actions
        return BidMatrix(self.task.X, self.backend, n_points, len(symbionts.code), n_actions)

    def _pay(self, payoffs: np.ndarray, rows: np.ndarray) -> None:
        """Per action and row: whether it is right or, for a fitness function, its label."""
        task, below = self.task, self.below
        if below is None and task.fitness is None:
            _mark_labels(payoffs, rows, task.labels)
            return
        predictions = np.arange(task.n_actions)[:, None]
        if below is not None:
            predictions = np.empty((len(payoffs), len(rows)), np.int32)
            self.backend.store(self.tape_below, self.backend.place(task.X[rows]), predictions)
        payoffs[:, : len(rows)] = predictions if task.fitness else predictions == task.labels[rows]
