"""Following a stream: one stack, revised on the latest rows at a steady price per instruction."""

import math

import numpy as np

from sbbgpu.backends.cpu import Cpu
from sbbgpu.boosting.growth import Growth
from sbbgpu.boosting.learner import Learner
from sbbgpu.boosting.losses import Loss
from sbbgpu.boosting.planning import Stage
from sbbgpu.boosting.residuals import LossFormulas, Residuals
from sbbgpu.boosting.search import Effort, Seat
from sbbgpu.programs.stack import Stack
from sbbgpu.settings import UNLIMITED

_PRICE = 0.5  # nats per instruction, for rows of equal weight
_SIZE, _SIZE_PER_OUTPUT = 512, 48
_SEARCH = Effort(n_points=1024, n_children=64, n_generations=8)


def follow(learner: Learner, start: Stack, n_new: int, crowding: float, deadline: float) -> None:
    """Revise `start` for `n_new` rows. Uneven weights count a row `crowding` times too often."""
    settings, price = learner.settings, _PRICE * crowding
    max_size = settings.max_instructions
    if max_size == UNLIMITED:
        max_size = max(_SIZE, _SIZE_PER_OUTPUT * learner.loss.n_outputs)
    effort = Effort(
        settings.n_points or _SEARCH.n_points,
        settings.n_teams or _SEARCH.n_children,
        settings.n_generations or _SEARCH.n_generations,
    )
    learner.begin(Stage("stream", 1.0, max_size, settings.levels), start, math.inf, deadline)
    (growth,) = learner.growths
    learner.report()
    _review(growth, price)
    for _ in range(math.ceil(settings.effort * math.sqrt(n_new) * (1 if growth.voters else 3))):
        if learner.progress() >= 1 or learner.interrupt.is_set():
            break
        seats = [growth.random_seat(learner.rng, output, price) for output in learner.outputs]
        for _, seat, members in learner.search([(growth, s) for s in seats if s], effort):
            growth.revise(seat, members)
    learner.report()


def _review(growth: Growth, price: float) -> None:
    """Fit every offset and scale again, and drop the members that no longer pay."""
    for output in range(len(growth.offsets)):
        growth.revise(Seat(output, 1, price, True), ())
    for n_dropped in (1, 0):
        for voter in list(growth.voters):
            kept = voter.members[: len(voter.members) - n_dropped]
            growth.revise(Seat(voter.output, 1, price, True, voter, kept), ())


def judge(
    stack: Stack, X: np.ndarray, targets: np.ndarray, weights: np.ndarray, loss: Loss
) -> tuple[float, float]:
    """A stack's mean loss and its score, on float32 features `X`."""
    cpu, none = Cpu(), np.zeros(len(X), bool)
    residuals = Residuals(LossFormulas(cpu, loss), cpu.place(X), targets, weights, none, none)
    residuals.reset(list(stack), stack.offsets.tolist())
    mean_loss, miss = np.divide(*residuals.judge()).tolist()
    return mean_loss, 1 - miss
