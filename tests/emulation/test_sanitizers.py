"""The kernels under sanitizers, and planted faults to show what the emulation catches."""

import numpy as np
import pytest

from sbbgpu import Evaluator
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.cuda import Cuda
from sbbgpu.backends.cuda_plan import Tuning
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.backends.cuda_source import OPTIONS, tables_source
from sbbgpu.backends.scoring import lower_trees
from tests.backends import samples
from tests.backends.samples import assert_same_bits
from tests.deep import random_trees
from tests.emulation.kernels import KernelFault
from tests.tree_steps import WIDTH, problem

MEMORY, RACES = "address,undefined", "thread"
TEAMS, ACTIONS = samples.teams(8, 30)


def exercise(emulator, sanitizers, n_points):
    """Place, store and sum, in several blocks of several warps, with the last tile ragged."""
    emulator.sanitizers = sanitizers
    programs = samples.programs(30)
    X, labels = samples.points(n_points), np.arange(n_points) % samples.N_ACTIONS
    cpu, cuda = (Evaluator(X, device, labels=labels) for device in ("cpu", "cuda"))
    cuda.backend = Cuda(emulator, 0, Tuning(warps=2, waves=2, segment_steps=16))
    assert_same_bits(cuda.bids(programs), cpu.bids(programs))
    for call in (Evaluator.choices, Evaluator.scores):
        arguments = programs, TEAMS, ACTIONS
        assert_same_bits(call(cuda, *arguments), call(cpu, *arguments))


@pytest.mark.parametrize(("sanitizers", "n_points"), [(MEMORY, 1023), (MEMORY, 99), (RACES, 601)])
def test_the_kernels_are_clean(emulator, sanitizers, n_points):
    exercise(emulator, sanitizers, n_points)


@pytest.mark.parametrize("sanitizers", [MEMORY, RACES])
def test_the_steps_on_trees_are_clean(emulator, sanitizers):
    emulator.sanitizers, results = sanitizers, []
    (bids, edges, derivatives, limits), trees = problem(0, 99), random_trees(3, 9, 1, 2)
    trees.splits["threshold"] = np.arange(len(trees.splits)) % 3  # so that they are bins too
    for backend in (open_cuda(0), Cpu()):
        table, columns = backend.place(bids), backend.place(derivatives * [1, 1, 0, 1, 1, 1])
        bins, scores = backend.new_bins(WIDTH, table), backend.place(bids[:, :2])
        backend.bin(table[:3], edges[:3], bins, np.arange(3))
        (grown,) = backend.grow(bins, columns[:2], [limits[0]._replace(max_splits=2)])
        backend.add_binned(trees, bins, scores)
        backend.add_trees(lower_trees(backend, trees), table, scores)
        gains = backend.threshold_gains(table[:2], columns[:3], 99, 16, limits[0])
        results.append([grown, gains, backend.fetch(scores)[:, :99]])
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("sanitizers", "n_points", "right", "wrong", "report"),
    [
        (MEMORY, 99, "% 4 < limit", "% 4 <= limit", "heap-buffer-overflow"),
        (MEMORY, 99, "slots[slot * ", "slots[(slot + 1) * ", "heap-buffer-overflow"),
        (MEMORY, 99, "int half = (int)sums[t];", "int half = 1 << 30;", "signed integer overflow"),
        (RACES, 99, "shared + warp * n_slots", "shared + 0 * n_slots", "data race"),
        (RACES, 601, "atomicAdd(totals + t,", "totals[t] += (", "data race"),
    ],
    ids=["output", "slots", "integers", "warps", "blocks"],
)
def test_a_planted_fault_is_caught(emulator, sanitizers, n_points, right, wrong, report):
    emulator.edit = lambda source: source.replace(right, wrong)
    with pytest.raises(KernelFault, match=report):
        exercise(emulator, sanitizers, n_points)


def test_subnormals_are_flushed_in_kernels_only(emulator):
    emulator.edit = lambda source: source.replace("= clean(value)", "= __fmul_rn(value, value)")
    X = np.float32([[1e-20, 3]])
    assert open_cuda(0).place(X).get()[:, 0].tolist() == [0, 9]
    assert (X * X)[0, 0] > 0


def test_wrong_arguments_are_refused(emulator):
    kernel = emulator.RawModule(code=tables_source(), options=OPTIONS).get_function("place")
    values, stray, one = emulator.zeros(1, np.float32), emulator.zeros(1, np.uint64), 1
    right = (values, one, one, one, one, values, one, stray)
    kernel((1,), (32,), right)
    for arguments, message in [
        (right[:-1], "wrong number"),
        ((values.get(), *right[1:]), "source is not on the device"),
        ((stray, *right[1:]), "source holds uint64"),
        ((values, np.int32(1), *right[2:]), "point_stride is int32"),
    ]:
        with pytest.raises(AssertionError, match=message):
            kernel((1,), (32,), arguments)
