"""`Shard`: one Dask worker's points, and its own evaluator. `cluster.py` drives it."""

import functools
import pickle
from typing import Any

import numpy as np

from sbbgpu.backends.backend import Array
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_setup import DeviceError
from sbbgpu.backends.devices import Work, choose_backend
from sbbgpu.backends.measures import MEASURES
from sbbgpu.backends.streamed import Streamed
from sbbgpu.backends.threads import count_threads
from sbbgpu.programs.tape import STEP, Tape
from sbbgpu.programs.trees import Trees

Handle = tuple[int, Any]  # an array's key, and an index or a slice of its rows
PackedTape = tuple[bytes, bytes, int]


def pack(tape: Tape) -> PackedTape:
    """Bytes are pickled many times faster than an array of records."""
    return tape.steps.tobytes(), tape.segments.tobytes(), tape.n_slots


def _unpack(steps: bytes, segments: bytes, n_slots: int) -> Tape:
    ends = np.frombuffer(bytearray(segments), np.int64).reshape(-1, 2)
    return Tape(np.frombuffer(bytearray(steps), STEP), ends, n_slots)


class GpuFull(DeviceError):
    """The worker whose address is the argument has run out of GPU memory."""


class Shard:
    """Arrays by key. One that has no point on this worker is None."""

    def __init__(
        self, device: str, n_threads: int, work: Work | None, streams: bool, address: str
    ) -> None:
        self._address = address
        backend = choose_backend(device, n_threads, work=work)
        self._gpu, self._streams = backend if isinstance(backend, Cuda) else None, streams
        self.backend: Any = (
            Streamed(self._gpu, count_threads(n_threads)) if self._gpu and streams else backend
        )
        self.arrays: dict[int, Array] = {}
        self._padded = functools.lru_cache(lambda n: self.backend.place(np.zeros((n, 1))).shape[1])

    def run(self, message: bytes) -> bytes:
        """Make the pickled calls in order, and return their pickled results."""
        calls = pickle.loads(message)
        return pickle.dumps([self.call(*call) for call in calls])

    def call(self, name: str, *arguments: Any) -> Any:
        try:
            return getattr(self, name)(*arguments)
        except MemoryError:
            if self._streams or not self._gpu:
                raise
            self.arrays.clear()
            raise GpuFull(self._address) from None

    def describe(self) -> tuple[int, int] | None:
        """A GPU's free bytes and the most slots that its tapes may have. None for a CPU."""
        if gpu := self._gpu:
            return 0 if self._streams else gpu.free_bytes(), gpu.hardware.max_slots
        return None

    def drop(self, key: int) -> None:
        self.arrays.pop(key, None)

    def empty(self, key: int, n_rows: int, n_points: int, dtype: type) -> None:
        shape = (n_rows, self._padded(n_points)) if n_points else None
        self.arrays[key] = shape and self.backend.empty(shape, dtype)

    def place(self, key: int, X: np.ndarray) -> None:
        self.arrays[key] = self.backend.place(X) if len(X) else None

    def take(self, table: Handle, columns: np.ndarray, key: int) -> np.ndarray:
        if (points := self.arrays[key]) is None or not len(points):
            return np.zeros((len(columns), 0), np.float32)
        taken = self.backend.take(self._get(table), columns, points)
        return self.backend.near.fetch(taken)[:, : len(points)]

    def nonzero(self, key: int, row: Handle) -> int:
        values = self._get(row)
        self.arrays[key] = points = None if values is None else self.backend.nonzero(values)
        return 0 if points is None else len(points)

    def store(self, tape: PackedTape, table: Handle, out: Handle) -> None:
        if (values := self._get(table)) is not None:
            self.backend.store(_unpack(*tape), values, self._get(out))

    def sums(self, tape: PackedTape, table: Handle, measure: int, columns: Handle) -> Any:
        if (values := self._get(table)) is None:
            return 0
        return self.backend.sums(_unpack(*tape), values, MEASURES[measure], self._get(columns))

    def new_bins(self, key: int, n_columns: int, table: Handle) -> None:
        values = self._get(table)
        self.arrays[key] = None if values is None else self.backend.new_bins(n_columns, values)

    def bin(self, bids: Handle, edges: np.ndarray, key: int, columns: np.ndarray) -> None:
        if (bins := self.arrays[key]) is not None:
            self.backend.bin(self._get(bids), edges, bins, columns)

    def nodes(self, key: int, bins: int, derivatives: Handle) -> None:
        own = self.arrays[bins]
        self.arrays[key] = None if own is None else self.backend.nodes(own, self._get(derivatives))

    def divide(self, key: int, divisions: np.ndarray) -> Any:
        if (nodes := self.arrays[key]) is None:
            return 0
        return self.backend.fetch(nodes.divide(divisions)).view(np.int64)

    def add_binned(self, trees: Trees, key: int, scores: Handle) -> None:
        if (bins := self.arrays[key]) is not None:
            self.backend.add_binned(trees, bins, self._get(scores))

    def add_trees(self, parts: list[tuple[Trees, PackedTape]], table: Handle, out: Handle) -> None:
        if (values := self._get(table)) is not None:
            unpacked = [(trees, _unpack(*tape)) for trees, tape in parts]
            self.backend.add_trees(unpacked, values, self._get(out))

    def _get(self, handle: Handle) -> Array:
        array = self.arrays[handle[0]]
        return None if array is None else array[handle[1]]
