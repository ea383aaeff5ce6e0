"""What the classifier and the regressor share."""

import copy
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from sbbgpu.backends.evaluator import relative_weights
from sbbgpu.evolution.front import FrontPoint, carry_over, make_front
from sbbgpu.evolution.learner import Learner
from sbbgpu.evolution.loop import Observer
from sbbgpu.evolution.random import generator
from sbbgpu.evolution.settings import AutoSettings, make_settings
from sbbgpu.interrupts import catching_interrupt
from sbbgpu.models.census import take_census
from sbbgpu.models.checkpoint import Checkpoint
from sbbgpu.models.container import write_container
from sbbgpu.models.model import Model
from sbbgpu.models.storage import Form, to_arrays
from sbbgpu.programs.stack import Stack
from sbbgpu.reports.readable import Readable
from sbbgpu.reports.subject import Outputs, Subject
from sbbgpu.tables.columns import Columns, as_frame
from sbbgpu.tables.scaling import scaled_features
from sbbgpu.tables.store import Store
from sbbgpu.tasks.losses import Loss

# They describe this process or machine, so a model file leaves them out.
_LOCAL = {"callback", "checkpoint", "device", "n_jobs", "resume", "scheduler"}
# They may hold code, or only say where a search starts. A model file leaves them out too.
_UNSAVED = _LOCAL | {"fitness", "initial_programs"}


class Training(NamedTuple):
    """The checked inputs of one fit, without rows of weight 0."""

    X: Any  # from `Columns.to_numbers`
    targets: np.ndarray
    weights: np.ndarray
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
    operators: Sequence[str] | None = None
    effort: float | None = None
    learning_rate: float | None = None
    levels: int | None = None
    n_generations: int | None = None
    n_points: int | None = None
    n_teams: int | None = None
    max_team_size: int | None = None
    max_program_length: int | None = None
    n_registers: int | None = None

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Evolve a model. `X` is an array, a sparse matrix or a data frame.

        A fit that fails leaves the estimator as it was.
        """
        before = dict(vars(self))
        try:
            with catching_interrupt() as interrupt:
                self._train(self._prepare(X, y, sample_weight, interrupt))
                self.interrupted_ = interrupt.is_set()
        except BaseException:
            self.__dict__ = before
            raise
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
        write_container(Path(path), document, to_arrays(self.model_.features, forms))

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

    def _encode_targets(
        self, y: np.ndarray, weights: np.ndarray, is_warm: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights as the learner takes them."""
        raise NotImplementedError

    def _train(self, training: Training) -> None:
        raise NotImplementedError

    def _name_outputs(self) -> Outputs:
        raise NotImplementedError

    def _subject(self) -> Subject:
        check_is_fitted(self)
        outputs, to_numbers = self._name_outputs(), partial(self._to_numbers, reset=False)
        results = (self._census, self.history_, self._front)
        return Subject(self.model_, self.columns_, outputs, to_numbers, *results)

    def _describe_target(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore_target(self, description: dict[str, Any]) -> int:
        """The inverse of `_describe_target`. Returns the number of outputs."""
        raise NotImplementedError

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = {k: v for k, v in self.get_params(deep=False).items() if k not in _UNSAVED}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        return {k: v.item() if isinstance(v, np.generic) else v for k, v in parameters.items()}

    def _to_numbers(self, X: Any, reset: bool) -> Any:
        frame = as_frame(X)
        if frame is None:
            floats = [np.float64, np.float32]
            X = check_array(X, "csr", dtype=floats, ensure_all_finite=False, estimator=self)
        elif 0 in (X := frame).shape:
            raise ValueError(f"X is empty: it has shape {X.shape}")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            self.columns_ = Columns.of(X)
        elif frame is None and self.columns_.categories:
            raise ValueError("this model reads text columns, so X must be a data frame")
        return self.columns_.to_numbers(X)

    def _run_model(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        parts = (self._to_numbers(p, False) for p in (X.batches() if isinstance(X, Store) else [X]))
        return np.hstack([self.model_.run(part, self.device, self.n_jobs) for part in parts])

    def _prepare(self, X: Any, y: Any, sample_weight: Any, interrupt: threading.Event) -> Training:
        started = time.monotonic()
        limit = math.inf if self.time_limit is None else self.time_limit
        if not (isinstance(limit, Real) and limit > 0):
            raise ValueError(f"time_limit must be a positive number of seconds, not {limit!r}")
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}")
        if isinstance(X, Store):
            y = X.target.read(0, len(X)) if y is None and X.target else y
            X = X.read(0, len(X))
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        X = self._to_numbers(X, reset=not is_warm)
        name = getattr(y, "name", None)
        self.target_name_: str | None = None if name is None else str(name)
        given, y = y, column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        # Among a list's strings, NumPy has turned NaN into the text "nan".
        if (missing := pd.isna(np.asarray(given, object) if y.dtype.kind in "SU" else y)).any():
            raise ValueError(f"y is missing (NaN) in row {missing.argmax()}")
        targets, weights = self._encode_targets(y, _check_weights(sample_weight, len(y)), is_warm)
        if not (kept := _check_weights(weights, len(y)) > 0).all():
            X, targets, weights = X[kept], targets[kept], weights[kept]
        if not is_warm:
            rng = check_random_state(self.random_state)
            self._seed: int = int(rng.randint(2**53, dtype=np.int64))
        self.history_: list[dict[str, Any]] = list(self.history_) if is_warm else []

        def observe(record: dict[str, Any]) -> bool:
            self.history_.append(record)
            return bool(self.callback and self.callback(dict(record))) or interrupt.is_set()

        settings = self._saved_parameters() | {k: vars(self)[k] for k in _UNSAVED - _LOCAL}
        data = [X, targets, weights, self.columns_.names, self.history_]
        checkpoint = Checkpoint(self.checkpoint, self.resume, self._seed, settings, data)
        self._seed = checkpoint.seed
        return Training(
            X, targets, weights, is_warm, started + limit, observe, checkpoint, interrupt
        )

    def _train_stacks(self, training: Training, loss: Loss) -> None:
        settings = make_settings(AutoSettings, vars(self))
        start = None
        if training.is_warm:
            if not isinstance(self.model_.form, Stack):
                raise ValueError("warm_start cannot change the preset")
            features, start = self.model_.features, self.model_.form
            if start.n_instructions > settings.max_instructions or start.n_levels > settings.levels:
                raise ValueError("warm_start cannot shrink a model: use select, or fit afresh")
            X = features.compute(training.X)
        else:
            n_classes = loss.n_outputs if loss.n_outputs > 1 else 0
            features, X = scaled_features(training.X, self.columns_, training.targets, n_classes)
        learner = Learner(
            X, training.targets, training.weights, loss,
            settings, generator(self._seed), self.device, self.n_jobs,
        )  # fmt: skip
        candidates = learner.fit(start, training.deadline, training.observe)
        front, chosen = make_front(
            carry_over(self._front, start, candidates) if start else candidates
        )
        self._front: list[FrontPoint] = front
        self.model_: Model = Model(features, front[chosen].stack)
        self.device_ = learner.device
        labels = training.targets if loss.n_outputs > 1 else None
        self._census = take_census(features, [point.stack for point in front], training.X, labels)


def _check_weights(weights: Any, n_rows: int) -> np.ndarray:
    weights = np.asarray(1.0 if weights is None else weights, np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have shape ({n_rows},), not {weights.shape}")
    return np.ones(n_rows) * relative_weights(weights)
