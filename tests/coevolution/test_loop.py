"""The published loop, watched generation by generation."""

import copy
import math
import multiprocessing

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit

from sbbgpu import Evaluator, Programs
from sbbgpu.coevolution.bid_matrix import BidMatrix
from sbbgpu.coevolution.classification import Classification
from sbbgpu.coevolution.level import Level
from sbbgpu.coevolution.loop import Run
from sbbgpu.coevolution.selection import fitness
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.settings import UNLIMITED, ThesisSettings, make_schedule, make_settings
from sbbgpu.variation.random import generator
from tests.backends import samples

X = samples.points(900)
LABELS = (X[:, 0] > 0.8).astype(int) + (X[:, 1] * X[:, 2] > 0.5)


def make_task(X=X, labels=LABELS):
    return Classification(X, labels, labels.max() + 1, np.ones(len(X)), "cpu", 1)


def make_level(task, below=None, **parameters):
    settings = make_settings(ThesisSettings, {"n_teams": 30, "n_points": 48} | parameters)
    level = Level(task, settings, generator(0), below)
    level.start(task, UNLIMITED)
    return level


def make_run(task, seed=0, below=None, initial_programs=None, **parameters):
    schedule = make_schedule({"n_teams": 30, "n_points": 48} | parameters)
    return Run(task, schedule, generator(seed), below, initial_programs)


def finish(run):
    records = []
    run.evolve(math.inf, records.append)
    return records


def teams_of(hosts):
    return [row[:size].tolist() for row, size in zip(hosts.members, hosts.sizes, strict=True)]


def programs_of(symbionts):
    """The full programs. A slot keeps the remains of earlier ones beyond its length."""
    return Programs.from_rows(
        [r[:n] for r, n in zip(symbionts.code, symbionts.lengths, strict=True)]
    )


def generations(level, count):
    """Yield each generation's outcomes, with the hosts and the rows as they were when playing."""
    play, seen = level.arena.play, []

    def watch(hosts, symbionts, fresh, children):
        outcomes = play(hosts, symbionts, fresh, children)
        seen[:] = copy.deepcopy(hosts), level.arena.points.copy()
        return outcomes

    level.arena.play = watch
    for _ in range(count):
        yield level.step(), *seen


def test_the_defaults_are_the_published_ones():
    s = make_settings(ThesisSettings, {})
    assert (s.n_generations, s.n_points, s.point_gap) == (1000, 120, 20)
    assert (s.n_teams, s.team_gap, s.max_team_size) == (120, 60, 10)
    assert (s.p_remove_member, s.p_add_member) == (0.7, 0.7)
    assert (s.p_mutate_member, s.p_mutate_action) == (0.2, 0.1)
    assert (s.n_registers, s.max_program_length, s.n_profile_points) == (8, 48, 50)


@pytest.mark.parametrize(
    "parameters", [{}, {"max_team_size": 2, "p_mutate_member": 1, "max_program_length": 5}]
)
def test_the_populations_stay_consistent(parameters):
    level = make_level(make_task(), **parameters)
    settings, symbionts = level.settings, level.symbionts
    for _, played, _ in generations(level, 60):
        for team in teams_of(played):
            assert 2 <= len(set(team)) == len(team) <= settings.max_team_size
        members = level.hosts.members[level.hosts.seated]
        counts = np.bincount(members, minlength=len(symbionts.code))
        np.testing.assert_array_equal(symbionts.references, counts)
        living = counts > 0
        programs = programs_of(symbionts)[living]
        np.testing.assert_array_equal(programs.lengths, symbionts.lengths[living])
        assert programs.without_introns() == Programs(symbionts.effective[living])
        assert programs.lengths.min() >= 1 and programs.code["op"].max() <= 8
        assert programs.code["dest"].max() < settings.n_registers
        assert set(symbionts.actions[living]) <= {0, 1, 2}


def test_the_least_fit_go_and_survivors_only_lose_idle_members():
    level = make_level(make_task())
    n_pruned = 0
    for outcomes, played, _ in generations(level, 60):
        host_fitness, point_fitness = fitness(outcomes, 3.0)
        gone = level.hosts.sizes == 0
        assert gone.sum() == 15 and host_fitness[gone].max() <= host_fitness[~gone].min()
        assert sorted(point_fitness[level.vacant_points]) == sorted(point_fitness)[:8]
        before, after = teams_of(played), teams_of(level.hosts)
        for host in np.flatnonzero(~gone):
            if len(before[host]) < 10:
                assert after[host] == before[host]
            else:
                winners = set(played.members[host][played.has_won[host]])
                assert winners <= set(after[host]) and len(after[host]) == max(2, len(winners))
                n_pruned += 1
    assert n_pruned


def test_founders_hold_two_actions_and_every_child_has_a_new_symbiont():
    level, living = make_level(make_task()), set()
    founders, children = level.parents, level.children
    for _, played, _ in generations(level, 20):
        teams = teams_of(played)
        if not living:
            living = {member for host in founders for member in teams[host]}
            assert len(living) == 2 * len(founders)
            assert all(len(set(level.symbionts.actions[teams[host]])) > 1 for host in founders)
            assert len(set(played.sizes[founders])) > 3
        assert all(set(teams[host]) - living for host in children)
        living, children = set(level.symbionts.references.nonzero()[0]), level.children


def test_no_two_symbionts_share_a_bid_profile():
    level = make_level(make_task())
    evaluator = Evaluator(level.profiles.table[:, :50].T, "cpu")
    for _, played, _ in generations(level, 60):
        programs = programs_of(level.symbionts)[np.unique(played.members[played.seated])]
        assert pdist(expit(evaluator.bids(programs).astype(float)), "chebyshev").min() > 0.99e-4


@pytest.mark.parametrize("n_rare", [3, 300])
def test_points_are_balanced_and_never_repeated(n_rare):
    labels = (np.arange(6000) < n_rare).astype(int)
    arena, rng = (
        make_task(np.zeros((6000, 1), np.float32), labels).arena(100, None, None),
        generator(0),
    )
    arena.renew(rng, np.arange(100), None)
    shares, seen = [], set()
    for turn in range(400):
        slots, before = np.arange(turn % 5, 100, 5), arena.points.copy()
        arena.renew(rng, slots, None)
        np.testing.assert_array_equal(np.delete(arena.points, slots), np.delete(before, slots))
        assert len(set(arena.points)) == 100
        shares.append(labels[arena.points].mean())
        seen.update(arena.points)
    assert np.mean(shares) == pytest.approx(min(0.5, n_rare / 100), rel=0.05)
    assert seen >= set(range(n_rare)) and len(seen) > 2500


@pytest.mark.parametrize(
    ("n_below", "n_points", "n_copies"),
    [(0, 48, 1), (0, 400, 1), (0, 48, 70), (1, 48, 1), (2, 48, 1)],
)
def test_auctions_on_stored_bids_equal_the_evaluator(n_below, n_points, n_copies):
    data = np.hstack([np.roll(X, shift, axis=0) for shift in range(n_copies)])
    task, below = make_task(data), None
    for _ in range(n_below):
        level = make_level(task, below)
        list(generations(level, 5))
        below = level.freeze()
    level = make_level(task, below, n_points=n_points)
    for outcomes, played, rows in generations(level, 25):
        programs, teams = programs_of(level.symbionts), teams_of(played)
        evaluator = Evaluator(data[rows], "cpu")
        h = Hierarchy(
            programs, Teams.of(teams, len(programs)), level.symbionts.actions, np.arange(30)
        )
        h = below.with_level(h) if below else h
        choices = evaluator.choices(h.programs, h.teams, h.actions, roots=h.roots)
        np.testing.assert_array_equal(outcomes, choices == LABELS[rows])
        for host, winners in enumerate(evaluator.winners(programs, teams)):
            assert set(winners) <= set(played.members[host][played.has_won[host]])


def test_only_new_programs_and_new_points_are_evaluated(monkeypatch):
    level, bid, sizes = make_level(make_task()), BidMatrix.bid, []
    level.step()

    def count(self, symbionts, bidders, points):
        sizes.append(len(bidders) * len(points))
        bid(self, symbionts, bidders, points)

    monkeypatch.setattr(BidMatrix, "bid", count)
    n_old = np.count_nonzero(level.symbionts.references)
    for _, played, _ in generations(level, 20):
        n_new = len(np.unique(played.members[played.seated])) - n_old
        assert sum(sizes) == n_old * 8 + n_new * 48
        n_old, sizes[:] = np.count_nonzero(level.symbionts.references), []


@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("n_shortlists", [0, 3])
def test_the_champion_is_the_best_host_of_the_top_level(levels, n_shortlists):
    run = make_run(make_task(), levels=levels, n_generations=15, n_shortlists=n_shortlists)
    records = finish(run)
    expected = [(depth + 1, age + 1) for depth in range(levels) for age in range(15)]
    assert [(record["level"], record["generation"]) for record in records] == expected

    def mean_recalls(h):
        choices = Evaluator(X, "cpu").choices(h.programs, h.teams, h.actions, roots=h.roots)
        return np.mean([(choices[:, c == LABELS] == c).mean(axis=1) for c in range(3)], axis=0)

    champion = run.champion()
    assert champion.n_levels == levels
    assert bool(run.shortlists) == bool(n_shortlists)
    best = max(mean_recalls(h).max() for h in [run.population(), *run.shortlists])
    assert mean_recalls(champion) == pytest.approx([best])


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"n_teams": 3, "n_points": 2, "levels": 2},
        {"n_registers": 1, "max_program_length": 1, "n_profile_points": 1},
        {"p_delete": 0, "p_insert": 0, "p_mutate": 0, "p_swap": 0},
        {"n_teams": 3, "levels": "auto", "diversity": ["novelty", "lexicase", "none"]},
        {"operators": "add", "point_selection": "dst", "prune": True, "levels": 3},
        {"variation": "edits", "max_program_length": 1, "point_selection": "sss"},
    ],
    ids=str,
)
@pytest.mark.parametrize("column", [[0, 1], [0] * 10, [2] * 10], ids=["two", "blank", "constant"])
def test_the_loop_ends_on_degenerate_data_and_settings(column, parameters):
    task = make_task(np.float32(column)[:, None], np.arange(len(column)) % 2)
    finish(run := make_run(task, n_generations=10, **parameters))
    assert task.score(run.champion())[0] in ((0.5, 1) if len(set(column)) > 1 else (0.5,))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_host_stops_growing_once_it_holds_every_symbiont():
    make_level(make_task()).step()  # compiles
    level = make_level(make_task(), n_teams=4, p_add_member=1)
    child = multiprocessing.get_context("fork").Process(target=level.step)  # it could spin forever
    child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0
