"""`Model`: evolved programs together with the features that they read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from sbbgpu.backends.backend import Compute, LocalBackend, is_on_gpu
from sbbgpu.backends.devices import Work, choose_backend
from sbbgpu.backends.scoring import Scorer
from sbbgpu.models.one_row import RowScorer
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.features import Features

Form = Stack | Hierarchy

_FEW_ROWS = 8  # up to here, running each row alone is quicker than the CPU's vectors


@dataclass(frozen=True, eq=False)
class Model:
    """A stack gives a score per output; a hierarchy with one root chooses a class."""

    features: Features
    form: Form

    @property
    def n_instructions(self) -> int:
        """Those of the form, and one for each rate that it can read."""
        return self.form.n_instructions + int(self.features.table_sizes[self.form.features].sum())

    @cached_property
    def used_features(self) -> Features:
        """Only those that the programs read, but at least one."""
        used = self.form.features
        return self.features[used if len(used) else np.arange(1)]

    @cached_property
    def used_columns(self) -> set[int]:
        return set(self.used_features.specs["column"].tolist())

    @cached_property
    def compact_form(self) -> Form:
        """The form, for a table of the `used_features`."""
        return self.form.compact(self.form.features)

    @cached_property
    def jobs(self) -> Jobs:
        """What to compute from that table, apart from a stack's trees."""
        form = self.compact_form
        if isinstance(form, Stack):
            return Jobs.bids(form.scorers)
        return Jobs.choices(form.programs.code, form.teams, form.actions, form.roots)

    @cached_property
    def _n_steps(self) -> float:
        """About what a row costs, in instructions. A tree's teams and actions cost little."""
        trees = self.form.trees if isinstance(self.form, Stack) else None
        return self.form.n_instructions - (1.5 * len(trees.splits) if trees else 0)

    @cached_property
    def _lowered(self) -> dict[str, Compute]:
        """By device."""
        return {}

    @cached_property
    def _row_scorer(self) -> RowScorer:
        return RowScorer(cast(Stack, self.compact_form), len(self.used_features))

    def run(self, X: Any, device: str, n_jobs: int | None) -> np.ndarray:
        """Scores (outputs, rows) or choices (1, rows), from the result of `Columns.to_numbers`."""
        features, n_rows, is_stack = self.used_features, X.shape[0], isinstance(self.form, Stack)
        if is_stack and n_rows <= _FEW_ROWS and device in ("auto", "cpu") and not is_on_gpu(X):
            return self._row_scorer.run(features.compute(X).T)
        work = Work.of_calls(
            1, n_rows * self._n_steps, n_rows * (len(features) + len(self.jobs.roots))
        )
        backend = cast(LocalBackend, choose_backend(device, n_jobs, X, work))
        if backend.name not in self._lowered:
            self._lowered[backend.name] = self._lower(backend)
        out = np.empty((len(self.jobs.roots), n_rows), np.float32 if is_stack else np.int32)
        compute, fill = self._lowered[backend.name], partial(features.fill, X)
        backend.store_blocks(compute, len(features), fill, out)
        return out

    def _lower(self, backend: LocalBackend) -> Compute:
        if isinstance(self.compact_form, Stack):
            return Scorer(backend, self.compact_form)
        tape = backend.lower(self.jobs)
        return lambda runner, table, out: runner.store(tape, table, out)

    def __reduce__(self) -> tuple:
        return Model, (self.features, self.form)  # without what is cached

    def importances(self, n_columns: int) -> np.ndarray:
        """Each column's share of the teams' gains; in a hierarchy, of the instructions' reads."""
        form, column_of = self.form, self.features.specs["column"]

        def share_out(code: np.ndarray, owners: np.ndarray, gains: Any) -> np.ndarray:
            """Each row of `code` has an owner, whose gain is divided among all its reads."""
            reads = (code["op"] != 0) & (code["mode"] == FEATURE)
            owners = owners[reads.nonzero()[0]]
            credit = None if gains is None else gains[owners] / np.bincount(owners)[owners]
            return np.bincount(column_of[code["source"][reads]], credit, n_columns)

        teams = np.repeat(np.arange(len(form.teams)), form.teams.sizes)
        gains = form.gains if isinstance(form, Stack) else None
        totals = share_out(form.programs.code[form.teams.members], teams, gains)
        if isinstance(form, Stack) and (trees := form.trees):
            gains = np.bincount(trees.splits["program"], trees.splits["gain"])
            totals = totals + share_out(trees.programs.code, np.arange(len(gains)), gains)
        return totals / (totals.sum() or 1)
