"""Walking policy trees on the CPU, for many states at once. A lane is one state's column."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.cpu_vectors import LANES
from sbbgpu.episodes.auction import FIRST_SLOT, NARROW, SEAT, hold_auction, hold_narrow_auction
from sbbgpu.episodes.forest import Forest
from sbbgpu.jit import helper, jit
from sbbgpu.programs.llvm import clean_scalar

TILE = 256  # lanes
_LARGEST = np.finfo(np.float32).max


class Desk(NamedTuple):
    """One thread's scratch memory. Its tables have the same width."""

    features: np.ndarray  # a table, which the caller fills
    gathered: np.ndarray  # the same, for the lanes that have reached one team
    lanes: np.ndarray  # which those are
    values: np.ndarray  # a table, for `hold_auction`
    choices: np.ndarray  # per lane: the action, or `~t` while it waits for team `t`


@jit
def new_desk(forest: Forest, n_lanes: int) -> Desk:
    n_features = forest.reads.shape[1]
    features, gathered = zero_table(n_features, n_lanes), zero_table(n_features, n_lanes)
    lanes, choices = np.zeros(n_lanes, np.int32), np.zeros(n_lanes, np.int32)
    return Desk(
        features, gathered, lanes, zero_table(FIRST_SLOT + forest.n_slots, n_lanes), choices
    )


@helper
def descend(forest: Forest, root: int, desk: Desk, count: int) -> None:
    """Leave the actions of team `root` for the first `count` lanes in `desk.choices`.

    Teams defer only to earlier ones, so taking the latest first runs each at most once.
    """
    features, gathered, lanes, values, choices = desk
    actions, has_won, seats = forest.actions, forest.has_won, values[SEAT]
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
        steps = np.int64(forest.steps.ctypes.data) + forest.firsts[team] * forest.steps.itemsize
        table = np.int64((gathered if n_here < count else features).ctypes.data)
        scratch, pitch = np.int64(values.ctypes.data), values.strides[0]
        for lane in range(0, n_here, LANES):
            if n_here - lane > NARROW:
                hold_auction(steps, table + 4 * lane, scratch + 4 * lane, pitch)
            else:
                hold_narrow_auction(steps, table + 4 * lane, scratch + 4 * lane, pitch)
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
        team, n_here = -1 - int(lowest), 0
        for lane in range(count):
            lanes[np.uint64(n_here)] = lane
            n_here += choices[lane] == lowest


@jit
def decide(
    forest: Forest, roots: np.ndarray, states: np.ndarray, centers: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    """The action of team `roots[i]` in `states[i]`, or of a single root in all states.

    Equal roots should stand together.
    """
    actions = np.empty(len(states), np.int64)
    desk = new_desk(forest, min(TILE, len(states)))
    first = 0
    while first < len(states):
        root, count = roots[0], min(TILE, len(states) - first)
        if len(roots) > 1:
            root, most, count = roots[first], count, 1
            while count < most and roots[first + count] == root:
                count += 1
        tile, chosen = states[first : first + count], actions[first : first + count]
        for feature in range(len(centers)):
            row, center, scale = desk.features[feature], centers[feature], scales[feature]
            for lane in range(count):
                row[lane] = tile[lane, feature]
            for lane in range(count):  # apart from the copying, so that it is vectorised
                value = (row[lane] - center) * scale
                row[lane] = clean_scalar(max(-_LARGEST, min(value, _LARGEST)))
        descend(forest, root, desk, count)
        for lane in range(count):
            chosen[lane] = desk.choices[lane]
        first += count
    return actions
