"""The CPU engine: one tree plays a tile of episodes in step, a vector lane each.

A finished episode's lane goes to the next start or, when none is left, to the last live episode.
"""

import numpy as np

from sbbgpu.backends.cpu import zero_table
from sbbgpu.backends.threads import run_all
from sbbgpu.episodes.deciding import TILE, descend, new_desk
from sbbgpu.episodes.forest import Forest
from sbbgpu.episodes.native import apply, compile_graph
from sbbgpu.episodes.rules import N_RESULTS, Rules
from sbbgpu.jit import helper, jit

_TASK_EPISODES = 2048  # between chances to notice Ctrl-C


@helper
def _copy_state(source: np.ndarray, at: int, target: np.ndarray, to: int, size: int) -> None:
    for row in range(size):
        target[row, np.uint64(to)] = source[row, np.uint64(at)]


@jit
def _play(
    forest: Forest,
    roots: np.ndarray,
    starts: np.ndarray,
    functions: tuple[int, int, int],
    results: np.ndarray,
    first_root: int,
    first_start: int,
) -> None:
    """Play each of the `roots` from each row of `starts`, into a corner of `results`."""
    sense, advance, finish = functions
    n_starts, size = starts.shape
    desk = new_desk(forest, min(TILE, n_starts))
    states = zero_table(size + 1, min(TILE, n_starts))
    signals = states[size]  # actions going in, and endings coming out
    finals = zero_table(max(size, N_RESULTS), n_starts)
    episodes = np.empty(TILE, np.int64)
    for index in range(len(roots)):
        count = n_begun = 0
        while True:
            while count < TILE and n_begun < n_starts:
                for row in range(size):
                    states[row, count] = starts[n_begun, row]
                episodes[count] = n_begun
                count += 1
                n_begun += 1
            if count == 0:
                break
            apply(sense, states, desk.features, count)
            descend(forest, roots[index], desk, count)
            for lane in range(count):
                signals[lane] = desk.choices[lane]
            apply(advance, states, states, count)
            n_ended = np.int32(0)
            for lane in range(count):
                n_ended = np.int32(n_ended + (signals[lane] != 0))
            lane = count
            while n_ended:
                lane -= 1
                if signals[np.uint64(lane)]:
                    n_ended -= 1
                    count -= 1
                    _copy_state(states, lane, finals, episodes[lane], size)
                    if lane < count:
                        _copy_state(states, count, states, lane, size)
                        episodes[lane] = episodes[count]
        apply(finish, finals, finals, n_starts)
        for row in range(N_RESULTS):
            for start in range(n_starts):
                results[row, first_root + index, first_start + start] = finals[row, start]


class CpuEngine:
    def __init__(self, rules: Rules, n_threads: int) -> None:
        self._natives, self._n_threads = [compile_graph(graph) for graph in rules], n_threads

    def play(self, forest: Forest, roots: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Float32 (results, roots, states): how each root's episode from each state went."""
        results = np.empty((N_RESULTS, len(roots), len(states)), np.float32)
        functions = tuple(native.address for native in self._natives)
        roots, states = roots.astype(np.int64), np.ascontiguousarray(states)
        width = _TASK_EPISODES
        height = max(1, min(width // len(states), len(roots) // (4 * self._n_threads)))

        def work(corner: tuple[int, int]) -> None:
            i, j = corner
            _play(forest, roots[i : i + height], states[j : j + width], functions, results, i, j)

        corners = [
            (i, j) for i in range(0, len(roots), height) for j in range(0, len(states), width)
        ]
        run_all(work, corners, self._n_threads)
        return results
