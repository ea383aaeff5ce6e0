"""`Model`: evolved programs together with the features that they read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu, zero_table
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.streamed import Streamed
from sbbgpu.backends.threads import run_all
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.teams import Teams, as_indices
from sbbgpu.tables.features import Features

_TILE, _BLOCK_VALUES = 1024, 1 << 17  # on the CPU, a block's features stay in the cache
_GPU_VALUES = 1 << 26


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
    form: Stack | Hierarchy

    @cached_property
    def _compact(self) -> tuple[Features, Programs]:
        """Only the features in use, and the programs to run, renumbered to match."""
        programs = self.form.scorers if isinstance(self.form, Stack) else self.form.programs
        used = programs.features
        return self.features[used if len(used) else np.arange(1)], compact(programs)

    @cached_property
    def _jobs(self) -> Jobs:
        form, code = self.form, self._compact[1].code
        if isinstance(form, Stack):
            return Jobs.bids(code)
        teams = Teams.of(form.teams, len(code))
        actions = teams.check_actions(form.actions, len(code))[teams.members]
        roots = as_indices(form.roots, "roots", 0, len(teams))
        return Jobs(code, ~roots, teams.members, teams.starts, actions)

    @cached_property
    def _tapes(self) -> dict[str, Tape]:
        """By device."""
        return {}

    def run(self, X: Any, device: str, n_jobs: int | None) -> np.ndarray:
        """Scores (outputs, rows) or choices (1, rows), from the result of `Columns.to_numbers`."""
        features, n_rows = self._compact[0], X.shape[0]
        backend = choose_backend(device, 1 if n_rows == 1 and n_jobs is None else n_jobs, X)
        if backend.name not in self._tapes:
            self._tapes[backend.name] = backend.lower(self._jobs)
        tape = self._tapes[backend.name]
        out = np.empty(
            (tape.n_jobs, n_rows), np.float32 if isinstance(self.form, Stack) else np.int32
        )
        runner: Backend
        if isinstance(backend, Cuda):
            step, runner, n_threads = max(1, _GPU_VALUES // len(features)), Streamed(backend), 1
        else:
            step = max(1, _BLOCK_VALUES // len(features) // _TILE) * _TILE
            n_threads = cast(Cpu, backend).n_threads
            runner = backend if n_rows <= step else Cpu(1)

        def work(start: int) -> None:
            block = X[start : start + step] if n_rows > step else X
            table = zero_table(len(features), block.shape[0])
            features.fill(block, table)
            runner.store(tape, table, out[:, start : start + step])

        if n_rows <= step:
            work(0)
        else:
            run_all(work, range(0, n_rows, step), n_threads)
        return out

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
