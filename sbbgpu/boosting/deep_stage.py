"""The deep stage: how large and how damped its trees are, and when it moves on or stops."""

import math
from itertools import chain

import numpy as np

from sbbgpu.boosting.deep import DeepGrowth, Grown
from sbbgpu.boosting.front import default_of
from sbbgpu.boosting.learner import Learner, StagePlan
from sbbgpu.boosting.pool import Pool
from sbbgpu.boosting.samples import Sampler
from sbbgpu.boosting.search import Effort
from sbbgpu.boosting.state import Candidate, RunState
from sbbgpu.boosting.tree_log import TreeLog
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import MAX_SPLITS

_SEARCH = Effort(n_points=2048, n_children=96, n_generations=2)
_RATE, _FIRST_RATE, _HIGHEST_RATE = 0.1, 0.24, 0.7
_HASTE = 2.5  # in rounds times the rate: how long the first rate would take to halve
_SEARCHES = 0.3  # a round has the root of this times its trees
_TOTAL_RATE = 6.0  # with few rounds to spend, the rates of all of them should add up to this
_NARROW, _WIDEST = 160, 6  # features; and the most by which more of them multiply the effort
_ROUNDS = 2000  # the most, at an effort of 1
_PATIENCE = 1.5  # in rounds times the rate
_FIRST_LEAVES, _FEWEST_LEAVES = 32, 8
_LEAF_ROWS = 40  # of the average class, per leaf of its tree
_RELIABILITY = 0.65  # that the later splits of a tree should have
_SET_ROUNDS, _SET_GROWTH = 4, 24  # on a working set; later, one for every so many done
_SIZING = 2.5  # in rounds times the rate: how long trees are resized
_KEPT = 0.4  # the share of its trees that a refitted model keeps
_FEWEST_REFITTED = 10  # levels


class Deep:
    interval = 1

    def __init__(self, learner: Learner, plan: StagePlan) -> None:
        self.learner, self.plan, self.progress = learner, plan, learner.state.progress
        settings, n_outputs, n_sets = learner.settings, learner.loss.n_outputs, learner.n_sets
        starts = learner.starts(plan)
        self._bases = [start[:2] for start in starts]  # voters and offsets, which stay as they are
        base, table_sizes = Stack.of(*self._bases[0]), learner.material.table_sizes.copy()
        self._base_size = base.n_instructions + int(table_sizes[base.features].sum())
        self._base_levels, table_sizes[base.features] = base.n_levels, 0
        sampler, self.growths = Sampler(learner.runs[0].formulas), []
        for run, start in zip(learner.runs, starts, strict=True):
            trees = start.first_trees()
            run.reset(start.voters, start.offsets, trees)
            pool = start.pool or Pool.empty(settings.max_program_length + 1)
            log = TreeLog(trees, n_outputs, table_sizes)
            self.growths.append(
                DeepGrowth(run, sampler, log, pool, plan.max_size - self._base_size, n_sets)
            )

        # A pool holds little of a wide table at a time, which takes more and shorter steps.
        width = learner.working_sets.n_features / _NARROW if len(learner.runs) == 1 else 1
        self._care = settings.effort * min(max(width, 1), _WIDEST)
        # A limit on the size is best spent on small trees, and few trees need long steps.
        room = (plan.max_size - self._base_size) / len(self.growths[0].outputs)
        by_rows = max(_FEWEST_LEAVES, learner.n_rows * n_sets / (_LEAF_ROWS * n_outputs))
        self._most_leaves = min(MAX_SPLITS + 1, by_rows, max(4, math.sqrt(max(room, 0)) / 4))
        self._n_rounds = max(math.ceil(_ROUNDS * self._care), 2 * _SET_ROUNDS * n_sets)
        n_rounds = min(self._n_rounds, plan.max_levels, max(1, room / (3 * self._most_leaves)))
        self._rate = min(max(_RATE / math.sqrt(self._care), _TOTAL_RATE / n_rounds), _HIGHEST_RATE)
        self._effort = _SEARCH.unless_set(settings)

    def step(self) -> None:
        learner, progress, material = self.learner, self.progress, self.learner.material
        if learner.n_sets > 1 and progress.set_work >= self._rounds_per_set():
            self._next_set()
        tasks, n_leaves = [], min(progress.n_leaves or _FIRST_LEAVES, self._most_leaves)
        for growth in self.growths:
            if not growth.pool.lengths.any():
                growth.fill_pool(self._effort, material, learner.rng)
            sizes = (int(n_leaves) - 1, self._n_searches(), self._effort)
            tasks.append(growth.tasks(*sizes, material, learner.rng))
        done = iter(learner.side_by_side([*chain(*tasks)], are_alike=False))
        results = [[next(done) for _ in own] for own in tasks]
        rate = self._current_rate()
        if progress.rate < _SIZING:
            n_leaves = self._resized(n_leaves, [trees for trees, *_ in results])
        has_room = []
        for growth, (trees, *found) in zip(self.growths, results, strict=True):
            has_room.append(growth.add(trees, rate, self.plan.max_levels - self._base_levels))
            for newcomers in filter(None, found):
                growth.admit(newcomers)
        progress.n_leaves, progress.rate = n_leaves, progress.rate + rate
        progress.set_work += 1
        progress.is_over = not has_room[0] or progress.rounds + 1 >= self._n_rounds

    def follow(self, loss: float) -> None:
        """Every working set is visited before the stage may stall."""
        patience = math.ceil(_PATIENCE / self._current_rate())
        has_stalled = self.progress.has_stalled(loss, patience)
        self.progress.is_over |= has_stalled and not self._is_first_pass()

    def states(self) -> list[RunState]:
        pairs = zip(self._bases, self.growths, strict=True)
        return [RunState(*base, growth.log, len(growth.log), growth.pool) for base, growth in pairs]

    def size(self) -> tuple[int, int]:
        log = self.growths[0].log
        return self._base_size + log.size, self._base_levels + int(log.levels.max())

    def settle(self) -> None:
        """A tree adds the same bits by its bins as by its bids, so nothing is to be done."""

    def _current_rate(self) -> float:
        """While there is much to learn, longer steps do no harm."""
        early = _FIRST_RATE / max(1.0, self._care) / (1 + self.progress.rate / _HASTE)
        return self.learner.settings.learning_rate or max(self._rate, early)

    def _n_searches(self) -> int:
        n_outputs = len(self.growths[0].outputs)
        mean = math.sqrt(n_outputs * self._care * _SEARCHES)
        return int(mean * (self.progress.rounds + 1) + 0.5) - int(mean * self.progress.rounds + 0.5)

    def _is_first_pass(self) -> bool:
        n_sets = self.learner.n_sets
        return n_sets > 1 and self.progress.rounds < n_sets * _SET_ROUNDS

    def _rounds_per_set(self) -> int:
        """A new set is scored by all the trees so far, so later ones stay longer."""
        later = 0 if self._is_first_pass() else self.progress.rounds // _SET_GROWTH
        return max(_SET_ROUNDS, later)

    def _next_set(self) -> None:
        runs = self.learner.next_set()
        for growth, base, run in zip(self.growths, self._bases, runs, strict=True):
            run.reset(*base, growth.log[:])
            growth.move_to(run)

    def _resized(self, n_leaves: float, trees: list[list[Grown]]) -> float:
        """Trees grow while their later splits hold up on held-out rows, and otherwise shrink."""
        totals, largest = np.zeros(2), 0
        for growth, own in list(zip(self.growths, trees, strict=True))[len(trees) > 1 :]:
            if own:
                totals += growth.reliability(max(own, key=lambda tree: tree.late_gain))
                largest = max(largest, *(len(tree.splits) for tree in own))
        if totals[1] <= 0:
            return n_leaves
        change = 5 * self._current_rate() * float(totals[0] / totals[1] - _RELIABILITY)
        return max(_FEWEST_LEAVES, min(n_leaves * min(max(1 + change, 0.7), 1.4), 1.5 * largest))


def refit(learner: Learner, plan: StagePlan) -> None:
    """Grow the default's later trees again, with the held-out rows too, to no larger a size.

    The result has no held-out rows of its own, so it takes the default's place on the front, and
    its figures.
    """
    default, progress = default_of(learner.state.candidates), learner.state.progress
    if not (default.run.trees and default.n_levels >= _FEWEST_REFITTED):
        return
    kept = default.run.first_trees(_KEPT)
    progress.spreads, progress.rate = [learner.loss.spread(default.loss)], math.inf
    stage = Deep(learner, plan._replace(start=Stack.of(*default.run[:2], kept)))
    (run,) = learner.runs
    run.release_held_out()
    run.spread = progress.spreads[0]
    stage.growths[0].max_size -= plan.max_size - (default.size - 1)
    progress.n_leaves = 1.0 + int(kept.sizes[-learner.loss.n_outputs :].max())
    while not progress.is_over and stage.size()[1] < default.n_levels:
        if learner.must_stop:
            return
        stage.step()
        progress.rounds += 1
    figures = (*stage.size(), default.loss, default.score)
    learner.record(Candidate(plan.name, *figures, stage.states()[0]._replace(pool=None)))
