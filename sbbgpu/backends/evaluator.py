"""`Evaluator`: programs and teams, run on every point of one data set."""

from typing import Any

import numpy as np

from sbbgpu.backends.backend import Array, is_on_gpu
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.measures import HITS, TERM_LIMIT
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.teams import MAX_INDEX, Teams, TeamsLike, as_indices


class Evaluator:
    """Holds a data set on a device and runs programs on it. Threads may share one evaluator.

    Parameters
    ----------
    X : array of shape (points, features)
        Finite numbers: a NumPy array or anything that converts to one, a CuPy array, or any DLPack
        array. It is copied to the device once, as float32.
    device : "auto", "cpu", "cuda" or "cuda:N"
        "auto" takes a working GPU when `X` is large or already lies there.
    n_jobs : int or None
        CPU threads. None uses the cores that the process is allowed.
    labels, weights : arrays of shape (points,), optional
        The right action at each point, and how much the point counts. `scores` needs `labels`.

    Raises
    ------
    ValueError
        If `X` is empty, not two-dimensional, or holds anything but finite numbers.
    DeviceError
        If CUDA is asked for and cannot work.
    """

    def __init__(
        self,
        X: Any,
        device: str = "auto",
        n_jobs: int | None = None,
        *,
        labels: Any = None,
        weights: Any = None,
    ) -> None:
        X = _as_matrix(X, to_host=device == "cpu")
        self.n_points, self.n_features = map(int, X.shape)
        self.backend = choose_backend(device, n_jobs, X)
        self.table = self.backend.place(X)
        self._targets = None
        if labels is not None:
            targets = _hit_columns(labels, weights, self.n_points)
            self._targets = self.backend.place(targets)
            self._total_weight = _join_digits(targets[:, 1:].sum(axis=0, dtype=np.int64))
        elif weights is not None:
            raise ValueError("weights need labels")

    @property
    def device(self) -> str:
        """Where the data lies: "cpu" or "cuda:N"."""
        return self.backend.name

    def bids(self, programs: Programs, out: Array = None, *, on_device: bool = False) -> Array:
        """Each program's r0 at each point, as float32 (programs, points).

        The result goes to `out`, a host or device array, if that is given. Otherwise it is a new
        NumPy array or, with `on_device`, a new array on the evaluator's device.
        """
        code = self._code(programs)
        if self.device not in programs.tapes:
            programs.tapes[self.device] = self.backend.lower(Jobs.bids(code))
        return self._store(programs.tapes[self.device], np.float32, out, on_device)

    def winners(
        self, programs: Programs, teams: TeamsLike, out: Array = None, *, on_device: bool = False
    ) -> Array:
        """Each team's highest bidder at each point, as int32 (teams, points) program indices.

        Of equal bids, the one listed first in the team wins. For `out` and `on_device`, see `bids`.
        """
        return self._store(self._team_tape(programs, teams, None, None), np.int32, out, on_device)

    def choices(
        self,
        programs: Programs,
        teams: TeamsLike,
        actions: Any,
        out: Array = None,
        *,
        roots: Any = None,
        on_device: bool = False,
    ) -> Array:
        """The winner's action, as int32 (teams, points).

        `actions` has one integer per program. A negative action `~t` leaves the choice to team
        `t`, which must come earlier in `teams`. `roots` limits the result to some of the teams.
        """
        tape = self._team_tape(programs, teams, actions, roots)
        return self._store(tape, np.int32, out, on_device)

    def scores(
        self, programs: Programs, teams: TeamsLike, actions: Any, *, roots: Any = None
    ) -> np.ndarray:
        """The weighted share of points at which each team's choice equals the label.

        The arguments are those of `choices`. Neither bids nor choices are ever stored.
        """
        if self._targets is None:
            raise ValueError("scores needs labels: use Evaluator(X, labels=...)")
        tape = self._team_tape(programs, teams, actions, roots)
        sums = self.backend.sums(tape, self.table, HITS, self._targets)
        return _join_digits(sums) / self._total_weight

    def _code(self, programs: Programs) -> np.ndarray:
        if not isinstance(programs, Programs):
            raise TypeError(f"programs must be Programs, not {type(programs).__name__}")
        if programs.n_features > self.n_features:
            raise ValueError(
                f"a program reads feature x{programs.n_features - 1}, "
                f"but the data's features end at x{self.n_features - 1}"
            )
        return programs.code

    def _team_tape(self, programs: Programs, teams: TeamsLike, actions: Any, roots: Any) -> Tape:
        code = self._code(programs)
        teams = Teams.of(teams, len(code))
        results = teams.members
        if actions is not None:
            results = teams.check_actions(actions, len(code))[teams.members]
        roots = as_indices(
            np.arange(len(teams)) if roots is None else roots, "roots", 0, len(teams)
        )
        return self.backend.lower(Jobs(code, ~roots, teams.members, teams.starts, results))

    def _store(self, tape: Tape, dtype: type, out: Array, on_device: bool) -> Array:
        shape = (tape.n_jobs, self.n_points)
        if out is None:
            out = self.backend.empty(shape, dtype) if on_device else np.empty(shape, dtype)
        else:
            self._check_out(out, shape, dtype)
        if shape[0]:
            self.backend.store(tape, self.table, out)
        return out

    def _check_out(self, out: Array, shape: tuple[int, int], dtype: type) -> None:
        on_host = isinstance(out, np.ndarray)
        if not on_host and not (
            is_on_gpu(out) and self.device != "cpu" and hasattr(out, "strides")
        ):
            raise TypeError("out must be a NumPy array or, on CUDA, a CuPy array")
        if out.shape != shape or out.dtype != dtype:
            raise ValueError(
                f"out must be {np.dtype(dtype)} of shape {shape}, not {out.dtype} of {out.shape}"
            )
        if shape[0] and shape[1] > 1 and out.strides[1] != 4:
            raise ValueError("each row of out must be contiguous")
        if on_host and not out.flags.writeable:
            raise ValueError("out is read-only")


def _as_matrix(X: Any, to_host: bool) -> Any:
    if not is_on_gpu(X) or to_host:
        if hasattr(X, "toarray"):
            raise TypeError("the evaluator needs dense data: pass X.toarray()")
        is_foreign = hasattr(X, "__dlpack__") and not isinstance(X, np.ndarray)
        X = (
            np.from_dlpack(X, device="cpu" if is_on_gpu(X) else None)
            if is_foreign
            else np.asarray(X)
        )
        if X.dtype == object:
            X = X.astype(np.float64)
        if X.dtype.kind not in "biuf":
            raise ValueError(f"X must hold real numbers, not {X.dtype}")
    if len(X.shape) != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (points, features) and not be empty: {tuple(X.shape)}")
    return X


def relative_weights(weights: np.ndarray) -> np.ndarray:
    """Check the weights, and divide them by the largest."""
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("weights must be finite, not negative and not all zero")
    return weights / weights.max()


def _hit_columns(labels: Any, weights: Any, n_points: int) -> np.ndarray:
    """The columns of `HITS`. Weights become 44-bit integers, the largest near the top."""
    labels = as_indices(_to_host(labels), "labels", 0, MAX_INDEX)
    weights = np.ones(n_points) if weights is None else np.asarray(_to_host(weights), np.float64)
    if labels.shape != (n_points,) or weights.shape != (n_points,):
        raise ValueError(f"labels and weights must have shape ({n_points},), one value per point")
    high, low = np.divmod(np.rint(relative_weights(weights) * TERM_LIMIT**2 / 2), TERM_LIMIT)
    return np.stack([labels, high, low], axis=1, dtype=np.float32)


def _to_host(values: Any) -> Any:
    return np.from_dlpack(values, device="cpu") if is_on_gpu(values) else values


def _join_digits(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] * float(TERM_LIMIT) + sums[..., 1]
