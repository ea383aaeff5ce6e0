"""Policies act alike in every format."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sbbgpu import Programs
from sbbgpu.cli import main
from sbbgpu.models.model import Model
from sbbgpu.policies.scaling import make_features
from sbbgpu.policies.training import train_policy
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from tests.backends import samples
from tests.exports import made_up
from tests.exports.running import Python
from tests.policies.by_hand import policy_of


@pytest.fixture(params=["discrete", "continuous"])
def policy(request):
    """A random tree over scaled inputs."""
    programs = samples.programs(40, seed=3, width=8)
    members, actions = samples.teams(12, len(programs), seed=3)
    tree = Hierarchy(programs, Teams.of(members, len(programs)), actions, np.array([11]))
    values = np.float32(np.arange(8).reshape(4, 2) / 7) if request.param == "continuous" else None
    return dataclasses.replace(
        policy_of(tree, list("abcde"), samples.N_ACTIONS),
        model_=Model(make_features([0, 0.1, -2, 0, 0], [0.25, 1, 4, 0.5, 2]), tree),
        action_values=values,
    )


def test_random_trees_on_hard_states(exported, policy):
    states = np.nan_to_num(made_up.hard_points(500))
    expected = policy.act(states)
    assert len(np.unique(expected, axis=0)) > 2
    np.testing.assert_array_equal(exported(policy).act(states), expected, strict=True)


def test_states_are_rounded_to_float32_first(exported):
    programs = Programs.parse(["r0 = 0", "r0 = x0"])
    tree = Hierarchy(programs, Teams.of([[0, 1]], 2), np.arange(2), np.array([0]))
    policy = dataclasses.replace(
        policy_of(tree, ["x"], 2), model_=Model(make_features([1], 1), tree)
    )
    states = np.array([[1 + 1e-9], [1 + 1e-6]])
    assert exported(policy).act(states).tolist() == policy.act(states).tolist() == [0, 1]


def test_python_acts_on_one_state(policy, tmp_path):
    loaded = Python(policy, tmp_path)
    for state in samples.points(10).tolist():
        np.testing.assert_array_equal(loaded.act(state), policy.act(state), strict=True)


def test_python_matches_a_frame_by_name(policy, tmp_path):
    states = samples.points(50)
    backwards = pd.DataFrame(states, columns=list("abcde")).iloc[:, ::-1]
    np.testing.assert_array_equal(Python(policy, tmp_path).act(backwards), policy.act(states))


def test_a_trained_policy(exported, tmp_path):
    options = {"levels": 2, "n_generations": 3, "n_teams": 12, "n_points": 16}
    policy = train_policy("truck", random_state=0, n_jobs=1, **options)
    states = np.random.default_rng(0).uniform(-1, 1, (500, 4)) * [100, 100, 3, 3]
    np.testing.assert_array_equal(exported(policy).act(states), policy.act(states))
    policy.save(saved := str(tmp_path / "policy.h5"))
    assert CliRunner().invoke(main, ["export", saved, "-o", f"{saved}.c"]).exit_code == 0
