"""The built-in tasks, against published facts and simulators written apart from them."""

import functools
import math

import gymnasium
import numpy as np
import pytest

from sbbgpu.policies.stepping import walk
from sbbgpu.tasks.acrobot import Acrobot
from sbbgpu.tasks.rubik import SOLVED, Rubik
from sbbgpu.tasks.tictactoe import OPPONENTS, TicTacToe
from sbbgpu.tasks.truck import Truck
from sbbgpu.variation.random import generator


def total_rewards(task, starts, choose):
    rewards = np.zeros(len(starts))
    for moment in walk(task, starts, lambda _, seen: choose(seen)):
        rewards[moment.episodes] += moment.rewards
    return rewards


def turned(angles):
    return (angles + math.pi) % math.tau - math.pi


def thesis_step(x, y, semi, cab, u):
    """Section 6.2.2, to the letter."""
    a = np.cos(u)
    b, c = a * np.cos(cab - semi), a * np.sin(cab - semi)
    return (
        x - b * np.cos(semi),
        y - b * np.sin(semi),
        np.arctan2(14 * np.sin(semi) - c * np.cos(semi), 14 * np.cos(semi) + c * np.sin(semi)),
        np.arctan2(
            6 * np.sin(cab) - np.cos(cab) * np.sin(u), 6 * np.cos(cab) + np.sin(cab) * np.sin(u)
        ),
    )


def test_the_truck_follows_the_equations_of_motion():
    rng, task = np.random.default_rng(0), Truck()
    states, actions = task.reset(task.starts(generator(0), 3000)), rng.integers(3, size=3000)
    states[:, 3] = turned(states[:, 2] + rng.uniform(-1.5, 1.5, 3000))
    expected = thesis_step(*states[:, :4].T.astype(float), np.radians(30.0 * (actions - 1)))
    errors = task.step(states, actions)[0][:, :4] - np.transpose(expected)
    assert abs(errors[:, :2]).max() < 1e-5 and abs(turned(errors[:, 2:])).max() < 1e-6


@pytest.mark.parametrize(
    ("state", "ends", "binary", "real"),
    [
        ((0.5, 0.5, 0, 0, 0), True, 1, 1.5**-0.5),  # docks
        ((0.5, 3, 0, 0, 0), True, 0, 10.25**-0.5),  # crosses the axis beside the dock
        ((0.25, 1, 0.8, 0.8, 0), True, 0, 0.7218),  # at too steep an angle
        ((1.5, 0, 0, 0, 0), False, 0, 0),  # being at the dock does not end an episode
        ((55.5, 0, 0, 0, 0), True, 0, (54.5**2 + 1) ** -0.5),  # hits the obstacle
        ((55.5, 51, 0, 0, 0), False, 0, 0),
        ((0.1, 0, 0, 1.55, 0), True, 0, 0),  # jackknifes at the dock
        ((20, 0, 3.1, -3.1, 0), False, 0, 0),  # nearly straight, across the angles' seam
        ((30.5, 0, 0, 0, 570), True, 0, (29.5**2 + 1) ** -0.5),  # cannot arrive in time
        ((30.5, 0, 0, 0, 569), False, 0, 0),
    ],
)
def test_how_a_truck_episode_ends_and_what_it_pays(state, ends, binary, real):
    for kind, expected in (("binary", binary), ("real", real)):
        _, rewards, ended = Truck(kind).step(np.float32([state]), [1])
        assert (ended[0], rewards[0]) == (ends, pytest.approx(expected, abs=1e-4))


def test_truck_starts_lie_where_the_thesis_puts_them():
    task, rng = Truck(), generator(1)
    starts, tests = task.starts(rng, 4000), task.test_starts(rng, 500)
    varied = task.vary(rng, starts)
    for x, y, semi, cab in (starts.T, varied.T, tests.T):
        assert ((x > 0) & (x < 100) & (abs(y) < 100) & (semi == cab) & (abs(semi) < 3.1416)).all()
        assert not ((abs(x - 50) < 5) & (abs(y) < 50)).any()
    assert turned(varied[:, 2] - starts[:, 2]).std() == pytest.approx(math.radians(18), rel=0.05)

    def crashes(rows):
        way = np.arange(0, 200, 0.1)[:, None]
        x, y = rows[:, 0] - way * np.cos(rows[:, 2]), rows[:, 1] - way * np.sin(rows[:, 2])
        return ((abs(x - 50) < 5) & (abs(y) < 50)).any(axis=0)

    assert crashes(starts[:500]).mean() > 0.1 and not crashes(tests).any()
    far_apart = task.distances(np.float32([(0, -100, 3, 3), (50, 100, -3, -3)]))
    assert far_apart[0, 1] == pytest.approx(0.25 + 1 + ((math.tau - 6) / math.pi) ** 2)


def twisted(cubes):
    """Every cube after every move, with the reward if the episode had ended there."""
    states = Rubik().reset(np.repeat(cubes, 12, axis=0))
    states[:, -1] = 19
    states, rewards, _ = Rubik().step(states, np.tile(np.arange(12), len(cubes)))
    return states[:, :54], rewards


@functools.cache
def cube_layers():
    layers, seen = [SOLVED[None]], {SOLVED.tobytes()}
    for _ in range(4):
        found = {cube.tobytes(): cube for cube in twisted(layers[-1])[0]}
        layers.append(np.array([cube for key, cube in found.items() if key not in seen]))
        seen |= set(found)
    return layers


def test_the_cube_has_the_published_numbers_of_states():
    assert [len(layer) for layer in cube_layers()] == [1, 12, 114, 1068, 10011]


def test_the_cube_turns_the_named_way():
    front = twisted(SOLVED[None])[0][0].reshape(6, 3, 3)  # faces F R D L U B
    assert front[1, :, 0].tolist() == [4] * 3 and front[2, 0].tolist() == [1] * 3
    assert front[3, :, 2].tolist() == [2] * 3 and front[4, 2].tolist() == [3] * 3
    cube, order = SOLVED[None], 0
    while order == 0 or (cube != SOLVED).any():
        cube, order = twisted(twisted(cube)[0][[5]])[0][[2]], order + 1
    assert order == 105  # the known order of R U


def test_the_cube_pays_by_its_distance_from_solved():
    layers = cube_layers()
    depth = {cube.tobytes(): i for i, layer in enumerate(layers) for cube in layer}
    cubes, rewards = twisted(np.concatenate(layers[:4]))
    distances = np.array([0, 1, 4, 16, 16])[[depth[cube.tobytes()] for cube in cubes]]
    np.testing.assert_allclose(rewards, 1 / (distances**2 + 1), rtol=1e-6)
    some = np.concatenate([layer[:12] for layer in layers])
    expected = np.repeat([0, 1, 4, 16, 16], [1, 12, 12, 12, 12])
    assert Rubik().distances(some)[0].tolist() == expected.tolist()


def test_cube_starts_are_scrambled_and_test_starts_unique():
    task, rng = Rubik(), generator(0)
    tests = task.test_starts(rng, 2000)
    assert len(np.unique(tests, axis=0)) == 2000
    for cubes in (tests, task.vary(rng, np.repeat(cube_layers()[1], 50, axis=0))):
        assert (cubes != SOLVED).any(axis=1).all() and (np.sort(cubes) == SOLVED).all()


def test_the_acrobot_tracks_gymnasium():
    task, environment = Acrobot(), gymnasium.make("Acrobot-v1").unwrapped
    for seed in range(3):
        environment.reset(seed=seed)
        states, is_over = task.reset(environment.state[None]), False
        while not is_over:  # pumping, so that it swings hard and arrives
            action = 2 * int(states[0, 3] > 0)
            seen, _, is_over, *_ = environment.step(action)
            states, rewards, ended = task.step(states, [action])
            np.testing.assert_allclose(task.observe(states)[0], seen, atol=2e-3)
            assert ended[0] == is_over
        assert rewards[0] == pytest.approx(1 - states[0, -1] / 1000)


def test_a_handstand_must_be_upright_and_slow():
    states = Acrobot().reset(np.float32([(3.14, 0, 0, 0), (3.14, 0, 3, 0), (2.4, 0, 0, 0)]))
    assert Acrobot().step(states, [1] * 3)[2].tolist() == [True] * 3
    assert Acrobot("handstand").step(states, [1] * 3)[2].tolist() == [True, False, False]


LINES = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T, [0, 4, 8], [2, 4, 6]]


@functools.cache
def exact_value(board, mover, opponent):
    """The mean reward of always taking the first free cell."""

    def completes(cell, mark):
        return any(cell in line and sum(board[i] for i in line) == 2 * mark for line in LINES)

    free = [cell for cell in range(9) if board[cell] == 0]
    if not free:
        return 0.5
    options = free[:1] if mover == 1 else free
    for mark in (-1, 1)[: OPPONENTS.index(opponent)][::-1] if mover == -1 else ():
        options = [cell for cell in free if completes(cell, mark)] or options
    return np.mean(
        [
            (mover + 1) / 2
            if completes(cell, mover)
            else exact_value((*board[:cell], mover, *board[cell + 1 :]), -mover, opponent)
            for cell in options
        ]
    )


@pytest.mark.parametrize("opponent", OPPONENTS)
def test_tic_tac_toe_pays_what_the_game_tree_says(opponent):
    task = TicTacToe([opponent])
    rewards = total_rewards(task, task.starts(generator(0), 40_000), lambda b: abs(b).argmin(1))
    expected = np.mean([exact_value((0,) * 9, opener, opponent) for opener in (1, -1)])
    assert rewards.mean() == pytest.approx(expected, abs=0.008)
    assert set(rewards) == {0, 0.5, 1}


def test_playing_a_taken_cell_loses():
    task = TicTacToe(OPPONENTS)
    assert not total_rewards(task, task.starts(generator(0), 99), lambda b: [4] * len(b)).any()
