"""`Policy`: a trained policy tree."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sbbgpu.backends.devices import Work
from sbbgpu.backends.threads import count_threads, run_all
from sbbgpu.episodes.deciding import decide
from sbbgpu.episodes.forest import Forest
from sbbgpu.models.census import Census
from sbbgpu.models.container import write_container
from sbbgpu.models.model import Model
from sbbgpu.models.storage import from_arrays, to_arrays
from sbbgpu.policies.player import Player, Results
from sbbgpu.policies.scaling import centers_and_scales, is_exact
from sbbgpu.policies.states import read_states
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.reports.readable import Readable
from sbbgpu.reports.subject import Outputs, Subject
from sbbgpu.tables.columns import Columns
from sbbgpu.tasks.catalogue import make_task
from sbbgpu.tasks.checks import check_integer, check_numbers, check_seed
from sbbgpu.tasks.control import ControlTask
from sbbgpu.variation.random import generator

_CHUNK = 1 << 15  # states that a thread decides at a time
_TEST_STREAM = 0x7E57 << 48  # keeps test starts apart from those of a run with the same seed


@dataclass(eq=False, repr=False)
class Policy(Readable):
    """What `train_policy` returns, and `sbbgpu.load` reads.

    Attributes
    ----------
    action_names : a name per action.
    action_values : None, or for real-valued actions their float32 (actions, dimensions) values.
    native_actions : None, or those values in the type and shape that a Gymnasium environment takes.
    task, task_options : the task's name and options. The name is None for a task object.
    population_ : the last level's surviving teams, which `train_policy(reuse=...)` builds on.
    history_ : a record per generation.
    interrupted_ : whether Ctrl-C ended the training.
    """

    model_: Model
    columns_: Columns
    action_names: list[str]
    action_values: np.ndarray | None
    population_: Hierarchy
    task: str | None = None
    task_options: dict[str, Any] = field(default_factory=dict)
    history_: list[dict[str, Any]] = field(default_factory=list)
    device_: str = "cpu"
    interrupted_: bool = False
    native_actions: np.ndarray | None = None

    @property
    def tree(self) -> Hierarchy:
        assert isinstance(self.model_.form, Hierarchy)
        return self.model_.form

    @property
    def n_instructions_(self) -> int:
        return self.tree.n_instructions

    @property
    def n_levels_(self) -> int:
        return self.tree.n_levels

    def act(self, states: Any, *, n_jobs: int | None = None) -> Any:
        """The action in each row of (n, inputs) `states`, or in one state.

        An action is an index or, if there are `action_values`, the value that it stands for.
        `n_jobs` threads share a large batch.
        """
        rows = read_states(states, self.columns_.names)
        chosen = self._decide(rows[None]).item() if rows.ndim == 1 else self._share(rows, n_jobs)
        values = self.action_values if self.native_actions is None else self.native_actions
        return chosen if values is None else values.take(chosen, axis=0)

    def evaluate(
        self,
        task: Any = None,
        n_episodes: int | None = None,
        *,
        task_options: Mapping[str, Any] | None = None,
        random_state: int = 0,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> Results:
        """Play fresh test starts: each episode's `rewards`, `steps` and whether it was `solved`.

        `task` is as for `train_policy`. By default it is the one that the policy was trained on.
        """
        if task is None:
            if self.task is None:
                raise ValueError("this policy's task cannot be made from a name, so pass it")
            task, task_options = self.task, self.task_options | dict(task_options or {})
        task = make_task(task, task_options)
        check_fit(self, task)
        n_episodes = count_starts("n_episodes", n_episodes, task)
        starts = task.test_starts(generator(check_seed(random_state) ^ _TEST_STREAM), n_episodes)
        player = Player(task, self.model_.features, device, n_jobs, Work.of_episodes(1, n_episodes))
        rewards, solved, steps = player.results(self.tree, starts)
        return Results(rewards[0], None if solved is None else solved[0], steps[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy and its population to an HDF5 file, atomically."""
        document = {
            "estimator": "Policy",
            **self.columns_.describe(),
            "action_names": self.action_names,
            "task": self.task,
            "task_options": self.task_options,
            "history": self.history_,
            "device": self.device_,
            "census": self._census.to_json(),
        }
        arrays = to_arrays(self.model_.features, [self.tree])
        arrays |= self.population_.to_arrays("population")
        if self.action_values is not None:
            arrays["action_values"] = self.action_values
        if self.native_actions is not None:
            arrays["native_actions"] = self.native_actions
        write_container(Path(path), document, arrays)

    @classmethod
    def restore(cls, document: Any, arrays: dict[str, np.ndarray]) -> Policy:
        """From what `save` wrote. A faulty file raises ValueError, TypeError or LookupError."""
        columns, names = Columns.restore(document), list(map(str, document["action_names"]))
        features, (tree, *_) = from_arrays(arrays, columns, len(names))
        population = Hierarchy.from_arrays(arrays, "population")
        specs, values, task = features.specs, arrays.get("action_values"), document["task"]
        if not (
            isinstance(tree, Hierarchy)
            and population
            and len(population.roots)
            and population.actions.max() < len(names)
            and population.programs.n_features <= len(specs)
        ):
            raise ValueError("its teams do not match its inputs and actions")
        if columns.categories or len(specs) != len(columns.names) or not is_exact(features):
            raise ValueError("its features are not those of a policy")
        if values is not None:
            if values.dtype != np.float32 or values.ndim != 2 or len(values) != len(names):
                raise ValueError("its action values do not match its actions")
            check_numbers("its action values", values)
        if (native := arrays.get("native_actions")) is not None:
            if values is None or native.shape[:1] != (len(names),) or native.size != values.size:
                raise ValueError("its native actions do not match its action values")
            check_numbers("its native actions", native)
        if task is not None and (not isinstance(task, str) or ":" in task):
            raise ValueError("its task's name is malformed")  # Gymnasium would import a module
        policy = cls(
            Model(features, tree), columns, names, values, population, task,
            dict(document["task_options"]), list(document["history"]), str(document["device"]),
            native_actions=native,
        )  # fmt: skip
        policy._census = Census.from_json(document["census"])
        return policy

    def __repr__(self) -> str:
        levels = "1 level" if self.n_levels_ == 1 else f"{self.n_levels_} levels"
        task = self.task or "a task object"
        return f"<Policy for {task}: {levels}, {self.n_instructions_} instructions>"

    @cached_property
    def _lowered(self) -> tuple[Forest, np.ndarray, np.ndarray, np.ndarray]:
        features, roots = self.model_.features, self.tree.roots[:1].astype(np.int64)
        return Forest.of_hierarchy(self.tree, len(features)), roots, *centers_and_scales(features)

    def _decide(self, rows: np.ndarray) -> np.ndarray:
        forest, roots, centers, scales = self._lowered
        return decide(forest, roots, rows, centers, scales)

    def _share(self, rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """`_decide`, on several threads if that pays."""
        if len(rows) <= _CHUNK:
            return self._decide(rows)
        actions = np.empty(len(rows), np.int64)

        def work(first: int) -> None:
            actions[first : first + _CHUNK] = self._decide(rows[first : first + _CHUNK])

        run_all(work, range(0, len(rows), _CHUNK), count_threads(n_jobs))
        return actions

    def _subject(self) -> Subject:
        outputs = Outputs("policy", self.action_names)
        return Subject(
            self.model_, self.columns_, outputs, self._to_numbers, self._census, self.history_
        )

    def _to_numbers(self, states: Any) -> np.ndarray:
        return np.atleast_2d(read_states(states, self.columns_.names))


def check_fit(policy: Policy, task: ControlTask) -> None:
    """Raise unless `task` has as many inputs and actions as `policy`."""
    if not isinstance(policy, Policy):
        raise TypeError("reuse must be a Policy; sbbgpu.load reads one from a file")
    ours = len(policy.columns_.names), len(policy.action_names)
    if (theirs := (len(task.input_names), len(task.action_names))) != ours:
        raise ValueError(
            f"the policy has {ours[0]} inputs and {ours[1]} actions, "
            f"but {task.name} has {theirs[0]} and {theirs[1]}"
        )


def count_starts(what: str, count: Any, task: ControlTask) -> int:
    """A checked number of test or validation starts. None is the task's own."""
    return check_integer(what, task.n_validation if count is None else count, 1, 10**6)
