"""What the classifier and the regressor share."""

import copy
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sbbgpu.backends.placement import Placement
from sbbgpu.estimators.data import Data, Sample
from sbbgpu.estimators.inputs import as_rows, checked, to_numbers
from sbbgpu.evolution.front import FrontPoint
from sbbgpu.evolution.judge import Rate, with_weights
from sbbgpu.evolution.loop import Observer
from sbbgpu.extras import require
from sbbgpu.interrupts import catching_interrupt
from sbbgpu.models.checkpoint import Checkpoint
from sbbgpu.models.container import write_container
from sbbgpu.models.model import Model
from sbbgpu.models.storage import Form, to_arrays
from sbbgpu.programs.operators import opcodes_of
from sbbgpu.programs.own import pack_code
from sbbgpu.reports.readable import Readable
from sbbgpu.reports.subject import Outputs, Subject
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.rows import BATCH_VALUES, join
from sbbgpu.tables.store import Store

# They describe this process or machine, so a model file leaves them out.
_LOCAL = {"callback", "checkpoint", "device", "n_jobs", "resume", "scheduler"}
# They may hold code, or only say where a search starts. A model file leaves them out too.
_UNSAVED = _LOCAL | {"fitness", "initial_programs"}


class Training(NamedTuple):
    """The checked inputs of one fit. The first four are a `Sample` of `data`."""

    X: Any
    targets: np.ndarray
    weights: np.ndarray
    positions: np.ndarray
    data: Data
    placement: Placement
    is_warm: bool
    deadline: float
    observe: Observer  # also asks for a stop after Ctrl-C
    checkpoint: Checkpoint
    interrupt: threading.Event


@dataclass(kw_only=True, eq=False, repr=False)
class BaseSBB(Readable, BaseEstimator):
    preset: str = "auto"
    max_instructions: int | None = None
    time_limit: float | None = None
    device: str = "auto"
    n_jobs: int | None = None
    warm_start: bool = False
    random_state: int | np.random.RandomState | None = None
    callback: Callable[[dict[str, Any]], object] | None = None
    checkpoint: str | os.PathLike[str] | None = None
    resume: bool = False
    scheduler: str | None = None
    working_rows: int | None = None
    initial_programs: Any = None
    fitness: Callable[..., Any] | None = None
    operators: Sequence[Any] | None = None
    effort: float | None = None
    learning_rate: float | None = None
    levels: int | None = None
    n_generations: int | None = None
    n_points: int | None = None
    n_teams: int | None = None
    max_team_size: int | None = None
    max_program_length: int | None = None
    n_registers: int | None = None

    if TYPE_CHECKING:  # fitted, so not parameters
        model_: Model = field(init=False)
        _seed: int = field(init=False)
        history_: list[dict[str, Any]] = field(init=False)
        target_name_: str | None = field(init=False)
        device_: str = field(init=False)
        _front: list[FrontPoint] = field(init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Evolve a model. Ctrl-C keeps the best so far; a fit that fails changes nothing.

        `X` is an array, a sparse matrix, a data frame, an HDF5 data set, a Dask array or frame, or
        a `Store`, which brings its own `y`.
        """
        with self._training() as interrupt, self._connect() as client:
            self._train(self._prepare(X, y, sample_weight, client, interrupt))
            self.__dict__.pop("_stream", None)  # the rows that `partial_fit` kept
        return self

    def select(self, max_instructions: int | None = None, *, levels: int | None = None) -> Self:
        """A copy that predicts with the best model on `front_` within the given limits.

        `levels=1` gives a single team of bidders. Nothing is trained.
        """
        check_is_fitted(self)
        if not self._front:
            raise ValueError("only preset='auto' has a front to choose from")
        front = self.front_
        size = math.inf if max_instructions is None else max_instructions
        depth = math.inf if levels is None else levels
        fitting = front[(front["n_instructions"] <= size) & (front["n_levels"] <= depth)]
        if fitting.empty:
            raise ValueError(f"no model on the front is that small:\n{front.head(3)}")
        chosen = copy.copy(self)
        stack = self._front[fitting["validation_loss"].idxmin()].stack
        chosen.model_ = Model(self.model_.features, stack)
        return chosen

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its front to an HDF5 file, atomically. `sbbgpu.load` reads it."""
        check_is_fitted(self)
        forms: list[Form] = [point.stack for point in self._front] or [self.model_.form]
        document = {
            "estimator": type(self).__name__,
            "parameters": self._saved_parameters(),
            **self.columns_.describe(),
            "has_names": hasattr(self, "feature_names_in_"),
            "target": self._describe_target() | {"name": self.target_name_},
            "front": [point[1:] for point in self._front],
            "chosen": forms.index(self.model_.form),
            "seed": self._seed,
            "device": self.device_,
            "history": self.history_,
            "census": self._census.to_json(),
        }
        arrays = to_arrays(self.model_.features, forms)
        # With the operators that were allowed but went unused, a loaded model can fit again.
        listed = [] if (given := self.operators) is None else given
        listed = [listed] if isinstance(listed, str) or hasattr(listed, "opcode") else list(listed)
        write_container(
            Path(path), document, arrays | pack_code(arrays["code"], opcodes_of(listed))
        )

    @property
    def n_instructions_(self) -> int:
        """The effective instructions of the distinct programs, plus one per bidder."""
        check_is_fitted(self)
        return self.model_.form.n_instructions

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the training gain. Unused columns have 0."""
        check_is_fitted(self)
        return self.model_.importances(self.n_features_in_)

    @property
    def front_(self) -> pd.DataFrame:
        """The models that `select` can choose from, smallest first."""
        check_is_fitted(self)
        if not self._front:
            raise AttributeError("only preset='auto' has a front")
        return pd.DataFrame(
            [(p.stack.n_instructions, p.stack.n_levels, p.score, p.loss) for p in self._front],
            columns=["n_instructions", "n_levels", "validation_score", "validation_loss"],
        )

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray, is_warm: bool) -> None:
        """Fix how the targets are encoded."""
        raise NotImplementedError

    def _rate(self) -> Rate | None:
        """The user's `fitness`, as a function of encoded targets."""
        if (fitness := self.fitness) is None:
            return None
        if not callable(fitness):
            raise ValueError(f"fitness must be a function or None, not {fitness!r}")
        weighted = with_weights(fitness)

        def rate(targets: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
            truth, guess = map(self._decode_targets, (targets, predictions))
            value = weighted(truth, guess, weights.copy())
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise ValueError(f"fitness must return a finite number, not {value!r}")
            return float(value)

        return rate

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _encode_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights as the learner takes them."""
        raise NotImplementedError

    def _train(self, training: Training) -> None:
        raise NotImplementedError

    def _name_outputs(self) -> Outputs:
        raise NotImplementedError

    def _subject(self) -> Subject:
        check_is_fitted(self)
        results = (self._census, self.history_, self._front)
        return Subject(self.model_, self.columns_, self._name_outputs(), self._to_numbers, *results)

    def _describe_target(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_target(self, description: dict[str, Any]) -> int:
        """The inverse of `_describe_target`. Returns the number of outputs."""
        raise NotImplementedError

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = {k: v for k, v in self.get_params(deep=False).items() if k not in _UNSAVED}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        return _plain(parameters)

    def _to_numbers(self, X: Any, reset: bool = False) -> Any:
        rows = as_rows(X)
        return self._part_to_numbers(rows.read(0, len(rows)), reset)

    def _part_to_numbers(self, part: Any, reset: bool = False) -> Any:
        part = checked(part)
        has_names = isinstance(part, pd.DataFrame) or "feature_names_in_" in vars(self)
        if reset or has_names or part.shape[1] != self.n_features_in_:
            validate_data(self, part, reset=reset, skip_check_array=True)
        if reset:
            self.columns_ = Columns.of(part)
        return to_numbers(self.columns_, part)

    def _run_model(self, X: Any, finish: Callable[[np.ndarray], Any] | None = None) -> np.ndarray:
        """`finish` of the model's (outputs, rows) results, a part of `X` at a time."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

        def run(part: Any) -> np.ndarray:
            results = self.model_.run(self._part_to_numbers(part), self.device, self.n_jobs)
            return finish(results) if finish else results.T

        is_small = type(X) is np.ndarray and X.size <= BATCH_VALUES
        results = run(X) if is_small else join(as_rows(X).map(run))
        return results if finish else results.T

    @contextmanager
    def _training(self) -> Iterator[threading.Event]:
        """Yield the event that Ctrl-C sets. A failure puts every attribute back."""
        before = dict(vars(self))
        try:
            with catching_interrupt() as interrupt:
                yield interrupt
                self.interrupted_ = interrupt.is_set()
        except BaseException:
            self.__dict__ = before
            raise

    def _connect(self) -> AbstractContextManager[Any]:
        if self.scheduler is None:
            return nullcontext()
        if not isinstance(self.scheduler, str):
            raise ValueError("scheduler must be an address, such as client.scheduler.address")
        if self.preset == "thesis":
            raise ValueError("scheduler applies only to preset='auto'")
        require("distributed", "a scheduler", "dask")
        from sbbgpu.backends.workers import connect

        return connect(self.scheduler)

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, client: Any, interrupt: threading.Event
    ) -> Training:
        deadline = self._deadline()
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        data = Data(X, y, sample_weight, self.working_rows, is_classifier(self), client)
        part, y, weights, positions = data.read_sample()
        numbers = self._part_to_numbers(part, reset=not is_warm)
        if is_warm:
            self.history_ = list(self.history_)
        else:
            self._start(data)
        self._learn_targets(y, weights, is_warm)
        sample = Sample(numbers, *self._encode_targets(y, weights), positions).weighty()

        settings = self._saved_parameters() | {k: vars(self)[k] for k in _UNSAVED - _LOCAL}
        start = [self.history_, self.n_instructions_] if is_warm else []
        rest = data.check(self.columns_, self.checkpoint is not None)
        contents = [*sample, self.columns_.describe(), *rest, *start]
        checkpoint = Checkpoint(self.checkpoint, self.resume, self._seed, settings, contents)
        self._seed = checkpoint.seed
        placement, observe = Placement(self.device, self.n_jobs, client), self._observer(interrupt)
        return Training(*sample, data, placement, is_warm, deadline, observe, checkpoint, interrupt)

    def _start(self, data: Data) -> None:
        """Begin a new model, whose columns are already known."""
        if isinstance(data.X, Store):
            self.columns_ = replace(data.X.columns, categories=self.columns_.categories)
        self.target_name_, self.history_ = data.target_name, []
        self._seed = int(check_random_state(self.random_state).randint(2**53, dtype=np.int64))

    def _deadline(self) -> float:
        limit = math.inf if self.time_limit is None else self.time_limit
        if not (isinstance(limit, Real) and limit > 0):
            raise ValueError(f"time_limit must be a positive number of seconds, not {limit!r}")
        return time.monotonic() + limit

    def _observer(self, interrupt: threading.Event) -> Observer:
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}")

        def observe(record: dict[str, Any]) -> bool:
            self.history_.append(record)
            return bool(self.callback and self.callback(dict(record))) or interrupt.is_set()

        return observe


def _plain(value: Any) -> Any:
    """`value` in JSON's types. An operator becomes its name."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str):
        return [
            _plain(item)
            for item in (sorted(value, key=_plain) if isinstance(value, Set) else value)
        ]
    return value.item() if isinstance(value, np.generic) else getattr(value, "name", value)
