"""New hosts and symbionts: sections 3.2.2, 3.2.4, 3.3.2 and 3.3.3 of the thesis."""

import numpy as np

from sbbgpu.coevolution.mutation import Variation, mutate, random_program
from sbbgpu.coevolution.population import Hosts, Symbionts
from sbbgpu.coevolution.profiles import (
    Profiles,
    find_twin,
    has_known_twin,
    list_profile,
    measure_profile,
    simplify,
    unlist_profiles,
)
from sbbgpu.jit import entry, helper, inline
from sbbgpu.variation.drafts import MAX_MUTATIONS, Draft, close_draft, open_draft, trace_effective
from sbbgpu.variation.edits import Palette, vary_program
from sbbgpu.variation.random import below, happens


@inline
def _settle(
    rng: np.ndarray,
    symbionts: Symbionts,
    profiles: Profiles,
    settings: Variation,
    palette: Palette | None,
    draft: Draft,
    symbiont: int,
    parent: int,
) -> None:
    """Make a random program, or a mutant of `parent`'s, and mutate it until its bids are unique.

    There may be no unique bids left, so the last attempt always stands.
    """
    table, n_points, width = profiles.table, profiles.n_points, settings.max_program_length
    program, length = draft.pool[1 : width + 1], np.int64(0)
    if parent >= 0:
        length = symbionts.lengths[parent]
    elif palette is None:
        length = random_program(rng, program, settings, table, n_points)
    open_draft(draft, symbionts.code[parent] if parent >= 0 else program, length)
    trace_effective(draft, length)
    n_attempts = 1 if profiles.is_blank else MAX_MUTATIONS
    for attempt in range(1, n_attempts + 1):
        may_retry = attempt < n_attempts
        if palette is not None:
            home = below(rng, palette.anchors.shape[1])
            length = vary_program(rng, program, length, program[:0], palette, home, draft.positions)
            open_draft(draft, program, length)
        elif parent >= 0 or attempt > 1:
            spare = width + attempt
            length, is_touched = mutate(rng, draft, length, spare, settings, table, n_points)
            if may_retry and not is_touched:
                continue
        trace_effective(draft, length)
        key, n_steps = simplify(profiles, draft)
        if may_retry and has_known_twin(profiles, key):
            continue
        measure_profile(profiles, symbiont, key, profiles.steps[:n_steps])
        if not find_twin(profiles, symbiont):
            break
    list_profile(profiles, symbiont)
    effective = symbionts.effective[symbiont]
    count = close_draft(draft, length, symbionts.code[symbiont], effective)
    for i in range(count, symbionts.effective_lengths[symbiont]):  # the slot's last program
        effective[np.uint64(i)]["op"] = 0
    symbionts.lengths[symbiont], symbionts.effective_lengths[symbiont] = length, count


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


@inline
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
    while happens(rng, chance) and hosts.sizes[host] > 2:
        remove_member(hosts, symbionts, host, below(rng, hosts.sizes[host]))
        chance *= settings.p_remove_member
    chance, most = 1.0, min(settings.max_team_size, len(available))
    while happens(rng, chance) and hosts.sizes[host] < most:
        symbiont = available[below(rng, len(available))]
        if not has_member(hosts, host, symbiont):
            add_member(hosts, symbionts, host, symbiont)
        chance *= settings.p_add_member


@entry
def breed(
    rng: np.ndarray,
    hosts: Hosts,
    symbionts: Symbionts,
    profiles: Profiles,
    settings: Variation,
    palette: Palette | None,
    draft: Draft,
    n_actions: int,
    parents: np.ndarray,
    children: np.ndarray,
    living: np.ndarray,
    free: np.ndarray,
) -> int:
    """Fill the empty hosts `children`, and return the number of new symbionts.

    `living` and `free` are scratch, with an entry per slot. The new symbionts are left in `free`.
    Without `parents`, the children are founders, with two random symbionts of different actions.
    With a `palette`, programs vary by the default learner's small edits.
    """
    references, actions = symbionts.references, symbionts.actions
    n_living = n_new = 0
    for symbiont in range(len(references)):
        living[np.uint64(n_living)] = free[np.uint64(symbiont - n_living)] = symbiont
        n_living += references[symbiont] > 0
    unlist_profiles(profiles)
    for i in range(n_living):
        list_profile(profiles, living[i])

    is_founding = len(parents) == 0
    for i in range(len(children)):
        host, n_before, action = children[i], n_new, 0
        if is_founding:
            action = below(rng, n_actions)
        else:
            parent = parents[below(rng, len(parents))]
            _inherit(rng, hosts, symbionts, settings, host, parent, living[:n_living])
        while n_new == n_before:  # algorithm 3.5
            for seat in range(2 if is_founding else hosts.sizes[host]):
                if not (is_founding or happens(rng, settings.p_mutate_member)):
                    continue
                new, old = free[n_new], -1 if is_founding else hosts.members[host, seat]
                _settle(rng, symbionts, profiles, settings, palette, draft, new, old)
                n_new += 1
                if is_founding:
                    add_member(hosts, symbionts, host, new)
                    actions[new] = action
                    action = (action + 1 + below(rng, n_actions - 1)) % n_actions
                else:
                    is_changed = happens(rng, settings.p_mutate_action)
                    actions[new] = below(rng, n_actions) if is_changed else actions[old]
                    references[old] -= 1
                    references[new] += 1
                    hosts.members[host, seat] = new
    if is_founding:
        _mix(rng, hosts, symbionts, settings, len(children))
    return n_new
