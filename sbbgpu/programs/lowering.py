"""Programs to tape: drop introns, expand own operators, fold, share, and assign slots.

Each segment is first built as a graph of nodes. A reference to a value is an int64 with the
operand kind in its high half, and a node, a feature or float32 bits in its low half.
"""

from typing import NamedTuple

import numpy as np

from sbbgpu.jit import helper, inline, jit, pick
from sbbgpu.programs.encoding import (
    MAX_REGISTERS,
    REGISTER,
    body_of,
    expanded_width,
    find_effective,
)
from sbbgpu.programs.llvm import apply_operator, clean_scalar
from sbbgpu.programs.operators import OWN, READS_K, READS_R, opcode_set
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
_ZERO = CONSTANT << 32  # as a mask, the bit that only constants have
_GIVES_Y = opcode_set(lambda operator: operator.if_r_zero == "y")
_GIVES_R = opcode_set(lambda operator: operator.if_y_zero == "r")
_ZERO_IF_R = opcode_set(lambda operator: operator.if_r_zero == "0")
_ZERO_IF_Y = opcode_set(lambda operator: operator.if_y_zero == "0")

_OP, _A, _B, _PLACE = range(4)  # a node's fields; `_OP` has the constant's bits in its high half
_UNUSED, _NO_SLOT = -2, -1  # in `_PLACE`, otherwise a slot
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


class _Graph(NamedTuple):
    """The segment being built."""

    nodes: np.ndarray
    table: np.ndarray  # by hash, the node last seen with it; a collision only loses some sharing
    known: np.ndarray  # per program, then per team: the segment that last built it, and its value
    registers: np.ndarray  # a program's, then those of an own operator's body
    positions: np.ndarray  # scratch for `find_effective`
    stack: np.ndarray  # teams waiting for those below them; later, the free slots
    state: np.ndarray


_SIZE, _SERIAL, _SHARE = range(3)  # `_Graph.state`


@helper
def _constant(value: float) -> int:
    return _ZERO | int(np.int64(np.float32(value).view(np.uint32)))


@helper
def _number(reference: int) -> np.float32:
    return np.uint32(reference & _LOW).view(np.float32)


@helper
def _set(nodes: np.ndarray, node: int, op: int, a: int, b: int) -> None:
    fields = nodes[np.uint64(node)]
    fields[_OP], fields[_A], fields[_B], fields[_PLACE] = op, a, b, _UNUSED


@helper
def _append(graph: _Graph, op: int, a: int, b: int) -> int:
    _set(graph.nodes, graph.state[_SIZE], op, a, b)
    graph.state[_SIZE] += 1
    return graph.state[_SIZE] - 1


@inline
def _operands(instruction: np.void, registers: np.ndarray, written: int) -> tuple[int, int, int]:
    """References to an instruction's `r` and `y`, and the bits of `k`. What is not read is 0."""
    op, dest = np.int64(instruction["op"]) & 63, np.int64(instruction["dest"]) & 63
    mode, source = instruction["mode"], np.int64(instruction["source"])
    constant = _constant(clean_scalar(instruction["constant"]))
    r = pick((READS_R >> op) & (written >> dest) & 1, registers[dest], _ZERO)
    y = pick((written >> (source & 63)) & 1, registers[source & 63], _ZERO)
    y = pick(mode == REGISTER, y, pick(mode == FEATURE, FEATURE << 32 | source, constant))
    return r, y, pick((READS_K >> op) & 1, constant & _LOW, 0)


@helper
def _fold(op: int, r: int, y: int, k: int) -> int:
    return _constant(apply_operator(op, _number(r), _number(y), _number(k)))


@inline
def _operate(
    nodes: np.ndarray, table: np.ndarray, share: int, size: int, op: int, r: int, y: int, k: int
) -> tuple[int, int]:
    """The reference to a built-in operator's result, and the new number of nodes."""
    if r & y & _ZERO:
        return _fold(op, r, y, k), size
    r_is_zero, y_is_zero = r == _ZERO, y == _ZERO
    is_zero = (_ZERO_IF_R >> op) & r_is_zero | (_ZERO_IF_Y >> op) & y_is_zero
    is_trivial = is_zero | (_GIVES_Y >> op) & r_is_zero | (_GIVES_R >> op) & y_is_zero
    key = op | k << 32
    mixed = key * 0x2545F4914F6CDD1D + r * 0x5851F42D4C957F2D + y * 0x1E3779B97F4A7C15
    at = np.uint64((mixed >> 40) & (len(table) - 1))
    seen = np.int64(table[at])
    _set(nodes, size, key, r, y)  # it stays only if `size` grows
    twin = nodes[np.uint64(seen)]
    is_shared = share & (seen < size) & ((twin[_OP] ^ key | twin[_A] ^ r | twin[_B] ^ y) == 0)
    table[at] = node = pick(is_shared | is_trivial, seen, size)
    result = pick(is_trivial, pick(is_zero, _ZERO, pick(r_is_zero, y, r)), node)
    return result, size + 1 - (is_shared | is_trivial)


@helper
def _expand(graph: _Graph, size: int, own: int, r: int, y: int, k: int) -> tuple[int, int]:
    """`_operate` for an own operator, whose body has registers to itself."""
    body, registers, share = body_of(own), graph.registers[MAX_REGISTERS:], graph.state[_SHARE]
    registers[0], registers[1], registers[2] = r, y, _ZERO | k
    written = np.int64(7)
    for i in range(len(body)):
        op, dest = np.int64(body[i]["op"]) & 63, np.int64(body[i]["dest"]) & 63
        r, y, k = _operands(body[i], registers, written)
        registers[dest], size = _operate(graph.nodes, graph.table, share, size, op, r, y, k)
        written |= 1 << dest
    return registers[0], size


@helper
def _add_program(graph: _Graph, code: np.ndarray, index: int) -> int:
    """Return the reference to a program's bid, adding only the nodes that the segment lacks."""
    nodes, table, registers, known = graph.nodes, graph.table, graph.registers, graph.known[index]
    size, serial, share = graph.state[_SIZE], graph.state[_SERIAL], graph.state[_SHARE]
    if share and known[0] == serial:
        return known[1]
    program = code[index]
    written = np.int64(0)  # a bit per register
    for i in range(find_effective(program, graph.positions) - 1, -1, -1):
        instruction = program[np.uint32(graph.positions[np.uint64(i)])]
        op, dest = np.int64(instruction["op"]), np.int64(instruction["dest"]) & 63
        r, y, k = _operands(instruction, registers, written)
        if op & OWN:
            registers[dest], size = _expand(graph, size, op, r, y, k)
        else:
            registers[dest], size = _operate(nodes, table, share, size, op & 63, r, y, k)
        written |= 1 << dest
    graph.state[_SIZE] = size
    known[0], known[1] = serial, pick(written & 1, registers[0], _ZERO)
    return known[1]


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
def _read(
    nodes: np.ndarray, free: np.ndarray, n_free: int, reader: int, reference: int, latest: int
) -> tuple[int, int, int]:
    """An operand's kind and field, and the new `n_free`. A node's last reader gives it a slot."""
    is_node, is_latest = reference >> 32 == SLOT, reference == latest
    operand = nodes[np.uint64(pick(is_node, reference, reader))]
    takes_slot = is_node & (operand[_PLACE] < 0) & (not is_latest)
    n_free -= takes_slot
    place = pick(takes_slot, free[np.uint64(n_free)], max(operand[_PLACE], _NO_SLOT))
    operand[_PLACE] = place
    return pick(is_latest, PREVIOUS, reference >> 32), pick(is_node, place, reference), n_free


@helper
def _write_segment(
    graph: _Graph, steps: np.ndarray, count: int, accumulator: bool
) -> tuple[int, int]:
    """Append the nodes in use to `steps[:count]`. Return the new count and the slots used."""
    nodes, free, size = graph.nodes, graph.stack, graph.state[_SIZE]
    n_free = fewest_free = size
    for i in range(size):
        free[i] = size - 1 - i
    first = count + size
    for index in range(size - 1, -1, -1):
        node = nodes[np.uint64(index)]
        op, dest = node[_OP] & _LOW, node[_PLACE]
        if (dest == _UNUSED) & (op < OPEN):
            continue
        free[np.uint64(n_free)] = dest
        n_free += dest >= 0
        latest = index - 1 if accumulator else -1
        while latest >= 0 and nodes[latest, _OP] & _LOW >= OPEN:
            latest -= 1
        first -= 1
        step = steps[np.uint64(first)]
        a_kind, step["a"], n_free = _read(nodes, free, n_free, index, node[_A], latest)
        b_kind, step["b"], n_free = _read(nodes, free, n_free, index, node[_B], latest)
        fewest_free = min(fewest_free, n_free)
        step["op"], step["kinds"] = op, a_kind | b_kind << 4
        step["dest"], step["k"] = max(dest, _NO_SLOT), _number(node[_OP] >> 32)
    n_steps = count + size - first
    if first > count:
        for i in range(n_steps):
            steps[np.uint64(count + i)] = steps[np.uint64(first + i)]
    return count + n_steps, size - fewest_free


@jit
def lower_into(
    jobs: Jobs, target: Target, steps: np.ndarray, segments: np.ndarray
) -> tuple[int, int]:
    """Fill `steps` and `segments`. Return the numbers of segments and slots, or -1 if too full."""
    n_programs, width = len(jobs.code), expanded_width(jobs.code)
    n_teams, n_members = len(jobs.starts) - 1, len(jobs.members)
    # A segment holds at most its quota and one more job.
    largest_job = 1 + n_teams + n_members + width * max(n_members, 1)
    if target.share:
        largest_job = min(largest_job, 1 + n_teams + n_members + width * n_programs)
    capacity = largest_job + min(target.segment_steps, largest_job * len(jobs.roots))
    table_size = 16
    while table_size < min(4 * min(capacity, width * n_programs), 1 << 16):
        table_size *= 2
    graph = _Graph(
        np.empty((capacity + 1, 4), np.int64),
        np.zeros(table_size, np.int32),
        np.zeros((n_programs + n_teams, 2), np.int64),
        np.empty(2 * MAX_REGISTERS, np.int64),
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
    capacity += 2 * (len(jobs.roots) + len(jobs.members))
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
