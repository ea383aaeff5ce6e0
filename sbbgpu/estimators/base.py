"""`fit`, as far as the classifier, the regressor and both presets share it."""

import math
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from sbbgpu.backends.arrays import beside
from sbbgpu.backends.placement import Placement
from sbbgpu.boosting.fitness import Rate, with_weights
from sbbgpu.clock import clock
from sbbgpu.estimators.data import Data, Sample
from sbbgpu.estimators.fitted import FittedSBB
from sbbgpu.estimators.parameters import HOLD_CODE
from sbbgpu.extras import require
from sbbgpu.interrupts import catching_interrupt
from sbbgpu.models.checkpoint import Checkpoint, rules_of
from sbbgpu.progress import Observer
from sbbgpu.tables.store import Store


class Training(NamedTuple):
    """The checked inputs of one fit. The first four are a `Sample` of `data`."""

    X: Any
    targets: np.ndarray
    weights: np.ndarray
    positions: np.ndarray
    data: Data
    is_warm: bool
    deadline: float
    observe: Observer  # also asks for a stop after Ctrl-C
    checkpoint: Checkpoint
    interrupt: threading.Event


class BaseSBB(FittedSBB):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Evolve a model. Ctrl-C keeps the best so far; a fit that fails changes nothing.

        `X` is an array on the host or a GPU, a sparse matrix, a data frame, an HDF5 data set, a
        Dask array or frame, or a `Store`, which brings its own `y`.
        """
        with self._training() as interrupt, self._connect() as client:
            deadline, rules = self._deadline(), rules_of(self.checkpoint, self.resume)
            # The thesis preset keeps its rows on the host, and chooses a device for itself.
            placement = Placement(
                self.device if self.preset == "auto" else "cpu", self.n_jobs, client
            )
            data = Data(
                X, y, sample_weight, self.working_rows, is_classifier(self), placement, rules
            )
            with beside(getattr(data.X, "values", None)):
                self._train(self._prepare(data, deadline, rules, interrupt))
            self.__dict__.pop("_stream", None)  # the rows that `partial_fit` kept
        return self

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray, is_warm: bool) -> None:
        """Fix how the targets are encoded."""
        raise NotImplementedError

    def _decode_targets(self, targets: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _encode_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets and the weights as the learner takes them."""
        raise NotImplementedError

    def _train(self, training: Training) -> None:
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
        self, data: Data, deadline: float, rules: int, interrupt: threading.Event
    ) -> Training:
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        part, y, weights, positions = data.read_sample()
        if is_warm:
            numbers, self.history_ = self._part_to_numbers(part), list(self.history_)
        else:
            numbers = self._learn_columns(part, old_rules=rules == 1)
            self._start(data)
        self._learn_targets(y, weights, is_warm)
        sample = Sample(numbers, *self._encode_targets(y, weights), positions).weighty()

        settings = self._saved_parameters() | {k: vars(self)[k] for k in HOLD_CODE}
        start = [self.history_, self.n_instructions_] if is_warm else []
        rest = data.check(self.columns_, self.checkpoint is not None)
        columns = replace(self.columns_, dates={})  # How a file spelled them changes no value.
        contents = [*sample, columns.describe(), *rest, *start]
        checkpoint = Checkpoint(self.checkpoint, self.resume, self._seed, settings, contents)
        self._seed = checkpoint.seed
        observe = self._observer(interrupt)
        return Training(*sample, data, is_warm, deadline, observe, checkpoint, interrupt)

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
        return clock() + limit

    def _observer(self, interrupt: threading.Event) -> Observer:
        if not (self.callback is None or callable(self.callback)):
            raise ValueError(f"callback must be a function or None, not {self.callback!r}")

        def observe(record: dict[str, Any]) -> bool:
            self.history_.append(record)
            return bool(self.callback and self.callback(dict(record))) or interrupt.is_set()

        return observe
