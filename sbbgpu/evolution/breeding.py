"""New hosts and symbionts: sections 3.2.2, 3.2.4, 3.3.2 and 3.3.3 of the thesis."""

import numpy as np

from sbbgpu.evolution.edits import Palette, vary_program
from sbbgpu.evolution.population import Hosts, Symbionts
from sbbgpu.evolution.profiles import Profiles, is_duplicate, list_profile, measure_profile
from sbbgpu.evolution.random import below, uniform
from sbbgpu.evolution.variation import Variation, mutate_program, random_program
from sbbgpu.jit import helper, jit
from sbbgpu.programs.encoding import differ, find_effective

_MAX_ATTEMPTS = 2000  # at a unique profile; on constant data there may be none left


@helper
def _settle(
    rng: np.ndarray,
    symbionts: Symbionts,
    profiles: Profiles,
    settings: Variation,
    palette: Palette | None,
    symbiont: int,
    parent: int,
    positions: np.ndarray,
) -> None:
    """Make a random program, or a mutant of `parent`'s, and mutate it until its bids are unique."""
    program, effective = symbionts.code[symbiont], symbionts.effective[symbiont]
    length, count = np.int64(0), -1
    if parent < 0:
        if palette is None:
            length = random_program(rng, program, settings, profiles.table, profiles.bids.shape[1])
    else:
        length, count = symbionts.lengths[parent], symbionts.effective_lengths[parent]
        for i in range(length):
            program[i] = symbionts.code[parent, i]
            effective[i] = symbionts.effective[parent, i]
    for attempt in range(_MAX_ATTEMPTS):
        if palette is not None:
            home = below(rng, palette.anchors.shape[1])
            length = vary_program(rng, program, length, program[:0], palette, home, positions)
        elif count >= 0:
            length = mutate_program(
                rng, program, length, settings, profiles.table, profiles.bids.shape[1]
            )
        previous, count = count, find_effective(program[:length], positions)
        changed = count != previous
        for i in range(count):
            instruction = program[np.uint32(positions[np.uint64(count - 1 - i)])]
            changed |= differ(effective[np.uint64(i)], instruction)
            effective[np.uint64(i)] = instruction
        if not changed and attempt < _MAX_ATTEMPTS - 1:  # only introns changed
            continue
        measure_profile(profiles, symbiont, effective[:count])
        if not is_duplicate(profiles, symbiont):
            break
    for i in range(count, len(effective)):
        effective[i]["op"] = 0
    symbionts.lengths[symbiont] = length
    symbionts.effective_lengths[symbiont] = count
    list_profile(profiles, symbiont)


@helper
def has_member(hosts: Hosts, host: int, symbiont: int) -> bool:
    for seat in range(hosts.sizes[host]):  # noqa: SIM110 (Numba has no generator expressions)
        if hosts.members[host, seat] == symbiont:
            return True
    return False


@helper
def add_member(hosts: Hosts, symbionts: Symbionts, host: int, symbiont: int) -> None:
    hosts.members[host, hosts.sizes[host]] = symbiont
    hosts.has_won[host, hosts.sizes[host]] = False
    hosts.sizes[host] += 1
    symbionts.references[symbiont] += 1


@helper
def remove_member(hosts: Hosts, symbionts: Symbionts, host: int, seat: int) -> None:
    """Close the gap without reordering, since the order of members settles ties."""
    symbionts.references[hosts.members[host, seat]] -= 1
    hosts.sizes[host] -= 1
    for i in range(seat, hosts.sizes[host]):
        hosts.members[host, i] = hosts.members[host, i + 1]
        hosts.has_won[host, i] = hosts.has_won[host, i + 1]


@helper
def _mix(rng: np.ndarray, hosts: Hosts, symbionts: Symbionts, settings: Variation, n: int) -> None:
    """Grow each of the first `n` hosts to a random size, favouring little-used symbionts."""
    for host in range(n):
        size = min(2 + below(rng, settings.max_team_size - 1), 2 * n)
        while hosts.sizes[host] < size:
            best = -1
            for _ in range(settings.mixing_tournament):
                symbiont = below(rng, 2 * n)
                while has_member(hosts, host, symbiont):
                    symbiont = below(rng, 2 * n)
                if best < 0 or symbionts.references[symbiont] < symbionts.references[best]:
                    best = symbiont
            add_member(hosts, symbionts, host, best)


@helper
def _inherit(
    rng: np.ndarray,
    hosts: Hosts,
    symbionts: Symbionts,
    settings: Variation,
    host: int,
    parent: int,
    available: np.ndarray,
) -> None:
    """Copy the parent's members, then remove some and add some (algorithms 3.3 and 3.4)."""
    for seat in range(hosts.sizes[parent]):
        add_member(hosts, symbionts, host, hosts.members[parent, seat])
    chance = 1.0
    while chance > uniform(rng) and hosts.sizes[host] > 2:
        remove_member(hosts, symbionts, host, below(rng, hosts.sizes[host]))
        chance *= settings.p_remove_member
    chance, most = 1.0, min(settings.max_team_size, len(available))
    while chance > uniform(rng) and hosts.sizes[host] < most:
        symbiont = available[below(rng, len(available))]
        if not has_member(hosts, host, symbiont):
            add_member(hosts, symbionts, host, symbiont)
        chance *= settings.p_add_member


@jit
def breed(
    rng: np.ndarray,
    hosts: Hosts,
    symbionts: Symbionts,
    profiles: Profiles,
    settings: Variation,
    palette: Palette | None,
    n_actions: int,
    parents: np.ndarray,
    children: np.ndarray,
    available: np.ndarray,
    free: np.ndarray,
) -> int:
    """Fill the empty hosts `children`, and return how many of the `free` symbiont slots it took.

    `available` lists the living symbionts. Without any, the `parents` are created first.
    With a `palette`, programs vary by the default learner's small edits.
    """
    positions = np.empty(symbionts.code.shape[1], np.int32)
    for bucket in range(len(profiles.heads)):
        profiles.heads[bucket] = -1
    for i in range(len(available)):
        list_profile(profiles, available[i])
    n_new = 0
    if len(available) == 0:
        for host in range(len(parents)):
            action = below(rng, n_actions)
            for _ in range(2):
                _settle(rng, symbionts, profiles, settings, palette, n_new, np.int64(-1), positions)
                symbionts.actions[n_new] = action
                add_member(hosts, symbionts, host, n_new)
                action = (action + 1 + below(rng, n_actions - 1)) % n_actions
                n_new += 1
        _mix(rng, hosts, symbionts, settings, len(parents))
        available = free[:n_new]
    for i in range(len(children)):
        host = children[i]
        _inherit(
            rng, hosts, symbionts, settings, host, parents[below(rng, len(parents))], available
        )
        n_before = n_new
        while n_new == n_before:  # algorithm 3.5
            for seat in range(hosts.sizes[host]):
                if uniform(rng) < settings.p_mutate_member:
                    original, mutant = hosts.members[host, seat], free[n_new]
                    _settle(
                        rng, symbionts, profiles, settings, palette, mutant, original, positions
                    )
                    symbionts.actions[mutant] = symbionts.actions[original]
                    if uniform(rng) < settings.p_mutate_action:
                        symbionts.actions[mutant] = below(rng, n_actions)
                    symbionts.references[original] -= 1
                    symbionts.references[mutant] += 1
                    hosts.members[host, seat] = mutant
                    n_new += 1
    return n_new
