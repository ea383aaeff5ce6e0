"""The classifier's thesis preset: its own parameters, and its training."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from typing import Any, cast

import numpy as np

from sbbgpu.backends.devices import choose_backend
from sbbgpu.estimators.base import BaseSBB, Training
from sbbgpu.evolution.loop import Run
from sbbgpu.evolution.random import generator
from sbbgpu.evolution.settings import PARAMETERS, Schedule, make_schedule
from sbbgpu.models.census import take_census
from sbbgpu.models.model import Model
from sbbgpu.models.resuming import evolve_safely
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.tables.scaling import plain_features
from sbbgpu.tasks.classification import Classification, Fitness


@dataclass(kw_only=True, eq=False, repr=False)
class ThesisSBB(BaseSBB):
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
    diversity: str | Sequence[str] | None = None
    novelty_weight: float | None = None
    n_elites: int | None = None
    level_parameters: Sequence[Mapping[str, Any]] | None = None
    validation_interval: int | None = None
    patience: int | None = None
    min_gain: float | None = None
    target_score: float | None = None
    prune: bool | None = None

    def _train_hierarchy(self, training: Training, n_classes: int) -> None:
        schedule, classes = self._schedule(), vars(self)["classes_"]
        if training.is_warm:
            earlier, holder = getattr(self, "_run", None), self.model_.form
            if earlier is None or not isinstance(holder, Hierarchy):
                raise ValueError(
                    "warm_start needs the populations of a thesis fit with warm_start=True, "
                    "which a pickle keeps and a model file does not"
                )
            run: Run = copy.deepcopy(earlier)
            features = self.model_.features
        else:
            features = plain_features(training.X, self.columns_, training.targets, n_classes)
        X = features.compute(training.X)
        self.device_ = choose_backend(self.device, self.n_jobs, X).name
        task = Classification(
            X, training.targets, n_classes, training.weights, self.device, self.n_jobs,
            None if self.fitness is None else _on_labels(self.fitness, classes),
        )  # fmt: skip
        if training.is_warm:
            run.extend(task, schedule, cast(Hierarchy, holder))
        else:
            seeds = _by_label(self.initial_programs, classes)
            run = Run(task, schedule, generator(self._seed), initial_programs=seeds)
        evolve_safely(
            run, training.checkpoint, self.history_,
            training.deadline, training.observe, training.interrupt,
        )  # fmt: skip
        self.model_, self._front = Model(features, run.champion()), []
        self._census = take_census(
            features,
            [self.model_.form],
            training.X,
            training.targets,
            population=run.level.freeze(),
        )
        self._run = copy.deepcopy(run) if self.warm_start else None  # the copy drops the data

    def _saved_parameters(self) -> dict[str, Any]:
        parameters = super()._saved_parameters()
        for name in ("diversity", "level_parameters"):
            parameters[name] = _plain(parameters[name])
        return parameters

    def _schedule(self) -> Schedule:
        parameters = {name: vars(self).get(name) for name in [*PARAMETERS, "level_parameters"]}
        schedule = make_schedule(parameters)
        if self.fitness is None or self.n_elites is not None:
            return schedule
        # Sharing counts hits, so half of the survivors are left to the user's measure.
        return tuple(
            s._replace(n_elites=s.n_elites or (s.n_teams - s.team_gap) // 2) for s in schedule
        )


def _plain(value: Any) -> Any:
    """`value` in JSON's types. An operator becomes its name."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Collection) and not isinstance(value, str):
        return [_plain(item) for item in (sorted(value) if isinstance(value, Set) else value)]
    return value.item() if isinstance(value, np.generic) else getattr(value, "name", value)


def _on_labels(fitness: Any, classes: np.ndarray) -> Fitness:
    """The user's `fitness`, which takes classes, as a function of their positions."""
    if not callable(fitness):
        raise ValueError(f"fitness must be a function or None, not {fitness!r}")

    def rate(labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray) -> float:
        value = fitness(classes[labels], classes[predictions], weights.copy())
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"fitness must return a finite number, not {value!r}")
        return float(value)

    return rate


def _by_label(programs: Any, classes: np.ndarray) -> Any:
    """`initial_programs`, with positions for keys if it maps classes to programs."""
    if not isinstance(programs, Mapping):
        return programs
    known = classes.tolist()
    if strays := [name for name in programs if name not in known]:
        raise ValueError(f"initial_programs names {strays[0]!r}, but the classes are {known}")
    return {known.index(name): value for name, value in programs.items()}
