"""Models to named arrays and back. Reading checks every index and size."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from sbbgpu.models.model import Form
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.own import pack_code, unpack_code
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams, as_indices
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE, IS_CATEGORY, RATED, Features


def to_arrays(
    features: Features, forms: Sequence[Form], opcodes: Iterable[int] = ()
) -> dict[str, np.ndarray]:
    """Flatten one hierarchy, or the stacks of a front, which share most of their programs.

    The own operators among `opcodes` are stored even if no program uses them.
    """
    if isinstance(first := forms[0], Hierarchy):
        code, members, arrays = first.programs.code, first.teams.members, {"actions": first.actions}
    else:
        stacks = [form for form in forms if isinstance(form, Stack)]
        code, members = _merge(stacks)
        arrays = {
            name: np.concatenate([getattr(stack, name) for stack in stacks])
            for name in ("outputs", "scales", "gains")
        }
        arrays["offsets"] = np.array([stack.offsets for stack in stacks])
        arrays["stack_sizes"] = np.array([len(stack.teams) for stack in stacks])
    return arrays | {
        "features": features.specs,
        "rates": features.rates,
        "rounded": features.rounded,
        **pack_code(code, opcodes),
        "members": members,
        "team_sizes": np.concatenate([form.teams.sizes for form in forms]),
    }


def _merge(stacks: list[Stack]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct programs of all the stacks, and each bidder's position among them."""
    width = max(1, *(stack.programs.code.shape[1] for stack in stacks))
    size = width * Programs.dtype.itemsize
    positions: dict[bytes, int] = {}
    members = []
    for stack in stacks:
        rows = [row.tobytes().ljust(size, b"\0") for row in stack.programs.code.view(np.uint8)]
        places = np.array([positions.setdefault(row, len(positions)) for row in rows], np.int32)
        members.append(places[stack.teams.members])
    code = np.frombuffer(b"".join(positions), Programs.dtype).reshape(-1, width)
    return code, np.concatenate(members)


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
    scales, gains = (_floats(arrays[name], (len(teams),)) for name in ("scales", "gains"))
    offsets = _floats(arrays["offsets"], (len(sizes), n_outputs))
    forms: list[Form] = []
    seats = teams.starts
    for stop, size, row in zip(sizes.cumsum(), sizes, offsets, strict=True):
        own = slice(stop - size, stop)
        members, used = pd.factorize(teams.members[seats[own.start] : seats[stop]])
        own_teams = Teams(members.astype(np.int32), teams.sizes[own])
        forms.append(Stack(programs[used], own_teams, outputs[own], scales[own], gains[own], row))
    return features, forms


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _floats(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    fits = array.dtype.kind == "f" and (abs(array) <= np.finfo(np.float32).max).all()
    _require(array.shape == shape and fits, f"expected {shape} finite numbers")
    return array.astype(np.float32)


def _read_features(arrays: Mapping[str, np.ndarray], columns: Columns) -> Features:
    specs, rates = arrays["features"], arrays["rates"]
    _require(
        specs.dtype == FEATURE and specs.ndim == 1 and len(specs), "the features are malformed"
    )
    as_indices(specs["column"], "feature columns", 0, len(columns.names))
    as_indices(specs["kind"], "feature kinds", 0, RATED + 1)
    for field in ("center", "spread", "fill"):
        _require(np.isfinite(specs[field]).all(), f"a feature's {field} is not finite")
    _require((specs["spread"] > 0).all(), "a feature's spread is not positive")
    for column, kind, center, spread, _ in specs[specs["kind"] >= IS_CATEGORY].tolist():
        limit = len(rates) if kind == RATED else len(columns.categories[column])
        is_whole = center.is_integer() and spread.is_integer()
        _require(is_whole and 0 <= center <= limit - spread, "a category is out of range")
    rounded = as_indices(arrays.get("rounded", []), "rounded columns", 0, len(columns.names))
    return Features(specs, _floats(rates, (len(rates),)), rounded)
