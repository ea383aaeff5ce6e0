"""The five ways to manage points, against sections 3.2.3, 3.2.6 and 6.3.3 of the thesis."""

import numpy as np
import pytest

from sbbgpu.coevolution.arena import Arena
from sbbgpu.coevolution.points import choose_parents, isolation, shared_distinctions
from sbbgpu.coevolution.selection import fitness
from sbbgpu.settings import ThesisSettings
from sbbgpu.variation.random import generator, uniforms
from tests.coevolution.test_loop import make_level


class Line(Arena):
    """Points on a line. A host solves those that are near a place that its slot decides."""

    is_structured, n_actions = True, 2

    def sample_inputs(self, rng, count):
        return uniforms(rng, count)[:, None]

    def arena(self, n_points, below, points):
        self.points = np.zeros(n_points)
        return self

    def renew(self, rng, slots, parents):
        self.renewed = slots, parents
        steps = uniforms(rng, len(slots))
        self.points[slots] = np.where(parents < 0, steps, self.points[parents] + steps / 50)

    def distances(self):
        return abs(self.points[:, None] - self.points)

    def play(self, hosts, symbionts, fresh, children):
        places = np.linspace(0, 1, len(hosts.sizes)) ** 2
        return (abs(places[:, None] - self.points) < 0.1).astype(np.float32)


def test_the_nearest_neighbour_reward_is_equation_3_5():
    places = np.array([0.0, 1, 2, 10])
    expected = [(0.01 + 0.04) / 2, 0.01, (0.01 + 0.04) / 2, (0.64 + 0.81) / 2]
    np.testing.assert_allclose(isolation(abs(places[:, None] - places), 2), np.square(expected))
    assert not isolation(np.zeros((3, 3)), 13).any()


def test_distinctions_are_shared_as_in_equation_3_7():
    G = np.random.default_rng(0).integers(0, 3, (9, 14)).astype(np.float32)
    made = (G[:, None] > G).reshape(-1, 14)
    made = made[made.any(axis=1)]
    expected = ((made / made.sum(axis=1, keepdims=True)) ** 3).sum(axis=0)
    np.testing.assert_allclose(shared_distinctions(G), expected)


def test_parents_are_drawn_by_roulette():
    slices, settings = np.array([0, 0.1, 0.3, 0, 0.6]), ThesisSettings()
    parents = choose_parents(generator(0), Line(), slices, 20_000, settings)
    np.testing.assert_allclose(np.bincount(parents + 1) / 20_000, [0.1, *slices * 0.9], atol=0.01)
    assert (choose_parents(generator(0), Line(), 0 * slices, 9, settings) == -1).all()


@pytest.mark.parametrize("kind", ["sbb", "raw", "dst"])
def test_the_least_fit_points_go_and_survivors_breed(kind):
    level = make_level(line := Line(), point_selection=kind)
    n_bred = 0
    for _ in range(20):
        outcomes = level.step()
        slots, parents = line.renewed
        assert not set(slots) & set(parents)
        n_bred += np.count_nonzero(parents >= 0)
        scores = shared_distinctions(outcomes) if kind == "dst" else fitness(outcomes, 3.0)[1]
        scores *= 1 if kind == "raw" else isolation(line.distances(), 5)
        assert sorted(scores[level.vacant_points]) == sorted(scores)[:8]
    assert n_bred == pytest.approx(19 * 8 * 0.9, rel=0.1)


def test_random_subsets_turn_over_evenly_and_static_ones_never():
    static, level = (
        make_level(Line(), point_selection="sss"),
        make_level(Line(), point_selection="rss"),
    )
    static.step()
    first, removed = static.arena.points.copy(), []
    for _ in range(150):
        level.step()
        assert (level.arena.renewed[1] == -1).all()
        removed.extend(level.vacant_points)
    assert np.bincount(removed).min() > 10 and np.bincount(removed).max() < 42  # 25 on average
    static.step()
    np.testing.assert_array_equal(static.arena.points, first)


def test_points_turn_over_at_their_interval():
    level = make_level(line := Line(), point_interval=3)
    counts = [(level.step(), len(line.renewed[0]))[1] for _ in range(7)]
    assert counts == [48, 0, 0, 8, 0, 0, 8]
