"""Policies of trees that a test has written."""

from sbbgpu.models.model import Model
from sbbgpu.policies.policy import Policy
from sbbgpu.policies.scaling import make_features
from sbbgpu.tables.columns import Columns
from sbbgpu.tasks.control import name_actions


def policy_of(tree, input_names, n_actions):
    """The tree has one root, and its programs read the inputs unscaled."""
    model = Model(make_features([0] * len(input_names), 1), tree)
    return Policy(model, Columns(list(input_names), {}), name_actions(n_actions), None, tree)
