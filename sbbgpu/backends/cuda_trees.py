"""The CUDA back end's steps on trees, each a launch or two of the kernels in trees.cu."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sbbgpu.backends import cuda_source, histograms
from sbbgpu.backends.backend import Array
from sbbgpu.backends.cuda_device import CudaDevice
from sbbgpu.backends.cuda_plan import CHUNK, LARGEST_TILE, WARP, plan_chunks
from sbbgpu.backends.histograms import GAIN_GRAPH, GAIN_INPUTS, GROWN, N_BINS, Limits
from sbbgpu.backends.levelwise import grow_levelwise
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

_THREADS, _FILL_THREADS = 256, 512  # of a block
_BID_VALUES = 1 << 26  # that are held at once while trees run


@functools.cache
def trees_source() -> str:
    constants = {name: getattr(histograms, name) for name in ("N_BINS", "GROUP")}
    constants |= {name: f"{getattr(histograms, name)}f" for name in ("NARROWEST", "WIDEST")}
    gain = cuda_source.scalar_function("split_gain", GAIN_GRAPH, GAIN_INPUTS)
    return cuda_source.assemble(
        constants | {"RUN": CHUNK // _THREADS, "CHUNK": CHUNK}, [gain], "trees.cu"
    )


class CudaNodes:
    """`Nodes` on a GPU. Each depth moves the points from one of two lists to the other."""

    def __init__(self, gpu: CudaDevice, bins: Array, derivatives: Array) -> None:
        self._gpu, (self._length, self._width) = gpu, bins.shape
        self._rows = (bins, self._width, derivatives, self._length)
        self._lists = [gpu.empty((len(derivatives) // 2, len(bins)), np.int32) for _ in range(2)]
        self._plan, self._counts = np.zeros(0, np.int32), None
        self.plan: Array = None  # the latest, on the device

    def divide(self, divisions: np.ndarray) -> Array:
        gpu, source, count = self._gpu, trees_source(), len(divisions)
        with gpu.device():
            counts = self._plan if self._counts is None else self._counts.get()
            self._plan, n_chunks = plan_chunks(divisions, self._plan, counts, self._length)
            self.plan, self._lists = gpu.upload(self._plan), self._lists[::-1]
            self._counts = self.plan[-2 * count :]
            sums = gpu.cupy.zeros((count, self._width * N_BINS), np.uint64)
            if n_chunks:
                both = (*self._rows, self.plan, count, self._counts, self._lists[0])
                shape, shared = (n_chunks, _THREADS), 8 * self._width * N_BINS
                gpu.launch("divide_points", source, *shape, *both, self._lists[1], shared=12)
                shape = (n_chunks, _FILL_THREADS)
                gpu.launch("fill_histograms", source, *shape, *both, sums, shared=shared)
            return sums


class CudaTrees(CudaDevice):
    """The part of `Cuda` that `Backend` describes from `new_bins` on. Bins lie point by point."""

    store: Any

    def new_bins(self, n_columns: int, table: Array) -> Array:
        with self.device():
            return self.cupy.zeros((table.shape[1], n_columns), np.uint8)

    def bin(self, bids: Array, edges: np.ndarray, bins: Array, columns: np.ndarray) -> None:
        with self.device():
            rows = self.upload(np.column_stack([edges, columns.astype(np.float32)]))
            self._per_point("sort_into_bins", len(bins), bids, rows, len(bids), bins, bins.shape[1])

    def nodes(self, bins: Array, derivatives: Array) -> CudaNodes:
        return CudaNodes(self, bins, derivatives)

    def grow(self, bins: Array, derivatives: Array, limits: Sequence[Limits]) -> list[np.ndarray]:
        nodes, width, cupy = self.nodes(bins, derivatives), bins.shape[1], self.cupy
        rows = np.empty((len(limits), 2 + width), np.float32)
        for row, own in zip(rows, limits, strict=True):
            row[0], row[1], row[2:] = own.ridge, own.least_curvature, own.shares
        earlier: Array = None

        def find_cuts(divisions: np.ndarray) -> np.ndarray:
            nonlocal earlier
            filled, count = nodes.divide(divisions), 2 * len(divisions)
            sums = cupy.empty((count, width * N_BINS), np.uint64)
            cuts = cupy.empty(count * GROWN.itemsize // 8, np.uint64)
            inputs = (nodes.plan, filled, filled if earlier is None else earlier, width, bounds)
            shape = (count, -(-width // WARP) * WARP)
            self.launch("find_cuts", trees_source(), *shape, *inputs, sums, cuts, shared=4 * width)
            earlier = sums
            return cuts.get().view(GROWN)

        with self.device():
            bounds = self.upload(rows)
            return grow_levelwise(find_cuts, limits)

    def add_binned(self, trees: Trees, bins: Array, scores: Array) -> None:
        self._add("add_by_bins", trees, bins, scores)

    def add_trees(self, parts: Sequence[tuple[Trees, Tape]], table: Array, scores: Array) -> None:
        n_programs = max(tape.n_jobs for _, tape in parts)
        step = max(1, _BID_VALUES // (n_programs * LARGEST_TILE)) * LARGEST_TILE
        for start in range(0, scores.shape[1], step):
            own = scores[:, start : start + step]
            bids = self.empty((n_programs, own.shape[1]), np.float32)
            for trees, tape in parts:
                self.store(tape, table[:, start:], bids[: tape.n_jobs])
                self._add("add_by_bids", trees, bids, own)

    def threshold_gains(
        self, bids: Array, columns: Array, n_points: int, n_cells: int, limits: Limits
    ) -> np.ndarray:
        with self.device():
            gains = self.cupy.empty((len(bids), n_cells), np.float32)
            bounds = (np.float32(limits.ridge), np.float32(limits.least_curvature))
            arguments = (bids, columns, bids.shape[1], n_points, n_cells, *bounds, gains)
            shared = 8 * (n_cells * N_BINS + _THREADS // WARP)
            self.launch(
                "cell_gains", trees_source(), len(bids), _THREADS, *arguments, shared=shared
            )
            return gains.get()

    def _add(self, name: str, trees: Trees, bids: Array, scores: Array) -> None:
        with self.device():
            model = (self.upload(trees.packed), len(trees.splits), len(trees))
            out = (scores, scores.strides[0] // 4)
            self._per_point(name, scores.shape[1], bids, bids.shape[1], *model, *out)

    def _per_point(self, name: str, n_points: int, *arguments: Any) -> None:
        self.launch(name, trees_source(), -(-n_points // _THREADS), _THREADS, *arguments, n_points)
