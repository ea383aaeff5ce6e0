"""Truck steps a second on one core: the episode engine beside a scalar compiled loop.

    python bench/episodes.py [POLICY.h5 ...]

Both play every team of a population from the same starts, and run only the teams on the winning
path, without introns. The loop uses the product's float32 operators, and the thesis's equations.
"""

import math
import sys
import time
from collections.abc import Callable

import numba
import numpy as np

import sbbgpu
from sbbgpu.policies.player import Player
from sbbgpu.policies.scaling import centers_and_scales
from sbbgpu.programs.encoding import FEATURE, MAX_REGISTERS, REGISTER
from sbbgpu.programs.llvm import apply_operator
from sbbgpu.tasks.truck import CAB, SEMI, Truck
from sbbgpu.variation.random import generator


@numba.njit(error_model="numpy")
def scalar_steps(trees: tuple, scaling: tuple, roots: np.ndarray, starts: np.ndarray) -> int:
    code, lengths, n_registers, members, firsts, actions = trees
    registers, inputs = np.zeros(MAX_REGISTERS, np.float32), np.zeros(4, np.float32)
    n_steps, steering = 0, np.radians(np.array([-30.0, 0.0, 30.0]))
    cosines, sines = np.cos(steering), np.sin(steering)
    for root in roots:
        for start in starts:
            x, y, semi, cab = start
            for left in range(599, -1, -1):
                for i, value in enumerate((x, y, semi, cab)):
                    inputs[i] = (value - scaling[0][i]) * scaling[1][i]
                action = ~root
                while action < 0:
                    best, team = -np.inf, ~action
                    for seat in range(firsts[team], firsts[team + 1]):
                        member = members[seat]
                        for i in range(n_registers):
                            registers[i] = 0
                        for i in range(lengths[member]):
                            step = code[member, i]
                            source, k = step["source"], step["constant"]
                            operand = inputs[source] if step["mode"] == FEATURE else k
                            operand = registers[source] if step["mode"] == REGISTER else operand
                            old = registers[step["dest"]]
                            registers[step["dest"]] = apply_operator(step["op"], old, operand, k)
                        if registers[0] > best:
                            best, action = registers[0], actions[member]

                b, c = (
                    cosines[action] * math.cos(cab - semi),
                    cosines[action] * math.sin(cab - semi),
                )
                cs, ss, cc, sc = math.cos(semi), math.sin(semi), math.cos(cab), math.sin(cab)
                x, y, u = x - b * cs, y - b * ss, sines[action]
                cab = math.atan2(CAB * sc - cc * u, CAB * cc + sc * u)
                semi = math.atan2(SEMI * ss - c * cs, SEMI * cs + c * ss)
                n_steps += 1
                is_jackknifed = math.pi / 2 < abs(cab - semi) < 3 * math.pi / 2
                hits = 45 < x < 55 and abs(y) < 50
                if x < 0 or hits or is_jackknifed or x * x + y * y > left * left:
                    break
    return n_steps


def rate(play: Callable[[], int]) -> float:
    """Millions of steps per CPU second, at the best of three runs."""
    rates = []
    for _ in range(3):
        started = time.process_time()
        rates.append(play() / (time.process_time() - started) / 1e6)
    return max(rates)


def compare(name: str, policy: sbbgpu.Policy, n_starts: int) -> None:
    trees, features = policy.population_, policy.model_.features
    starts, programs = Truck().test_starts(generator(0), n_starts), trees.programs.without_introns()
    n_registers = int(programs.code["dest"].max()) + 1
    arrays = programs.code, programs.lengths, n_registers, trees.teams.members
    arrays += (trees.teams.starts, trees.actions.astype(np.int64))
    scaling, roots = centers_and_scales(features), trees.roots.astype(np.int64)
    player = Player(Truck(), features, "cpu", 1)
    engine = rate(lambda: player.results(trees, starts).steps.sum())
    scalar = rate(lambda: scalar_steps(arrays, scaling, roots, starts[:120].astype(float)))
    print(f"| {name} | {n_starts:,} | {engine:.1f} | {scalar:.2f} | {engine / scalar:.1f}x |")


def main() -> None:
    policies = {path: sbbgpu.load(path) for path in sys.argv[1:]} or {
        f"{preset}, levels={levels}": sbbgpu.train_policy(
            "truck", preset=preset, levels=levels, n_generations=100, random_state=0
        )
        for preset in ("thesis", "auto")
        for levels in (1, 2)
    }
    print(
        "| Population | Starts | Engine (M steps/s) | Scalar loop | Ratio |\n|---|---|---|---|---|"
    )
    for name, policy in policies.items():
        for n_starts in (120, 1000):
            compare(name, policy, n_starts)


if __name__ == "__main__":
    main()
