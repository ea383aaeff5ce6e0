"""The default learner: its data, its searches, and the record of what they found."""

import math
import threading
from collections.abc import Callable
from contextlib import closing

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.placement import Placement
from sbbgpu.backends.threads import count_threads
from sbbgpu.boosting.fitness import Rate, UserFitness
from sbbgpu.boosting.front import Candidate
from sbbgpu.boosting.growth import Growth
from sbbgpu.boosting.journal import Finding, Journal
from sbbgpu.boosting.losses import Loss
from sbbgpu.boosting.planning import Stage, upkeep
from sbbgpu.boosting.residuals import Residuals
from sbbgpu.boosting.search import Effort, Material, Search, Seat
from sbbgpu.boosting.search_pool import SearchPool
from sbbgpu.boosting.working_sets import WorkingSets
from sbbgpu.clock import clock
from sbbgpu.programs.stack import Members, Stack
from sbbgpu.progress import Observer
from sbbgpu.settings import AutoSettings
from sbbgpu.variation.random import generator, spawn


class Learner:
    """One fit. It replays the rounds that `journal` already has, and adds the others to it."""

    def __init__(
        self,
        working_sets: WorkingSets,
        loss: Loss,
        settings: AutoSettings,
        seed: int,
        journal: Journal,
        observe: Observer,
        interrupt: threading.Event,
        seeds: Members = (),
        rate: Rate | None = None,
    ) -> None:
        self.working_sets, self.loss, self.settings, self.seed = working_sets, loss, settings, seed
        self.journal, self.observe, self.interrupt = journal, observe, interrupt
        self.n_rows, self.n_features = working_sets.n_rows, working_sets.n_features
        # A round has a seat per output, and two for a lone output, so a second core has work.
        self.outputs = list(range(loss.n_outputs)) * (1 if loss.n_outputs > 1 else 2)
        self.material, self.rate = Material(settings.operators, settings.n_registers, seeds), rate
        self._n_observed = 0

    def fit(self, placement: Placement, plan: Callable[["Learner"], None]) -> list[Candidate]:
        """Let `plan` run its stages, and return every state that the delivered run went through.

        If the device fails, all starts again on what is left, and catches up through the journal.
        """
        self.n_threads = count_threads(placement.n_jobs)

        def attempt(backend: Backend, room: int) -> None:
            self.device, self.rng = backend.name, generator(self.seed)
            self.candidates: list[Candidate] = []
            self.is_stopped, self._n_stages, self._n_rounds, self._set_work = False, 0, 0, 0.0
            self.runs: list[Residuals] = []  # this and the next free a failed attempt's tables
            self.growths: list[Growth] = []
            with closing(self.working_sets.cycle(backend, room, self.loss, self.rng)) as self._sets:
                self.runs = next(self._sets)
                self.n_searches = len(self.outputs) * len(self.runs)
                self._pool = SearchPool(backend, self.n_threads, self.n_rows)
                plan(self)

        placement.run(attempt, self.n_rows)
        return self.candidates

    def begin(self, stage: Stage, start: Stack | None, budget: float, deadline: float) -> None:
        """Start each run afresh, or from `start`, with `budget` work to spend."""
        self.stage, self.work, self.budget, self.deadline = stage, 0.0, budget, deadline
        self._n_stages += 1
        self._judge = UserFitness(self.rate, self.loss.n_outputs) if self.rate else None
        sizes = (self.settings.max_team_size, self.settings.max_program_length)
        self.growths = [
            Growth(run, stage.max_size, stage.max_levels, *sizes, start) for run in self.runs
        ]

    def progress(self) -> float:
        now, journal = (self._n_stages, self._n_rounds), self.journal
        if self._n_rounds == len(journal.rounds) and clock() >= self.deadline:
            journal.timeouts.add(now)
        return 1.0 if self.is_stopped or now in journal.timeouts else self.work / self.budget

    def search(
        self, seats: list[tuple[Growth, Seat]], effort: Effort
    ) -> list[tuple[Growth, Seat, Members]]:
        """Search the seats side by side. Each has its own generator, so threads change nothing."""
        if self.working_sets.is_due(self._set_work, self.growths[0].size):
            self._renew()
        backend = self._pool.backend
        searches = [
            (
                growth,
                Search(backend, growth.residuals, seat, effort, self.material, spawn(self.rng)),
            )
            for growth, seat in seats
        ]
        if self._n_rounds < len(self.journal.rounds):
            findings = self.journal.rounds[self._n_rounds]
            if len(findings) != len(seats):
                raise ValueError("the checkpoint does not match this run")
        else:
            findings = self._run(searches)
            if not self.interrupt.is_set():  # or the round may be incomplete
                self.journal.rounds.append(findings)
        self._n_rounds += 1
        for finding in findings:
            work = finding.work + upkeep(self.n_rows, self.loss.n_outputs)
            self.work, self._set_work = self.work + work, self._set_work + work
        return [(*pair, f.members) for pair, f in zip(seats, findings, strict=True) if f.members]

    def report(self) -> float:
        """Record the delivered run's state with the held-out loss of all runs, and return that."""
        own, *others = (run.judge() for run in self.runs)
        verdicts = np.array([own, np.sum(others, axis=0) if others else own])
        # The worse of the two, so that a run that lags behind its siblings gets no credit.
        loss, miss = (verdicts[:, 0] / verdicts[:, 1]).max(axis=0).tolist()
        for run in self.runs:
            run.spread = self.loss.spread(loss)
        first, score = self.growths[0], 1 - miss
        cost, offsets = loss * (1 + self.stage.doubt / math.sqrt(self.n_rows)), first.offsets
        if self._judge:
            parts = zip(*(run.held_out() for run in self.runs[1:] or self.runs), strict=True)
            score = self._judge(*(np.concatenate(part, axis=-1) for part in parts))
            cost, offsets = -score, (offsets + self._judge.shift).tolist()
        state = (tuple(first.voters), tuple(offsets))
        self.candidates.append(Candidate(first.size, first.n_levels, cost, score, *state))
        record = {"stage": self.stage.name, "level": first.n_levels, "n_instructions": first.size}
        if len(self.candidates) > self._n_observed:  # a failed attempt has told the earlier ones
            self._n_observed += 1
            self.is_stopped |= self.observe(record | {"loss": cost, "score": score})
        if self.interrupt.is_set():  # a replay goes on to what the checkpoint holds
            self.is_stopped = self._n_rounds >= len(self.journal.rounds)
        return loss

    def _run(self, searches: list[tuple[Growth, Search]]) -> list[Finding]:
        findings = [Finding((), 0.0)] * len(searches)

        def work(index: int) -> None:
            growth, search = searches[index]
            if clock() < self.deadline and not self.interrupt.is_set():
                findings[index] = Finding(search.run(growth.usage, self._pool.aside), search.work)

        self._pool.run(work, len(searches))
        return findings

    def _renew(self) -> None:
        """Move the stacks to the next working set."""
        self.runs, self._set_work = next(self._sets), 0.0
        for growth, run in zip(self.growths, self.runs, strict=True):
            run.spread, growth.residuals = growth.residuals.spread, run
            run.reset(growth.voters, growth.offsets)
