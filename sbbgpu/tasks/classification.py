"""Classification as the thesis poses it: a point is a training row, and an outcome a hit."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.cpu_direct import REGISTER_ROWS, run_auction, run_program
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.evolution.arena import Arena
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.random import below
from sbbgpu.jit import jit, pick
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.teams import as_indices

_DIRECT_POINTS = 256  # up to here, lowering costs more than it saves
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
def _bid_directly(
    bids: np.ndarray,
    code: np.ndarray,
    lengths: np.ndarray,
    bidders: np.ndarray,
    points: np.ndarray,
    rows: np.ndarray,
    X: np.ndarray,
) -> None:
    """Fill `bids[bidders, points]` from the points' `rows` of `X`, without lowering."""
    table, registers = zero_table(X.shape[1], len(points)), zero_table(REGISTER_ROWS, len(points))
    is_placed = np.zeros(X.shape[1], np.bool_)  # wide data has many features that none reads
    for i in range(len(bidders)):
        bidder = bidders[i]
        program = code[bidder, : lengths[bidder]]
        for k in range(len(program)):
            feature = pick(program[k]["mode"] == FEATURE, np.int64(program[k]["source"]), 0)
            if not is_placed[feature]:
                is_placed[feature] = True
                for j in range(len(points)):
                    table[feature, j] = clean_scalar(X[rows[points[j]], feature])
        run_program(program, table, registers)
        for j in range(len(points)):
            bids[bidder, np.uint64(points[j])] = registers[0, j]


@jit
def _hold_auctions(
    hosts: Hosts,
    actions: np.ndarray,
    bids: np.ndarray,
    values: np.ndarray,
    children: np.ndarray,
    new: np.ndarray,
    result: np.ndarray,
    picks: np.ndarray,
) -> None:
    """Update `picks`: per host and point, the entry of (actions, points) `values` that wins.

    Only `children` and `new` points can differ, since pruning takes members that never won.
    """
    actions_of = np.empty(hosts.members.shape[1], np.uint64)  # per seat
    everywhere, is_child = np.arange(values.shape[1]), np.zeros(len(picks), np.bool_)
    for i in range(len(children)):
        is_child[children[i]] = True
    for host in range(len(picks)):
        members = hosts.members[host, : hosts.sizes[host]]
        run_auction(bids, members, result)
        for i in range(len(members)):
            actions_of[i] = actions[members[i]]
        points = everywhere if is_child[host] else new
        for i in range(len(points)):
            point = np.uint64(points[i])
            seat = np.uint32(np.int32(result[0, point]))
            picks[host, point] = values[actions_of[seat], point]
            hosts.has_won[host, seat] = True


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

    is_bounded = True

    def __init__(self, task: Classification, rows: np.ndarray, below: Hierarchy | None) -> None:
        self.task, self.points, self.below = task, rows, below
        n_points, drawn = len(rows), rows[rows >= 0]
        self.backend = choose_backend(task.device, task.n_jobs, task.X[:n_points])
        self.urn = task.urn()
        self.urn.is_drawn[drawn] = True
        np.subtract.at(self.urn.n_left, task.labels[drawn], 1)
        self.everywhere, self.actions = np.arange(n_points), np.arange(task.n_actions)[:, None]
        # Per action and point: whether it is right or, for a fitness function, the label it gives.
        self.values = np.zeros(
            (len(below.roots) if below else task.n_actions, n_points), np.float32
        )
        self.bids, self.scratch = zero_table(0, n_points), zero_table(3, n_points)

    def renew(self, rng: np.ndarray, slots: np.ndarray, parents: np.ndarray) -> None:
        _redraw(rng, self.urn, self.points, slots)
        self.new = slots if len(self.bids) else self.everywhere

    def play(
        self, hosts: Hosts, symbionts: Symbionts, fresh: np.ndarray, children: np.ndarray
    ) -> np.ndarray:
        if not len(self.bids):
            self.bids = zero_table(len(symbionts.code), len(self.points))
            self.picks = np.empty((len(hosts.sizes), len(self.points)), np.float32)
        new, is_older = self.new, symbionts.references > 0
        is_older[fresh] = False
        self._bid(symbionts, fresh, self.everywhere)
        if len(new):
            self._bid(symbionts, is_older.nonzero()[0], new)
            self._value_actions(new)
        _hold_auctions(
            hosts,
            symbionts.actions,
            self.bids,
            self.values,
            children,
            new,
            self.scratch,
            self.picks,
        )
        if self.task.fitness is None:
            return self.picks.copy()
        return (self.picks == self.task.labels[self.points]).astype(np.float32)

    def merits(self, outcomes: np.ndarray) -> np.ndarray:
        task = self.task
        if task.fitness is None:
            return np.einsum("ij->i", outcomes) / len(self.points)  # quick, and exact for hits
        labels, weights = task.labels[self.points], task.weights[self.points]
        # Each class gets back the weight that it has among all rows.
        weights = weights * task.class_totals[labels] / np.bincount(labels, weights)[labels]
        return np.array([task.fitness(labels, row, weights) for row in self.picks.astype(int)])

    def _value_actions(self, points: np.ndarray) -> None:
        task, below, rows = self.task, self.below, self.points[points]
        predictions = self.actions
        if below is not None:
            predictions = Evaluator(task.X[rows], task.device, task.n_jobs).choices(
                below.programs, below.teams, below.actions, roots=below.roots
            )
        self.values[:, points] = predictions if task.fitness else predictions == task.labels[rows]

    def _bid(self, symbionts: Symbionts, bidders: np.ndarray, points: np.ndarray) -> None:
        backend, X, rows = self.backend, self.task.X, self.points
        if backend.name == "cpu" and len(points) <= _DIRECT_POINTS:
            code, lengths = symbionts.effective, symbionts.effective_lengths
            _bid_directly(self.bids, code, lengths, bidders, points, rows, X)
            return
        bids = np.empty((len(bidders), len(points)), np.float32)
        tape = backend.lower(Jobs(symbionts.effective, bidders.astype(np.int32)))
        backend.store(tape, backend.place(X[rows[points]]), bids)
        _scatter(self.bids, bidders, points, bids)
