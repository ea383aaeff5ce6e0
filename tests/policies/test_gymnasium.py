"""Gymnasium environments as tasks."""

import threading
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sbbgpu import load, train_policy
from sbbgpu.tasks.catalogue import make_task

QUICK = {"levels": 1, "n_generations": 6, "n_validation": 16, "random_state": 0}


def test_gymnasium_stops_at_the_reward_threshold():
    policy = train_policy(
        "CartPole-v1",
        task_options={"max_episode_steps": 40},
        target_score=39,
        n_validation=16,
        random_state=0,
    )
    assert policy.history_[-1]["validation_score"] >= 39 and len(policy.history_) < 50
    environment, n_steps = gymnasium.make("CartPole-v1", max_episode_steps=40), 0
    for seed in range(10):
        state, ends = environment.reset(seed=seed)[0], [False]
        while not any(ends):
            state, _, *ends, _ = environment.step(policy.act(state))
            n_steps += 1
    assert n_steps > 360  # random play lasts about 22 steps


class Echo(gymnasium.Env):
    """One step, which pays for the sum of the action's numbers."""

    metadata: ClassVar = {}
    observation_space = spaces.Dict(b=spaces.Discrete(3), a=spaces.Box(0, 1, (2, 2)))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return {"b": seed % 3, "a": np.ones((2, 2), np.float32)}, {}

    def step(self, action):
        assert action in self.action_space
        reward = np.sum(action)
        if isinstance(action, np.ndarray):
            action += 100  # which must not reach the next episode
        return self.reset(seed=0)[0], reward, True, False, {}


@pytest.mark.parametrize(
    ("space", "best"),
    [
        (spaces.Box(-2, 2, (1,)), [2]),
        (spaces.Box(-np.inf, np.inf, (1,)), [1]),
        (spaces.Box(-0.1, 0.1, (1,), np.float64), [0.1]),
        (spaces.Box(0, 8, (1, 1), np.int16), [[8]]),
        (spaces.Discrete(3, start=-1), 1),
        (spaces.MultiDiscrete([2, 3]), [1, 2]),
        (spaces.MultiBinary(2), [1, 1]),
        (spaces.Box(0, 1, (2, 9)), None),
    ],
    ids=str,
)
def test_every_kind_of_action_comes_as_the_environment_takes_it(space, best, tmp_path):
    train_policy(Echo(space), **QUICK).save(tmp_path / "policy.h5")
    action = load(tmp_path / "policy.h5").act(Echo(space).reset(seed=1)[0])
    assert action in space and (best is None or action.tolist() == best)


@pytest.mark.parametrize(
    ("seen", "reward", "message"),
    [
        ({"b": 0, "a": np.ones(3)}, 0, "observations must be numbers, 5 at a time"),
        ({"b": np.nan, "a": np.ones(4)}, 0, "observations must be finite"),
        ({"b": 0, "a": np.ones(4)}, [1, 2], "rewards from step must be numbers, 1 at a time"),
        ({"b": 0, "a": np.ones(4)}, np.inf, "rewards from step must be finite"),
    ],
)
def test_a_faulty_environment_is_named(seen, reward, message):
    broken = type("Broken", (Echo,), {"step": lambda *_: (seen, reward, True, False, {})})
    with pytest.raises(ValueError, match=f"^Broken: the {message}"):
        train_policy(broken(spaces.Discrete(2)))


def test_a_step_limit_holds_on_an_environment_that_is_not_registered():
    environment = Echo(spaces.Discrete(2))
    assert make_task(environment).max_steps == 1000
    assert make_task(gymnasium.wrappers.TimeLimit(environment, 2500)).max_steps == 2500


@pytest.mark.filterwarnings("error:.*plays in one process")
def test_processes_give_the_same_policy_for_an_id_that_only_this_one_knows(monkeypatch):
    spec = EnvSpec("Short-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=30)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    alone, shared = (train_policy(spec.id, n_jobs=n, **QUICK) for n in (None, 2))
    assert alone.history_ == shared.history_
    assert alone.population_.programs == shared.population_.programs


def test_a_registered_entry_point_may_wrap_its_environment(monkeypatch):
    def make(factor):
        return gymnasium.wrappers.TransformReward(Echo(spaces.Discrete(2)), lambda r: r * factor)

    monkeypatch.setitem(gymnasium.registry, "Wrapped-v0", EnvSpec("Wrapped-v0", make))
    policy = train_policy("Wrapped-v0", task_options={"factor": 3}, **QUICK)
    assert policy.evaluate(n_episodes=4).rewards.tolist() == [3] * 4


def test_an_environment_that_cannot_be_pickled_plays_in_one_process():
    class Locked(Echo):
        def __init__(self):
            self.action_space, self.lock = spaces.Discrete(2), threading.Lock()

        def __deepcopy__(self, memo):
            return Locked()

    with pytest.warns(UserWarning, match="Locked plays in one process.*cannot pickle"):
        policy = train_policy(Locked(), n_jobs=2, **QUICK)
    assert policy.history_ == train_policy(Locked(), **QUICK).history_
