"""Ask and tell, around a simulator of the test's own."""

import pickle

import numpy as np
import pytest

from sbbgpu import load
from sbbgpu.policies.asking import Population

STARTS = np.random.default_rng(0).uniform(-100, 100, (24, 2))  # a position and its goal


def simulate(act, n_teams):
    """Step left, stay or step right. The reward is minus the final distance to the goal."""
    states = np.tile(STARTS, (n_teams, 1, 1))
    for _ in range(20):
        states[..., 0] += 10 * (act(states) - 1)
    return -abs(states[..., 0] - states[..., 1])


def evolve(population, generations):
    for _ in range(generations):
        teams = population.ask()
        population.tell(simulate(teams.act, len(teams)))
    return population.best()


def reward_of(policy):
    return simulate(lambda states: policy.act(states[0]), 1).mean()


def make(actions=3, **parameters):
    return Population(STARTS, actions, **{"n_teams": 40, "random_state": 0} | parameters)


@pytest.mark.parametrize("preset", ["auto", "thesis"])
def test_it_learns_and_the_best_policy_is_the_one_that_was_rewarded(preset, tmp_path):
    population = make(["left", "stay", "right"], input_names=["at", "goal"], preset=preset)
    evolve(population, 100).save(tmp_path / "p.h5")
    policy = load(tmp_path / "p.h5")
    assert reward_of(policy) == pytest.approx(population.history_[-1]["score"])
    assert reward_of(policy) > -10 and "goal" in policy.explain()
    shares = policy.bidders().groupby("action")["share"].sum()
    assert shares["left"] == pytest.approx(np.mean(policy.act(STARTS) == 0))
    assert policy._census.coverage[:, 0].max() <= policy._census.coverage[-1, 1] <= 0
    assert evolve(make(reuse=policy), 3).n_levels_ == 2


def test_every_way_of_acting_agrees():
    teams = make().ask()
    together = teams.act(np.tile(STARTS, (40, 1, 1)))
    np.testing.assert_array_equal(together, [policy.act(STARTS) for policy in teams])
    np.testing.assert_array_equal(teams.act(STARTS, 7), together[7])
    np.testing.assert_array_equal(teams.act(STARTS, np.arange(24)), together.diagonal())
    assert teams.act(STARTS[3], 7) == together[7, 3] and len(np.unique(together)) == 3
    assert teams.act(STARTS[:0], np.arange(0)).shape == (0,)


def test_one_reward_per_team_from_policies_that_ran_elsewhere():
    population = make(n_teams=12, max_team_size=3, max_instructions=12)
    for _ in range(15):
        population.tell([reward_of(policy) for policy in population.ask()])
    assert population.best().n_instructions_ <= 12
    assert population.history_[-1]["score"] > population.history_[0]["score"]


def test_seeds_read_the_inputs_in_their_own_units():
    team = {0: "r0 = r0 + x0; r0 = r0 - x1", 1: "r0 = 5", 2: "r0 = r0 + x1; r0 = r0 - x0"}
    assert reward_of(evolve(make(initial_programs=team), 1)) > -3


def test_a_pickle_goes_on_exactly():
    evolve(population := make(), 5)
    copy = pickle.loads(pickle.dumps(population))
    assert evolve(copy, 5).explain() == evolve(population, 5).explain()


def test_calls_out_of_order_and_bad_rewards_are_refused_and_lose_nothing():
    population = make()
    for call in (population.best, lambda: population.tell(np.zeros(40))):
        with pytest.raises(RuntimeError, match="first"):
            call()
    teams = population.ask()
    with pytest.raises(RuntimeError, match="twice"):
        population.ask()
    for rewards in (np.zeros(39), np.zeros((40, 0)), 3.0, [np.nan] * 40, ["1"] * 40, [1e39] * 40):
        with pytest.raises(ValueError, match="rewards must"):
            population.tell(rewards)
    for arguments in ([STARTS], [STARTS, 40], [STARTS, [1, 2]], [STARTS.T, 0], [STARTS, 0.5]):
        with pytest.raises(ValueError, match="must"):
            teams.act(*arguments)
    population.tell(simulate(teams.act, 40))
    with pytest.raises(RuntimeError, match="call ask"):
        population.tell(np.zeros(40))
    assert evolve(population, 2).explain() == evolve(make(), 3).explain()


@pytest.mark.parametrize(
    "arguments", [{"actions": 1}, {"actions": "ab"}, {"input_names": "xy"}, {"levels": 2}], ids=str
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        make(**arguments)
