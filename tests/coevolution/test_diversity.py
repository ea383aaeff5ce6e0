"""Novelty, lexicase selection and switching, against Bonson et al. (GECCO 2016 Companion)."""

import itertools

import numpy as np
import pytest

from sbbgpu.coevolution import level as level_module
from sbbgpu.coevolution.diversity import lexicase, team_distances
from sbbgpu.coevolution.selection import to_unit_interval
from sbbgpu.variation.random import generator
from tests.coevolution.test_loop import generations, make_level, make_task


def distances_of(hosts):
    active = [set(hosts.members[h][hosts.has_won[h] & hosts.seated[h]]) for h in range(30)]
    return np.array([[1 - len(a & b) / len(a | b) for a in active] for b in active])


def test_team_distance_is_equation_2_and_novelty_keeps_teams_apart():
    spreads = []
    for diversity in ("none", "novelty"):
        level = make_level(make_task(), diversity=diversity, novelty_weight=0.8)
        *_, (_, played, _) = generations(level, 60)
        distances = team_distances(played, len(level.symbionts.code))
        np.testing.assert_allclose(distances, distances_of(played))
        spreads.append(np.sort(distances[np.ix_(level.parents, level.parents)])[:, 1].mean())
    assert spreads[1] > spreads[0] + 0.1


def test_lexicase_chooses_as_every_order_of_the_points_would():
    G = np.float32([[1, 1, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [1, 0, 1, 1], [1, 0, 1, 1], [0] * 4])
    expected = np.zeros(len(G))
    for order in itertools.permutations(range(4)):
        rows = [tuple(row) for row in G[:, order]]
        is_best = np.array([row == max(rows) for row in rows])
        expected += is_best / is_best.sum() / 24
    counts = np.bincount(lexicase(generator(0), G, 20_000, replace=True), minlength=len(G))
    np.testing.assert_allclose(counts / 20_000, expected, atol=0.01)
    assert sorted(lexicase(generator(0), G, 6, replace=False)) == list(range(6))


def test_lexicase_overlooks_small_differences_in_real_outcomes():
    G = np.float32([[1, 0], [0.99, 1], [0.5, 0.5], [0.3, 0.2], [0.1, 0.7]])
    assert set(lexicase(generator(0), G, 200, replace=True)) == {1}


def test_one_measure_is_drawn_per_generation(monkeypatch):
    used, scores = [], level_module.Level._scores
    monkeypatch.setattr(
        level_module.Level, "_scores", lambda *args: used.append(args[1]) or scores(*args)
    )
    list(generations(make_level(make_task(), diversity=["sharing", "novelty", "lexicase"]), 90))
    assert 18 < used.count("novelty") < 42 and 18 < used.count("lexicase") < 42


@pytest.mark.parametrize("diversity", ["sharing", "novelty", "lexicase", "none"])
def test_elites_always_survive(diversity):
    level = make_level(make_task(), diversity=diversity, n_elites=3)
    for outcomes, _, _ in generations(level, 30):
        hits, kept = outcomes.sum(axis=1), outcomes[level.parents]
        if diversity == "lexicase":  # where clones count once
            hits = np.unique(outcomes, axis=0).sum(axis=1)
            assert len(np.unique(kept, axis=0)) == min(15, len(hits))
        assert sorted(kept.sum(axis=1))[-3:] >= sorted(hits)[-3:]
        assert set(level.breeders) <= set(level.parents)


def test_rewards_are_brought_into_the_unit_interval():
    assert to_unit_interval(np.float32([[0.25, 0.5]])).tolist() == [[0.25, 0.5]]
    assert to_unit_interval(np.float32([[-3e38, 0, 3e38]])).tolist() == [[0, 0.5, 1]]
    assert to_unit_interval(np.float32([[-7, -7]])).tolist() == [[0, 0]]
