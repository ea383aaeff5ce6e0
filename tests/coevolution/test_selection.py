"""Fitness and pruning against a direct reading of chapter 3 of Lichodzijewski's thesis."""

import numpy as np
import pytest

from sbbgpu.coevolution.breeding import add_member
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.coevolution.selection import binary_fitness, fitness, rank, remove_and_prune
from sbbgpu.settings import ThesisSettings
from sbbgpu.variation.random import generator


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("exponent", [0.3, 1.0, 1.5, 2.0, 3.0])
def test_fitness_equations(binary, exponent):
    rng = np.random.default_rng(int(exponent))
    G = rng.random((17, 40)) < rng.random(40) if binary else rng.random((17, 40))
    G = G.astype(np.float32)
    G[:, 0], G[:, 1], G[:, 2] = 0, 1, np.arange(17) == 4
    hosts, points = fitness(G, exponent)

    G = G.astype(float)
    solved = G.sum(axis=0) > 0
    c = G.sum(axis=0) if binary else (G.mean(axis=0) <= G).sum(axis=0) * solved  # 3.2 and 3.4
    np.testing.assert_allclose(points, np.where(c > 0, 1 + (1 - c) / 17, 0))  # 3.3
    shares = G[:, solved] / G[:, solved].sum(axis=0)
    np.testing.assert_allclose(hosts, (shares**exponent).sum(axis=1), 1e-4)  # 3.7


@pytest.mark.parametrize("exponent", [0.0, 0.3, 1.0, 3.0])
@pytest.mark.parametrize("n_hosts", [3, 17, 31])
def test_binary_outcomes_get_the_same_fitness_to_the_bit(n_hosts, exponent):
    rng = np.random.default_rng(n_hosts)
    hits = np.float32(rng.random((n_hosts, 40)) < rng.random(40) * 1.4 - 0.2)
    np.testing.assert_equal(binary_fitness(hits, exponent), fitness(hits, exponent))


@pytest.mark.parametrize("count", [0, 1, 120, 300])
def test_ranking_keeps_the_order_of_equals(count):
    rng = np.random.default_rng(count)
    order, scores = rng.permutation(400)[:count], rng.choice([-1, 0, 0.5, 2, np.inf], 400)
    assert rank(order, scores).tolist() == sorted(order, key=lambda slot: scores[slot])


def test_a_score_that_is_no_number_ranks_last():
    assert rank(np.arange(4), np.array([np.nan, 1, np.nan, 0])).tolist() == [3, 1, 0, 2]


def test_exponent_0_turns_sharing_off():
    assert fitness(np.float32([[1, 1, 0], [1, 0, 0]]), 0.0)[0].tolist() == [2, 1]


def prune(wins, from_size, removed=(), seed=0):
    """The members left, where host `h` starts with 0, 1, ... and `wins[h]` says which have won."""
    settings = ThesisSettings(n_teams=len(wins), max_team_size=5)
    hosts, symbionts = Hosts.empty(settings), Symbionts.empty(settings)
    for host, marks in enumerate(wins):
        for member, mark in enumerate(marks):
            add_member.py_func(hosts, symbionts, host, member)
            hosts.has_won[host, member] = mark == "w"
    remove_and_prune(generator(seed), hosts, symbionts, np.array(removed, np.int64), from_size)
    counts = np.bincount(hosts.members[hosts.seated], minlength=len(symbionts.references))
    np.testing.assert_array_equal(symbionts.references, counts)
    return [row[:size].tolist() for row, size in zip(hosts.members, hosts.sizes, strict=True)]


def test_only_full_hosts_are_pruned_until_the_end():
    wins = ["w.w.w", ".ww.", "wwwww", "www"]
    assert prune(wins, 5, removed=[3]) == [[0, 2, 4], [0, 1, 2, 3], [0, 1, 2, 3, 4], []]
    assert prune(wins, 0) == [[0, 2, 4], [1, 2], [0, 1, 2, 3, 4], [0, 1, 2]]


def test_pruning_leaves_two_members_and_any_idle_one_may_stay():
    left = {tuple(prune(["..w.."], 5, seed=seed)[0]) for seed in range(40)}
    assert left == {(0, 2), (1, 2), (2, 3), (2, 4)}
