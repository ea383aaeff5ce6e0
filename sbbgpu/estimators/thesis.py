"""The classifier's thesis preset: its own parameters, and its training."""

import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.coevolution.classification import Classification
from sbbgpu.coevolution.loop import Run
from sbbgpu.coevolution.resuming import evolve_safely
from sbbgpu.estimators.base import Training
from sbbgpu.estimators.data import Sample
from sbbgpu.estimators.streams import Stream, StreamSBB
from sbbgpu.models.census import take_census
from sbbgpu.models.model import Model
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.settings import PARAMETERS, Schedule, make_schedule
from sbbgpu.tables.features import Features
from sbbgpu.tables.scaling import filled_columns, plain_features, usable_columns
from sbbgpu.variation.random import generator

_WINDOW, _BATCH_GENERATIONS, _HISTORY = 1024, 50, 1000  # of `partial_fit`


@dataclass(kw_only=True, eq=False, repr=False)
class ThesisSBB(StreamSBB):
    point_gap: int | None = None
    team_gap: int | None = None
    p_remove_member: float | None = None
    p_add_member: float | None = None
    p_mutate_member: float | None = None
    p_mutate_action: float | None = None
    n_profile_points: int | None = None
    mixing_tournament: int | None = None
    sharing_exponent: float | None = None
    n_shortlists: int | None = None
    p_delete: float | None = None
    p_insert: float | None = None
    p_mutate: float | None = None
    p_swap: float | None = None
    p_constant: float | None = None
    point_selection: str | None = None
    point_interval: int | None = None
    diversity: str | Sequence[str] | None = None
    novelty_weight: float | None = None
    n_elites: int | None = None
    level_parameters: Sequence[Mapping[str, Any]] | None = None
    validation_interval: int | None = None
    patience: int | None = None
    min_gain: float | None = None
    target_score: float | None = None
    prune: bool | None = None

    if TYPE_CHECKING:
        classes_: np.ndarray = field(init=False)

    def _train_hierarchy(self, training: Training, n_classes: int) -> None:
        if training.is_warm and not (getattr(self, "_run", None) and self._holder):
            raise ValueError(
                "warm_start needs the populations of a thesis fit with warm_start=True, "
                "which a pickle keeps and a model file does not"
            )
        features, run = self._open_run(training, n_classes, training.is_warm, {})
        evolve_safely(
            run, training.checkpoint, self.history_,
            training.deadline, training.observe, training.interrupt,
        )  # fmt: skip
        self._close_run(training, features, run, keep=self.warm_start)

    def _follow(self, stream: Stream, interrupt: threading.Event) -> None:
        """`partial_fit`: the populations carry on, with the latest rows as their points."""
        if self.preset != "thesis":
            return super()._follow(stream, interrupt)
        deadline, size = self._deadline(), self.working_rows or _WINDOW
        window = stream.window.last(max(size, stream.n_rows - stream.n_learned))
        sample = self._encode(window, window.faded(size)).weighty()
        defaults = {"n_generations": _BATCH_GENERATIONS, "n_shortlists": 0}
        features, run = self._open_run(sample, len(self.classes_), bool(stream.delivered), defaults)
        self.history_ = self.history_[-_HISTORY:]
        run.evolve(deadline, self._observer(interrupt))
        self._close_run(sample, features, run, keep=True)
        self._stream = stream._replace(n_learned=stream.n_rows, delivered=self.model_)

    @property
    def _holder(self) -> Hierarchy | None:
        return self.model_.form if isinstance(self.model_.form, Hierarchy) else None

    def _open_run(
        self, rows: Training | Sample, n_classes: int, is_warm: bool, defaults: dict[str, Any]
    ) -> tuple[Features, Run]:
        schedule, classes = self._schedule(defaults), self.classes_
        if isinstance(vars(self)["class_weight"], dict):
            raise ValueError("preset='thesis' weighs all classes equally; drop class_weight")
        if is_warm:
            features = self.model_.features
        else:
            usable = usable_columns(rows.X, rows.targets, n_classes)
            if self.initial_programs is None and not defaults:  # seeds and streams need them all
                usable = filled_columns(rows.X, usable)
            features = plain_features(rows.X, self.columns_, usable)
        X = features.compute(rows.X)
        self.device_ = choose_backend(self.device, self.n_jobs).name  # its calls are all small
        task = Classification(
            X, rows.targets, n_classes, rows.weights, self.device_, self.n_jobs,
            self._rate(),
        )  # fmt: skip
        run: Run | None = copy.deepcopy(getattr(self, "_run", None)) if is_warm else None
        if run is None:
            seeds = _by_label(self.initial_programs, classes)
            run = Run(task, schedule, generator(self._seed), initial_programs=seeds)
        if is_warm:
            run.extend(task, schedule, self._holder)
        return features, run

    def _close_run(self, rows: Training | Sample, features: Features, run: Run, keep: bool) -> None:
        champion, population = run.champion(), run.level.freeze()
        self.model_, self._front = Model(features, champion), []
        self._census = take_census(
            features, [champion], rows.X, rows.targets, population=population
        )
        self._run = copy.deepcopy(run) if keep else None  # the copy drops the data

    def _schedule(self, defaults: dict[str, Any]) -> Schedule:
        given = {name: vars(self).get(name) for name in [*PARAMETERS, "level_parameters"]}
        schedule = make_schedule(defaults | {k: v for k, v in given.items() if v is not None})
        if self.fitness is None or self.n_elites is not None:
            return schedule
        # Sharing counts hits, so half of the survivors are left to the user's measure.
        return tuple(
            s._replace(n_elites=s.n_elites or (s.n_teams - s.team_gap) // 2) for s in schedule
        )


def _by_label(programs: Any, classes: np.ndarray) -> Any:
    """`initial_programs`, with positions for keys if it maps classes to programs."""
    if not isinstance(programs, Mapping):
        return programs
    known = classes.tolist()
    if strays := [name for name in programs if name not in known]:
        raise ValueError(f"initial_programs names {strays[0]!r}, but the classes are {known}")
    return {known.index(name): value for name, value in programs.items()}
