"""The parameters of both presets, and the values that they may take."""

import difflib
import math
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sbbgpu.programs.encoding import MAX_REGISTERS
from sbbgpu.programs.operators import opcodes_of

UNLIMITED = 10**9
AUTO = 0  # `levels="auto"`


class ThesisSettings(NamedTuple):
    """The defaults are those of tables 4.3 and 4.4 in Lichodzijewski's thesis."""

    max_instructions: int = UNLIMITED
    levels: int = 1
    n_generations: int = 1000
    n_points: int = 120
    point_gap: int = 20
    n_teams: int = 120
    team_gap: int = 60
    max_team_size: int = 10
    p_remove_member: float = 0.7
    p_add_member: float = 0.7
    p_mutate_member: float = 0.2
    p_mutate_action: float = 0.1
    n_profile_points: int = 50
    mixing_tournament: int = 10
    sharing_exponent: float = 3.0
    n_shortlists: int = 10  # not in the thesis, where it would be 0
    n_registers: int = 8
    max_program_length: int = 48
    p_delete: float = 0.5
    p_insert: float = 0.5
    p_mutate: float = 1.0
    p_swap: float = 1.0
    operators: tuple[int, ...] = ()  # opcodes; none means those that go with the `variation`
    point_selection: str = "sbb"
    p_mutate_point: float = 0.9
    n_neighbours: int = 13
    # The rest is not in the thesis, and has no effect by default.
    diversity: tuple[str, ...] = ("sharing",)
    novelty_weight: float = 0.5
    n_elites: int = 0
    point_interval: int = 1
    variation: str = "bits"
    p_constant: float = 0.0
    validation_interval: int = 0
    patience: int = UNLIMITED
    min_gain: float = 0.001
    target_score: float = math.inf
    prune: bool = False


Schedule = tuple[ThesisSettings, ...]  # per level; the last serves all further levels


class AutoSettings(NamedTuple):
    """0 leaves a value to be planned from the data and the `effort`."""

    max_instructions: int = UNLIMITED
    levels: int = UNLIMITED
    n_generations: int = 0
    n_points: int = 0
    n_teams: int = 0
    max_team_size: int = 10
    max_program_length: int = 12
    n_registers: int = 2
    operators: tuple[int, ...] = ()  # opcodes; none means the default ones
    learning_rate: float = 0.0
    effort: float = 1.0


S = TypeVar("S", ThesisSettings, AutoSettings)

# Inclusive bounds. Any other parameter is a probability.
_BOUNDS: dict[str, tuple[float, float]] = {
    "max_instructions": (2, UNLIMITED),
    "levels": (1, UNLIMITED),
    "n_generations": (1, UNLIMITED),
    "n_points": (2, 10**7),
    "point_gap": (1, 10**7),
    "n_teams": (3, 10**5),
    "team_gap": (1, 10**5),
    "max_team_size": (2, 1000),
    "n_profile_points": (1, 10**4),
    "mixing_tournament": (1, 10**4),
    "sharing_exponent": (0, 64),
    "n_shortlists": (0, UNLIMITED),
    "n_registers": (1, MAX_REGISTERS),
    "max_program_length": (1, 4096),
    "p_mutate_member": (0.001, 1),
    "n_neighbours": (1, 10**7),
    "point_interval": (1, UNLIMITED),
    "n_elites": (0, 10**5),
    "validation_interval": (0, UNLIMITED),
    "patience": (1, UNLIMITED),
    "min_gain": (0, math.inf),
    "target_score": (-math.inf, math.inf),
    "learning_rate": (0.001, 1),
    "effort": (0.001, 10**6),
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "point_selection": ("sbb", "raw", "rss", "sss", "dst"),
    "diversity": ("sharing", "novelty", "lexicase", "none"),
    "variation": ("bits", "edits"),
    "prune": (False, True),
}
_PER_RUN = ("levels", "max_instructions", "target_score")  # the same for every level
_MAX_POPULATION_VALUES = 10**9
PARAMETERS = sorted({*ThesisSettings._fields, *AutoSettings._fields})


def make_settings(kind: type[S], parameters: Mapping[str, Any]) -> S:
    """Check the parameters that are not None, and fill in the preset's defaults for the rest."""
    values: dict[str, Any] = {}
    for name in [*PARAMETERS, "level_parameters"]:
        if (value := parameters.get(name)) is None:
            continue
        if name not in kind._fields:
            other = "auto" if kind is ThesisSettings else "thesis"
            raise ValueError(f"{name} applies only to preset={other!r}")
        if name == "levels" and isinstance(value, str) and value == "auto":
            values[name] = AUTO if kind is ThesisSettings else UNLIMITED
        else:
            values[name] = _checked(name, value, kind._field_defaults[name])
    if kind is ThesisSettings:
        values = _completed(values)
    elif values.get("n_registers", 0) > MAX_REGISTERS - 2:  # a stack needs two of its own
        raise ValueError(f"n_registers must be at most {MAX_REGISTERS - 2} with preset='auto'")
    return kind(**values)


def make_schedule(parameters: Mapping[str, Any]) -> Schedule:
    """The settings of each level. `level_parameters` lists what the first levels change."""
    shared = {name: value for name, value in parameters.items() if value is not None}
    changes = shared.pop("level_parameters", [])
    if not isinstance(changes, list | tuple) or not all(isinstance(c, Mapping) for c in changes):
        raise ValueError(f"level_parameters must be a list with a dict per level, not {changes!r}")
    shared.setdefault("levels", len(changes) or 1)
    for name in [*shared, *(name for change in changes for name in change)]:
        if name not in PARAMETERS:
            near = difflib.get_close_matches(str(name), ThesisSettings._fields, 1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"there is no parameter {name!r}{hint}")
        if name in _PER_RUN and any(name in change for change in changes):
            raise ValueError(f"{name} applies to the whole run, so not in level_parameters")
    levels = [shared | dict(change) for change in changes] + [shared]
    schedule = tuple(make_settings(ThesisSettings, level) for level in levels)
    if AUTO != schedule[0].levels < len(changes):
        raise ValueError(f"level_parameters has {len(changes)} entries, which is more than levels")
    return schedule


def _checked(name: str, value: Any, default: Any) -> Any:
    if name == "operators":
        items = _listed(value)
        if not items or not all(isinstance(x, str) or hasattr(x, "opcode") for x in items):
            raise ValueError(f"operators must list names, or your own operators, not {value!r}")
        return tuple(opcodes_of(items).tolist())
    if name == "diversity":
        items = _listed(value)
        if not items or not all(isinstance(x, str) and x in _CHOICES[name] for x in items):
            raise ValueError(f"{name} must be one or more of {_CHOICES[name]}, not {value!r}")
        return tuple(items)
    kind = type(default)
    if name in _CHOICES:
        if not (np.isscalar(value) and value in _CHOICES[name]):
            raise ValueError(f"{name} must be one of {_CHOICES[name]}, not {value!r}")
        return kind(value)
    low, high = _BOUNDS.get(name, (0, 1))
    is_number = isinstance(value, Integral if kind is int else Real)
    if not (is_number and low <= value <= high):
        what = "'auto' or " * (name == "levels") + ("an integer" if kind is int else "a number")
        raise ValueError(f"{name} must be {what} from {low:,} to {high:,}, not {value!r}")
    return kind(value)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Set):  # its order varies from process to process
        return sorted(value, key=lambda item: str(getattr(item, "name", item)))
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _completed(values: dict[str, Any]) -> dict[str, Any]:
    """Add the defaults that depend on other parameters. Gaps keep their published shares."""
    s = ThesisSettings(**values)
    derived: dict[str, Any] = {
        "point_gap": max(1, s.n_points // 6),
        "team_gap": s.n_teams // 2,
        "n_neighbours": 1 + s.n_points // 10,
    }
    if s.variation == "edits":
        derived |= {"n_registers": 2, "max_program_length": 12}
    if s.levels == AUTO:
        derived |= {"patience": 200, "prune": True}
    if s.levels == AUTO or s.patience < UNLIMITED or s.target_score < math.inf:
        derived["validation_interval"] = min(25, s.patience)
        if values.get("validation_interval") == 0:
            raise ValueError("levels='auto', patience and target_score need a validation_interval")
    s = s._replace(**(derived | values))
    if s.point_gap > s.n_points or s.team_gap > s.n_teams - 2:
        raise ValueError("point_gap must be at most n_points, and team_gap at most n_teams - 2")
    per_symbiont = s.n_points + s.n_profile_points + 6 * s.max_program_length
    n_pairs = s.n_teams**2 * 4 * ("novelty" in s.diversity)
    if s.n_teams * s.max_team_size * per_symbiont + n_pairs > _MAX_POPULATION_VALUES:
        raise ValueError("the populations would need over 4 GB: lower n_teams or n_points")
    return s._asdict()
