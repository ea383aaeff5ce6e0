"""Programs to tape: drop introns, fold constants, share sub-expressions and assign slots.

Each segment is first built as a graph of nodes. A reference to a value is an int64 with the
operand kind in its high half, and a node, a feature or float32 bits in its low half.
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.jit import helper, jit
from sbbgpu.programs.encoding import FEATURE as FEATURE_MODE
from sbbgpu.programs.encoding import MAX_REGISTERS, REGISTER, find_effective
from sbbgpu.programs.llvm import apply_operator, clean_scalar
from sbbgpu.programs.operators import READS_K, READS_R, opcode_set
from sbbgpu.programs.tape import (
    CLOSE,
    CONSTANT,
    EMIT,
    FEATURE,
    MAX_SLOTS,
    OFFER,
    OPEN,
    PREVIOUS,
    SLOT,
    STEP,
    Tape,
    Target,
)

_LOW = 0xFFFFFFFF
_ZERO = CONSTANT << 32
_GIVES_Y = opcode_set(lambda operator: operator.if_r_zero == "y")
_GIVES_R = opcode_set(lambda operator: operator.if_y_zero == "r")
_ZERO_IF_R = opcode_set(lambda operator: operator.if_r_zero == "0")
_ZERO_IF_Y = opcode_set(lambda operator: operator.if_y_zero == "0")

_OP, _A, _B, _USE = range(4)  # a node's fields; `_OP` has the constant's bits in its high half
_OPCODE = 0xFF
_BRIEF = 0x100  # in `_OP`: the value is last read before another result is made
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


class _Graph(NamedTuple):
    """The segment being built."""

    nodes: np.ndarray
    table: np.ndarray  # open addressing over (serial number of the segment << 32 | node)
    known: np.ndarray  # per program, then per team: the segment that last built it, and its value
    registers: np.ndarray
    positions: np.ndarray  # scratch for `find_effective`
    stack: np.ndarray  # teams waiting for those below them; later, the free slots
    state: np.ndarray


_SIZE, _SERIAL, _SHARE = range(3)  # `_Graph.state`


@helper
def _constant(value: float) -> int:
    return _ZERO | np.int64(np.float32(value).view(np.uint32))


@helper
def _number(reference: int) -> np.float32:
    return np.uint32(reference & _LOW).view(np.float32)


@helper
def _append(graph: _Graph, op: int, a: int, b: int) -> int:
    node = graph.state[_SIZE]
    graph.state[_SIZE] = node + 1
    graph.nodes[node, _OP] = op
    graph.nodes[node, _A] = a
    graph.nodes[node, _B] = b
    graph.nodes[node, _USE] = 0
    return node


@helper
def _add_program(graph: _Graph, code: np.ndarray, index: int) -> int:
    """Return the reference to a program's bid, adding only the nodes that the segment lacks."""
    nodes, table, registers = graph.nodes, graph.table, graph.registers
    serial = graph.state[_SERIAL]
    share = graph.state[_SHARE]
    if share and graph.known[index, 0] == serial:
        return graph.known[index, 1]
    program = code[index]
    written = 0  # a bit per register
    for i in range(find_effective(program, graph.positions) - 1, -1, -1):
        instruction = program[graph.positions[i]]
        op, dest = np.int64(instruction["op"]), np.int64(instruction["dest"])
        mode, source = instruction["mode"], np.int64(instruction["source"])
        constant = _constant(clean_scalar(instruction["constant"]))
        k = constant & _LOW if (READS_K >> op) & 1 else 0
        r, y = registers[dest], registers[source & 63]
        r = r if (READS_R >> op) & (written >> dest) & 1 else _ZERO
        y = y if (written >> (source & 63)) & 1 else _ZERO
        y = y if mode == REGISTER else FEATURE << 32 | source if mode == FEATURE_MODE else constant
        written |= 1 << dest

        r_is_zero, y_is_zero = r == _ZERO, y == _ZERO
        if (r >> 32 == CONSTANT) & (y >> 32 == CONSTANT):
            result = _constant(apply_operator(op, _number(r), _number(y), _number(k)))
        elif (_ZERO_IF_R >> op) & r_is_zero | (_ZERO_IF_Y >> op) & y_is_zero:
            result = _ZERO
        elif (_GIVES_Y >> op) & r_is_zero | (_GIVES_R >> op) & y_is_zero:
            result = y if r_is_zero else r
        elif not share:
            result = _append(graph, op | k << 32, r, y)
        else:
            key = op | k << 32
            mixed = key * 0x2545F4914F6CDD1D + r * 0x5851F42D4C957F2D + y * 0x1E3779B97F4A7C15
            at = (mixed >> 40) & (len(table) - 1)
            while True:
                if table[at] >> 32 != serial:
                    result = _append(graph, key, r, y)
                    table[at] = serial << 32 | result
                    break
                result = table[at] & _LOW
                node = nodes[result]
                if (node[_OP] == key) & (node[_A] == r) & (node[_B] == y):
                    break
                at = (at + 1) & (len(table) - 1)
        registers[dest] = result
    graph.known[index, 0] = serial
    graph.known[index, 1] = registers[0] if written & 1 else _ZERO
    return graph.known[index, 1]


@helper
def _add_team(graph: _Graph, jobs: Jobs, root: int) -> int:
    """Return the reference to a team's choice, after adding the teams that it defers to."""
    known = graph.known[len(jobs.code) :]
    serial = graph.state[_SERIAL]
    graph.stack[0] = root
    depth = 1
    while depth:
        team = graph.stack[depth - 1]
        first, last = jobs.starts[team], jobs.starts[team + 1]
        waiting = depth
        if known[team, 0] != serial:
            for i in range(first, last):
                if jobs.actions[i] < 0 and known[~jobs.actions[i], 0] != serial:
                    graph.stack[depth] = ~jobs.actions[i]
                    depth += 1
            if depth > waiting:
                continue
            for i in range(first, last):
                bid = _add_program(graph, jobs.code, np.int64(jobs.members[i]))
                action = np.int64(jobs.actions[i])
                choice = known[~action, 1] if action < 0 else _constant(action)
                _append(graph, OPEN if i == first else OFFER, bid, choice)
            known[team, 0] = serial
            known[team, 1] = _append(graph, np.int64(CLOSE), np.int64(_ZERO), np.int64(_ZERO))
        depth -= 1
    return known[root, 1]


@helper
def _mark_uses(nodes: np.ndarray, size: int) -> None:
    """Set each node's `_USE` to the last node that reads it, or 0, and flag `_BRIEF` nodes."""
    next_result = size
    for index in range(size - 1, -1, -1):
        use = nodes[index, _USE]
        if use:
            nodes[index, _OP] |= _BRIEF * (use <= next_result)
            next_result = index
        if use or nodes[index, _OP] & _OPCODE >= OPEN:
            for side in (_A, _B):
                reference = nodes[index, side]
                is_node = reference >> 32 == SLOT
                operand = reference if is_node else index
                nodes[operand, _USE] = max(nodes[operand, _USE], index * is_node)


@helper
def _write_segment(
    graph: _Graph, steps: np.ndarray, count: int, accumulator: bool
) -> tuple[int, int]:
    """Append the live nodes to `steps[:count]`. Return the new count and the slots used."""
    nodes, free = graph.nodes, graph.stack
    _mark_uses(nodes, graph.state[_SIZE])
    n_slots = n_free = 0
    latest = -1
    for index in range(graph.state[_SIZE]):
        op = nodes[index, _OP] & _OPCODE
        if nodes[index, _USE] == 0 and op < OPEN:
            continue
        step = steps[count]
        kinds = 0
        for side in (_A, _B):
            reference = nodes[index, side]
            kind, value = reference >> 32, reference & _LOW
            if kind == SLOT:
                value = nodes[reference, _OP]  # a written node keeps its slot there
                is_last = (nodes[reference, _USE] == index) & (value >= 0)
                if accumulator and reference == latest:
                    kind = PREVIOUS
                free[n_free] = value
                n_free += is_last & ((side == _A) | (reference != nodes[index, _A]))
            if side == _A:
                step["a"] = value
            else:
                step["b"] = value
            kinds |= kind << 4 * (side - _A)
        step["op"] = op
        step["kinds"] = kinds
        step["k"] = _number(nodes[index, _OP] >> 32)
        slot = -1
        if op < OPEN and not (accumulator and nodes[index, _OP] & _BRIEF):
            if n_free == 0:
                free[0] = n_slots
                n_free, n_slots = 1, n_slots + 1
            n_free -= 1
            slot = free[n_free]
        step["dest"] = nodes[index, _OP] = slot
        latest = index if op < OPEN else latest
        count += 1
    return count, n_slots


@jit
def lower_into(
    jobs: Jobs, target: Target, steps: np.ndarray, segments: np.ndarray
) -> tuple[int, int]:
    """Fill `steps` and `segments`. Return the numbers of segments and slots, or -1 if too full."""
    n_programs, width = jobs.code.shape
    n_teams, n_members = len(jobs.starts) - 1, len(jobs.members)
    # A segment holds at most its quota and one more job.
    largest_job = 1 + n_teams + n_members + width * max(n_members, 1)
    if target.share:
        largest_job = min(largest_job, 1 + n_teams + n_members + width * n_programs)
    capacity = largest_job + min(target.segment_steps, largest_job * len(jobs.roots))
    table_size = 16
    while table_size < 2 * min(capacity, width * n_programs):
        table_size *= 2
    graph = _Graph(
        np.empty((capacity, 4), np.int64),
        np.zeros(table_size, np.int64),
        np.zeros((n_programs + n_teams, 2), np.int64),
        np.empty(MAX_REGISTERS, np.int64),
        np.empty(width, np.int32),
        np.empty(capacity + 1, np.int32),
        np.zeros(3, np.int64),
    )
    graph.state[_SERIAL] = 1
    graph.state[_SHARE] = target.share
    segments[0, 0] = segments[0, 1] = count = n_slots = 0
    for job in range(len(jobs.roots)):
        root = np.int64(jobs.roots[job])
        value = _add_team(graph, jobs, ~root) if root < 0 else _add_program(graph, jobs.code, root)
        _append(graph, np.int64(EMIT), value, _ZERO | job)
        if graph.state[_SIZE] >= target.segment_steps or job == len(jobs.roots) - 1:
            if count + graph.state[_SIZE] > len(steps):
                return -1, -1
            count, used = _write_segment(graph, steps, count, target.accumulator)
            n_slots = max(n_slots, used)
            segments[graph.state[_SERIAL], 0] = count
            segments[graph.state[_SERIAL], 1] = job + 1
            graph.state[_SERIAL] += 1
            graph.state[_SIZE] = 0
    return graph.state[_SERIAL] - 1, n_slots


def lower(jobs: Jobs, target: Target) -> Tape:
    """Build the tape that answers `jobs`."""
    segments = np.empty((len(jobs.roots) + 1, 2), np.int64)
    capacity = jobs.code.size + 2 * (len(jobs.roots) + len(jobs.members))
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
