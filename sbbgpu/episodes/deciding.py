"""Walking policy trees on the CPU, for many states at once. A lane is one state's column."""

from typing import NamedTuple

import numpy as np

from sbbgpu.backends.cpu import interpret, zero_table
from sbbgpu.backends.cpu_loops import CONVERT, LANES
from sbbgpu.episodes.forest import Forest
from sbbgpu.jit import helper, jit
from sbbgpu.programs.llvm import clean_scalar

TILE = 256  # lanes


class Desk(NamedTuple):
    """One thread's scratch memory."""

    features: np.ndarray  # a table, which the caller fills
    gathered: np.ndarray  # the same, for the lanes that have reached one team
    lanes: np.ndarray  # which those are
    seats: np.ndarray  # and the winner in each
    choices: np.ndarray  # per lane: the action, or `~t` while it waits for team `t`


@jit
def new_desk(n_features: int, n_lanes: int) -> Desk:
    features, gathered = zero_table(n_features, n_lanes), zero_table(n_features, n_lanes)
    indices = np.zeros((3, features.shape[1]), np.int32)
    return Desk(features, gathered, indices[0], indices[1], indices[2])


@helper
def descend(forest: Forest, root: int, desk: Desk, count: int) -> None:
    """Leave the actions of team `root` for the first `count` lanes in `desk.choices`.

    Teams defer only to earlier ones, so taking the latest first runs each at most once.
    """
    features, gathered, lanes, seats, choices = desk
    actions, has_won = forest.actions, forest.has_won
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
        interpret(
            forest.steps[forest.firsts[team] : forest.firsts[team + 1]],
            forest.n_slots,
            gathered if n_here < count else features,
            np.int64(0),
            (n_here + LANES - 1) & -LANES,
            np.int64(CONVERT),
            np.int64(seats.ctypes.data),
            np.int64(0),
            np.int64(0),
        )
        for i in range(n_here):
            seat = np.uint32(seats[i])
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
    desk = new_desk(len(centers), min(TILE, len(states)))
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
