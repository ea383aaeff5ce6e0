"""`train_policy`, on every kind of task."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from sbbgpu import Programs, load, train_policy
from sbbgpu.coevolution.level import Level
from sbbgpu.policies.expansion import Expansion
from sbbgpu.policies.stepping import walk
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.tasks.catalogue import make_task
from sbbgpu.tasks.rubik import MOVES, SOLVED, Rubik
from sbbgpu.variation.random import generator
from tests.policies.by_hand import policy_of
from tests.policies.corridor import QUICK, Corridor


def same(a, b):
    return a.tree.programs == b.tree.programs and a.history_ == b.history_


@pytest.mark.parametrize("preset", ["auto", "thesis"])
@pytest.mark.parametrize("name", ["truck", "rubik", "acrobot", "tictactoe"])
def test_acting_step_by_step_earns_what_the_engine_reports(name, preset, monkeypatch):
    task = make_task(name)
    policy = train_policy(name, preset=preset, levels=2, **QUICK)
    starts = task.starts(generator(5), 20)
    monkeypatch.setattr(type(task), "test_starts", lambda *_: starts)
    rewards = np.zeros(20)
    for moment in walk(task, starts, lambda _, states: policy.act(states)):
        rewards[moment.episodes] += moment.rewards
        last = moment.observations
    assert policy.evaluate().rewards.tolist() == rewards.tolist()
    assert policy.model_.run(last, "cpu", 1)[0].tolist() == policy.act(last).tolist()
    assert policy.population_.n_levels == 2


@pytest.mark.parametrize("name", ["acrobot", "rubik", "tictactoe"])
def test_the_validated_score_is_that_of_the_delivered_policy(name, monkeypatch):
    """Under hints, the tree that evolves is not the one that is delivered."""
    task = make_task(name)
    starts = task.test_starts(generator(5), 200)
    monkeypatch.setattr(type(task), "test_starts", lambda *_: starts)
    policy = train_policy(name, levels=2, prune=False, **QUICK | {"n_generations": 10})
    rewards, solved, _ = policy.evaluate()
    outcomes = np.where(solved, 1, rewards / 4) if task.is_pass_fail else rewards
    assert outcomes.mean() == pytest.approx(policy.history_[-1]["validation_score"])


def test_remembered_outcomes_are_those_of_playing_everything_again(monkeypatch):
    select, checked = Level.select, []

    def check(level, outcomes):
        problem, trees = level.arena._problem, level.as_hierarchy(level.hosts)
        results = problem.player.results(problem.expansion.plain(trees), level.arena.points)
        checked.append(np.array_equal(problem.outcomes(results), outcomes))
        select(level, outcomes)

    monkeypatch.setattr(Level, "select", check)
    for preset in ("auto", "thesis"):
        train_policy("truck", preset=preset, levels=2, **QUICK | {"n_generations": 15})
    assert checked == [True] * 60


@pytest.mark.parametrize("name", ["truck", "acrobot", "tictactoe", "rubik"])
def test_hints_are_true_symmetries(name):
    """A view's terms after its action are the terms, seen in that view, after the task's action."""
    task = make_task(name)
    hints, states = task.hints(), task.reset(task.starts(generator(0), 50))
    if name == "rubik":  # one rule undoes F, so its images must undo every move
        cube, terms = SOLVED[MOVES[0]], [int(term[1:]) for term in hints.views[0]]
        rule = "; ".join(f"r0 = r0 + (x{i} == {cube[at]})" for i, at in enumerate(terms))
        tree = Hierarchy(Programs.parse(rule), Teams.of([[0]], 1), np.array([6]), np.array([0]))
        policy = policy_of(Expansion(hints, 54, 2).plain(tree), task.input_names, 12)
        assert policy.act(SOLVED[MOVES]).tolist() == [*range(6, 12), *range(6)]
    elif name == "tictactoe":
        grid = np.arange(9).reshape(3, 3)
        lines = {*map(tuple, grid), *map(tuple, grid.T), (0, 4, 8), (2, 4, 6)}
        assert len({tuple(view) for view in hints.views}) == 8
        assert all({tuple(sorted(turn[list(x)])) for x in lines} == lines for turn in hints.actions)
    else:
        mirrored = states * np.float32([name == "truck" or -1, -1, -1, -1, 1, 1][: states.shape[1]])
        for action in (0, 0, 1, 2):
            states = task.step(states, [action] * 50)[0]
            mirrored = task.step(mirrored, [hints.actions[1][action]] * 50)[0]
        n_inputs, mirror = len(task.input_names), hints._replace(views=hints.views[1:])
        second = Expansion(mirror, n_inputs, 2).terms(task.observe(states))
        first = Expansion(hints, n_inputs, 2).terms(task.observe(mirrored))
        np.testing.assert_allclose(first, second, atol=1e-4)


def test_one_seed_gives_one_policy_on_any_device(device):
    def train(seed=0, **where):
        return train_policy("tictactoe", levels=2, **QUICK | {"random_state": seed} | where)

    policy = train(device=device, n_jobs=3)
    assert policy.device_.startswith(device)
    assert same(policy, train(device="cpu", n_jobs=1)) and not same(policy, train(1))


def test_the_default_learns_tic_tac_toe():
    policy = train_policy("tictactoe", levels=1, n_generations=120, n_points=128, random_state=0)
    assert policy.evaluate().rewards.mean() > 0.8  # random legal play earns 0.5


def test_the_default_learns_to_undo_a_twist():
    policy = train_policy(
        "rubik",
        levels=1,
        **QUICK | {"n_generations": 100, "n_teams": 24, "n_points": 64, "n_validation": 200},
    )
    moments = walk(Rubik(), SOLVED[MOVES], lambda _, cubes: policy.act(cubes))
    assert sum((moment.rewards == 1).sum() for moment in moments) == 12


def test_a_users_task_is_learned_far_from_the_origin():
    policy = train_policy(Corridor(), levels=1, n_generations=30, random_state=0)
    assert policy.act([[993.0], [997.0], [1003.0], [1008.0]]).tolist() == [1, 1, 0, 0]
    with pytest.raises(ValueError, match="pass it"):
        policy.evaluate()
    results = policy.evaluate(Corridor(), 50)
    assert results.solved is None and results.steps.max() <= 10


def test_starts_that_a_task_keeps_are_left_alone():
    class Fixed(Corridor):
        kept = np.linspace(990, 1010, 500)[:, None]

        def starts(self, rng, count):
            return self.kept[:count]

    train_policy(Fixed(), **QUICK | {"levels": 1})
    np.testing.assert_array_equal(Fixed.kept[:, 0], np.linspace(990, 1010, 500))


def test_gains_in_tiny_rewards_count_as_progress():
    class Tiny(Corridor):
        def step(self, states, actions):
            states, rewards, done = super().step(states, actions)
            return states, rewards * 2**-30, done

    settings = QUICK | {"levels": 1, "n_generations": 99, "patience": 5, "validation_interval": 1}
    plain, tiny = (len(train_policy(task, **settings).history_) for task in (Corridor(), Tiny()))
    assert min(plain, tiny) > 6  # where a run without progress stops


def test_a_users_task_may_have_real_actions_hidden_state_and_mutable_starts():
    class Throttle(Corridor):
        action_values, input_names, n_varied = (-1.5, 0.0, 1.5), ("offset",), 0

        def observe(self, states):
            return states - 1000

        def vary(self, rng, starts):
            self.n_varied += len(starts)
            return starts + rng.normal(size=starts.shape)

        def step(self, states, actions):
            states += actions  # in place, which must not reach the starts
            return states, -abs(states[:, 0] - 1000), np.zeros(len(states), bool)

    task = Throttle()
    policy = train_policy(task, levels=1, point_selection="sbb", n_generations=20, random_state=0)
    assert policy.act([[-6], [6]]).tolist() == [[1.5], [-1.5]]
    assert policy.act([6]).tolist() == [-1.5]
    assert task.n_varied and "offset" in policy.explain()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            {"step": lambda _, s, a: (s, a[:, None], a)},
            r"rewards from step must have shape \(\d+,\)",
        ),
        ({"step": lambda _, s, a: (s, a * np.nan, a)}, "rewards from step must be finite.* nan"),
        ({"step": lambda _, s, a: (s[1:], a, a)}, r"states from step must have shape \(\d+, 1\)"),
        ({"step": lambda _, s, a: (s + np.inf, a, a)}, "states from step must be finite"),
        ({"step": lambda _, s, a: (s, a, False)}, r"done flags from step .* not \(\)"),
        ({"step": lambda _, s, a: (s, a + 3e37, a < 0)}, "rewards add up"),
        ({"step": lambda _, s, a: (s, a)}, "three arrays"),
        ({"starts": lambda _, rng, n: np.ones(n)}, r"starts must have shape \(3, columns\)"),
        ({"starts": lambda _, rng, n: [["a"]] * n}, "starts must hold real numbers"),
        ({"observe": lambda _, s: s.T}, "observe must have shape"),
        ({"n_actions": 1}, "n_actions must be an integer from 2"),
        ({"max_steps": None}, "max_steps must be an integer"),
        ({"action_values": 3}, "action_values must have 2 to"),
        ({"action_names": ["same", "same"]}, "must list 2 different names"),
        ({"action_names": ["only one"]}, "must list 2 different names"),
    ],
)
def test_a_faulty_task_is_named(fault, message):
    with pytest.raises(ValueError, match=f"^Broken.*{message}"):
        train_policy(type("Broken", (Corridor,), fault)(), **QUICK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "trukc"}, "did you mean 'truck'"),
        ({"task": "NoSuchPole-v1"}, "Gymnasium cannot make it"),
        ({"task": Corridor}, r"pass Corridor\(\)"),
        ({"task": 3}, "int has no starts"),
        ({"task": Corridor(), "device": "cuda"}, "steps in Python"),
        ({"task_options": {"reward": "big"}}, "reward must be"),
        ({"task_options": {"goal": "handstand"}}, "no option 'goal'"),
        ({"task_options": "binary"}, "task_options must be a dict"),
        ({"effort": 2}, "effort applies to estimators"),
        ({"preset": "best"}, "preset must be"),
        ({"levels": 0}, "levels must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"random_state": 0.5}, "random_state must be"),
        ({"n_team": 9}, "did you mean 'n_teams'"),
        ({"n_registers": 60}, "n_registers must be at most 51"),
        ({"reuse": "policy.h5"}, "reuse must be a Policy"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        train_policy(**{"task": "truck"} | arguments)


def test_a_saved_population_serves_as_the_actions_of_a_new_task(tmp_path):
    train_policy("acrobot", levels=1, **QUICK).save(tmp_path / "swing.h5")
    base = load(tmp_path / "swing.h5")
    policy = train_policy(
        "acrobot", task_options={"goal": "handstand"}, reuse=base, levels=1, **QUICK
    )
    assert policy.population_.n_levels == 2
    assert (
        policy.population_.programs[: len(base.population_.programs)] == base.population_.programs
    )
    with pytest.raises(ValueError, match="6 inputs and 3 actions, but truck has 4 and 3"):
        train_policy("truck", reuse=base)


@pytest.mark.parametrize("task", ["truck", Corridor()], ids=["truck", "custom"])
@pytest.mark.parametrize("stop_at", [3, 11])
def test_ctrl_c_keeps_the_best_and_resuming_gives_the_uninterrupted_policy(task, stop_at, tmp_path):
    settings, seen = QUICK | {"levels": 2, "n_generations": 8}, []

    def press(record):
        seen.append(record)
        if len(seen) == stop_at:
            signal.raise_signal(signal.SIGINT)

    with pytest.warns(UserWarning, match="interrupted"):
        cut = train_policy(task, checkpoint=tmp_path / "run", callback=press, **settings)
    assert cut.interrupted_ and len(cut.history_) == stop_at
    with pytest.raises(ValueError, match="other settings: n_teams"):
        train_policy(task, checkpoint=tmp_path / "run", resume=True, **settings | {"n_teams": 14})
    resumed = train_policy(task, checkpoint=tmp_path / "run", resume=True, **settings)
    assert same(resumed, train_policy(task, **settings)) and not resumed.interrupted_


def test_a_time_limit_or_a_callback_ends_the_run():
    endless = QUICK | {"n_generations": 10**6}
    assert len(train_policy("truck", time_limit=1e-6, **endless).history_) == 1
    stopped = train_policy("truck", callback=lambda record: record["generation"] == 3, **endless)
    assert len(stopped.history_) == 3


def test_a_run_that_ran_out_of_time_resumes_with_more(tmp_path):
    settings = QUICK | {"levels": 1, "checkpoint": tmp_path / "run"}
    assert len(train_policy("truck", time_limit=1e-6, **settings).history_) == 1
    assert same(train_policy("truck", resume=True, **settings), train_policy("truck", **settings))


def test_a_checkpoint_of_version_0_2_resumes_to_that_releases_policy(tmp_path):
    stored = Path(__file__).parents[1] / "models/stored/v2_policy_checkpoint.h5"
    sizes, seen = {"n_teams": 8, "n_points": 12, "n_validation": 40, "n_profile_points": 8}, []
    policy = train_policy(
        "truck", levels=2, n_generations=6, **sizes, random_state=0,
        checkpoint=shutil.copy(stored, tmp_path), resume=True, callback=seen.append,
    )  # fmt: skip
    assert len(seen) == 4 and len(policy.history_) == 12
    assert policy.history_[-1]["validation_score"] == 0.0030656991337309593
    assert policy.n_instructions_ == 127 and policy.evaluate(None, 100).steps.sum() == 12932
