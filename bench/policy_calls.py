"""Time policies as users call them: acting, testing, time limits, cores and the command.

python bench/policy_calls.py [acting] [limits] [cores] [command]
"""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from sbbgpu import train_policy

TRUCK: dict[str, Any] = {"task": "truck", "levels": 1, "n_generations": 200, "random_state": 0}
CART: dict[str, Any] = {"task": "CartPole-v1", "levels": 1, "n_generations": 20, "random_state": 0}


def show(what: str, call: Callable[[], object], number: int = 1, repeat: int = 3) -> None:
    seconds = min(timeit.repeat(call, number=number, repeat=repeat)) / number
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    print(f"| {what} | {seconds * scale:.3g} {unit} |", flush=True)


def balance(environment: gymnasium.Env, act: Callable[[np.ndarray], int]) -> None:
    """1,000 steps of CartPole."""
    state = environment.reset(seed=0)[0]
    for _ in range(1000):
        state, _, terminated, truncated, _ = environment.step(act(state))
        if terminated or truncated:
            state = environment.reset()[0]


def acting() -> None:
    truck = train_policy(**TRUCK)
    cart = train_policy("CartPole-v1", levels=1, n_generations=3, random_state=0)
    states = np.random.default_rng(0).uniform([0, -100, -3, -3], [100, 100, 3, 3], (10**6, 4))
    for policy in (truck, cart):
        show(f"One state, {policy}", partial(policy.act, states[0]), 2000)
        show(f"A million states, {policy}", partial(policy.act, states))
    environment = gymnasium.make("CartPole-v1")
    show("1,000 CartPole steps with `act`", partial(balance, environment, cart.act))
    show("The same with a rule in Python", partial(balance, environment, lambda s: int(s[3] > 0)))
    show("`evaluate` on 10,000 truck starts", partial(truck.evaluate, None, 10_000))


def limits() -> None:
    for task in ("truck", "rubik", "CartPole-v1"):
        train = partial(train_policy, task, time_limit=3, random_state=0)
        show(f"{task}, `time_limit=3`", train, repeat=1)


def cores() -> None:
    for settings in (TRUCK, CART):
        for n_jobs in (1, 2):
            train = partial(train_policy, **settings, n_jobs=n_jobs)
            what = f"{settings['task']}, {settings['n_generations']} generations, `n_jobs={n_jobs}`"
            show(what, train, repeat=1)


def command() -> None:
    arguments = ["sbbgpu", "policy", "truck", "--levels", "1", "--set", "n_generations=1"]
    run = partial(subprocess.run, arguments, check=True, capture_output=True)
    show("`sbbgpu policy truck`, one generation", run, repeat=2)


def main() -> None:
    parts = {part.__name__: part for part in (acting, limits, cores, command)}
    started = time.perf_counter()
    train_policy("truck", levels=2, n_generations=2).act(np.zeros(4))
    print(f"| Call | Time |\n|---|---|\n| The first run | {time.perf_counter() - started:.3g} s |")
    for name in sys.argv[1:] or parts:
        parts[name]()


if __name__ == "__main__":
    main()
