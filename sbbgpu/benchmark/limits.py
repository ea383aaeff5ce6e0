"""The least time that a device's arithmetic units need for a tape, were all else free."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.threads import run_all
from sbbgpu.benchmark.timing import best_seconds
from sbbgpu.jit import jit
from sbbgpu.programs.llvm import REGISTER_LANES, Emitter
from sbbgpu.programs.operators import OPERATORS
from sbbgpu.programs.tape import CLOSE, Tape
from sbbgpu.programs.tracing import Value, bits, fma, from_bits, render, variable

_FREE = {"literal", "bits", "from_bits"}
_GPU_LANES = 128  # that a multiprocessor starts per cycle
_N_TURNS = 1 << 20

# Independent chains, enough to fill every vector unit, or the divider.
_STATE = [variable(str(i)) for i in range(12)]
_K = variable("k")
_BUSY = [fma(x, _K, _K) for x in _STATE[:8]]
_BUSY += [from_bits((bits(x) + bits(_K)) & bits(_K)) for x in _STATE[8:]]
_DIVIDING = [_K / x for x in _STATE]


class Peak(NamedTuple):
    """Per second, counting each point."""

    primitives: float
    divisions: float

    def seconds(self, tape: Tape, n_points: int) -> float:
        opcodes = tape.steps["op"][tape.steps["op"] < CLOSE]
        work = sum(
            n * _count(OPERATORS[op].graph) for op, n in enumerate(np.bincount(opcodes)) if n
        )
        return float(np.max(work / np.array(self))) * n_points


def _count(*graphs: Value) -> np.ndarray:
    """The primitives that take a machine instruction, and the divisions among them."""
    names: list[str] = []
    inputs = dict.fromkeys(["r", "y", "k", *(str(x.label) for x in _STATE)])
    render(graphs, inputs, lambda node, _: names.append(node.primitive))
    return np.array([sum(name not in _FREE for name in names), names.count("div")])


def _register_loop(graphs: list[Value]) -> Any:
    """An intrinsic that renews `_STATE` by `graphs` again and again, without touching memory."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        emitter, (n_turns, address) = Emitter(builder, REGISTER_LANES), arguments
        first = builder.inttoptr(address, emitter.float.as_pointer())
        homes = [builder.gep(first, [n_turns.type(i)]) for i in range(len(_STATE) + 1)]
        cells = [cgutils.alloca_once_value(builder, builder.load(at, align=4)) for at in homes]
        with cgutils.for_range(builder, n_turns):
            names = (str(x.label) for x in [*_STATE, _K])
            inputs = dict(zip(names, map(builder.load, cells), strict=True))
            for value, cell in zip(emitter.emit(graphs, inputs), cells, strict=False):
                builder.store(value, cell)
        for cell, home in zip(cells, homes, strict=True):
            builder.store(builder.load(cell), home, align=4)
        return context.get_dummy_value()

    return intrinsic(lambda _, n_turns, address: (types.void(types.int64, types.int64), generate))


_keep_busy, _keep_dividing = _register_loop(_BUSY), _register_loop(_DIVIDING)


@jit
def _spin(divides: bool, n_turns: int, state: np.ndarray) -> None:
    if divides:
        _keep_dividing(n_turns, np.int64(state.ctypes.data))
    else:
        _keep_busy(n_turns, np.int64(state.ctypes.data))


@functools.cache
def _cpu_peak(n_threads: int) -> Peak:
    def rate(divides: bool, per_turn: int) -> float:
        states = np.full((n_threads, (len(_STATE) + 1) * REGISTER_LANES), 0.7, np.float32)
        spin = functools.partial(_spin, divides, _N_TURNS)
        seconds = best_seconds(lambda: run_all(spin, states, n_threads), 0.1)
        return float(n_threads * _N_TURNS * REGISTER_LANES * per_turn / seconds)

    return Peak(rate(False, _count(*_BUSY)[0]), rate(True, len(_DIVIDING)))


def peak_of(backend: Any) -> Peak:
    """Measured on the CPU. On a GPU it is computed from the clock, and a division counts as one."""
    if isinstance(backend, Cpu):
        return _cpu_peak(backend.n_threads)
    kilohertz = backend.cupy.cuda.Device(backend.index).attributes["ClockRate"]
    rate = backend.hardware.multiprocessors * _GPU_LANES * kilohertz * 1e3
    return Peak(rate, rate)
