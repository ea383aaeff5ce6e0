"""Following a stream: one stack, revised on the latest rows at a steady price per instruction."""

import math
from functools import partial

import numpy as np

from sbbgpu.backends.cpu import Cpu
from sbbgpu.boosting.growth import Growth
from sbbgpu.boosting.learner import Learner, Problem, StagePlan
from sbbgpu.boosting.losses import Loss
from sbbgpu.boosting.residuals import LossFormulas, Residuals
from sbbgpu.boosting.search import Effort, Seat
from sbbgpu.boosting.stages import VoterStage
from sbbgpu.programs.stack import Stack
from sbbgpu.settings import UNLIMITED

_PRICE = 0.5  # nats per instruction, for rows of equal weight
_SIZE, _SIZE_PER_OUTPUT = 512, 48
_SEARCH = Effort(n_points=1024, n_children=64, n_generations=8)


def plan_following(problem: Problem, start: Stack, n_new: int, crowding: float) -> StagePlan:
    """Revise `start` for `n_new` rows. Uneven weights count a row `crowding` times too often."""
    settings, max_size = problem.settings, problem.settings.max_instructions
    if max_size == UNLIMITED:
        max_size = max(_SIZE, _SIZE_PER_OUTPUT * problem.loss.n_outputs)
    make = partial(_Following, n_new=n_new, price=_PRICE * crowding)
    return StagePlan("stream", make, 1.0, math.inf, max_size, settings.levels, start=start)


class _Following(VoterStage):
    def __init__(self, learner: Learner, plan: StagePlan, n_new: int, price: float) -> None:
        super().__init__(learner, plan)
        (self._growth,), self._price, settings = self.growths, price, learner.settings
        _review(self._growth, price)
        self._n_rounds = settings.effort * math.sqrt(n_new) * (1 if self._growth.voters else 3)
        self._effort = _SEARCH.unless_set(settings)

    def step(self) -> None:
        growth, rng = self._growth, self.learner.rng
        seats = [growth.random_seat(rng, output, self._price) for output in self.outputs]
        for _, seat, members in self.search([(growth, s) for s in seats if s], self._effort):
            growth.revise(seat, members)

    def follow(self, loss: float) -> None:
        self.progress.is_over = self.progress.rounds >= self._n_rounds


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
    residuals.reset(list(stack), stack.offsets.tolist(), stack.trees)
    mean_loss, miss = np.divide(*residuals.judge()).tolist()
    return mean_loss, 1 - miss
