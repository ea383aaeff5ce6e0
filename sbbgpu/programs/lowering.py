"""Jobs to tape, a segment at a time: `nodes.py` builds it, and `slots.py` finishes it."""

from typing import Any, NamedTuple

import numpy as np

from sbbgpu.jit import folded, helper, jit
from sbbgpu.programs.encoding import MAX_REGISTERS, expanded_width, seems_to_have_introns
from sbbgpu.programs.nodes import N_HASHES, WORDS, ZERO, Graph, add_program, append, constant
from sbbgpu.programs.slots import UNUSED, assign_slots
from sbbgpu.programs.tape import CLOSE, EMIT, MAX_SLOTS, NO_SLOT, OFFER, OPEN, STEP, Tape, Target
from sbbgpu.programs.teams import Teams, TeamsLike, as_indices

_FULL = -1  # in place of a size, when the nodes have no room
_NO_INDICES = np.zeros(0, np.int32)
_NO_STARTS = np.zeros(1, np.int64)


class Jobs(NamedTuple):
    """What to compute, from validated parts.

    Root `p` asks for the bid of program `p`, and root `~t` for the choice of team `t`. The team's
    programs are `members[starts[t]:starts[t + 1]]`. `actions` runs beside `members`, and there
    `~t` defers to the earlier team `t`.
    """

    code: np.ndarray
    roots: np.ndarray
    members: np.ndarray = _NO_INDICES
    starts: np.ndarray = _NO_STARTS
    actions: np.ndarray = _NO_INDICES

    @classmethod
    def bids(cls, code: np.ndarray) -> "Jobs":
        return cls(code, np.arange(len(code), dtype=np.int32))

    @classmethod
    def choices(cls, code: np.ndarray, teams: TeamsLike, actions: Any, roots: Any) -> "Jobs":
        """Check the arguments. Without `actions`, a team's choice is its winner's index."""
        teams = Teams.of(teams, len(code))
        results = teams.members
        if actions is not None:
            results = teams.check_actions(actions, len(code))[teams.members]
        roots = np.arange(len(teams)) if roots is None else roots
        roots = as_indices(roots, "roots", 0, len(teams))
        return cls(code, ~roots, teams.members, teams.starts, results)


@folded
def _has_room(graph: Graph, size: int) -> bool:
    """For the longest program, an offer, the end of its auction and an answer."""
    return size + len(graph.positions) + 3 <= len(graph.nodes)


@helper
def _add_team(
    graph: Graph,
    size: int,
    jobs: Jobs,
    root: int,
    segment: int,
    known: np.ndarray,
    stack: np.ndarray,
) -> tuple[int, int]:
    """`add_program` for a team's choice, after the teams that it defers to.

    `known` has a row per team, then per program: the segment that last built it, and its value.
    """
    n_teams = len(jobs.starts) - 1
    stack[0], depth = root, 1
    while depth:
        team, waiting = stack[depth - 1], depth
        first, last = jobs.starts[team], jobs.starts[team + 1]
        if known[team, 0] != segment:
            for i in range(first, last):
                if jobs.actions[i] < 0 and known[~jobs.actions[i], 0] != segment:
                    stack[depth] = ~jobs.actions[i]
                    depth += 1
            if depth > waiting:
                continue
            for i in range(first, last):
                if not _has_room(graph, size):
                    return ZERO, _FULL
                bid, action = known[n_teams + jobs.members[i]], np.int64(jobs.actions[i])
                if bid[0] != segment or not graph.share:
                    bid[0] = segment
                    bid[1], size = add_program(graph, size, jobs.code[jobs.members[i]])
                choice = known[~action, 1] if action < 0 else constant(action)
                size = append(graph, size, OPEN if i == first else OFFER, NO_SLOT, bid[1], choice)
            known[team, 0], known[team, 1] = segment, size << 32
            size = append(graph, size, CLOSE, UNUSED, ZERO, ZERO)
        depth -= 1
    return known[root, 1], size


@jit
def lower_into(
    jobs: Jobs, target: Target, steps: np.ndarray, segments: np.ndarray
) -> tuple[int, int]:
    """Fill `steps` and `segments`. Return the numbers of segments and slots, or -1 if too full.

    Three steps more than the longest program, for each job of a bid, are always enough.
    """
    n_teams, nodes = len(jobs.starts) - 1, steps.view(WORDS)
    seen, registers = np.zeros(N_HASHES, np.uint16), np.empty(2 * MAX_REGISTERS, np.int64)
    positions = np.empty(expanded_width(jobs.code), np.int32)
    skips_introns = seems_to_have_introns(jobs.code, positions)
    known = np.full((n_teams + len(jobs.code) if n_teams else 0, 2), -1, np.int64)
    stack = np.empty(max(len(jobs.members), len(steps)) + 1, np.int32)  # of teams, then of slots
    segment = count = job = n_slots = np.int64(0)
    segments[0, 0] = segments[0, 1] = 0
    while job < len(jobs.roots):
        graph = Graph(nodes[count:], seen, registers, positions, target.share, skips_introns)
        size = np.int64(0)
        while job < len(jobs.roots) and size < target.segment_steps:
            root = np.int64(jobs.roots[job])
            if not _has_room(graph, size):
                return -1, -1
            if root < 0:
                value, size = _add_team(graph, size, jobs, ~root, segment, known, stack)
            else:
                value, size = add_program(graph, size, jobs.code[root])
            if size == _FULL:
                return -1, -1
            size = append(graph, size, EMIT, NO_SLOT, value, ZERO | (job << 32))
            job += 1
        n_steps, used = assign_slots(steps[count : count + size], stack, target.accumulator)
        count, n_slots, segment = count + n_steps, max(n_slots, used), segment + 1
        segments[segment, 0], segments[segment, 1] = count, job
    return int(segment), int(n_slots)


def read_only(code: np.ndarray) -> np.ndarray:
    """A view in the form of `Programs.code`. For any other, Numba would compile the pass again."""
    view = code.view()
    view.flags.writeable = False
    return view


def lower(jobs: Jobs, target: Target) -> Tape:
    """Build the tape that answers `jobs`."""
    if jobs.code.flags.writeable:
        jobs = jobs._replace(code=read_only(jobs.code))
    segments = np.empty((len(jobs.roots) + 1, 2), np.int64)
    capacity = min(jobs.code.size, jobs.code.shape[1] * (len(jobs.roots) + len(jobs.members)))
    capacity += 2 * (len(jobs.roots) + len(jobs.members)) + jobs.code.shape[1] + 3
    while True:  # programs that several segments need can outgrow the first guess
        steps = np.empty(capacity, STEP)
        n_segments, n_slots = lower_into(jobs, target, steps, segments)
        if n_segments >= 0:
            break
        capacity *= 4
    if n_slots > MAX_SLOTS:
        if target.share:
            return lower(jobs, target._replace(share=False))
        raise ValueError(f"a team may defer to at most {MAX_SLOTS - MAX_REGISTERS:,} other teams")
    return Tape(steps[: segments[n_segments, 0]], segments[: n_segments + 1], n_slots)
