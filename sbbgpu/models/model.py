"""`Model`: evolved programs together with the features that they read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from sbbgpu.backends.backend import LocalBackend
from sbbgpu.backends.devices import choose_backend
from sbbgpu.models.one_row import RowProgram
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.tape import Tape
from sbbgpu.tables.features import Features

Form = Stack | Hierarchy

_FEW_ROWS = 8  # up to here, running each row alone is quicker than the CPU's vectors


def compact(programs: Programs) -> Programs:
    """The same programs, for a table of only the features that they read."""
    code = programs.code.copy()
    reads = code["mode"] == FEATURE
    code["source"][reads] = programs.features.searchsorted(code["source"][reads])
    return Programs(code)


@dataclass(frozen=True, eq=False)
class Model:
    """A stack gives a score per output; a hierarchy with one root chooses a class."""

    features: Features
    form: Form

    @property
    def _programs(self) -> Programs:
        return self.form.scorers if isinstance(self.form, Stack) else self.form.programs

    @cached_property
    def used_features(self) -> Features:
        """Only those that the programs read, but at least one."""
        used = self._programs.features
        return self.features[used if len(used) else np.arange(1)]

    @cached_property
    def used_columns(self) -> set[int]:
        return set(self.used_features.specs["column"].tolist())

    @cached_property
    def jobs(self) -> Jobs:
        """What to compute from a table of the `used_features`."""
        form, code = self.form, compact(self._programs).code
        if isinstance(form, Stack):
            return Jobs.bids(code)
        return Jobs.choices(code, form.teams, form.actions, form.roots)

    @cached_property
    def _tapes(self) -> dict[str, Tape]:
        """By device."""
        return {}

    @cached_property
    def _row_program(self) -> RowProgram:
        return RowProgram.of(self.jobs, len(self.used_features))

    def run(self, X: Any, device: str, n_jobs: int | None) -> np.ndarray:
        """Scores (outputs, rows) or choices (1, rows), from the result of `Columns.to_numbers`."""
        features, n_rows, is_stack = self.used_features, X.shape[0], isinstance(self.form, Stack)
        if is_stack and n_rows <= _FEW_ROWS and device in ("auto", "cpu"):
            return self._row_program.run(features.compute(X).T)
        backend = cast(LocalBackend, choose_backend(device, n_jobs, X))
        if backend.name not in self._tapes:
            self._tapes[backend.name] = backend.lower(self.jobs)
        tape = self._tapes[backend.name]
        out = np.empty((tape.n_jobs, n_rows), np.float32 if is_stack else np.int32)
        backend.store_blocks(tape, len(features), partial(features.fill, X), out)
        return out

    def __reduce__(self) -> tuple:
        return Model, (self.features, self.form)  # without what is cached

    def importances(self, n_columns: int) -> np.ndarray:
        """Each column's share of the teams' gains; in a hierarchy, of the instructions' reads."""
        form = self.form
        code = form.programs.code[form.teams.members]
        reads = (code["op"] != 0) & (code["mode"] == FEATURE)
        teams = np.repeat(np.arange(len(form.teams)), form.teams.sizes)[reads.nonzero()[0]]
        credit = form.gains[teams] / np.bincount(teams)[teams] if isinstance(form, Stack) else None
        totals = np.bincount(
            self.features.specs["column"][code["source"][reads]], credit, n_columns
        )
        return totals / (totals.sum() or 1)
