"""The parameters of the published algorithm."""

from typing import NamedTuple


class Settings(NamedTuple):
    """The defaults are those of tables 4.3 and 4.4 in Lichodzijewski's thesis."""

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
    n_registers: int = 8
    max_program_length: int = 48
    p_delete: float = 0.5
    p_insert: float = 0.5
    p_mutate: float = 1.0
    p_swap: float = 1.0
