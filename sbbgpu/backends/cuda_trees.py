"""The CUDA back end's steps on trees, each a launch or two of the kernels in trees.cu."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sbbgpu.backends import cuda_source, histograms
from sbbgpu.backends.backend import Array
from sbbgpu.backends.cuda_plan import LARGEST_TILE
from sbbgpu.backends.histograms import CUT, GAIN_GRAPH, GAIN_INPUTS, GROWN, N_BINS, Limits
from sbbgpu.backends.levelwise import grow_levelwise
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

_THREADS = 128  # of a block
_BID_VALUES = 1 << 26  # that are held at once while trees run


@functools.cache
def trees_source() -> str:
    constants = {name: getattr(histograms, name) for name in ("N_BINS", "GROUP")}
    constants |= {name: f"{getattr(histograms, name)}f" for name in ("NARROWEST", "WIDEST")}
    gain = cuda_source.scalar_function("split_gain", GAIN_GRAPH, GAIN_INPUTS)
    return cuda_source.assemble(constants, [gain], "trees.cu")


class CudaTrees:
    """The part of `Cuda` that `Backend` describes from `new_bins` on."""

    cupy: Any
    device: Any
    kernel: Any
    store: Any

    def new_bins(self, n_columns: int, table: Array) -> Array:
        with self.device():
            return self.cupy.zeros((n_columns, table.shape[1]), np.uint8)

    def bin(self, bids: Array, edges: np.ndarray, bins: Array, columns: np.ndarray) -> None:
        n_rows, length = map(np.int64, bids.shape)
        arguments = (bids, length, edges, columns.astype(np.int64), n_rows, bins, length)
        self._launch("sort_into_bins", n_rows * length, *arguments)

    def histograms(self, bins: Array, derivatives: Array, nodes: np.ndarray, count: int) -> Array:
        """Those of the `count` nodes that follow `nodes`, on the device."""
        (width, length), n_trees = bins.shape, len(derivatives) // 2
        sums = self._zero_histograms(count, width)
        points = (bins, np.int64(length), np.int32(width), derivatives, np.int64(n_trees))
        places = (np.append(nodes, np.int32(0)), np.int32(len(nodes)), np.int32(count))
        self._launch("fill_histograms", n_trees * length, *points, *places, sums)
        return sums

    def grow(self, bins: Array, derivatives: Array, limits: Sequence[Limits]) -> list[np.ndarray]:
        def find_cuts(nodes: np.ndarray, owners: Sequence[Limits]) -> np.ndarray:
            cuts = self._find_cuts(self.histograms(bins, derivatives, nodes, len(owners)), owners)
            cuts["gain"] *= np.array([own.shares for own in owners])
            best = np.zeros(len(owners), GROWN)
            best["column"] = cuts["gain"].argmax(axis=1)
            best[list(CUT.names or ())] = cuts[np.arange(len(cuts)), best["column"]]
            return best

        return grow_levelwise(find_cuts, limits)

    def add_binned(self, trees: Trees, bins: Array, scores: Array) -> None:
        self._add("add_by_bins", trees, bins, scores)

    def add_trees(self, parts: Sequence[tuple[Trees, Tape]], table: Array, scores: Array) -> None:
        n_programs = max(tape.n_jobs for _, tape in parts)
        step = max(1, _BID_VALUES // (n_programs * LARGEST_TILE)) * LARGEST_TILE
        for start in range(0, scores.shape[1], step):
            own = scores[:, start : start + step]
            with self.device():
                bids = self.cupy.empty((n_programs, own.shape[1]), np.float32)
            for trees, tape in parts:
                self.store(tape, table[:, start:], bids[: tape.n_jobs])
                self._add("add_by_bids", trees, bids, own)

    def threshold_gains(
        self, bids: Array, columns: Array, n_points: int, n_cells: int, limits: Limits
    ) -> np.ndarray:
        sums = self._zero_histograms(len(bids), n_cells)
        sizes = (np.int64(bids.shape[1]), np.int32(n_points), np.int32(n_cells))
        self._launch("fill_cells", len(bids) * _THREADS, bids, columns, *sizes, sums)
        return self._find_cuts(sums, [limits] * len(bids))["gain"].copy()

    def _zero_histograms(self, count: int, width: int) -> Array:
        with self.device():
            return self.cupy.zeros((count, width * N_BINS), np.uint64)

    def _find_cuts(self, sums: Array, owners: Sequence[Limits]) -> np.ndarray:
        """A `CUT` per histogram and column, on the host."""
        count, width = len(sums), sums.shape[1] // N_BINS
        limits = np.array([(own.ridge, own.least_curvature) for own in owners], np.float32)
        with self.device():
            cuts = self.cupy.empty((count, 3 * width), np.uint64)
            sizes = (np.int64(count), np.int32(width))
            self._launch("find_cuts", count * width, sums, *sizes, limits, cuts)
            return cuts.get().view(CUT)

    def _add(self, name: str, trees: Trees, bids: Array, scores: Array) -> None:
        splits, n_points = trees.splits, np.int64(scores.shape[1])
        teams = np.column_stack(
            [splits["program"], splits["threshold"].view(np.int32), trees.links]
        )
        roots = np.stack([trees.starts[:-1], trees.outputs], 1, dtype=np.int32)
        model = (teams.view(np.int64), roots, np.int32(len(trees)), trees.actions)
        out = (scores, np.int64(scores.strides[0] // 4), n_points)
        self._launch(name, n_points, bids, np.int64(bids.shape[1]), *model, *out)

    def _launch(self, name: str, n_threads: Any, *arguments: Any) -> None:
        """Arrays of the host are uploaded."""
        with self.device():
            uploaded = (
                self.cupy.asarray(np.ascontiguousarray(x)) if isinstance(x, np.ndarray) else x
                for x in arguments
            )
            grid = (-(-int(n_threads) // _THREADS),)
            self.kernel(name, trees_source())(grid, (_THREADS,), tuple(uploaded))
