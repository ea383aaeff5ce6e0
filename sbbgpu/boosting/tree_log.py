"""`TreeLog`: the trees of a stack in the making. It only ever grows."""

import numpy as np

from sbbgpu.boosting.search import features_of
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.trees import Trees

_RESERVE = 64  # instructions


class TreeLog:
    def __init__(self, start: Trees, n_outputs: int, table_sizes: np.ndarray) -> None:
        """`table_sizes` is what reading each feature adds to the size, the first time."""
        self.size, self.levels = 0, np.zeros(n_outputs, np.int64)
        self._unpaid = table_sizes.copy()
        self._programs: list[np.ndarray] = []
        self._numbers: dict[bytes, int] = {}
        self._trees: list[tuple[int, np.ndarray, np.ndarray]] = []
        self._latest: dict[int, np.ndarray] = {}  # splits, by output
        self._whole, starts = Trees(), start.starts.tolist()
        for tree, output in enumerate(start.outputs.tolist()):
            first, last = starts[tree : tree + 2]
            actions = start.actions[first + tree : last + tree + 1]
            self.add(output, start.splits[first:last], actions, start.programs.code)

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, trees: slice) -> Trees:
        if len(self._whole) < len(self):
            outputs, splits, actions = zip(*self._trees, strict=True)
            self._whole = Trees.of(outputs, splits, actions, Programs.from_rows(self._programs))
        return self._whole[trees]

    def affordable(self, room: int) -> np.ndarray:
        """Per feature, whether its table is paid for or leaves some of the `room` for splits."""
        return (self._unpaid == 0) | (self._unpaid + _RESERVE <= room)

    def n_fitting(self, programs: np.ndarray, code: np.ndarray, room: int) -> int:
        """How many of a tree's splits, whose bidders are these rows of `code`, fit in `room`."""
        if room > len(programs) * (2 + code.shape[1]) + self._unpaid.sum():
            return len(programs)
        size, seen, unpaid = 1, set(self._numbers), self._unpaid.copy()
        for count, row in enumerate(code[programs]):
            size, program = size + 2, row[row["op"] != 0]
            if program.tobytes() not in seen:
                seen.add(program.tobytes())
                size += len(program) + _pay(unpaid, program)
            if size > room:
                return count
        return len(programs)

    def add(self, output: int, splits: np.ndarray, actions: np.ndarray, code: np.ndarray) -> None:
        """The splits' programs are rows of `code`."""
        splits, numbers = splits.copy(), np.empty(len(code), np.int32)
        for row in dict.fromkeys(splits["program"].tolist()):
            numbers[row] = self._number(code[row])
        splits["program"] = numbers[splits["program"]]
        self._trees.append((output, splits, actions))
        self._latest[output] = splits
        self.levels[output] += 1
        self.size += len(splits) + len(actions)

    def top(self, output: int, n_splits: int) -> Trees:
        """The first splits of the output's latest tree, as a tree for output 0 without actions."""
        if output not in self._latest:
            return Trees()
        splits = self._latest[output][:n_splits].copy()
        programs = Programs.from_rows([self._programs[i] for i in splits["program"].tolist()])
        splits["program"] = np.arange(len(splits))
        return Trees.of([0], [splits], [np.zeros(len(splits) + 1, np.float32)], programs)

    def latest_programs(self) -> list[np.ndarray]:
        """Those of each output's latest tree, by their gain there."""
        gains = np.zeros(len(self._programs))
        for splits in self._latest.values():
            gains += np.bincount(splits["program"], splits["gain"], len(gains))
        return [self._programs[i] for i in np.argsort(-gains, kind="stable") if gains[i]]

    def _number(self, row: np.ndarray) -> int:
        key = row.tobytes()
        key = key[: -(-len(key.rstrip(b"\0")) // row.itemsize) * row.itemsize]  # without padding
        if key not in self._numbers:
            self._numbers[key] = len(self._programs)
            self._programs.append(program := np.frombuffer(key, row.dtype))
            self.size += len(program) + _pay(self._unpaid, program)
        return self._numbers[key]


def _pay(unpaid: np.ndarray, program: np.ndarray) -> int:
    features = list(set(features_of(program).tolist()))
    total, unpaid[features] = int(unpaid[features].sum()), 0
    return total
