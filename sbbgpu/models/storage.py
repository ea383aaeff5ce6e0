"""Models to named arrays and back. Reading checks every index and size."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.own import pack_code, unpack_code
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams, as_indices
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE, IS_CATEGORY, RATED, Features

Form = Stack | Hierarchy


def to_arrays(features: Features, forms: Sequence[Form]) -> dict[str, np.ndarray]:
    """Flatten one hierarchy, or the stacks of a front, which share most of their programs."""
    whole = forms[0]
    if isinstance(whole, Hierarchy):
        arrays = {"actions": whole.actions}
    else:
        stacks = [form for form in forms if isinstance(form, Stack)]
        whole = Stack.of([voter for stack in stacks for voter in stack], [])
        arrays = {
            "outputs": whole.outputs,
            "scales": whole.scales,
            "gains": whole.gains,
            "offsets": np.array([stack.offsets for stack in stacks]),
            "stack_sizes": np.array([len(stack.teams) for stack in stacks]),
        }
    return arrays | {
        "features": features.specs,
        "rates": features.rates,
        "rounded": features.rounded,
        **pack_code(whole.programs.code),
        "members": whole.teams.members,
        "team_sizes": whole.teams.sizes,
    }


def from_arrays(
    arrays: Mapping[str, np.ndarray], columns: Columns, n_outputs: int
) -> tuple[Features, list[Form]]:
    """The inverse of `to_arrays`. Raises ValueError, TypeError or KeyError for a faulty one."""
    features = _read_features(arrays, columns)
    programs = Programs(unpack_code(arrays))
    _require(programs.n_features <= len(features), "a program reads a feature that is not defined")
    teams = Teams.of(Teams(arrays["members"], arrays["team_sizes"]), len(programs))
    if "actions" in arrays:
        actions = teams.check_actions(arrays["actions"], len(programs))
        _require(len(teams) > 0 and actions.max() < n_outputs, "an action is not a class")
        return features, [Hierarchy(programs, teams, actions, np.array([len(teams) - 1]))]

    sizes = as_indices(arrays["stack_sizes"], "stack sizes", 0, len(teams) + 1)
    _require(len(sizes) > 0 and sizes.sum() == len(teams), "the stacks do not match the teams")
    outputs = as_indices(arrays["outputs"], "outputs", 0, n_outputs)
    scales, gains = (_numbers(arrays[name], (len(teams),)) for name in ("scales", "gains"))
    offsets = _numbers(arrays["offsets"], (len(sizes), n_outputs))
    voters = iter(Stack(programs, teams, outputs, scales, gains, offsets[0]))
    return features, [
        Stack.of(list(itertools.islice(voters, size)), row)
        for size, row in zip(sizes, offsets, strict=True)
    ]


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _numbers(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    is_sound = array.shape == shape and array.dtype.kind == "f" and np.isfinite(array).all()
    _require(is_sound, f"expected {shape} finite numbers")
    return array


def _read_features(arrays: Mapping[str, np.ndarray], columns: Columns) -> Features:
    specs, rates = arrays["features"], arrays["rates"]
    _require(
        specs.dtype == FEATURE and specs.ndim == 1 and len(specs), "the features are malformed"
    )
    as_indices(specs["column"], "feature columns", 0, len(columns.names))
    as_indices(specs["kind"], "feature kinds", 0, RATED + 1)
    for field in ("center", "spread", "fill"):
        _numbers(specs[field], specs.shape)
    _require((specs["spread"] > 0).all(), "a feature's spread is not positive")
    for column, kind, center, spread, _ in specs[specs["kind"] >= IS_CATEGORY].tolist():
        limit = len(rates) if kind == RATED else len(columns.categories[column])
        is_whole = center.is_integer() and spread.is_integer()
        _require(is_whole and 0 <= center <= limit - spread, "a category is out of range")
    rounded = as_indices(arrays.get("rounded", []), "rounded columns", 0, len(columns.names))
    return Features(specs, _numbers(rates, (len(rates),)).astype(np.float32), rounded)
