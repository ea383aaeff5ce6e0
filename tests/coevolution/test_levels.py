"""Whole runs: levels, pruning, reuse, seeding, variation and the saved state."""

import math
from dataclasses import replace

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.coevolution.pruning import distinct_roots, prune
from sbbgpu.coevolution.saving import is_sound
from sbbgpu.programs.encoding import CONSTANT
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.settings import make_schedule
from tests.coevolution.test_loop import LABELS, X, finish, make_run, make_task, programs_of


def choices(h):
    return Evaluator(X, "cpu").choices(h.programs, h.teams, h.actions, roots=h.roots)


def by_hand(texts, teams, actions, roots):
    programs = Programs.parse(texts)
    return Hierarchy(programs, Teams.of(teams, len(texts)), np.array(actions), np.array(roots))


def text_of(h):
    return h.programs.to_text(), h.teams.members.tolist(), h.actions.tolist()


def test_each_level_has_its_own_parameters():
    first, second = {"n_teams": 12, "operators": ["add"]}, {"n_generations": 2, "max_team_size": 2}
    run = make_run(make_task(), levels=3, n_generations=4, level_parameters=[first, second])
    assert [record["level"] for record in finish(run)] == [1] * 4 + [2] * 2 + [3] * 4
    teams = list((population := run.population()).teams)
    assert len(teams) == 6 + 15 + 15 and {len(team) for team in teams[6:21]} == {2}
    assert population.programs[np.concatenate(teams[:6])].code["op"].max() == 1


def test_auto_adds_a_level_at_a_stall_and_stops_when_one_does_not_help():
    task = make_task()
    run = make_run(task, levels="auto", patience=30, validation_interval=5, min_gain=0.0)
    records = [record for record in finish(run) if record["generation"] % 5 == 0]
    levels = [[r["validation_score"] for r in records if r["level"] == n] for n in range(1, 99)]
    *helpful, last = filter(None, levels)
    assert len(helpful) >= 2 and set(last) == {helpful[-1][-1]}
    assert (np.diff([scores[-1] for scores in helpful]) > 0).all()
    assert helpful[0][-8] < helpful[0][-7] == helpful[0][-2]
    champion = run.champion()
    assert task.score(champion)[0] >= last[0] and champion.n_levels <= len(helpful)


def test_a_run_stops_at_its_target():
    records = finish(make_run(make_task(), levels=3, target_score=0.55, validation_interval=1))
    assert records[-1]["validation_score"] >= 0.55 > records[-2]["validation_score"]


def test_a_level_that_was_cut_short_cannot_lose_the_best_below():
    task = make_task()
    run = make_run(task, levels=2, n_generations=80)
    run.evolve(math.inf, lambda record: record["level"] == 2)
    assert task.score(run.champion())[0] >= task.score(run.level.below).max()


def test_of_teams_that_behave_alike_the_smallest_stays():
    texts = ["r0 = r0 + x0; r0 = r0 + x0", "", "r0 = r0 + x0", "r0 = r0 + x1"]
    population = by_hand(texts, [[0, 1], [2, 1], [3, 1]], [1, 0, 1, 1], [0, 1, 2])
    assert distinct_roots(population, X, np.zeros((3, 2))).roots.tolist() == [1, 2]
    assert distinct_roots(population, X, np.eye(3)).roots.tolist() == [0, 1, 2]


def test_pruning_drops_a_lower_team_that_adds_nothing():
    texts = ["r0 = r0 + x0", "", "r0 = r0 + x0", "", "r0 = r0 + x1", ""]
    tree = by_hand(texts, [[0, 1], [2, 3], [4, 5]], [1, 0, 1, 0, ~0, ~1], [2])
    task = make_task(X, (X[:, 0] >= 0).astype(int))
    pruned = prune(task, tree, 1.0)
    assert pruned.n_instructions < tree.n_instructions / 1.5
    np.testing.assert_array_equal(choices(pruned), choices(tree))


def test_a_population_serves_as_the_actions_for_another_task():
    finish(source := make_run(make_task(), n_generations=30))
    below = source.population()
    finish(run := make_run(make_task(X, LABELS[::-1]), below=below, n_generations=5))
    assert run.champion().n_levels == 2
    np.testing.assert_array_equal(
        choices(replace(run.population(), roots=below.roots)), choices(below)
    )


@pytest.mark.parametrize("variation", ["bits", "edits"])
def test_variation_keeps_to_its_operators_registers_and_length(variation):
    names = ["mul", "max", "above"]
    run = make_run(
        make_task(), n_generations=60, variation=variation, operators=names, p_constant=0.3,
        n_registers=3, max_program_length=7,
    )  # fmt: skip
    finish(run)
    symbionts = run.level.symbionts
    programs = programs_of(symbionts)[symbionts.references > 0]  # checks every instruction
    code = programs.code[programs.code["op"] > 0]
    allowed = {Programs.opcodes[name] for name in names + ["copy"] * (variation == "edits")}
    assert set(code["op"]) == allowed and code["dest"].max() < 3 and programs.lengths.max() <= 7
    assert code["constant"][code["mode"] == CONSTANT].any()


RULE = "r0 = r0 + x0; r0 = r0 * x1; r0 = r0 - x2; r0 = r0 * x3"


@pytest.mark.parametrize("seeds", [RULE, ["r0 = r0 + x1", RULE], {1: RULE}, {0: "", 1: [RULE]}])
def test_seeds_join_the_population(seeds):
    task = make_task(X, ((X[:, 0] * X[:, 1] - X[:, 2]) * X[:, 3] > 0).astype(int))
    run = make_run(task, initial_programs=seeds, n_generations=10, diversity="none")
    assert finish(run)[0]["score"] == 1 and task.score(run.champion())[0] == 1
    assert task.score(run.population()).max() == 1
    assert is_sound(run.level)


@pytest.mark.parametrize(
    ("seeds", "message"),
    [
        ("r0 = r0 + x99", "reads x99"),
        ("r0 = r0 +", "Programs or their text"),
        (3, "Programs or their text"),
        ([], "is empty"),
        ({7: RULE}, "7, which is not an action"),
        ({0: [RULE] * 11}, "max_team_size of 11"),
        ([RULE] * 16, "room for 15"),
        ("r0 = r0 + x0;" * 49, "raise max_program_length"),
    ],
)
def test_bad_seeds_are_named(seeds, message):
    with pytest.raises(ValueError, match=message):
        make_run(make_task(), initial_programs=seeds)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_team": 3}, "did you mean 'n_teams'"),
        ({"levels": "many"}, "'auto' or an integer"),
        ({"levels": 0}, "from 1"),
        ({"diversity": ["sharing", "spice"]}, "one or more of"),
        ({"operators": []}, "operators"),
        ({"point_selection": ["rss"]}, "must be one of"),
        ({"sharing_exponent": math.nan}, "must be a number"),
        ({"level_parameters": {"n_teams": 9}}, "a dict per level"),
        ({"level_parameters": [{"levels": 2}]}, "whole run"),
        ({"level_parameters": [{}, {}], "levels": 1}, "more than levels"),
        ({"levels": "auto", "validation_interval": 0}, "need a validation_interval"),
        ({"n_elites": -1}, "n_elites"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        make_schedule(parameters)


@pytest.mark.parametrize(
    "parameters",
    [
        {"levels": 2, "n_generations": 8, "max_instructions": 90, "point_interval": 3},
        {"levels": "auto", "patience": 4, "diversity": ["lexicase", "novelty"], "p_constant": 0.2},
        {"n_generations": 9, "point_selection": "sss", "variation": "edits", "n_elites": 2},
    ],
    ids=str,
)
def test_a_run_goes_on_exactly_from_any_generation(parameters):
    run, states, records = make_run(make_task(), **parameters), [], []

    def observe(record):
        records.append(record)
        states.append({name: array.copy() for name, array in run.state().items()})

    run.evolve(math.inf, observe)
    for done, state in enumerate(states, 1):
        resumed = make_run(make_task(), seed=1, **parameters)
        resumed.restore(state)
        assert finish(resumed) == records[done:]
        assert text_of(resumed.champion()) == text_of(run.champion())


@pytest.mark.parametrize(
    "name",
    [
        "members",
        "sizes",
        "references",
        "lengths",
        "effective_lengths",
        "actions",
        "parents",
        "children",
        "breeders",
        "points",
        "vacant_points",
        "arena",
    ],
)
@pytest.mark.parametrize("value", [-(10**6), 10**6])
def test_a_state_with_a_stray_index_is_refused(name, value):
    finish(run := make_run(make_task(), n_generations=2))
    state = run.state()
    state[f"level.{name}"] = np.full_like(state[f"level.{name}"], value)
    with pytest.raises((ValueError, IndexError)):
        make_run(make_task(), n_generations=2).restore(state)
