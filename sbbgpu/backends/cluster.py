"""The Dask back end: each table's points are spread over the workers, and stay there."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np

from sbbgpu.backends.backend import Backend
from sbbgpu.backends.cpu import Cpu, zero_table
from sbbgpu.backends.cuda_plan import Tuning, lower_within
from sbbgpu.backends.devices import Work
from sbbgpu.backends.histograms import Limits
from sbbgpu.backends.levelwise import grow_from_histograms
from sbbgpu.backends.measures import MEASURES, Measure
from sbbgpu.backends.shard import GpuFull, Handle, pack
from sbbgpu.backends.workers import WorkerLost, Workers
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

_MAX_LOSSES = 20


def run_on_cluster(
    attempt: Callable[[Backend, int], None],
    client: Any,
    device: str,
    n_jobs: int | None,
    work: Work | None,
) -> None:
    """Call `attempt(backend, room)`, and again on the workers of the day whenever one fails."""
    streaming: set[str] = set()
    for n_losses in itertools.count(1):
        try:
            with closing(Workers(client, device, n_jobs, work, streaming)) as workers:
                cluster = Cluster(workers)
                return attempt(cluster, cluster.room)
        except GpuFull as error:
            streaming.add(str(error))
            warnings.warn(
                f"the rows of {error} do not fit on its GPU, so they are streamed", stacklevel=2
            )
        except WorkerLost as error:
            if n_losses - len(streaming) == _MAX_LOSSES:
                raise
            warnings.warn(f"{error}; the fit goes on with the others", stacklevel=2)


class _Points(int):
    """A number of points that knows each worker's share, so that a shape is a whole layout."""

    counts: list[int]

    @classmethod
    def of(cls, counts: Any) -> _Points:
        points = cls(sum(counts))
        points.counts = list(map(int, counts))
        return points

    @property
    def ends(self) -> np.ndarray:
        return np.cumsum([0, *self.counts])


class _Key:
    """The name of an array on the workers. They drop the array when this is collected."""

    def __init__(self, workers: Workers, number: int) -> None:
        self.number = number
        weakref.finalize(self, workers.tell, [("drop", number)] * len(workers))


@dataclass(frozen=True, eq=False)
class _Spread:
    """A table or some of its rows, or with `rows=None` a list of a table's points."""

    key: _Key
    points: _Points
    rows: range | int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), self.points) if isinstance(self.rows, range) else (self.points,)

    @property
    def handle(self) -> Handle:
        rows = self.rows
        index = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self.key.number, slice(None) if index is None else index

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> _Spread:
        assert isinstance(self.rows, range)
        return replace(self, rows=self.rows[index])


class Cluster:
    """The `Backend` for Dask workers. Tapes travel to them, and integer sums come back."""

    name = "dask"

    def __init__(self, workers: Workers) -> None:
        self.workers, self.near, self._numbers = workers, Cpu(), itertools.count()
        gpus = workers.ask("describe")
        self._slots = [gpu[1] for gpu in gpus if gpu]
        rooms = (
            gpu[0] if gpu else memory for gpu, memory in zip(gpus, workers.memory, strict=True)
        )
        self.room = len(workers) * min(rooms)

    def empty(self, shape: tuple[int, int], dtype: type) -> _Spread:
        table = self._table(*shape)
        calls = [("empty", table.key.number, shape[0], n, dtype) for n in table.points.counts]
        self.workers.tell(calls)
        return table

    def place(self, X: Any) -> _Spread:
        """`X` may be a Dask array, which then goes from worker to worker."""
        table = self._table(X.shape[1], X.shape[0])
        parts = [X[start:stop] for start, stop in itertools.pairwise(table.points.ends.tolist())]
        if dask.is_dask_collection(X):
            self.workers.place(table.key.number, parts)
        else:
            self.workers.tell([("place", table.key.number, part) for part in parts])
        return table

    def take(self, table: _Spread, columns: np.ndarray, points: _Spread) -> np.ndarray:
        parts = self.workers.ask("take", table.handle, columns, points.key.number)
        taken = zero_table(len(columns), len(points))
        for part, (start, stop) in zip(parts, itertools.pairwise(points.points.ends), strict=True):
            taken[:, start:stop] = part
        return taken

    def nonzero(self, row: _Spread) -> _Spread:
        key = _Key(self.workers, next(self._numbers))
        return _Spread(key, _Points.of(self.workers.ask("nonzero", key.number, row.handle)))

    def lower(self, jobs: Jobs) -> Tape:
        if not self._slots:
            return self.near.lower(jobs)
        return lower_within(jobs, Tuning(), min(self._slots))  # a CPU runs a GPU's tape too

    def store(self, tape: Tape, table: _Spread, out: _Spread) -> None:
        self._tell("store", pack(tape), table.handle, out.handle)

    def sums(self, tape: Tape, table: _Spread, measure: Measure, columns: _Spread) -> np.ndarray:
        call = ("sums", pack(tape), table.handle, MEASURES.index(measure), columns.handle)
        return np.asarray(sum(self.workers.ask(*call)))

    def new_bins(self, n_columns: int, table: _Spread) -> _Key:
        key = _Key(self.workers, next(self._numbers))
        self._tell("new_bins", key.number, n_columns, table.handle)
        return key

    def bin(self, bids: _Spread, edges: np.ndarray, bins: _Key, columns: np.ndarray) -> None:
        self._tell("bin", bids.handle, edges, bins.number, columns)

    def grow(self, bins: _Key, derivatives: _Spread, limits: Sequence[Limits]) -> list[np.ndarray]:
        key = _Key(self.workers, next(self._numbers))
        self._tell("nodes", key.number, bins.number, derivatives.handle)

        def divide(divisions: np.ndarray) -> np.ndarray:
            return np.asarray(sum(self.workers.ask("divide", key.number, divisions)))

        return grow_from_histograms(divide, limits)

    def add_binned(self, trees: Trees, bins: _Key, scores: _Spread) -> None:
        self._tell("add_binned", trees, bins.number, scores.handle)

    def add_trees(
        self, parts: Sequence[tuple[Trees, Tape]], table: _Spread, scores: _Spread
    ) -> None:
        packed = [(trees, pack(tape)) for trees, tape in parts]
        self._tell("add_trees", packed, table.handle, scores.handle)

    def _tell(self, *call: Any) -> None:
        self.workers.tell([call] * len(self.workers))

    def _table(self, n_rows: int, n_points: int) -> _Spread:
        if not isinstance(n_points, _Points):
            n_workers = len(self.workers)
            n_points = _Points.of(np.diff(np.arange(n_workers + 1) * n_points // n_workers))
        return _Spread(_Key(self.workers, next(self._numbers)), n_points, range(n_rows))
