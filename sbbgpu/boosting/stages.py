"""The kinds of stack that the default learner grows against held-out rows.

1. team: a single level, revised under a falling price on size.
2. compact: a few levels, revised in the same way.
3. broad: a linear model, grown in small steps on random features. It suits few, wide rows.
4. deep: a new, damped level each round, for as long as held-out rows improve.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sbbgpu.boosting.growth import Growth
from sbbgpu.boosting.planning import plan_effort, plan_stages, total_budget
from sbbgpu.boosting.search import Effort, Seat
from sbbgpu.clock import clock
from sbbgpu.programs.stack import Stack

if TYPE_CHECKING:
    from sbbgpu.boosting.learner import Learner

_DEEP_ROUNDS = 200  # what a deep stack's searches are sized for
_WARM_UP_ROUNDS, _WARM_UP_SAVING, _WARM_UP_RATE = 20, 32, 0.5
_DEEP_PRICES = (0.02, 0.3)  # nats per instruction; between these, a training row's mean loss
_BROAD_PRICE, _LOWEST_PRICE = 0.1, 1.0
_BROAD_ROUNDS, _BROAD_RATE, _N_SCOUTS = 150, 0.5, 32
_THRIFT = 0.05
_LOW_RATE, _HIGH_RATE = 0.25, 0.7
_TOTAL_RATE = 12.0  # with few rounds to spend, the rates of all of them should add up to this
_ADDING_PATIENCE, _REVISING_PATIENCE = 8, 24  # rounds


def grow(learner: Learner, start: Stack | None, deadline: float) -> None:
    """Run the stages in turn, each with its share of the work and of the time."""
    shape = (learner.n_rows, learner.n_features, learner.loss.n_outputs)
    stages = plan_stages(learner.settings, *shape, start is not None, learner.journal.is_deep_first)
    total = total_budget(*shape)
    for index, stage in enumerate(stages):
        now, shares_left = clock(), sum(later.share for later in stages[index:])
        budget = total * stage.share * learner.settings.effort
        learner.begin(stage, start, budget, now + (deadline - now) * stage.share / shares_left)
        {"broad": _broaden, "deep": _deepen}.get(stage.name, _revise)(learner)
        if learner.is_stopped:
            return


def _broaden(learner: Learner) -> None:
    # Two classes need only one linear score.
    outputs = [1, 1] if learner.loss.n_outputs == 2 else learner.outputs
    effort, rate = _effort(learner, _BROAD_ROUNDS), learner.settings.learning_rate or _BROAD_RATE
    n_scouts = max(_N_SCOUTS, learner.n_rows // 4)  # more rows can bear a keener choice
    for _ in itertools.islice(_while_improving(learner), _BROAD_ROUNDS):
        if not (seats := _new_seats(learner, outputs, _BROAD_PRICE, n_scouts=n_scouts)):
            return
        for growth, seat, members in learner.search(seats, effort):
            growth.add(seat, members, rate)


def _deepen(learner: Learner) -> None:
    rate = learner.settings.learning_rate
    for done, _ in enumerate(_while_improving(learner)):
        # While there is much to learn, a small search and a long step find most of it.
        haste = max(0, _WARM_UP_ROUNDS - done) / _WARM_UP_ROUNDS * learner.stage.warms_up
        effort = _effort(learner, _DEEP_ROUNDS * (1 + _WARM_UP_SAVING * haste * haste))
        # As the loss falls so do all gains, and a fixed price would stop a model that still learns.
        price = float(np.clip(learner.runs[0].training_loss() / learner.n_rows, *_DEEP_PRICES))
        if not (seats := _new_seats(learner, learner.outputs, price, thrift=_THRIFT, n_recruits=2)):
            return
        work, results = learner.work, learner.search(seats, effort)
        if not haste:
            rate = rate or _choose_rate(learner, learner.work - work)
        for growth, seat, members in results:
            growth.add(seat, members, rate or _WARM_UP_RATE)


def _while_improving(learner: Learner) -> Iterator[None]:
    """Yield for each round, and report after it, until the held-out loss stalls or work ends."""
    best, best_round, n_rounds = learner.report(), 0, 0
    while learner.progress() < 1 and n_rounds - best_round <= _ADDING_PATIENCE + best_round // 5:
        yield
        n_rounds += 1
        if (loss := learner.report()) < best * 0.9995 - 1e-5 * learner.runs[0].spread:
            best, best_round = loss, n_rounds


def _new_seats(
    learner: Learner, outputs: list[int], price: float, **fields: Any
) -> list[tuple[Growth, Seat]]:
    return [
        (growth, seat._replace(**fields))
        for growth in learner.growths
        for output in outputs
        if (seat := growth.new_seat(output, price))
    ]


def _choose_rate(learner: Learner, round_work: float) -> float:
    """A low rate, unless the work or the limits allow only a few more."""
    by_size = learner.stage.max_size / (8 * len(learner.outputs))
    n_rounds = min(learner.budget / round_work, learner.stage.max_levels, by_size)
    return min(max(_TOTAL_RATE / n_rounds, _LOW_RATE), _HIGH_RATE)


def _revise(learner: Learner) -> None:
    """Steer each price so that the size reaches its limit with time left to rearrange."""
    max_size = learner.stage.max_size
    n_rounds = 20 + 6 * min(max_size, 10_000) // len(learner.outputs)
    effort, best, n_stalled = _effort(learner, n_rounds), learner.report(), 0
    prices = np.array([run.training_loss() for run in learner.runs]) / (32 * len(learner.outputs))
    for done in range(n_rounds):
        progress = max(learner.progress(), done / n_rounds)
        if progress >= 1 or n_stalled > _REVISING_PATIENCE:
            return
        prices = np.maximum(prices, _LOWEST_PRICE)
        seats = [
            (growth, seat)
            for growth, price in zip(learner.growths, prices.tolist(), strict=True)
            for output in learner.outputs
            if (seat := growth.random_seat(learner.rng, output, price))
        ]
        for growth, seat, members in learner.search(seats, effort):
            growth.revise(seat, members)
        goal = max_size * min(1.0, 0.1 + 1.3 * progress)
        filled = np.array([growth.size + 1 for growth in learner.growths]) / goal
        prices *= np.where(filled >= 1, 1.1, np.where(filled < 0.75, 0.7, 0.9))
        loss = learner.report()
        n_stalled = 0 if loss < best * 0.999 - 1e-7 else n_stalled + (prices[0] <= _LOWEST_PRICE)
        best = min(best, loss)


def _effort(learner: Learner, n_rounds: float) -> Effort:
    return plan_effort(
        learner.settings,
        learner.n_rows,
        learner.loss.n_outputs,
        learner.budget / (n_rounds * learner.n_searches),
    )
