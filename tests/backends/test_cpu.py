"""The CPU's shortcuts, which must not change a bit."""

import itertools
import pickle

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends.cpu import Cpu
from sbbgpu.programs.encoding import FEATURE, REGISTER
from sbbgpu.programs.lowering import Jobs, lower
from sbbgpu.programs.operators import OPCODES, OPERATORS
from sbbgpu.programs.tape import Target
from tests.backends import samples
from tests.backends.samples import assert_same_bits

COPY = OPCODES["copy"]


@pytest.mark.parametrize("start", ["r0 = x0; r1 = x2", "r0 = 1.5; r1 = -3"])
def test_two_steps_in_one_loop_give_the_bits_of_two_loops(start):
    head = Programs.parse(start).code[0].tolist()
    rows = []
    for first, second in itertools.product(OPERATORS, repeat=2):
        for dest, source in (0, 1), (1, 0), (0, 0):  # the first's result is r, y, or both
            steps = [(first, 0, FEATURE, 1, 0.5), (second, dest, REGISTER, source, -0.25)]
            rows.append([*head, *steps, (COPY, 0, REGISTER, dest, 0)])
    jobs, cpu = Jobs.bids(np.array(rows, Programs.dtype)), Cpu()
    awkward = np.random.default_rng(0).choice(samples.awkward_values(), (600, 3))
    table = cpu.place(np.vstack([samples.points(500)[:, :3], awkward]))
    bids = np.empty((2, len(rows), 1100), np.float32)
    for accumulator, out in zip((False, True), bids, strict=True):  # only `PREVIOUS` joins steps
        cpu.store(lower(jobs, Target(9999, accumulator, share=False)), table, out)
    assert_same_bits(*bids)


@pytest.mark.parametrize("order", "CF")
def test_a_table_of_many_blocks(order):
    X = np.random.default_rng(0).normal(size=(600, 500)).astype(np.float32, order)
    table = Cpu().place(X)
    assert_same_bits(table[:, :600], X.T)
    assert not table[:, 600:].any()
    X[300, 490] = X[301, 0] = np.nan
    with pytest.raises(ValueError, match=r"X\[300, 490\]"):
        Evaluator(X, "cpu")


@pytest.mark.parametrize("n_points", [700, 5000])
def test_threads_change_no_bit(n_points):
    X, programs = samples.points(n_points), samples.programs(2000)
    one, many = (Evaluator(X, "cpu", n_jobs, targets=X[:, 0]) for n_jobs in (1, 4))
    assert_same_bits(many.bids(programs), one.bids(programs))
    assert_same_bits(many.squared_errors(programs), one.squared_errors(programs))


def test_an_evaluator_pickled_on_a_cpu_that_pads_less_gives_the_same_results():
    X, programs = np.random.default_rng(0).normal(size=(70, 2)), Programs.parse("r0 = cos(x0)")
    evaluator = Evaluator(X, "cpu", targets=X[:, 1])
    expected = evaluator.squared_errors(programs)
    evaluator.table, evaluator._targets = evaluator.table[:, :72], evaluator._targets[:, :72]
    assert pickle.loads(pickle.dumps(evaluator)).squared_errors(programs) == expected


@pytest.mark.parametrize("n_points", [1, 33, 1000, 100_000])
def test_every_row_of_a_table_starts_a_cache_line(n_points):
    table = (cpu := Cpu()).place(np.ones((n_points, 3)))
    taken = cpu.take(table, np.arange(3), np.arange(n_points))
    for rows in (table, taken, cpu.empty(table.shape, np.float32)):
        assert rows.shape == table.shape and not any(row.ctypes.data % 64 for row in rows)
