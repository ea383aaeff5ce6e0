"""`Player`: plays policy trees on a task, with the best engine that the task allows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sbbgpu.backends.devices import Work, choose_backend
from sbbgpu.backends.threads import count_threads
from sbbgpu.episodes.cpu import CpuEngine
from sbbgpu.episodes.cuda import CudaEngine
from sbbgpu.episodes.forest import Forest
from sbbgpu.policies.scaling import centers_and_scales
from sbbgpu.policies.stepping import Stepper, StepperPool, start_pool
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.tables.features import Features
from sbbgpu.tasks.control import ControlTask
from sbbgpu.tasks.gym import GymTask
from sbbgpu.tasks.traced import TracedTask

Grid = tuple[np.ndarray, np.ndarray]  # roots and starts: each root plays from each start

_LARGEST_TOTAL = 1e37  # so that the difference of two is finite in float32


class Results(NamedTuple):
    """An entry per episode. Only a built-in task says which it counts as solved."""

    rewards: np.ndarray
    solved: np.ndarray | None
    steps: np.ndarray


class Player:
    """The `work` to come decides what `device="auto"` means.

    On a built-in task, teams may read the registers of a `prelude` as further features.
    """

    def __init__(
        self,
        task: ControlTask,
        features: Features,
        device: str = "auto",
        n_jobs: int | None = None,
        work: Work | None = None,
        prelude: str = "",
    ) -> None:
        self.task, self.features, self.n_features = task, features, len(features)
        scaling, n_cores = centers_and_scales(features), count_threads(n_jobs)
        self.stepper, self.device = Stepper(task, *scaling), "cpu"
        self._engine: CpuEngine | CudaEngine | None = None
        self._pool: StepperPool | None = None
        if isinstance(task, TracedTask):
            backend = choose_backend(device, n_jobs, work=work)
            rules = task.rules(*scaling, prelude)
            self.device, self.n_features = backend.name, len(rules.sense.outputs)
            is_cpu = backend.name == "cpu"
            self._engine = CpuEngine(rules, n_cores) if is_cpu else CudaEngine(rules, backend)
        elif device not in ("auto", "cpu"):
            raise ValueError(
                f"{task.name} steps in Python, so device must be 'auto' or 'cpu', not {device!r}"
            )
        elif isinstance(task, GymTask) and n_jobs is not None and n_cores > 1:
            self._pool = start_pool(self.stepper, n_cores)

    @property
    def is_compiled(self) -> bool:
        return self._engine is not None

    def results(self, trees: Hierarchy, starts: np.ndarray) -> Results:
        """The episodes of each root of `trees` from each start, as (roots, starts) arrays."""
        return self.play(Forest.of_hierarchy(trees, self.n_features), trees.roots, starts)

    def play(self, forest: Forest, roots: np.ndarray, starts: np.ndarray) -> Results:
        if self._engine is None:
            return self.play_all(forest, [(roots, starts)])[0]
        rewards, solved, steps = self._engine.play(forest, roots, self.task.reset(starts))
        return Results(rewards, solved != 0, steps.astype(np.int64))

    def play_all(self, forest: Forest, grids: Sequence[Grid]) -> list[Results]:
        """`play` for each grid. In Python they share a batch, where each step has a fixed cost."""
        if self._engine:
            return [self.play(forest, *grid) for grid in grids]
        rewards, steps = (self._pool or self.stepper).play(
            forest,
            np.concatenate([np.repeat(roots, len(starts)) for roots, starts in grids], dtype="i8"),
            np.concatenate([np.tile(starts, (len(roots), 1)) for roots, starts in grids]),
        )
        if not (abs(rewards) < _LARGEST_TOTAL).all():
            raise ValueError(
                f"{self.task.name}: an episode's rewards add up to more than {_LARGEST_TOTAL}"
            )
        results, first = [], 0
        for roots, starts in grids:
            shape, ours = (len(roots), len(starts)), slice(first, first + len(roots) * len(starts))
            results.append(Results(rewards[ours].reshape(shape), None, steps[ours].reshape(shape)))
            first = ours.stop
        return results
