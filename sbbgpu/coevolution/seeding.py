"""Starting a population from the user's own programs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbbgpu.coevolution.breeding import add_member, remove_member
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.coevolution.profiles import Profiles, measure_given
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.teams import Teams
from sbbgpu.settings import ThesisSettings


def parse_programs(value: Any, n_features: int, max_length: int) -> Programs:
    """`initial_programs`, given as `Programs` or as text, without their introns."""
    try:
        programs = value if isinstance(value, Programs) else Programs.parse(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"initial_programs must be Programs or their text: {error}") from None
    programs = programs.without_introns()
    if programs.n_features > n_features:
        raise ValueError(
            f"initial_programs reads x{programs.n_features - 1}, "
            f"but the features end at x{n_features - 1}"
        )
    if programs.code.shape[1] > max_length:
        raise ValueError(
            f"one of initial_programs has {programs.code.shape[1]} effective instructions: "
            f"raise max_program_length from {max_length}"
        )
    return programs


def seed_teams(value: Any, n_actions: int, n_features: int, settings: ThesisSettings) -> Hierarchy:
    """The founding teams that `initial_programs` stands for.

    A mapping from actions to programs is one team. Programs without actions are each tried for
    each action against a bid of 0 and, if there is one per action, also as one team.
    """

    def rows(programs: Any) -> list[np.ndarray]:
        return list(parse_programs(programs, n_features, settings.max_program_length).code)

    zero = np.zeros(0, Programs.dtype)  # an empty program bids 0
    if isinstance(value, Mapping):
        if strays := [action for action in value if action not in range(n_actions)]:
            raise ValueError(f"initial_programs names {strays[0]!r}, which is not an action")
        teams = [[(row, int(action)) for action in value for row in rows(value[action])]]
        if len(teams[0]) > settings.max_team_size:
            raise ValueError(f"initial_programs need a max_team_size of {len(teams[0])} or more")
        if len(teams[0]) == 1:
            teams[0].insert(0, (zero, (teams[0][0][1] + 1) % n_actions))
    else:
        given, room = rows(value), settings.n_teams - settings.team_gap
        if len(given) > room:
            raise ValueError(f"there is room for {room} initial_programs: raise n_teams")
        teams = []
        if len(given) == n_actions <= settings.max_team_size:
            teams.append(list(zip(given, range(n_actions), strict=True)))
        for turn in range(min(n_actions, room)):
            for i, row in enumerate(given):
                teams.append([(zero, (i + turn + 1) % n_actions), (row, (i + turn) % n_actions)])
        del teams[room:]
    members = [member for team in teams for member in team]
    if not members:
        raise ValueError("initial_programs is empty")
    return Hierarchy(
        Programs.from_rows([row for row, _ in members]),
        Teams(np.arange(len(members)), np.array([len(team) for team in teams])),
        np.array([action for _, action in members]),
        np.arange(len(teams)),
    )


def plant(seeds: Hierarchy, hosts: Hosts, symbionts: Symbionts, profiles: Profiles) -> None:
    """Put the teams of `seeds` in the place of the first hosts."""
    for host, team in enumerate(seeds.teams):
        while hosts.sizes[host]:
            remove_member.py_func(hosts, symbionts, host, hosts.sizes[host] - 1)
        for member in team:
            slot, program = symbionts.references.argmin(), seeds.programs.code[member]
            length = np.count_nonzero(program["op"])
            symbionts.effective[slot] = symbionts.code[slot] = 0
            symbionts.effective[slot, :length] = symbionts.code[slot, :length] = program[:length]
            symbionts.lengths[slot] = symbionts.effective_lengths[slot] = length
            symbionts.actions[slot] = seeds.actions[member]
            measure_given(profiles, slot, symbionts.effective[slot, :length])
            add_member.py_func(hosts, symbionts, host, slot)
