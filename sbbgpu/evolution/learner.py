"""The default learner: its data, its searches, and the record of what they found."""

import time

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.threads import count_threads, run_all
from sbbgpu.evolution.front import Candidate
from sbbgpu.evolution.growth import Growth
from sbbgpu.evolution.loop import Observer
from sbbgpu.evolution.planning import (
    Stage,
    hold_out,
    upkeep,
)
from sbbgpu.evolution.random import spawn, uniforms
from sbbgpu.evolution.search import Effort, Search, Seat
from sbbgpu.evolution.settings import AutoSettings
from sbbgpu.evolution.stages import grow
from sbbgpu.programs.stack import Members, Stack
from sbbgpu.tasks.losses import Loss
from sbbgpu.tasks.residuals import Residuals, Sheet


class Learner:
    """One fit of float32 features `X` to `targets`, with positive `weights`."""

    def __init__(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        loss: Loss,
        settings: AutoSettings,
        rng: np.ndarray,
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.settings, self.rng, self.loss = settings, rng, loss
        self.n_rows, self.n_features = X.shape
        self.n_threads = count_threads(n_jobs)
        backend = choose_backend(device, self.n_threads, X)
        self.device = backend.name
        sheet, features, noise = Sheet(backend, loss), backend.place(X), uniforms(rng, len(X))
        self.runs = [
            Residuals(sheet, features, targets, weights, mask, noise)
            for mask in hold_out(rng, targets, loss.n_outputs)
        ]
        # A round has a seat per output, and two for a lone output, so a second core has work.
        self.outputs = list(range(loss.n_outputs)) * (1 if loss.n_outputs > 1 else 2)
        self.n_searches = len(self.outputs) * len(self.runs)
        self.search_backend = choose_backend(device, max(1, self.n_threads // self.n_searches), X)
        self.candidates: list[Candidate] = []
        self.is_stopped = False

    def fit(self, start: Stack | None, deadline: float, observe: Observer) -> list[Candidate]:
        """Every state that the delivered run went through, from nothing or from `start`."""
        self.observe = observe
        grow(self, start, deadline)
        return self.candidates

    def begin(self, stage: Stage, start: Stack | None, budget: float, deadline: float) -> None:
        """Start each run afresh, or from `start`, with `budget` work to spend."""
        self.stage, self.work, self.budget, self.deadline = stage, 0.0, budget, deadline
        sizes = (self.settings.max_team_size, self.settings.max_program_length)
        self.growths = [
            Growth(run, stage.max_size, stage.max_levels, *sizes, start) for run in self.runs
        ]

    def progress(self) -> float:
        is_over = self.is_stopped or time.monotonic() >= self.deadline
        return 1.0 if is_over else self.work / self.budget

    def search(
        self, seats: list[tuple[Growth, Seat]], effort: Effort
    ) -> list[tuple[Growth, Seat, Members]]:
        """Search the seats side by side. Each has its own generator, so threads change nothing."""
        searches = [
            (growth, Search(self.search_backend, growth.residuals, seat, effort, spawn(self.rng)))
            for growth, seat in seats
        ]
        found: dict[Search, Members] = {}

        def work(task: tuple[Growth, Search]) -> None:
            growth, search = task
            if time.monotonic() < self.deadline:
                found[search] = search.run(growth.usage)

        run_all(work, searches, self.n_threads)
        for _, search in searches:
            self.work += search.work + upkeep(self.n_rows, self.loss.n_outputs)
        return [(growth, s.seat, found[s]) for growth, s in searches if found.get(s)]

    def report(self) -> float:
        """Record the delivered run's state with the held-out loss of all runs, and return that."""
        own, *others = (run.judge() for run in self.runs)
        verdicts = np.array([own, np.sum(others, axis=0) if others else own])
        # The worse of the two, so that a run that lags behind its siblings gets no credit.
        loss, miss = (verdicts[:, 0] / verdicts[:, 1]).max(axis=0).tolist()
        for run in self.runs:
            run.spread = self.loss.spread(loss)
        first = self.growths[0]
        state = (tuple(first.voters), tuple(first.offsets))
        self.candidates.append(Candidate(first.size, first.n_levels, loss, 1 - miss, *state))
        record = {"stage": self.stage.name, "level": first.n_levels, "n_instructions": first.size}
        self.is_stopped |= self.observe(record | {"loss": loss, "score": 1 - miss})
        return loss
