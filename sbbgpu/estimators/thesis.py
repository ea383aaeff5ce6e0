"""The classifier's thesis preset: its own parameters, and its training."""

import copy
from dataclasses import dataclass

from sbbgpu.backends.devices import choose_backend
from sbbgpu.estimators.base import BaseSBB, Training
from sbbgpu.evolution.loop import Level, choose_champion, evolve
from sbbgpu.evolution.random import generator
from sbbgpu.evolution.settings import ThesisSettings, make_settings
from sbbgpu.models.model import Model
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.tables.scaling import plain_features
from sbbgpu.tasks.classification import Classification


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
    sharing_exponent: int | None = None
    n_shortlists: int | None = None
    n_registers: int | None = None
    p_delete: float | None = None
    p_insert: float | None = None
    p_mutate: float | None = None
    p_swap: float | None = None

    def _train_hierarchy(self, training: Training, n_classes: int) -> None:
        settings = make_settings(ThesisSettings, vars(self))
        holder, level = None, None
        if training.is_warm:
            level = copy.deepcopy(getattr(self, "_level", None))
            if level is None or not isinstance(self.model_.form, Hierarchy):
                raise ValueError(
                    "warm_start needs the populations of a thesis fit with warm_start=True, "
                    "which a pickle keeps and a model file does not"
                )
            features, holder = self.model_.features, self.model_.form
            level.retune(settings)
        else:
            features = plain_features(training.X, self.columns_, training.targets, n_classes)
        X = features.compute(training.X)
        self.device_ = choose_backend(self.device, self.n_jobs, X).name
        task = Classification(
            X, training.targets, n_classes, training.weights, self.device, self.n_jobs
        )
        level = level or Level(task, settings, generator(self._seed))
        level = evolve(task, level, training.deadline, training.observe)
        self.model_, self._front = Model(features, choose_champion(task, level, holder)), []
        self._level = copy.copy(level) if self.warm_start else None  # the copy drops the data
