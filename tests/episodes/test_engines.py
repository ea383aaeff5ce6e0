"""Every engine against plain stepping, with the evaluator choosing the actions."""

import re

import numpy as np
import pytest

from bench.kernel_report import compile_kernel, why_no_nvrtc
from sbbgpu import Evaluator, Programs
from sbbgpu.episodes.cuda import play_source
from sbbgpu.episodes.deciding import decide
from sbbgpu.episodes.forest import Forest
from sbbgpu.policies.player import Player
from sbbgpu.policies.scaling import centers_and_scales, make_features
from sbbgpu.policies.stepping import walk
from sbbgpu.programs.encoding import FEATURE
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.acrobot import Acrobot
from sbbgpu.tasks.rubik import Rubik
from sbbgpu.tasks.tictactoe import OPPONENTS, TicTacToe
from sbbgpu.tasks.truck import Truck
from sbbgpu.variation.random import generator
from tests.backends import samples

TASKS = [Truck(), Rubik(), Acrobot("handstand"), TicTacToe(OPPONENTS)]
every_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)


def random_trees(n_inputs, n_actions, seed=0):
    """Nine teams of random programs. The later ones mostly defer, over up to several levels."""
    rng, code = np.random.default_rng(seed), samples.programs(45, seed).code.copy()
    reads = code["mode"] == FEATURE
    code["source"][reads] = rng.integers(n_inputs, size=reads.sum())
    team = np.arange(45) // 5
    defers = (team > 2) & (rng.random(45) < 0.8)
    actions = np.where(defers, ~rng.integers(team.clip(1)), rng.integers(n_actions, size=45))
    return Hierarchy(
        Programs(code), Teams.of(np.arange(45).reshape(9, 5), 45), actions, np.arange(9)
    )


def evaluator_choices(trees, features, states, root):
    evaluator = Evaluator(features.compute(states), "cpu", 1)
    return evaluator.choices(trees.programs, trees.teams, trees.actions, roots=[root])[0]


def setting(task):
    return random_trees(len(task.input_names), len(task.action_names)), make_features(
        *task.scaling()
    )


@pytest.mark.parametrize("seed", range(4))
def test_deciding_gives_the_evaluators_choices(seed):
    trees, features = (
        random_trees(5, 7, seed),
        make_features([0, 1, -3, 0, 0.1], [1, 2, 0.25, 8, 1]),
    )
    states = np.concatenate(
        [samples.points(600, seed), np.resize(samples.awkward_values(), (99, 5))]
    )
    forest = Forest.of_hierarchy(trees, 5)
    roots = np.repeat(trees.roots, len(states))
    actions = decide(forest, roots, np.tile(states, (9, 1)), *centers_and_scales(features))
    expected = [evaluator_choices(trees, features, states, root) for root in trees.roots]
    assert actions.tolist() == np.concatenate(expected).tolist()


@every_task
def test_the_cpu_engine_plays_as_plain_stepping_does(task):
    (trees, features), starts = setting(task), task.starts(generator(0), 300)  # over a tile
    results = Player(task, features, "cpu", 2).results(trees, starts)
    for root in (1, 8):
        rewards, steps = np.zeros((2, 300))

        def choose(_, seen, root=root):
            return evaluator_choices(trees, features, seen, root)

        for moment in walk(task, starts, choose):
            rewards[moment.episodes] += moment.rewards
            steps[moment.episodes] += 1
        assert results.rewards[root].tolist() == rewards.tolist()
        assert results.steps[root].tolist() == steps.tolist()


def test_results_do_not_depend_on_how_the_work_is_cut():
    task = TASKS[-1]
    (trees, features), starts = setting(task), task.starts(generator(0), 5000)
    whole = Player(task, features, "cpu", 3).results(trees, starts).rewards
    assert (
        Player(task, features, "cpu", 1).results(trees, starts[-7:]).rewards == whole[:, -7:]
    ).all()


@every_task
def test_cuda_gives_the_cpus_bits_in_one_launch(task, each_cuda, request):
    (trees, features), starts = setting(task), task.starts(generator(0), 37)
    outcomes = []
    for device in ("cpu", each_cuda):
        forest = Forest.of_hierarchy(trees, len(features))
        results = Player(task, features, device).play(forest, trees.roots[[8, 2, 6]], starts)
        outcomes.append([part.tobytes() for part in (*results, forest.has_won)])
    assert outcomes[0] == outcomes[1]
    if "emulator" in request.fixturenames:
        assert [launch[0] for launch in request.getfixturevalue("emulator").launches] == [
            "place",
            "play",
        ]


def test_only_teams_on_the_winning_path_bid(device):
    programs = Programs.parse(["r0 = x0", "r0 = x1", "r0 = 1000.0", "r0 = x0"])
    teams = Teams.of([[0], [1], [2, 3]], 4)
    forest = Forest.of(programs.code, teams, np.array([1, 1, ~0, ~1]), 4)
    player = Player(Truck(), make_features([0] * 4, 1), device)
    player.play(forest, np.array([2]), Truck().starts(generator(0), 9))
    assert forest.has_won.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(("task", "arch"), [(TASKS[0], "sm_80"), (TASKS[3], "sm_90")])
def test_nvidias_compiler_takes_the_kernel_and_fuses_nothing(task, arch, require):
    require(why_no_nvrtc())
    ptx = compile_kernel(play_source(task.rules(*task.scaling()), 64), arch).ptx
    assert ".entry play(" in ptx and not re.search(r"\b(add|sub|mul|mad)(\.ftz)?\.f32", ptx)
