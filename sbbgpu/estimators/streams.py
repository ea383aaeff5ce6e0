"""`partial_fit`: evolving on a window of the latest rows."""

import math
import threading
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import is_classifier

from sbbgpu.backends.arrays import off_gpu
from sbbgpu.backends.placement import Placement
from sbbgpu.boosting.following import judge, plan_following
from sbbgpu.boosting.front import FrontPoint
from sbbgpu.boosting.learner import Learner, Problem
from sbbgpu.boosting.search import Material
from sbbgpu.boosting.working_sets import WorkingSet, WorkingSets
from sbbgpu.estimators.data import Data, Sample, check_working_rows
from sbbgpu.estimators.stacks import StackSBB
from sbbgpu.models.census import take_census
from sbbgpu.models.model import Model
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import Trees
from sbbgpu.settings import AutoSettings, make_settings
from sbbgpu.tables.features import Features
from sbbgpu.tables.scaling import scaled_features
from sbbgpu.tables.window import Window, with_new_categories, with_new_features

_WINDOW = 8192
_FEWEST_NEW = 16  # smaller batches are gathered
_HISTORY = 1000
# Drift is a batch whose loss exceeds this multiple of the last few batches' by so many nats.
_SURPRISE, _N_USUAL, _SURPRISE_NATS = 1.25, 8, 10.0
_PROOF = 2.0  # nats per instruction by which a stream's stack must beat a model that it inherited


class Stream(NamedTuple):
    window: Window
    n_rows: int  # all that have come
    evolving: Model | None
    delivered: Model | None  # the estimator's; if another turns up there, the stream starts anew
    is_inherited: bool  # whether `delivered` was there before the stream
    n_learned: int = 0
    losses: tuple[float, ...] = ()  # of the latest batches, before they were learned


def has_streams(estimator: StackSBB) -> bool:
    return estimator.preset == "auto" or (estimator.preset == "thesis" and is_classifier(estimator))


class StreamSBB(StackSBB):
    def _follow_targets(self, y: np.ndarray, weights: np.ndarray, stack: Stack) -> Stack:
        """Fit the targets' encoding to the window, and return `stack` in its terms."""
        return stack

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        with self._training() as interrupt:
            self._stream = stream = self._take_in(X, y, sample_weight, classes)
            if stream.n_rows - stream.n_learned >= min(_FEWEST_NEW, stream.n_learned):
                self._follow(stream, interrupt)
        return self

    def _follow(self, stream: Stream, interrupt: threading.Event) -> None:
        if self.fitness is not None or self.initial_programs is not None:
            raise ValueError("with preset='auto', fitness and initial_programs apply only to fit")
        deadline, observe, loss = self._deadline(), self._observer(interrupt), self._loss()
        stream, figures = self._test(stream)
        window, weights = stream.window, stream.window.faded(self._window_size)
        stack = stream.evolving.form if stream.evolving else Stack.of([], [0.0] * loss.n_outputs)
        assert isinstance(stack, Stack)
        stack = replace(stack, trees=Trees())  # an inherited model's; only voters can be revised
        if not stream.is_inherited:
            stack = self._follow_targets(window.y, weights, stack)
        sample = self._encode(window, weights).weighty()
        features, start = self._renew_features(stream.evolving, stack, sample)

        X, weights = features.compute(sample.X), sample.weights / sample.weights.max()
        n_new = stream.n_rows - stream.n_learned
        n_effective = np.square(weights.sum()) / np.square(weights).sum()
        working_sets = WorkingSets.of(
            WorkingSet(X, sample.targets, weights, np.zeros(len(X), bool))
        )
        settings, seed = make_settings(AutoSettings, vars(self)), self._seed + stream.n_rows
        material = Material(settings.operators, settings.n_registers, (), features.table_sizes)
        problem = Problem(working_sets, loss, settings, material, seed)
        plan = plan_following(problem, start, n_new, len(X) / n_effective)
        learner = Learner(problem, lambda _: False, interrupt)
        last = learner.fit(Placement(self.device, self.n_jobs), [plan], deadline)[-1]
        stack, figures = last.run.stack, figures or (last.loss, last.score)
        evolved = Model(features, stack)
        stream = stream._replace(evolving=evolved, n_learned=stream.n_rows)

        if stream.is_inherited:  # that model may know far more than the window can show
            before = self._judge(self.model_, sample)[0]
            gain = (before - last.loss) * n_effective / loss.spread((before + last.loss) / 2) ** 2
            stream = stream._replace(is_inherited=gain <= _PROOF * (last.size + loss.n_outputs))
        if not stream.is_inherited:
            self.model_, self.device_ = evolved, learner.device
            self._front = [FrontPoint(stack, *figures, evolved.n_instructions)]
            labels = sample.targets if loss.n_outputs > 1 else None
            self._census = take_census(features, [stack], sample.X, labels)
        self._stream = stream._replace(delivered=self.model_)
        self.history_, n_levels = self.history_[1 - _HISTORY :], self.model_.form.n_levels
        record = {"stage": "stream", "level": n_levels, "n_instructions": self.n_instructions_}
        observe(record | {"loss": figures[0], "score": figures[1]})

    def _test(self, stream: Stream) -> tuple[Stream, tuple[float, float] | None]:
        """The model's loss and score on the rows that it has not seen. Drift ages all others."""
        window, n_new, size = stream.window, stream.n_rows - stream.n_learned, self._window_size
        self._learn_targets(window.y, window.faded(size), is_warm=True)
        latest = window.last(n_new)
        sample = self._encode(latest, latest.weights)
        if not (stream.delivered and sample.weights.any()):
            return stream, None
        mean, score = self._judge(stream.delivered, sample.weighty())
        usual = math.fsum(stream.losses) / len(stream.losses) if stream.losses else mean
        if (mean - _SURPRISE * usual) * n_new / self._loss().spread(usual) ** 2 > _SURPRISE_NATS:
            window = window.aged(n_new, 2 * size)
        losses = (*stream.losses, mean)[-_N_USUAL:]
        return stream._replace(window=window, losses=losses), (mean, score)

    @property
    def _window_size(self) -> int:
        return self.working_rows or _WINDOW

    def _take_in(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> Stream:
        """The stream with a checked batch added."""
        if not has_streams(self):
            raise ValueError(f"regression has only preset='auto', not {self.preset!r}")
        model = vars(self).get("model_")
        stream: Stream | None = vars(self).get("_stream")
        stream = stream if stream and stream.delivered is model else None
        if model and isinstance(model.form, Stack) != (self.preset == "auto"):
            raise ValueError("partial_fit cannot change the preset")
        check_working_rows(self.working_rows)
        data = Data(X, y, sample_weight, None, is_classifier(self), Placement("cpu", 1))
        part, y, weights, _ = data.read_sample()
        if sample_weight is not None:  # `Data` has divided by the largest
            weights = weights * np.max(np.asarray(off_gpu(sample_weight), float))
        if model:
            self.columns_ = with_new_categories(
                self.columns_, part, stream.window if stream else None
            )
            numbers = self._part_to_numbers(part)
        else:
            numbers = self._learn_columns(part)
            self._start(data)
        self._learn_classes(y, weights, classes, is_warm=bool(model))
        batch = Window(numbers.copy(), y.copy(), weights, np.zeros(len(y), np.int64))
        if not stream:
            return Stream(batch, len(y), model, model, bool(model))
        window = stream.window.then(batch, self._window_size)
        return stream._replace(window=window, n_rows=stream.n_rows + len(y))

    def _learn_classes(
        self, y: np.ndarray, weights: np.ndarray, classes: Any, is_warm: bool
    ) -> None:
        """Check a batch's targets. `classes` may list more of them than `y` has."""
        self._learn_targets(y, weights, is_warm)
        self._encode_targets(y, weights)

    def _encode(self, window: Window, weights: np.ndarray) -> Sample:
        return Sample(window.X, *self._encode_targets(window.y, weights), window.ages)

    def _judge(self, model: Model, sample: Sample) -> tuple[float, float]:
        assert isinstance(model.form, Stack)
        X = model.features.compute(sample.X)
        return judge(model.form, X, sample.targets, sample.weights, self._loss())

    def _renew_features(
        self, model: Model | None, stack: Stack, sample: Sample
    ) -> tuple[Features, Stack]:
        """Keep the features that `stack` reads, and choose all others afresh."""
        n_classes = len(stack.offsets) if len(stack.offsets) > 1 else 0
        fresh = scaled_features(sample.X, self.columns_, sample.targets, n_classes)[0]
        used = stack.features
        renewed = with_new_features((model.features if model else fresh)[used], fresh)
        return renewed if len(renewed) else fresh, stack.compact(used)
