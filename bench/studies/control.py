"""The runs and the test starts of the studies on control and games."""

import functools
from typing import Any

import numpy as np

from bench.studies.common import Row
from sbbgpu.policies.player import Player, Results
from sbbgpu.policies.policy import Policy
from sbbgpu.policies.training import train_policy
from sbbgpu.tasks.control import ControlTask
from sbbgpu.variation.random import generator

MEASURES = ("best host", "population")  # test starts solved by the champion, and by any host


@functools.cache
def fresh_starts(task: ControlTask, count: int) -> np.ndarray:
    """The same for every run, and from a stream that no run's seed opens."""
    return task.test_starts(generator(2**60), count)


def train(task: ControlTask, generations: int, seed: int, **parameters: Any) -> Policy:
    """One level, as published: the champion comes from the final population alone."""
    return train_policy(
        task, preset="thesis", levels=1, n_generations=generations, n_shortlists=0,
        n_validation=1000, random_state=seed, n_jobs=1, **parameters,
    )  # fmt: skip


def train_above(
    task: ControlTask, generations: int, seed: int, below: Policy, **more: Any
) -> Policy:
    return train(task, generations, seed + 2**32, reuse=below, **more)


def play(task: ControlTask, policy: Policy, count: int) -> tuple[Results, Results]:
    """The test episodes of the champion, and of the whole population."""
    player, starts = Player(task, policy.model_.features, n_jobs=1), fresh_starts(task, count)
    return player.results(policy.tree, starts), player.results(policy.population_, starts)


def count_solved(task: ControlTask, policy: Policy, count: int) -> Row:
    best, everyone = play(task, policy, count)
    return {"best host": best.solved.sum(), "population": everyone.solved.any(axis=0).sum()}
