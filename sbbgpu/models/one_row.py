"""Bids and scores for one row at a time, where vectors would be mostly padding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.cpu_leaves import add_by_paths
from sbbgpu.jit import jit
from sbbgpu.programs.llvm import Emitter, switch
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.tape import CONSTANT, EMIT, SLOT, Target


@intrinsic
def _run_wave(typing_context: Any, op: Any, operands: Any, values: Any, results: Any) -> Any:
    """`results[i] = OPERATORS[op](*values[operands[i]])`, with one branch on `op` for all."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emitter = Emitter(builder, 1)
        operands, values, results = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args[1:], arguments[1:], strict=True)
        )
        for operator in switch(builder, arguments[0], OPERATORS):
            with cgutils.for_range(builder, results.nitems) as loop:
                first, inputs = builder.mul(loop.index, loop.index.type(3)), {}
                for i, name in enumerate("ryk"):
                    at = builder.gep(operands.data, [builder.add(first, first.type(i))])
                    inputs[name] = builder.load(builder.gep(values.data, [builder.load(at)]))
                result = emitter.emit([operator.graph], inputs)[0]
                builder.store(result, builder.gep(results.data, [loop.index]))
        return context.get_dummy_value()

    return types.void(types.int64, operands, values, results), generate


@jit
def _run(
    constants: np.ndarray,
    waves: np.ndarray,
    operands: np.ndarray,
    outputs: np.ndarray,
    table: np.ndarray,
    out: np.ndarray,
) -> None:
    n_inputs = len(table) + len(constants)
    values = np.empty(n_inputs + len(operands), np.float32)
    for i in range(len(constants)):
        values[len(table) + i] = constants[i]
    for row in range(table.shape[1]):
        for i in range(len(table)):
            values[i] = table[i, row]
        for i in range(len(waves)):
            op, start, stop = waves[i, 0], waves[i, 1], waves[i, 2]
            _run_wave(op, operands[start:], values, values[n_inputs + start : n_inputs + stop])
        for i in range(len(outputs)):
            out[i, row] = values[outputs[i]]


class RowProgram(NamedTuple):
    """Steps on numbered values: first the features, then the constants, then each step's result.

    A wave is the steps of one depth and one operator, which do not wait for each other.
    """

    constants: np.ndarray
    waves: np.ndarray  # per wave: the opcode, and the start and stop of its steps
    operands: np.ndarray  # per step: the values that are its r, y and k
    outputs: np.ndarray  # the value that answers each job

    @classmethod
    def of(cls, jobs: Jobs, n_features: int) -> RowProgram:
        """For jobs that are all bids."""
        tape = lower(jobs, Target(segment_steps=2**30)).steps
        # Give each operand its place in a list of the features, the constants and the slots.
        kinds = np.stack([tape["kinds"] & 15, tape["kinds"] >> 4, np.full(len(tape), CONSTANT)])
        places = np.stack([tape["a"], tape["b"], tape["k"].view(np.int32)])
        constants, which = np.unique(places[kinds == CONSTANT], return_inverse=True)
        n_inputs = n_features + len(constants)
        places[kinds == CONSTANT] = n_features + which
        places[kinds == SLOT] += n_inputs

        held = list(range(n_inputs + 1 + tape["dest"].max()))  # the value now in each place
        depths, reads = [0] * n_inputs, []
        for dest, a, b, k in zip(tape["dest"].tolist(), *places.tolist(), strict=True):
            r, y = held[a], held[b]
            reads.append((r, y, k))
            if dest >= 0:
                held[n_inputs + dest] = len(depths)
            depths.append(1 + max(depths[r], depths[y]))

        is_output = tape["op"] == EMIT
        keys = np.where(is_output, 1 << 62, np.array(depths[n_inputs:]) << 8 | tape["op"])
        order = keys.argsort(kind="stable")
        numbers = np.concatenate([np.arange(n_inputs), n_inputs + order.argsort()], dtype=np.int32)
        operands = numbers[np.array(reads)]
        keys, starts = np.unique(keys[order], return_index=True)  # the outputs come last
        waves = np.stack([keys[:-1] & 255, starts[:-1], starts[1:]], axis=1)
        return cls(constants.view(np.float32), waves, operands[order], operands[is_output, 0])

    def run(self, table: np.ndarray) -> np.ndarray:
        """Float32 (jobs, rows), from a C-ordered table of clean (features, rows)."""
        out = np.empty((len(self.outputs), table.shape[1]), np.float32)
        _run(*self, table, out)
        return out


class RowScorer:
    """A stack's scores, for which each row follows only its own path through each tree."""

    def __init__(self, stack: Stack, n_features: int) -> None:
        self._voters, trees = RowProgram.of(Jobs.bids(stack.scorers), n_features), stack.trees
        self._bidders = RowProgram.of(Jobs.bids(trees.programs.code), n_features) if trees else None
        self._trees = (trees.links, trees.arrays) if trees else ()

    def run(self, table: np.ndarray) -> np.ndarray:
        """Float32 (outputs, rows), from a table as for `RowProgram.run`."""
        scores = self._voters.run(table)
        if self._bidders:
            add_by_paths(self._bidders.run(table), *self._trees, scores)
        return scores
