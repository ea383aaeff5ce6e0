"""Models to named arrays and back. Reading checks every index and size."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from sbbgpu.backends.feature_kinds import IS_CATEGORY, RATED
from sbbgpu.models.model import Form
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.own import pack_code, unpack_code
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.teams import Teams, as_indices
from sbbgpu.programs.trees import Trees
from sbbgpu.tables.columns import Columns
from sbbgpu.tables.features import FEATURE, Features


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
        trees, ranges = _merge_trees(stacks)
        code, members, bidders = _merge(stacks, trees)
        arrays = {
            name: np.concatenate([getattr(stack, name) for stack in stacks])
            for name in ("outputs", "scales", "gains")
        }
        arrays["offsets"] = np.array([stack.offsets for stack in stacks])
        arrays["stack_sizes"] = np.array([len(stack.teams) for stack in stacks])
        if trees:
            arrays |= trees.to_arrays("tree_") | {"tree_ranges": ranges}
            arrays["tree_splits"]["program"] = bidders[trees.splits["program"]]
    return arrays | {
        "features": features.specs,
        "rates": features.rates,
        "rounded": features.rounded,
        **pack_code(code, opcodes),
        "members": members,
        "team_sizes": np.concatenate([form.teams.sizes for form in forms]),
    }


def _merge_trees(stacks: list[Stack]) -> tuple[Trees, np.ndarray]:
    """All the trees, and each stack's range of them. Most stacks' are the start of another's."""
    kept: list[Trees] = []
    ranges = np.zeros((len(stacks), 2), np.int64)
    for index in np.argsort([-len(stack.trees) for stack in stacks], kind="stable"):
        if trees := stacks[index].trees:
            place = next((i for i, other in enumerate(kept) if other.begins_with(trees)), len(kept))
            first = sum(map(len, kept[:place]))
            ranges[index] = first, first + len(trees)
            kept += [trees] * (place == len(kept))
    return Trees.join(kept), ranges


def _merge(stacks: list[Stack], trees: Trees) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct programs, and the positions among them of each voter's and the trees' own."""
    groups = [*(stack.programs for stack in stacks), trees.programs]
    width = max(1, *(programs.code.shape[1] for programs in groups))
    size = width * Programs.dtype.itemsize
    positions: dict[bytes, int] = {}
    places = []
    for programs in groups:
        rows = [row.tobytes().ljust(size, b"\0") for row in programs.code.view(np.uint8)]
        places.append(np.array([positions.setdefault(r, len(positions)) for r in rows], np.int32))
    members = [own[stack.teams.members] for own, stack in zip(places, stacks, strict=False)]
    code = np.frombuffer(b"".join(positions), Programs.dtype).reshape(-1, width)
    return code, np.concatenate(members), places[-1]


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
    all_trees = _read_trees(arrays, programs, n_outputs, len(sizes))
    seats = teams.starts
    for stop, size, row, trees in zip(sizes.cumsum(), sizes, offsets, all_trees, strict=True):
        own = slice(stop - size, stop)
        members, used = pd.factorize(teams.members[seats[own.start] : seats[stop]])
        own_teams = Teams(members.astype(np.int32), teams.sizes[own])
        voters = (programs[used], own_teams, outputs[own], scales[own], gains[own])
        forms.append(Stack(*voters, row, trees))
    return features, forms


def _read_trees(
    arrays: Mapping[str, np.ndarray], programs: Programs, n_outputs: int, n_stacks: int
) -> list[Trees]:
    """Each stack's."""
    if "tree_ranges" not in arrays:
        return [Trees()] * n_stacks
    trees = Trees.from_arrays(arrays, "tree_", programs, n_outputs)
    ranges = as_indices(arrays["tree_ranges"].ravel(), "tree ranges", 0, len(trees) + 1)
    _require(len(ranges) == 2 * n_stacks, "the stacks do not match the trees")
    _require((ranges[::2] <= ranges[1::2]).all(), "a range of trees is reversed")
    return [trees[first:last] for first, last in ranges.reshape(-1, 2).tolist()]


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
