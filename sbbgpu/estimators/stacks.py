"""The default preset's training, for the classifier and the regressor."""

from typing import Any

import numpy as np

from sbbgpu.backends.threads import count_threads
from sbbgpu.boosting.front import carry_over, make_front
from sbbgpu.boosting.learner import Learner, Problem
from sbbgpu.boosting.losses import Loss
from sbbgpu.boosting.planning import plan_stages
from sbbgpu.boosting.saving import read_state, write_state
from sbbgpu.boosting.search import Material
from sbbgpu.estimators.base import BaseSBB, Training
from sbbgpu.estimators.data import Sample
from sbbgpu.estimators.seeds import add_seeds
from sbbgpu.models.census import take_census
from sbbgpu.models.model import Model
from sbbgpu.programs.stack import Members, Stack
from sbbgpu.settings import AutoSettings, make_settings
from sbbgpu.tables.scaling import scaled_features

_LONGEST_SEED = 4096


class StackSBB(BaseSBB):
    def _loss(self) -> Loss:
        raise NotImplementedError

    def _train_stacks(self, training: Training) -> None:
        settings, loss = make_settings(AutoSettings, vars(self)), self._loss()
        start, rates = None, None
        seeds: Members = ()
        if training.is_warm:
            if not isinstance(self.model_.form, Stack):
                raise ValueError("warm_start cannot change the preset")
            features, start = self.model_.features, self.model_.form
            if self.n_instructions_ > settings.max_instructions or start.n_levels > settings.levels:
                raise ValueError(
                    f"warm_start cannot shrink a model of {start.n_levels:,} levels and "
                    f"{self.n_instructions_:,} instructions, rates included: raise the limit, "
                    "use select, or fit afresh"
                )
        else:
            n_classes = loss.n_outputs if loss.n_outputs > 1 else 0
            features, rates = scaled_features(
                training.X, self.columns_, training.targets, n_classes, count_threads(self.n_jobs)
            )
            if self.initial_programs is not None:
                limit = self.max_program_length or _LONGEST_SEED
                features, seeds = add_seeds(
                    self.initial_programs, features, training.X, self.columns_, limit
                )
                longest = max(settings.max_program_length, *map(len, seeds))
                settings = settings._replace(max_program_length=longest)
        sample = Sample(*training[:4])
        working_sets = training.data.working_sets(
            sample, self.columns_, features, rates, self._encode_targets
        )

        material = Material(settings.operators, settings.n_registers, seeds, features.table_sizes)
        problem = Problem(working_sets, loss, settings, material, self._seed, self._rate())
        checkpoint, plans = training.checkpoint, plan_stages(problem, start)

        def snapshot() -> tuple[Any, dict[str, np.ndarray]]:
            return write_state(learner.saved)

        def observe(record: dict[str, object]) -> bool:
            checkpoint.offer(snapshot)
            return training.observe(record)

        saved = checkpoint.state and read_state(*checkpoint.state, problem)
        learner = Learner(problem, observe, training.interrupt, saved)
        try:
            candidates = learner.fit(training.data.placement, plans, training.deadline)
        finally:
            if learner.saved.candidates:
                checkpoint.save(snapshot, is_finished=learner.saved.stage >= len(plans))
        self._front, chosen = make_front(
            carry_over(self._front, start, candidates) if start else candidates,
            lambda stack: Model(features, stack).n_instructions,
        )
        self.model_, self.device_ = Model(features, self._front[chosen].stack), learner.device
        labels = training.targets if loss.n_outputs > 1 else None
        stacks = [point.stack for point in self._front]
        self._census = take_census(features, stacks, training.X, labels)
