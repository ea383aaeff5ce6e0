"""Train the default preset on each task over several seeds, and test it on fresh starts.

python bench/policies.py [TASK ...] [--seeds 5] [--jobs N] [--no-hints] [--picture FILE]
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from sbbgpu import Policy, train_policy
from sbbgpu.policies.stepping import walk
from sbbgpu.tasks.rubik import MOVES, SOLVED, Rubik
from sbbgpu.tasks.truck import OBSTACLE_HALF_HEIGHT, OBSTACLE_HALF_WIDTH, OBSTACLE_X, Truck
from sbbgpu.variation.random import generator

TEST_SEED = 2011  # not used in tuning


def solved(count: int) -> Callable[[Policy], float]:
    return lambda policy: policy.evaluate(None, count, random_state=TEST_SEED).solved.sum()


def mean_reward(count: int) -> Callable[[Policy], float]:
    return lambda policy: policy.evaluate(None, count, random_state=TEST_SEED).rewards.mean()


def one_twist_states_solved(policy: Policy) -> int:
    moments = walk(Rubik(), SOLVED[MOVES], lambda _, cubes: policy.act(cubes))
    return sum(int((moment.rewards == 1).sum()) for moment in moments)


# Per row: the task, its options, and what is measured.
TASKS = {
    "truck": ("truck", {}, solved(1000)),
    "rubik": ("rubik", {}, solved(5000)),
    "tictactoe": ("tictactoe", {}, mean_reward(100_000)),
    "CartPole-v1": ("CartPole-v1", {}, mean_reward(100)),
    "Acrobot-v1": ("Acrobot-v1", {}, mean_reward(100)),
    "swing-up": ("acrobot", {}, solved(1000)),
    "handstand": ("acrobot", {"goal": "handstand"}, solved(1000)),
}


def draw_paths(policy: Policy, path: Path, count: int = 60) -> None:
    import matplotlib.pyplot as plt

    task = Truck()
    starts = task.test_starts(generator(TEST_SEED), count)
    tracks: list[list[np.ndarray]] = [[] for _ in starts]
    rewards = np.zeros(count)
    for moment in walk(Truck("binary"), starts, lambda _, states: policy.act(states)):
        rewards[moment.episodes] += moment.rewards
        for episode, state in zip(moment.episodes, moment.observations, strict=True):
            tracks[episode].append(state[:2])
    figure, axes = plt.subplots(figsize=(6, 6), layout="constrained")
    for is_docked, colour, label in ((1, "#2a78b5", "docked"), (0, "#d9531e", "failed")):
        for i in np.flatnonzero(rewards == is_docked):
            axes.plot(*np.transpose(tracks[i]), color=colour, linewidth=0.7, alpha=0.7)
        chosen = starts[rewards == is_docked]
        axes.scatter(*chosen[:, :2].T, 12, colour, label=f"{label} from here ({len(chosen)})")
    corner = (OBSTACLE_X - OBSTACLE_HALF_WIDTH, -OBSTACLE_HALF_HEIGHT)
    size = (2 * OBSTACLE_HALF_WIDTH, 2 * OBSTACLE_HALF_HEIGHT)
    axes.add_patch(plt.Rectangle(corner, *size, color="0.35"))
    axes.axvline(0, color="0.35")
    axes.annotate("dock", (0, 0), (-4, 0), ha="right", va="center")
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal", xlim=(-40, None))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--no-hints", action="store_true")
    parser.add_argument("--picture", type=Path, help="draw the median truck policy's paths")
    parser.add_argument("--keep", type=Path, help="a folder to save the policies in")
    arguments = parser.parse_args()
    train_policy("truck", levels=2, n_generations=2).act(np.zeros(4))  # compiles
    print("task, seed, result, levels, instructions, generations, seconds, CPU seconds")
    for name in arguments.tasks:
        (task, options, measure), runs = TASKS[name], []
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            wall, cpu = time.perf_counter(), time.process_time()
            policy = train_policy(
                task, task_options=options, hints=not arguments.no_hints,
                random_state=seed, n_jobs=arguments.jobs,
            )  # fmt: skip
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            runs.append((measure(policy), policy))
            sizes = f"{policy.n_levels_}, {policy.n_instructions_}, {len(policy.history_)}"
            print(f"{name}, {seed}, {runs[-1][0]:.4g}, {sizes}, {wall:.0f}, {cpu:.0f}", flush=True)
            if name == "rubik":
                print(f"  one-twist states solved: {one_twist_states_solved(policy)} of 12")
            if arguments.keep:
                policy.save(arguments.keep / f"{name}-{seed}.h5")
        runs.sort(key=lambda run: run[0])
        print(f"{name}: median {np.median([result for result, _ in runs]):.4g}")
        if name == "truck" and arguments.picture:
            draw_paths(runs[len(runs) // 2][1], arguments.picture)


if __name__ == "__main__":
    main()
