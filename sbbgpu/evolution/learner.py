"""The default learner, which grows three kinds of stack against held-out rows.

1. team: a single level, revised under a falling price on size.
2. compact: a few levels, revised in the same way.
3. deep: a new, damped level each round, for as long as held-out rows improve.
"""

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
    plan_effort,
    plan_stages,
    total_budget,
    upkeep,
)
from sbbgpu.evolution.random import spawn, uniforms
from sbbgpu.evolution.search import Effort, Search, Seat
from sbbgpu.evolution.settings import AutoSettings
from sbbgpu.programs.stack import Members, Stack
from sbbgpu.tasks.losses import Loss
from sbbgpu.tasks.residuals import Residuals, Sheet

_DEEP_ROUNDS = 200  # what a deep stack's searches are sized for
_DEEP_PRICE, _LOWEST_PRICE = 0.3, 1.0  # nats per instruction
_THRIFT = 0.05
_LOW_RATE, _HIGH_RATE = 0.25, 0.7
_TOTAL_RATE = 12.0  # with few rounds to spend, the rates of all of them should add up to this
_DEEP_PATIENCE, _REVISING_PATIENCE = 8, 24  # rounds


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
        stages = plan_stages(self.settings, self.loss.n_outputs, start is not None)
        total = total_budget(self.n_rows, self.n_features, self.loss.n_outputs)
        for index, stage in enumerate(stages):
            now, shares_left = time.monotonic(), sum(later.share for later in stages[index:])
            self.deadline = now + (deadline - now) * stage.share / shares_left
            self.stage, self.work, self.budget = (
                stage,
                0.0,
                total * stage.share * self.settings.effort,
            )
            self.growths = [self._begin(residuals, stage, start) for residuals in self.runs]
            if stage.name == "deep":
                self._deepen()
            else:
                self._revise()
            if self.is_stopped:
                break
        return self.candidates

    def _begin(self, residuals: Residuals, stage: Stage, start: Stack | None) -> Growth:
        sizes = (self.settings.max_team_size, self.settings.max_program_length)
        return Growth(residuals, stage.max_size, stage.max_levels, *sizes, start)

    def _deepen(self) -> None:
        effort, rate = self._effort(_DEEP_ROUNDS), self.settings.learning_rate
        best, best_round, n_rounds = self._report(), 0, 0
        while self._progress() < 1 and n_rounds - best_round <= _DEEP_PATIENCE + best_round // 5:
            seats = [
                (growth, seat._replace(thrift=_THRIFT, n_recruits=2))
                for growth in self.growths
                for output in self.outputs
                if (seat := growth.new_seat(output, _DEEP_PRICE))
            ]
            if not seats:
                return
            results = self._search(seats, effort)
            rate = rate or self._choose_rate()
            for growth, seat, members in results:
                growth.add(seat, members, rate)
            n_rounds += 1
            if (loss := self._report()) < best * 0.9995 - 1e-5 * self.runs[0].spread:
                best, best_round = loss, n_rounds

    def _choose_rate(self) -> float:
        """After one round: a low rate, unless the work or the limits allow only a few more."""
        by_size = self.stage.max_size / (8 * len(self.outputs))
        n_rounds = min(self.budget / self.work, self.stage.max_levels, by_size)
        return min(max(_TOTAL_RATE / n_rounds, _LOW_RATE), _HIGH_RATE)

    def _revise(self) -> None:
        """Steer each price so that the size reaches its limit with time left to rearrange."""
        max_size = self.stage.max_size
        n_rounds = 20 + 6 * min(max_size, 10_000) // len(self.outputs)
        effort, best, n_stalled = self._effort(n_rounds), self._report(), 0
        prices = np.array([run.training_loss() for run in self.runs]) / (32 * len(self.outputs))
        for done in range(n_rounds):
            progress = max(self._progress(), done / n_rounds)
            if progress >= 1 or n_stalled > _REVISING_PATIENCE:
                return
            prices = np.maximum(prices, _LOWEST_PRICE)
            seats = [
                (growth, seat)
                for growth, price in zip(self.growths, prices.tolist(), strict=True)
                for output in self.outputs
                if (seat := growth.random_seat(self.rng, output, price))
            ]
            for growth, seat, members in self._search(seats, effort):
                growth.revise(seat, members)
            goal = max_size * min(1.0, 0.1 + 1.3 * progress)
            filled = np.array([growth.size + 1 for growth in self.growths]) / goal
            prices *= np.where(filled >= 1, 1.1, np.where(filled < 0.75, 0.7, 0.9))
            loss = self._report()
            n_stalled = (
                0 if loss < best * 0.999 - 1e-7 else n_stalled + (prices[0] <= _LOWEST_PRICE)
            )
            best = min(best, loss)

    def _effort(self, n_rounds: int) -> Effort:
        return plan_effort(self.settings, self.n_rows, self.budget / (n_rounds * self.n_searches))

    def _progress(self) -> float:
        is_over = self.is_stopped or time.monotonic() >= self.deadline
        return 1.0 if is_over else self.work / self.budget

    def _search(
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

    def _report(self) -> float:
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
