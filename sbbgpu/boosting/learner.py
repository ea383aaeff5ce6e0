"""The default learner: it runs the stages a round at a time, and records what each round gave."""

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.placement import Placement
from sbbgpu.backends.threads import count_threads
from sbbgpu.boosting.fitness import Rate, tune_offsets
from sbbgpu.boosting.losses import Loss
from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.search import Material
from sbbgpu.boosting.side_by_side import side_by_side
from sbbgpu.boosting.state import Candidate, Progress, RunState, State
from sbbgpu.boosting.working_sets import WorkingSets
from sbbgpu.clock import clock
from sbbgpu.programs.stack import Stack
from sbbgpu.progress import Observer
from sbbgpu.settings import AutoSettings
from sbbgpu.variation.random import generator

_N_INHERITED = 32  # the last teams of a migrated checkpoint, whose programs seed every stage


class Stage(Protocol):
    """One way to grow a stack in every run. Its constructor takes up `learner.state`."""

    interval: int  # rounds from one saved state to the next

    def step(self) -> None:
        """One round. It sets `is_over` if there is to be no other."""

    def follow(self, loss: float) -> None:
        """Hear the held-out loss after a round. This too may set `is_over`."""

    def states(self) -> list[RunState]: ...

    def size(self) -> tuple[int, int]:
        """The delivered run's instructions and levels."""

    def settle(self) -> None:
        """Make the scores exactly those that the `states` would give."""


class StagePlan(NamedTuple):
    name: str
    make: Callable[["Learner", "StagePlan"], Stage | None]  # None, if that is all it does
    share: float  # of the time
    budget: float  # of work
    max_size: int
    max_levels: int
    doubt: float = 0.0  # its held-out loss is raised by this share over the root of the rows
    margin: float = 0.0  # and by so many nats in all
    start: Stack | None = None


class Problem(NamedTuple):
    working_sets: WorkingSets
    loss: Loss
    settings: AutoSettings
    material: Material
    seed: int
    fitness: Rate | None = None


class Learner:
    """One fit. `saved` is the latest state from which it could go on to the very same end."""

    def __init__(
        self,
        problem: Problem,
        observe: Observer,
        interrupt: threading.Event,
        saved: State | None = None,
    ) -> None:
        self.working_sets, self.loss, self.settings, self.material, self.seed, _ = problem
        self.observe, self.interrupt, self._fitness = observe, interrupt, problem.fitness
        self.n_sets, self.n_rows = self.working_sets[:2]
        self.saved = saved or State(self.seed)
        inherited = [member for _, team in self.saved.inherited[-_N_INHERITED:] for member in team]
        self.material = self.material._replace(seeds=(*self.material.seeds, *inherited[::-1]))
        self._n_observed, self._is_stopped = 0, False

    def fit(self, placement: Placement, plans: Sequence[StagePlan], end: float) -> list[Candidate]:
        """Run the stages until the time `end`, and return every state of the delivered run.

        If the device fails, the fit goes on from `saved` with what is left.
        """

        def attempt(backend: Backend, room: int) -> None:
            self.state = state = self.saved.copy()
            self.device, self.rng = backend.name, generator(state.rng)
            self.runs: list[Residuals] = []  # frees a failed attempt's tables
            n_threads = count_threads(placement.n_jobs)
            self.side_by_side = partial(side_by_side, backend=backend, n_threads=n_threads)
            self._tell()
            sets = self.working_sets.cycle(
                backend, room, n_threads, self.loss, self.seed, state.set_index
            )
            with closing(sets) as self._sets:
                self.runs = next(self._sets)
                while state.stage < len(plans) and not (self._is_stopped and state.candidates):
                    now, shares = clock(), [plan.share for plan in plans[state.stage :]]
                    self.deadline = now + (end - now) * shares[0] / sum(shares)
                    self._run_stage(plans[state.stage])
                    self._is_stopped |= clock() >= end
            if not self.interrupt.is_set():
                self.saved = state.copy(stage=len(plans))

        placement.run(attempt)
        return self.state.candidates

    @property
    def must_stop(self) -> bool:
        """Whether the stage's time is up, or the user has ended the fit."""
        return self._is_stopped or self.interrupt.is_set() or clock() >= self.deadline

    def starts(self, plan: StagePlan) -> list[RunState]:
        """Where each run's stack stands as a stage is taken up."""
        return self.state.runs or [
            RunState.of(plan.start) if plan.start else RunState((), tuple(run.offsets))
            for run in self.runs
        ]

    def record(self, candidate: Candidate) -> None:
        self.state.candidates.append(candidate)
        self._tell()

    def next_set(self) -> list[Residuals]:
        """Move on to the next working set, whose scores the stage must then reset."""
        self.state.set_index = (self.state.set_index + 1) % self.n_sets
        self.runs, self.state.progress.set_work = next(self._sets), 0.0
        self._set_spreads()
        return self.runs

    def _run_stage(self, plan: StagePlan) -> None:
        state, progress = self.state, self.state.progress
        progress.spreads = progress.spreads or [1.0] * len(self.runs)
        self._set_spreads()
        stage = plan.make(self, plan)
        if stage and not state.runs:
            progress.best_loss = self._report(plan, stage)
        while stage and not (progress.is_over or self.must_stop):
            stage.step()
            progress.rounds, is_whole = progress.rounds + 1, not self.interrupt.is_set()
            stage.follow(self._report(plan, stage))
            if progress.rounds % stage.interval == 0 and is_whole:
                stage.settle()
                self.saved = state.copy(rng=int(self.rng[0]), runs=stage.states())
        state.stage, state.progress, state.runs = state.stage + 1, Progress(), []
        if not self.interrupt.is_set():  # or the last round may be incomplete
            self.saved = state.copy(rng=int(self.rng[0]))

    def _set_spreads(self) -> None:
        for run, spread in zip(self.runs, self.state.progress.spreads, strict=True):
            run.spread = spread

    def _report(self, plan: StagePlan, stage: Stage) -> float:
        """Record the delivered run's state with the held-out loss of all runs, and return that."""
        progress, first = self.state.progress, stage.states()[0]
        own, *others = (run.judge() for run in self.runs)
        verdicts = np.array([own, np.sum(others, axis=0) if others else own])
        # The worse of the two, so that a run that lags behind its siblings gets no credit.
        loss, miss = (verdicts[:, 0] / verdicts[:, 1]).max(axis=0).tolist()
        progress.spreads = [self.loss.spread(loss)] * len(self.runs)
        self._set_spreads()
        cost, score = loss * (1 + plan.doubt / math.sqrt(self.n_rows)), 1 - miss
        cost += plan.margin * progress.spreads[0] ** 2 / float(verdicts[1, 1, 0])
        if self._fitness:
            parts = zip(*(run.held_out() for run in self.runs[1:] or self.runs), strict=True)
            scores, targets, weights = (np.concatenate(part, axis=-1) for part in parts)
            shift = np.array(progress.shift or [0.0] * self.loss.n_outputs)
            score, shift = tune_offsets(
                self._fitness, scores, targets, weights, shift, progress.rounds
            )
            cost, progress.shift = -score, shift.tolist()
            first = first._replace(offsets=tuple((first.offsets + shift).tolist()))
        self.record(Candidate(plan.name, *stage.size(), cost, score, first._replace(pool=None)))
        return loss

    def _tell(self) -> None:
        """Pass on the records that are new. A failed attempt has told some already."""
        for candidate in self.state.candidates[self._n_observed :]:
            self._n_observed += 1
            self._is_stopped |= self.observe(candidate.record)
        self._is_stopped |= self.interrupt.is_set()
