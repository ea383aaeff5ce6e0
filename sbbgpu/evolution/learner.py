"""The default learner: three kinds of stack, grown against held-out rows, and their front.

1. A single team per output, revised under a falling price on size.
2. A compact stack, revised in the same way.
3. A deep stack, which adds a level of damped teams for as long as held-out rows improve.
"""

import math
import time

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.threads import count_threads, run_all
from sbbgpu.evolution.front import Candidate
from sbbgpu.evolution.growth import Growth
from sbbgpu.evolution.loop import Observer
from sbbgpu.evolution.random import spawn, uniforms
from sbbgpu.evolution.search import CALL_COST, Effort, Search, Seat
from sbbgpu.evolution.settings import AutoSettings
from sbbgpu.programs.stack import Stack
from sbbgpu.tasks.losses import Loss
from sbbgpu.tasks.residuals import Residuals, Sheet

from sbbgpu.evolution.search import K


def hold_out(rng: np.ndarray, targets: np.ndarray, loss: Loss) -> list[np.ndarray]:
    """Masks of held-out rows, one per run. The first run's stack is the one delivered.

    Where it is affordable that run trains on every row, and its siblings vouch for it.
    """
    n_rows, keys = len(targets), uniforms(rng, len(targets))
    ranks = np.empty(n_rows, np.int64)
    ranks[np.lexsort((keys, targets))] = np.arange(n_rows)
    small = n_rows * max(2, loss.n_outputs) <= K.get("twin", 30_000)
    period = 5 if small else max(10, n_rows // 50_000)
    n_folds = 3 if n_rows <= 1000 else 2 if n_rows <= 2500 else 1
    spare = np.full(n_rows, n_rows >= 2 * period)
    if loss.n_outputs > 1:
        spare &= np.bincount(targets)[targets] >= 5  # a rarer class needs every row it has
    masks = [spare & (ranks % period == fold) for fold in range(n_folds)]
    masks = [mask for mask in masks if mask.any()]
    return [np.zeros(n_rows, bool), *masks] if small or not masks else masks


class Learner:
    """One fit of float32 features `X` to `targets`, with positive `weights`."""

    def __init__(
        self,
        X: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        loss: Loss,
        options: AutoSettings,
        rng: np.ndarray,
        device: str,
        n_jobs: int | None,
    ) -> None:
        self.options, self.rng, self.loss = options, rng, loss
        self.n_rows, self.n_features = X.shape
        self.n_threads = count_threads(n_jobs)
        backend = choose_backend(device, self.n_threads, X)
        self.device = backend.name
        sheet, features, noise = Sheet(backend, loss), backend.place(X), uniforms(rng, len(X))
        self.runs = [
            Residuals(sheet, features, targets, weights, mask, noise)
            for mask in hold_out(rng, targets, loss)
        ]
        # Two seats at least, so that there is always work for a second core.
        self.outputs = list(range(loss.n_outputs)) * (1 if loss.n_outputs > 1 else 2)
        n_searches = len(self.outputs) * len(self.runs)
        self.search_backend = choose_backend(device, max(1, self.n_threads // n_searches), X)
        self.candidates: list[Candidate] = []
        self.work = 0

    def fit(self, start: Stack | None, deadline: float, observe: Observer) -> list[Candidate]:
        """Every state that the delivered run went through. With `start`, only deepen that stack."""
        self.observe, self.stopped = observe, False
        cap, levels = self.options.max_instructions, self.options.levels
        compact = min(cap, max(256, 16 * self.loss.n_outputs))
        if start is not None:
            shares = {"deep": 1.0}
        elif levels == 1:
            shares = {"team": 1.0}
        elif cap <= 2 * compact:
            shares = {"team": 0.2, "compact": 0.65, "deep": 0.15}
            compact = cap
        else:
            shares = {"team": 0.05, "compact": 0.1, "deep": 0.85}
        shares = K.get("shares", shares)
        left = 1.0
        for kind, share in shares.items():
            now = time.monotonic()
            self.deadline = now + (deadline - now) * min(1.0, share / left)
            self.budget = (self._total_budget() - self.work) * share / left
            self.started_at = self.work
            left -= share
            if kind == "deep":
                self._deepen(start)
            else:
                self._revise(kind, compact, 1 if kind == "team" else levels)
        return self.candidates

    def _total_budget(self) -> float:
        """The work allowed, in steps times points. It grows with the rows and, slowly, the width."""
        rows = self.n_rows * math.sqrt(max(1.0, self.n_features / 32))
        seconds = (
            min(max(1.2, (rows - 700) / 250), 20.0)
            if self.n_rows > 1000 or self.n_features > 100
            else 1.2
        )
        return self.options.effort * max(seconds, self.n_rows / 5000) * K.get("speed", 8e9)

    def _effort(self, n_rounds: int) -> Effort:
        """The largest search of which the budget pays for `n_rounds` rounds, within bounds."""
        options = self.options
        n_points = options.n_points or min(max(K.get("S", 4096), self.n_rows // 32), 1 << 18)
        cost = 7 * (min(n_points, self.n_rows) * 0.7 + 700)
        n_programs = self.budget / (n_rounds * len(self.outputs) * len(self.runs) * cost)
        n_programs = min(max(n_programs, 384), K.get("maxprog", 32768) * self.options.effort)
        n_generations = max(6, int(math.sqrt(n_programs / 6)))
        n_children = max(32, int(n_programs / n_generations))
        return Effort(
            n_points, options.n_teams or n_children, options.n_generations or n_generations
        )

    def _progress(self) -> float:
        if self.stopped or time.monotonic() >= self.deadline or self.budget <= 0:
            return 1.0
        return (self.work - self.started_at) / self.budget

    def _start(self, max_size: int, max_levels: int, start: Stack | None) -> list[Growth]:
        limits = (max_levels, self.options.max_team_size, self.options.max_program_length)
        state = None if start is None else (list(start), start.offsets.tolist())
        return [Growth(residuals, max_size, *limits, state) for residuals in self.runs]

    def _deepen(self, start: Stack | None) -> None:
        growths = self._start(self.options.max_instructions, self.options.levels, start)
        effort = self._effort(K.get("rounds", 100))
        best, best_round, n_rounds = self._report("deep", growths), 0, 0
        while self._progress() < 1 and n_rounds - best_round <= K.get("pat", 6) + best_round // 5:
            seats = [
                (g, g.new_seat(o, K.get("price", 0.3), K.get("thrift", 0.05)))
                for g in growths
                for o in self.outputs
            ]
            for growth, seat, program in self._search(seats, effort):
                growth.add(seat, program, self.options.learning_rate)
            n_rounds += 1
            if (loss := self._report("deep", growths)) < best * 0.9995 - 1e-5:
                best, best_round = loss, n_rounds

    def _revise(self, kind: str, max_size: int, max_levels: int) -> None:
        """Steer the price so that the size reaches `max_size` with time left to rearrange."""
        growths = self._start(max_size, max_levels, None)
        n_rounds = 20 + K.get("rr", 2) * max_size // len(self.outputs)
        effort = self._effort(n_rounds)
        best, n_stalled = self._report(kind, growths), 0
        prices = [g.residuals.training_loss() / (32 * len(self.outputs)) for g in growths]
        floor = K.get("floor", 1.0)
        for done in range(n_rounds):
            progress = max(self._progress(), done / n_rounds)
            if progress >= 1 or n_stalled > 16:
                break
            seats = [
                (growth, growth.random_seat(self.rng, output, max(price, floor)))
                for growth, price in zip(growths, prices, strict=True)
                for output in self.outputs
            ]
            for growth, seat, program in self._search(seats, effort):
                growth.revise(seat, program)
            goal = max_size * min(1.0, 0.1 + 1.3 * progress) - 1
            prices = [
                max(
                    floor,
                    price
                    * (1.1 if growth.size >= goal else 0.7 if growth.size < goal * 0.75 else 0.9),
                )
                for growth, price in zip(growths, prices, strict=True)
            ]
            loss = self._report(kind, growths)
            n_stalled = 0 if loss < best * 0.999 else n_stalled + (prices[0] <= floor)
            best = min(best, loss)

    def _search(
        self, seats: list[tuple[Growth, Seat | None]], effort: Effort
    ) -> list[tuple[Growth, Seat, np.ndarray]]:
        """Search the seats side by side. Each has its own generator, so threads change nothing."""
        searches = [
            (growth, Search(self.search_backend, growth.residuals, seat, effort, spawn(self.rng)))
            for growth, seat in seats
            if seat is not None
        ]
        found: dict[Search, np.ndarray | None] = {}

        def work(task: tuple[Growth, Search]) -> None:
            if time.monotonic() < self.deadline:
                found[task[1]] = task[1].run(task[0].usage)

        run_all(work, searches, self.n_threads)
        upkeep = self.n_rows * (60 + 8 * self.loss.n_outputs) + 30 * CALL_COST
        self.work += sum(search.work + upkeep for _, search in searches)
        return [(g, s.seat, program) for g, s in searches if (program := found.get(s)) is not None]

    def _report(self, kind: str, growths: list[Growth]) -> float:
        """Record the delivered run's state with the held-out loss of all runs, and return that."""
        totals = np.sum([run.judge() for run in self.runs[1:] or self.runs], axis=0)
        loss, miss = (totals[:2] / max(totals[2], 1e-20)).tolist()
        for run in self.runs:
            run.spread = self.loss.spread(loss)
        own = growths[0]
        state = (tuple(own.voters), tuple(own.offsets))
        candidate = Candidate(own.size, own.n_levels, loss, 1 - miss, *state)
        self.candidates.append(candidate)
        record = {"stage": kind, "level": own.n_levels, "n_instructions": own.size}
        self.stopped |= self.observe(record | {"loss": loss, "score": 1 - miss})
        return loss
