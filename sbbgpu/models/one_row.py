"""`RowProgram`: bids for one row at a time, where vectors would be mostly padding."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sbbgpu.jit import jit
from sbbgpu.programs.llvm import apply_operator
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.tape import CONSTANT, EMIT, FEATURE, Target

_STEP = np.dtype([("op", "u4"), ("r", "u4"), ("y", "u4"), ("k", "f4")])


@jit
def _run(
    steps: np.ndarray,
    constants: np.ndarray,
    outputs: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    n_inputs = len(table) + len(constants)
    values = np.empty(n_inputs + len(steps), np.float32)
    results = values[n_inputs:]
    for i in range(len(constants)):
        values[len(table) + i] = constants[i]
    for row in range(table.shape[1]):
        for i in range(len(table)):
            values[i] = table[i, row]
        for i in range(len(steps)):
            step = steps[i]
            op = np.int64(step["op"])
            results[i] = apply_operator(op, values[step["r"]], values[step["y"]], step["k"])
        for i in range(len(outputs)):
            out[i, row] = values[outputs[i]]


class RowProgram(NamedTuple):
    """Steps on numbered values: first the features, then the constants, then each step's result.

    They are sorted by depth and then by operator. Neighbours then seldom wait for each other, and
    the processor can predict the branch on the opcode.
    """

    steps: np.ndarray
    constants: np.ndarray
    outputs: np.ndarray  # the value that answers each job

    @classmethod
    def of(cls, jobs: Jobs, n_features: int) -> RowProgram:
        """For jobs that are all bids."""
        tape = lower(jobs, Target(segment_steps=2**30)).steps
        kinds = np.stack([tape["kinds"] & 15, tape["kinds"] >> 4])
        fields = np.stack([tape["a"], tape["b"]])
        constants, places = np.unique(fields[kinds == CONSTANT], return_inverse=True)
        n_inputs = n_features + len(constants)
        fields[kinds == CONSTANT] = n_features + places
        is_slot = (kinds != CONSTANT) & (kinds != FEATURE)
        fields[is_slot] += n_inputs

        # By input or slot, the value that it holds. Results are numbered in the tape's order.
        held = list(range(n_inputs + 1 + tape["dest"].max()))
        depths = [0] * n_inputs
        reads: list[int] = []
        for dest, a, b in zip(tape["dest"].tolist(), *fields.tolist(), strict=True):
            r, y = held[a], held[b]
            if dest >= 0:
                held[n_inputs + dest] = len(depths)
            depths.append(1 + max(depths[r], depths[y]))
            reads += r, y

        is_output = tape["op"] == EMIT
        order = np.lexsort((tape["op"], np.array(depths[n_inputs:]), is_output))
        numbers = np.r_[np.arange(n_inputs), n_inputs + np.argsort(order)]
        r, y = numbers[np.reshape(reads, (-1, 2))].T
        steps = np.rec.fromarrays([tape["op"], r, y, tape["k"]], _STEP).view(_STEP, np.ndarray)
        return cls(steps[order[: -is_output.sum()]], constants.view(np.float32), r[is_output])

    def run(self, table: np.ndarray) -> np.ndarray:
        """Float32 (jobs, rows), from a C-ordered table of clean (features, rows)."""
        out = np.empty((len(self.outputs), table.shape[1]), np.float32)
        _run(*self, table, out)
        return out
