"""`Model`: evolved programs together with the features that they read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sbbgpu.backends.evaluator import Evaluator
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.tables.features import Features

_CHUNK_VALUES = 1 << 24


@dataclass(frozen=True, eq=False)
class Model:
    """A stack gives a score per output; a hierarchy with one root chooses a class."""

    features: Features
    form: Stack | Hierarchy

    @cached_property
    def _compact(self) -> tuple[Features, Programs]:
        """Only the features in use, and the programs to run, renumbered to match."""
        programs = self.form.scorers if isinstance(self.form, Stack) else self.form.programs
        used, code = programs.features, programs.code.copy()
        reads = code["mode"] == FEATURE
        code["source"][reads] = used.searchsorted(code["source"][reads])
        return self.features[used if len(used) else np.arange(1)], Programs(code)

    def run(self, X: Any, device: str, n_jobs: int | None) -> np.ndarray:
        """Scores (outputs, rows) or choices (1, rows), from the result of `Columns.to_numbers`."""
        form, (features, programs) = self.form, self._compact
        step = max(1, _CHUNK_VALUES // len(features))
        parts = []
        for start in range(0, X.shape[0], step):
            evaluator = Evaluator(features.compute(X[start : start + step]), device, n_jobs)
            if isinstance(form, Stack):
                parts.append(evaluator.bids(programs))
            else:
                parts.append(
                    evaluator.choices(programs, form.teams, form.actions, roots=form.roots)
                )
        return np.concatenate(parts, axis=1)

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
