"""Walking policy trees on the CPU, for many states at once. A lane is one state's column."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.cpu_loops import (
    COPY,
    LANES,
    fill_constant,
    run_offer,
    run_operator,
    store_row,
)
from sbbgpu.episodes.forest import Forest
from sbbgpu.jit import helper, jit, pick
from sbbgpu.programs.llvm import clean_scalar
from sbbgpu.programs.tape import CLOSE, CONSTANT, FEATURE, OFFER, OPEN

TILE = 256  # lanes
_SEAT, _BEST, _A, _B, _SLOTS = range(5)  # the rows of `Desk.values`


class Desk(NamedTuple):
    """One thread's scratch memory. Its tables have the same width."""

    features: np.ndarray  # a table, which the caller fills
    gathered: np.ndarray  # the same, for the lanes that have reached one team
    lanes: np.ndarray  # which those are
    values: np.ndarray  # a table of the auction's state, two constants, and the tape's slots
    choices: np.ndarray  # per lane: the action, or `~t` while it waits for team `t`


@jit
def new_desk(forest: Forest, n_lanes: int) -> Desk:
    n_features = forest.reads.shape[1]
    features, gathered = zero_table(n_features, n_lanes), zero_table(n_features, n_lanes)
    lanes, choices = np.zeros(n_lanes, np.int32), np.zeros(n_lanes, np.int32)
    return Desk(features, gathered, lanes, zero_table(_SLOTS + forest.n_slots, n_lanes), choices)


@helper
def _hold_auction(steps: np.ndarray, table: np.ndarray, values: np.ndarray, count: int) -> None:
    """Run one team's tape, and leave the winning seats in `values[_SEAT]`.

    This is called once per step of an episode, so unlike the evaluator it sets nothing up.
    """
    pitch, features, first = (
        table.strides[0],
        np.int64(table.ctypes.data),
        np.int64(values.ctypes.data),
    )
    seat, best, slots = first + _SEAT * pitch, first + _BEST * pitch, first + _SLOTS * pitch
    for index in range(len(steps)):
        step = steps[index]
        op, a, b = np.int64(step["op"]), np.int64(step["a"]), np.int64(step["b"])
        a, a_stride = _locate(step["kinds"] & 15, a, features, slots, pitch, first + _A * pitch)
        b, b_stride = _locate(step["kinds"] >> 4, b, features, slots, pitch, first + _B * pitch)
        if op < CLOSE:
            dest = slots + step["dest"] * pitch
            run_operator((op, dest, a, a_stride, b, b_stride, step["k"], count, dest))
        elif op == OFFER:
            run_offer((a, a_stride, b, b_stride, best, seat, count))
        elif op == OPEN:
            store_row((best, a, a_stride, count, COPY))
            store_row((seat, b, b_stride, count, COPY))
        else:
            return


@helper
def _locate(
    kind: int, field: int, features: int, slots: int, pitch: int, spare: int
) -> tuple[int, int]:
    if kind == CONSTANT:
        fill_constant((spare, field))
        return spare, 0
    return pick(kind == FEATURE, features, slots) + field * pitch, 4


@helper
def descend(forest: Forest, root: int, desk: Desk, count: int) -> None:
    """Leave the actions of team `root` for the first `count` lanes in `desk.choices`.

    Teams defer only to earlier ones, so taking the latest first runs each at most once.
    """
    features, gathered, lanes, values, choices = desk
    actions, has_won, seats = forest.actions, forest.has_won, values[_SEAT]
    team, n_here = root, count
    for lane in range(count):
        lanes[lane] = lane
    while True:
        if n_here < count:
            for feature in range(len(features)):
                if forest.reads[team, feature]:
                    source, target = features[feature], gathered[feature]
                    for i in range(n_here):
                        target[i] = source[np.uint32(lanes[i])]
        steps = forest.steps[forest.firsts[team] : forest.firsts[team + 1]]
        table = gathered if n_here < count else features
        _hold_auction(steps, table, values, (n_here + LANES - 1) & -LANES)
        for i in range(n_here):
            seat = np.uint32(np.int32(seats[i]))
            choices[np.uint32(lanes[i])] = actions[seat]
            if not has_won[seat]:  # threads share it, and writing would evict it from their caches
                has_won[seat] = 1
        lowest = np.int32(0)
        for lane in range(count):
            lowest = min(lowest, choices[lane])
        if lowest == 0:
            return
        team, n_here = ~np.int64(lowest), 0
        for lane in range(count):
            lanes[np.uint64(n_here)] = lane
            n_here += choices[lane] == lowest


@jit
def decide(
    forest: Forest, roots: np.ndarray, states: np.ndarray, centers: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """The action of team `roots[i]` in `states[i]`. Equal roots should stand together."""
    actions = np.empty(len(states), np.int64)
    desk = new_desk(forest, min(TILE, len(states)))
    first = 0
    while first < len(states):
        count = 1
        while count < min(TILE, len(states) - first) and roots[first + count] == roots[first]:
            count += 1
        for feature in range(len(centers)):
            for lane in range(count):
                value = (states[first + lane, feature] - centers[feature]) * scales[feature]
                desk.features[feature, lane] = clean_scalar(value)
        descend(forest, roots[first], desk, count)
        for lane in range(count):
            actions[first + lane] = desk.choices[lane]
        first += count
    return actions
