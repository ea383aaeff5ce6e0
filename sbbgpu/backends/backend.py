"""The contract between `Evaluator` and a device."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from sbbgpu.backends.histograms import Limits
from sbbgpu.backends.measures import Measure, Outcome
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.trees import Trees

Array = Any  # a NumPy array on the CPU, a CuPy array on CUDA
Bins = Any  # a byte per column and point, laid out as the device likes
Fill = Callable[[range, np.ndarray], None]  # writes some points to a new table on the device


class Backend(Protocol):
    """A device. It holds no data, and several threads may use it at once."""

    name: str  # "cpu" or "cuda:N"

    @property
    def near(self) -> "LocalBackend":
        """Where searches run, whose steps are many and small: here, unless that is far away."""

    def empty(self, shape: tuple[int, int], dtype: type) -> Array:
        """Allocate an array on the device."""

    def place(self, X: Any) -> Array:
        """Copy a numeric (points, columns) array, from the host or this device, into a table.

        A table is a C-ordered float32 device array with a row per column. Its values are clean,
        and its rows are padded with zeros to a length that the device chooses from the number of
        points alone. Raises `not_finite` for a value that is not a finite float32.
        """

    def take(self, table: Array, columns: np.ndarray, points: Array) -> Array:
        """A new table on `near`, of some columns at some points, perhaps listed by `nonzero`."""

    def nonzero(self, row: Array) -> Array:
        """The positions, in ascending order and on the device, where a table's row is not 0."""

    def lower(self, jobs: Jobs) -> Tape:
        """Build the tape that suits this device."""

    def store(self, tape: Tape, table: Array, out: Array) -> None:
        """Write each job's value at each point to `out`, of shape (jobs, points).

        `out` is float32, or int32 for choices. It lies on the host or on this device, and each of
        its rows is contiguous.
        """

    def sums(self, tape: Tape, table: Array, measure: Measure, columns: Array) -> np.ndarray:
        """Sum `measure` over all points, into int64 (jobs, measure.width) on the host.

        `columns` is a table, or consecutive rows of one, for the same points as `table`.
        """

    def new_bins(self, n_columns: int, table: Array) -> Bins:
        """Bins, all 0, for the points of `table`. `n_columns` is a multiple of `GROUP`."""

    def bin(self, bids: Array, edges: np.ndarray, bins: Bins, columns: np.ndarray) -> None:
        """Sort each row of `bids` into one of the `columns`.

        A row has `N_BINS` ascending float32 `edges`, of which the last ones are infinite. A bid's
        bin is the number of them that it exceeds.
        """

    def grow(self, bins: Bins, derivatives: Array, limits: Sequence[Limits]) -> list[np.ndarray]:
        """Grow a tree per entry of `limits`, best leaf first, as `GROWN` records on the host.

        `derivatives` is a table with two rows per tree, the slopes and the curvatures, whose whole
        parts are summed. Points of curvature 0 are left out.
        """

    def add_binned(self, trees: Trees, bins: Bins, scores: Array) -> None:
        """Add to each tree's row of `scores`. A split names a column and a bin, not a program."""

    def add_trees(self, parts: Sequence[tuple[Trees, Tape]], table: Array, scores: Array) -> None:
        """Add to each tree's row of `scores`, in order. A part's tape gives its programs' bids."""


Compute = Callable[[Backend, Array, Array], None]  # from a table to the results for its points


class LocalBackend(Backend, Protocol):
    """One device of this process, as `Evaluator` and searches use it."""

    def store(self, tape: Tape, table: Array, out: Array, outcome: Outcome | None = None) -> None:
        """With an `outcome`, write that in place of each value."""

    def fetch(self, array: Array) -> np.ndarray:
        """A device array's values on the host."""

    def threshold_gains(
        self, bids: Array, columns: Array, n_points: int, n_cells: int, limits: Limits
    ) -> np.ndarray:
        """What each row of `bids` gains by its best threshold in each cell, on the host.

        `columns` has each point's slope, curvature and cell. `n_cells` is a multiple of `GROUP`.
        Thresholds are spaced evenly over the range of a row's bids.
        """

    def store_blocks(self, compute: Compute, n_columns: int, fill: Fill, out: np.ndarray) -> None:
        """Fill `out` on the host, from a table that is made a block at a time, never whole."""


def not_finite(point: int, column: int) -> ValueError:
    return ValueError(
        f"X[{point}, {column}] is missing, infinite or too large for float32; "
        "the evaluator needs finite numbers"
    )


def is_on_gpu(X: Any) -> bool:
    """Whether `X` offers itself through DLPack from CUDA memory, plain (2) or managed (13)."""
    if type(X) is np.ndarray or not hasattr(X, "__dlpack_device__"):
        return False
    try:
        return X.__dlpack_device__()[0] in (2, 13)
    except TypeError:  # an Arrow array of text, or with gaps
        return False
