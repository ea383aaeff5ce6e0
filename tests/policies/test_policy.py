"""`Policy`, and the command that trains one."""

import json
import pickle
import shlex
import signal

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sbbgpu import load, train_policy
from sbbgpu.cli import main
from sbbgpu.coevolution.level import Level
from sbbgpu.models.container import read_container, write_container
from tests.policies.corridor import QUICK

STATES = np.random.default_rng(0).uniform([0, -100, -3, -3], [100, 100, 3, 3], (500, 4))
SMALL = "--levels 1 --set n_generations=4 --set n_teams=12 --set n_validation=40 --episodes 50"


@pytest.fixture(scope="module")
def policy():
    policy = train_policy("truck", levels=2, **QUICK | {"n_generations": 60, "n_teams": 24})
    policy.task_options = {"reward": "binary"}
    return policy


def test_one_state_acts_as_it_does_in_a_batch(policy):
    actions = policy.act(STATES)
    assert actions.shape == (500,) and len(set(actions)) > 1
    assert [policy.act(tuple(state)) for state in STATES] == actions.tolist()
    assert type(policy.act(STATES[0])) is int and policy.act(STATES[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("states", "message"),
    [
        (np.zeros((3, 5)), r"shape \(n, 4\) or \(4,\), not \(3, 5\)"),
        (np.zeros((2, 3, 4)), "shape"),
        ([[0, 0, 0, 0], [0, np.nan, 0, 0]], "row 1 holds nan"),
        ([1e39, 0, 0, 0], "finite in float32"),
        (np.float16([np.inf, 0, 0, 0]), "holds inf"),
        (list("abcd"), "real numbers"),
        ([[0, 0, 0, 0], [0]], "rows of one length"),
        ({"x": 1, "y": 2, "semi": 0, "cab": 0}, "lack the inputs .'semi_angle', 'cab_angle'"),
        (pd.DataFrame(STATES, columns=["y", "x", "semi", "cab"]), "lack the inputs"),
    ],
)
def test_bad_states_are_refused(policy, states, message):
    with pytest.raises(ValueError, match=message):
        policy.act(states)


def test_frames_series_and_dicts_are_matched_by_name(policy):
    frame = pd.DataFrame(STATES[:50], columns=policy.columns_.names).iloc[:, ::-1]
    expected = policy.act(STATES[:50]).tolist()
    assert policy.act(frame.to_numpy()).tolist() != expected
    assert policy.act(frame).tolist() == policy.act(frame.to_dict("list")).tolist() == expected
    assert [policy.act(row) for _, row in frame.iterrows()] == expected
    assert [policy.act(row) for row in frame.to_dict("records")] == expected


def test_an_observation_may_come_in_its_own_shape(policy):
    expected = policy.act(STATES[:50]).tolist()
    assert [policy.act(state.reshape(2, 2)) for state in STATES[:50]] == expected
    assert [policy.act((state[:3], state[3])) for state in STATES[:50]] == expected
    assert policy.act(tuple(STATES[:50])).tolist() == expected


def test_threads_share_a_large_batch(policy):
    actions = policy.act(np.tile(STATES, (150, 1)), n_jobs=3)
    np.testing.assert_array_equal(actions, np.tile(policy.act(STATES), 150))


def test_a_file_and_a_pickle_keep_everything(policy, tmp_path):
    policy.save(tmp_path / "policy.h5")
    for copy in (load(tmp_path / "policy.h5"), pickle.loads(pickle.dumps(policy))):
        assert copy.act(STATES).tolist() == policy.act(STATES).tolist()
        assert (copy.explain(), copy.history_) == (policy.explain(), policy.history_)
        assert copy.population_.programs == policy.population_.programs
        assert copy.evaluate().steps.tolist() == policy.evaluate().steps.tolist()
        assert set(copy.evaluate().rewards) <= {0, 1}  # the task's option
    assert "steer" in policy.explain()


def test_test_starts_follow_the_seed(policy):
    steps = [policy.evaluate(None, 99, random_state=seed).steps.tolist() for seed in (1, 1, 2)]
    assert steps[0] == steps[1] != steps[2]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda document, arrays: document.update(task="os:Env-v0"), "task's name"),
        (lambda document, arrays: document.update(action_names=["a"]), "action"),
        (lambda document, arrays: arrays["features"]["spread"].fill(3), "features"),
        (lambda document, arrays: arrays["population.actions"].fill(3), "teams"),
        (lambda document, arrays: arrays.update(action_values=np.ones(3)), "action values"),
        (lambda document, arrays: arrays.update(native_actions=np.ones(3)), "native actions"),
    ],
)
def test_an_unsound_file_is_refused(policy, damage, message, tmp_path):
    policy.save(path := tmp_path / "policy.h5")
    damage(*(contents := read_container(path)))
    write_container(path, *contents)
    with pytest.raises(ValueError, match=f"cannot load.*{message}"):
        load(path)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(command, status=0):
        result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def test_the_command_trains_tests_and_saves(run):
    command = f"policy tictactoe --option opponents=greedy,blocking --seed 3 {SMALL}"
    results = json.loads(run(f"{command} -o p.h5 --json").stdout)
    policy = load("p.h5")
    assert policy.task_options == {"opponents": ["greedy", "blocking"]}
    assert results["n_instructions"] == policy.n_instructions_
    assert results["test_mean_reward"] == policy.evaluate(None, 50).rewards.mean()
    assert run("explain p.h5").stdout.strip() == policy.explain().strip()
    unhinted = json.loads(run(f"{command} --no-hints --json").stdout)
    assert unhinted["n_instructions"] < results["n_instructions"]
    assert "test solved" in run(f"{command} --reuse p.h5").stdout


@pytest.mark.filterwarnings("always:training was interrupted")
def test_ctrl_c_saves_the_policy_and_the_command_resumes(run, monkeypatch):
    command, step = f"policy truck {SMALL} --json -o p.h5", Level.step
    whole = json.loads(run(command).stdout)
    with monkeypatch.context() as patch:
        patch.setattr(Level, "step", lambda *a: (signal.raise_signal(signal.SIGINT), step(*a))[1])
        cut = run(f"{command} --checkpoint run", status=130)
    assert cut.stderr.startswith("Warning: training was interrupted")
    assert json.loads(cut.stdout)["interrupted"] and len(load("p.h5").history_) == 1
    resumed = json.loads(run(f"{command} --checkpoint run --resume").stdout)
    assert resumed | {"seconds": 0} == whole | {"seconds": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("truck -o missing/p.h5", "folder is missing"),
        ("truck -o p.h5 --checkpoint p.h5", "overwrite"),
        ("truck --resume", "needs a checkpoint"),
        ("lorry", "not one of the tasks"),
        ("truck --levels many", "levels must be"),
        ("truck --set device=cpu", "no parameter 'device'"),
        ("truck --set n_teams", "NAME=VALUE"),
        ("tictactoe --option opponents=3", "opponents must"),
        ("CartPole-v1 --option colour=red", "colour"),
        ("FrozenLake-v1 --option map_name=huge", "cannot make FrozenLake-v1: KeyError"),
    ],
)
def test_mistakes_are_reported_before_training(run, arguments, message, monkeypatch):
    monkeypatch.setattr(Level, "step", None)
    result = CliRunner().invoke(main, ["policy", *arguments.split()], catch_exceptions=False)
    assert result.exit_code and message in result.stderr
