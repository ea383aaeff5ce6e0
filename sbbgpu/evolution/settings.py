"""The parameters of both presets, and the values that they may take."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

from sbbgpu.programs.encoding import MAX_REGISTERS

UNLIMITED = 10**9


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
    sharing_exponent: int = 3
    n_shortlists: int = 10  # not in the thesis, where it would be 0
    n_registers: int = 8
    max_program_length: int = 48
    p_delete: float = 0.5
    p_insert: float = 0.5
    p_mutate: float = 1.0
    p_swap: float = 1.0


class AutoSettings(NamedTuple):
    """0 leaves a value to be planned from the data and the `effort`."""

    max_instructions: int = UNLIMITED
    levels: int = UNLIMITED
    n_generations: int = 0
    n_points: int = 0
    n_teams: int = 0
    max_team_size: int = 10
    max_program_length: int = 12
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
    "learning_rate": (0.001, 1),
    "effort": (0.001, 10**6),
}
_MAX_POPULATION_VALUES = 10**9
PARAMETERS = sorted({*ThesisSettings._fields, *AutoSettings._fields})


def make_settings(kind: type[S], parameters: Mapping[str, Any]) -> S:
    """Check the parameters that are not None, and fill in the preset's defaults for the rest."""
    values: dict[str, Any] = {}
    for name in PARAMETERS:
        if (value := parameters.get(name)) is None:
            continue
        if name not in kind._fields:
            other = "auto" if kind is ThesisSettings else "thesis"
            raise ValueError(f"{name} applies only to preset={other!r}")
        number = type(kind._field_defaults[name])
        low, high = _BOUNDS.get(name, (0, 1))
        is_number = isinstance(value, Integral if number is int else Real)
        if not (is_number and low <= value <= high):
            what = "an integer" if number is int else "a number"
            raise ValueError(f"{name} must be {what} from {low:,} to {high:,}, not {value!r}")
        values[name] = number(value)
    if kind is ThesisSettings:
        values = _with_gaps(values)
    return kind(**values)


def _with_gaps(values: dict[str, Any]) -> dict[str, Any]:
    """A gap that is not given keeps its published share of the population."""
    s = ThesisSettings(**values)
    gaps = {"point_gap": max(1, s.n_points // 6), "team_gap": s.n_teams // 2}
    s = s._replace(**(gaps | values))
    if s.point_gap > s.n_points or s.team_gap > s.n_teams - 2:
        raise ValueError("point_gap must be at most n_points, and team_gap at most n_teams - 2")
    per_symbiont = s.n_points + s.n_profile_points + 6 * s.max_program_length
    if s.n_teams * s.max_team_size * per_symbiont > _MAX_POPULATION_VALUES:
        raise ValueError("the populations would need over 4 GB: lower n_teams or n_points")
    return s._asdict()
