"""The stages that grow stacks of voters, in which each search fills one seat.

- team: a single level, revised under a falling price on size.
- compact: a few levels, revised in the same way.
- broad: a linear model, grown in small steps on random features. It suits few, wide rows.
- smooth: a new, damped level each round, for as long as held-out rows improve.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from sbbgpu.boosting.growth import Growth
from sbbgpu.boosting.learner import Learner, StagePlan
from sbbgpu.boosting.search import CALL_COST, Effort, Search, Seat, program_cost
from sbbgpu.boosting.state import Candidate, RunState
from sbbgpu.programs.stack import Members
from sbbgpu.programs.trees import Trees
from sbbgpu.variation.random import spawn

LARGE_ROWS = 50_000  # from here on, large searches first weed out children on fewer points
_PRETEST_POINTS, _PRETEST_SHARES = (
    2048,
    (1 / 8, 1 / 3),
)  # the fewest, and their least and most share
_MIN_POINTS = 1024
_WORK_PER_POINT = 20_000  # of a sample, which leaves room for a few thousand programs
_SMOOTH_ROUNDS = 200  # what a smooth stack's searches are sized for
_WARM_UP_ROUNDS, _WARM_UP_SAVING, _WARM_UP_RATE = 20, 16, 0.5
_WARM_UP_ROWS = 5000
_SMOOTH_PRICES = (0.02, 0.3)  # nats per instruction; between these, a training row's mean loss
_BROAD_PRICE, _LOWEST_PRICE = 0.1, 1.0
_BROAD_ROUNDS, _BROAD_RATE, _N_SCOUTS = 150, 0.5, 32
_THRIFT = 0.05
_LOW_RATE, _HIGH_RATE = 0.25, 0.7
_TOTAL_RATE = 12.0  # with few rounds to spend, the rates of all of them should add up to this
_ADDING_PATIENCE, _REVISING_PATIENCE = 8, 24  # rounds
_TRIAL_ROUNDS, _OUTLOOK = 10, 25  # rounds
_N_SEEDS = 12
_SEEDING_ROWS = 5000  # on fewer, seeds would tell sibling runs about their held-out rows


def _strongest_bidders(candidates: list[Candidate]) -> Members:
    """Of the deep levels' evolved programs, those that gained most. They give voters a start."""
    deep = [candidate.run for candidate in candidates if candidate.stage == "deep"]
    trees = deep[-1].first_trees() if deep else Trees()
    gains = np.bincount(trees.splits["program"], trees.splits["gain"])
    order = np.argsort(-gains, kind="stable")
    best = trees.programs.code[order[trees.programs.lengths[order] > 1][:_N_SEEDS]]
    return tuple(row[row["op"] != 0] for row in best)


class VoterStage:
    """What those stages share."""

    interval = 16

    def __init__(self, learner: Learner, plan: StagePlan) -> None:
        self.learner, self.plan, self.progress = learner, plan, learner.state.progress
        self.settings, n_outputs = learner.settings, learner.loss.n_outputs
        # A round has a seat per output, and two for a lone output, so a second core has work.
        self.outputs = list(range(n_outputs)) * (1 if n_outputs > 1 else 2)
        starts, self.material = learner.starts(plan), learner.material
        if not self.material.seeds and (len(starts) == 1 or learner.n_rows >= _SEEDING_ROWS):
            seeds = _strongest_bidders(learner.state.candidates)
            self.material = self.material._replace(seeds=seeds)
        limits = (plan.max_size, plan.max_levels, self.settings, learner.material.table_sizes)
        self.growths = [
            Growth(run, *limits, start.voters, start.offsets)
            for run, start in zip(learner.runs, starts, strict=True)
        ]

    def states(self) -> list[RunState]:
        return [RunState(tuple(growth.voters), tuple(growth.offsets)) for growth in self.growths]

    def size(self) -> tuple[int, int]:
        return self.growths[0].size, self.growths[0].n_levels

    def settle(self) -> None:
        for growth, run in zip(self.growths, self.learner.runs, strict=True):
            growth.residuals = run
            run.reset(growth.voters, growth.offsets)

    def search(
        self, seats: list[tuple[Growth, Seat]], effort: Effort
    ) -> list[tuple[Growth, Seat, Members]]:
        """Search the seats side by side. Each has its own generator, so threads change nothing."""
        learner, progress = self.learner, self.progress
        if self._is_due():
            learner.next_set()
            self.settle()
        searches = [
            Search(growth.residuals, seat, effort, self.material, spawn(learner.rng))
            for growth, seat in seats
        ]

        def run(search: Search, growth: Growth) -> Members:
            return () if learner.must_stop else search.run(growth.usage, growth.room)

        tasks = [
            partial(run, search, growth)
            for search, (growth, _) in zip(searches, seats, strict=True)
        ]
        found = learner.side_by_side(tasks, are_alike=True)
        # Beside a search, there is the work of drawing its sample and trying its result.
        upkeep = learner.n_rows * (120 + 12 * learner.loss.n_outputs) + 35 * CALL_COST
        spent = sum(search.work + upkeep for search in searches)
        progress.work, progress.set_work = progress.work + spent, progress.set_work + spent
        return [(*pair, members) for pair, members in zip(seats, found, strict=True) if members]

    def _is_due(self) -> bool:
        """Whether to move on to the next working set."""
        return self.learner.working_sets.is_due(self.progress.set_work, self.growths[0].size)

    def effort(self, n_rounds: float) -> Effort:
        """The search that the budget pays for, within bounds. Its batches grow with the rows."""
        settings, n_rows = self.settings, self.learner.n_rows
        work = self.plan.budget / (n_rounds * len(self.outputs) * len(self.growths))
        wanted = n_rows / math.sqrt(2 * len(self.outputs))  # of many classes, one needs few rows
        affordable = max(work / _WORK_PER_POINT, n_rows / 64)
        n_points = settings.n_points or int(max(_MIN_POINTS, min(wanted, affordable, 1 << 18)))
        n_programs = work / program_cost(9, 0.7 * min(n_points, n_rows))
        n_programs = max(384, min(n_programs, 32768 * settings.effort))
        n_generations = max(6, int(math.sqrt(n_programs / 6)))
        n_pretest_points = max(_PRETEST_POINTS, int(n_points * _PRETEST_SHARES[0]))
        has_pretest = n_rows >= LARGE_ROWS and n_pretest_points <= n_points * _PRETEST_SHARES[1]
        sizes = (n_points, int(n_programs / n_generations), n_generations)
        return Effort(*sizes, n_pretest_points if has_pretest else 0).unless_set(settings)


class Adding(VoterStage):
    """A stage that only adds levels."""

    def follow(self, loss: float) -> None:
        progress = self.progress
        progress.is_over |= progress.has_stalled(loss, _ADDING_PATIENCE)
        progress.is_over |= progress.work >= self.plan.budget or self._is_hopeless()

    def new_seats(
        self, outputs: list[int], price: float, **fields: Any
    ) -> list[tuple[Growth, Seat]]:
        seats = [
            (growth, seat._replace(**fields))
            for growth in self.growths
            for output in outputs
            if (seat := growth.new_seat(output, price))
        ]
        self.progress.is_over = not seats
        return seats

    def _is_hopeless(self) -> bool:
        """Whether deep levels would still lead after `_OUTLOOK` more rounds at the recent pace."""
        candidates, rounds = self.learner.state.candidates, self.progress.rounds
        deep = min((c.loss for c in candidates if c.stage == "deep"), default=math.inf)
        then, now = (min(c.loss for c in candidates[-rounds:][:n]) for n in (1 + rounds // 2, None))
        return (
            rounds >= _TRIAL_ROUNDS and now - max(1.0, 2 * _OUTLOOK / rounds) * (then - now) > deep
        )


class Broad(Adding):
    def step(self) -> None:
        # Two classes need only one linear score.
        outputs = [1, 1] if self.learner.loss.n_outputs == 2 else self.outputs
        n_scouts = max(_N_SCOUTS, self.learner.n_rows // 4)  # more rows can bear a keener choice
        seats = self.new_seats(outputs, _BROAD_PRICE, n_scouts=n_scouts)
        for growth, seat, members in self.search(seats, self.effort(_BROAD_ROUNDS)):
            growth.add(seat, members, self.settings.learning_rate or _BROAD_RATE)
        self.progress.is_over |= self.progress.rounds + 1 >= _BROAD_ROUNDS


class Smooth(Adding):
    def step(self) -> None:
        learner, progress = self.learner, self.progress
        # As the loss falls so do all gains, and a fixed price would stop a model that still learns.
        price = float(np.clip(learner.runs[0].training_loss() / learner.n_rows, *_SMOOTH_PRICES))
        if learner.state.inherited and not progress.rounds:
            return self._take_over(price)
        # While there is much to learn, a small search and a long step find most of it.
        warms_up = learner.n_rows >= _WARM_UP_ROWS and not self.plan.start
        haste = max(0, _WARM_UP_ROUNDS - progress.rounds) / _WARM_UP_ROUNDS * warms_up
        effort = self.effort(_SMOOTH_ROUNDS * (1 + _WARM_UP_SAVING * haste * haste))
        seats, work = (
            self.new_seats(self.outputs, price, thrift=_THRIFT, n_recruits=2),
            progress.work,
        )
        results, rate = self.search(seats, effort), self.settings.learning_rate
        if seats and not haste:
            progress.rate = progress.rate or self._choose_rate(progress.work - work)
        for growth, seat, members in results:
            growth.add(seat, members, rate or progress.rate or _WARM_UP_RATE)

    def _is_due(self) -> bool:
        """The budget is to reach every working set."""
        n_sets = self.learner.n_sets
        is_spent = n_sets > 1 and self.progress.set_work >= self.plan.budget / (2 * n_sets)
        return is_spent or super()._is_due()

    def _take_over(self, price: float) -> None:
        """Offer every run the teams that came with a checkpoint."""
        for output, members in self.learner.state.inherited:
            for growth in self.growths:
                if seat := growth.new_seat(output, price):
                    growth.add(seat, members, self.settings.learning_rate or _LOW_RATE)

    def _choose_rate(self, round_work: float) -> float:
        """A low rate, unless the work or the limits allow only a few more."""
        by_size = self.plan.max_size / (8 * len(self.outputs))
        n_rounds = min(self.plan.budget / round_work, self.plan.max_levels, by_size)
        return min(max(_TOTAL_RATE / n_rounds, _LOW_RATE), _HIGH_RATE)


class Revising(VoterStage):
    """It steers each price so that the size reaches its limit with time left to rearrange."""

    def step(self) -> None:
        learner, progress, max_size = self.learner, self.progress, self.plan.max_size
        n_rounds = 20 + 6 * min(max_size, 10_000) // len(self.outputs)
        done = max(progress.work / self.plan.budget, progress.rounds / n_rounds)
        first = [run.training_loss() / (32 * len(self.outputs)) for run in learner.runs]
        prices = np.maximum(progress.prices or first, _LOWEST_PRICE)
        seats = [
            (growth, seat)
            for growth, price in zip(self.growths, prices.tolist(), strict=True)
            for output in self.outputs
            if (seat := growth.random_seat(learner.rng, output, price))
        ]
        for growth, seat, members in self.search(seats, self.effort(n_rounds)):
            growth.revise(seat, members)
        goal = max_size * min(1.0, 0.1 + 1.3 * done)
        filled = np.array([growth.size + 1 for growth in self.growths]) / goal
        prices *= np.where(filled >= 1, 1.1, np.where(filled < 0.75, 0.7, 0.9))
        progress.prices = prices.tolist()
        progress.is_over = progress.work >= self.plan.budget or progress.rounds + 1 >= n_rounds

    def follow(self, loss: float) -> None:
        progress = self.progress
        is_better, is_cheap = loss < progress.best_loss * 0.999 - 1e-7, progress.prices[0] <= 1
        progress.n_stalled = 0 if is_better else progress.n_stalled + is_cheap
        progress.best_loss = min(progress.best_loss, loss)
        progress.is_over |= progress.n_stalled > _REVISING_PATIENCE
