"""`Evaluator`: programs and teams, run on every point of one data set."""

from typing import Any, cast

import numpy as np

from sbbgpu.backends.arrays import as_matrix, as_output, to_host
from sbbgpu.backends.backend import Array, LocalBackend
from sbbgpu.backends.devices import Work, choose_backend
from sbbgpu.backends.measures import (
    ABSOLUTE,
    DISTANCE,
    HITS,
    MISMATCH,
    N_BINS,
    SQUARED,
    TERM_LIMIT,
    Measure,
    Outcome,
)
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.tape import Tape
from sbbgpu.programs.teams import MAX_INDEX, Teams, TeamsLike, as_indices

_TABLES = ("table", "_labels", "_targets")
_USUAL_CALLS, _USUAL_STEPS = 200, 2000  # of an evaluator, and instructions in each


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
    labels, targets, weights : arrays of shape (points,), optional
        For the losses: the right action at each point, the right bid, and how much it counts.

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
        targets: Any = None,
        weights: Any = None,
    ) -> None:
        X = as_matrix(X, may_stay_on_gpu=device != "cpu")
        self.n_points, self.n_features = map(int, X.shape)
        n_values = self.n_points * self.n_features
        work = Work.of_calls(_USUAL_CALLS, _USUAL_STEPS * self.n_points, n_values)
        self.backend = cast(LocalBackend, choose_backend(device, n_jobs, X, work))
        self.table = self.backend.place(X)
        self._labels = self._targets = None
        if labels is None and targets is None:
            if weights is not None:
                raise ValueError("weights need labels or targets")
            return
        weights = np.ones(self.n_points) if weights is None else self._column(weights, "weights")
        weights = relative_weights(weights.astype(np.float64))
        if labels is not None:
            columns = _hit_columns(self._column(labels, "labels"), weights)
            self._labels = self.backend.place(columns)
            self._all_hits = columns[:, 1:].sum(axis=0, dtype=np.int64)
        if targets is not None:
            columns = _error_columns(self._column(targets, "targets"), weights)
            self._targets = self.backend.place(columns)
            self._total_weight = np.square(columns[:, 1], dtype=np.float64).sum()

    def __getstate__(self) -> dict[str, Any]:
        tables = {name: table for name in _TABLES if (table := vars(self)[name]) is not None}
        return vars(self) | {name: self.backend.fetch(table) for name, table in tables.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Place the tables again, since another CPU may pad their rows differently."""
        vars(self).update(state)
        for name in _TABLES:
            if state[name] is not None:
                setattr(self, name, self.backend.place(state[name][:, : self.n_points].T))

    @property
    def device(self) -> str:
        """Where the data lies: "cpu" or "cuda:N"."""
        return self.backend.name

    def bids(self, programs: Programs, out: Array = None, *, on_device: bool = False) -> Array:
        """Each program's r0 at each point, as float32 (programs, points).

        The result goes to `out`, a host or device array, if that is given. Otherwise it is a new
        NumPy array or, with `on_device`, a new array on the evaluator's device.
        """
        return self._store(self._bid_tape(programs), np.float32, out, on_device)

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
        hits = self._hits(self._team_tape(programs, teams, actions, roots), "scores")
        return _join_digits(hits) / _join_digits(self._all_hits)

    def errors(
        self, programs: Programs, teams: Any = None, actions: Any = None, *, roots: Any = None
    ) -> np.ndarray:
        """The weighted share of points at which each team's choice is not the label.

        Without teams, each program chooses 1 where its bid is above 0, and otherwise 0.
        """
        hits = self._hits(self._choice_tape(programs, teams, actions, roots), "errors")
        return _join_digits(self._all_hits - hits) / _join_digits(self._all_hits)

    def squared_errors(self, programs: Programs) -> np.ndarray:
        """The weighted mean of (bid - target)^2, as float64 (programs,). No bid is stored."""
        return self._mean_error(programs, SQUARED, 2, 16)

    def absolute_errors(self, programs: Programs) -> np.ndarray:
        """The weighted mean of |bid - target|, as float64 (programs,). No bid is stored."""
        return self._mean_error(programs, ABSOLUTE, 1, 19)

    def outcomes(
        self,
        programs: Programs,
        teams: Any = None,
        actions: Any = None,
        out: Array = None,
        *,
        roots: Any = None,
        on_device: bool = False,
    ) -> Array:
        """The error at each point, for lexicase selection, as float32 (programs or teams, points).

        With targets and no teams it is |bid - target|. Otherwise it is 1 where `errors` counts the
        point, and 0 elsewhere. Weights play no part. For `out` and `on_device`, see `bids`.
        """
        if self._targets is not None and teams is None and actions is None and roots is None:
            tape, outcome = self._bid_tape(programs), Outcome(DISTANCE, self._targets)
        else:
            labels = _given(self._labels, "outcomes", "labels")
            tape = self._choice_tape(programs, teams, actions, roots)
            outcome = Outcome(MISMATCH, labels)
        return self._store(tape, np.float32, out, on_device, outcome)

    def _hits(self, tape: Tape, caller: str) -> np.ndarray:
        return self.backend.sums(tape, self.table, HITS, _given(self._labels, caller, "labels"))

    def _mean_error(self, programs: Programs, measure: Measure, power: int, gain: int) -> Any:
        """Undo the halving and each bin's scale, to this `power`, and the factor 2^`gain`."""
        targets = _given(self._targets, f"{measure.name}_errors", "targets")
        sums = self.backend.sums(self._bid_tape(programs), self.table, measure, targets)
        exponents = power * (8 * np.arange(N_BINS) - 121) - gain
        bins = _join_digits(sums.reshape(-1, N_BINS, 2)) * np.ldexp(1 / TERM_LIMIT, exponents)
        return bins.sum(axis=1) / self._total_weight

    def _column(self, values: Any, name: str) -> np.ndarray:
        values = to_host(values)
        if values.shape != (self.n_points,):
            raise ValueError(
                f"{name} must have shape ({self.n_points},), one value per point, "
                f"not {values.shape}"
            )
        return values

    def _bid_tape(self, programs: Programs) -> Tape:
        code, device = self._code(programs), self.backend.name
        if device not in programs.tapes:
            programs.tapes[device] = self.backend.lower(Jobs.bids(code))
        return programs.tapes[device]

    def _choice_tape(self, programs: Programs, teams: Any, actions: Any, roots: Any) -> Tape:
        if (teams is None) != (actions is None):
            raise ValueError("teams and actions go together")
        if teams is None:  # each program bids for action 1, after an empty one that bids 0
            code, n = self._code(programs), len(programs)
            programs = Programs(np.concatenate([code, np.zeros((1, code.shape[1]), code.dtype)]))
            teams = Teams(np.c_[np.full(n, n), np.arange(n)].ravel(), np.full(n, 2))
            actions = np.r_[np.ones(n, int), 0]
        return self._team_tape(programs, teams, actions, roots)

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
        return self.backend.lower(Jobs.choices(self._code(programs), teams, actions, roots))

    def _store(
        self, tape: Tape, dtype: type, out: Array, on_device: bool, outcome: Outcome | None = None
    ) -> Array:
        shape = (tape.n_jobs, self.n_points)
        if out is None:
            out = view = self.backend.empty(shape, dtype) if on_device else np.empty(shape, dtype)
        else:
            view = as_output(out, self.backend, shape, dtype)
        if shape[0]:
            self.backend.store(tape, self.table, view, outcome)
        return out


def relative_weights(weights: np.ndarray) -> np.ndarray:
    """Check the weights, and divide them by the largest."""
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("weights must be finite, not negative and not all zero")
    return weights / weights.max()


def _given(table: Array, caller: str, name: str) -> Array:
    if table is None:
        raise ValueError(f"{caller} needs {name}: use Evaluator(X, {name}=...)")
    return table


def _hit_columns(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The columns of `HITS`. Weights become 44-bit integers, the largest near the top."""
    labels = as_indices(labels + 0 if labels.dtype == bool else labels, "labels", 0, MAX_INDEX)
    high, low = np.divmod(np.rint(weights * TERM_LIMIT**2 / 2), TERM_LIMIT)
    return np.stack([labels, high, low], axis=1, dtype=np.float32)


def _error_columns(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The columns of `SQUARED` and `ABSOLUTE`."""
    if targets.dtype.kind not in "biuf":
        raise ValueError(f"targets must be real numbers, not {targets.dtype}")
    with np.errstate(over="ignore"):
        columns = np.stack([targets, np.sqrt(weights)], axis=1, dtype=np.float32)
    if len(strays := np.flatnonzero(~np.isfinite(columns[:, 0]))):
        raise ValueError(f"targets[{strays[0]}] is missing, infinite or too large for float32")
    return columns


def _join_digits(sums: np.ndarray) -> np.ndarray:
    return sums[..., 0] * float(TERM_LIMIT) + sums[..., 1]
