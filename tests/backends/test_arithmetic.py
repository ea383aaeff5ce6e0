"""The back ends against the float64 reference, and CUDA against the CPU, bit for bit."""

import itertools

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends.measures import HITS, MEASURES, MOMENTS, TERM_LIMIT, TOTAL
from sbbgpu.programs.lowering import Jobs
from sbbgpu.programs.operators import OPERATORS
from tests import reference
from tests.backends import samples
from tests.backends.samples import EXACT_OPCODES, ULP_BUDGETS, assert_same_bits

each_operator = pytest.mark.parametrize("opcode", OPERATORS, ids=lambda op: OPERATORS[op].name)


@pytest.fixture(scope="module")
def operands():
    """Pairs of awkward values, of random bit patterns, and of values at everyday scales."""
    rng = np.random.default_rng(0)
    awkward = list(itertools.product(samples.awkward_values(), repeat=2))
    patterns = rng.integers(2**32, size=(15_000, 2), dtype=np.uint32).view(np.float32)
    everyday = rng.normal(size=(30_000, 2)) * rng.choice([1, 30, 3e5], (30_000, 1))
    return np.vstack([awkward, patterns[np.isfinite(patterns).all(axis=1)], everyday], dtype="f4")


@each_operator
def test_operator_stays_within_its_ulp_budget(opcode, operands):
    operator = OPERATORS[opcode]
    actual = Evaluator(operands, "cpu").bids(samples.one_instruction(opcode, k=0.75))[0]
    exact = reference.apply(operator, *reference.as_stored(operands).T, 0.75)
    ulps = np.abs(actual - exact) / np.ldexp(1.0, np.frexp(exact)[1] - 24)
    assert ulps.max() <= ULP_BUDGETS.get(operator.name, 0.500001), operands[ulps.argmax()]
    assert not actual[exact == 0].view(np.int32).any()


@each_operator
def test_operator_gives_the_bits_of_the_cpu(each_cuda, opcode, operands):
    program = samples.one_instruction(opcode)
    expected = Evaluator(operands, "cpu").bids(program)
    assert_same_bits(Evaluator(operands, each_cuda).bids(program), expected)


@pytest.mark.parametrize("seed", range(3))
def test_programs_of_exact_operators_equal_the_reference(device, seed):
    X, programs = samples.points(150, seed), samples.programs(120, seed, EXACT_OPCODES)
    assert_same_bits(Evaluator(X, device).bids(programs), reference.bids(programs, X))


@pytest.mark.parametrize("seed", range(3))
def test_programs_of_all_operators_are_near_the_reference(device, seed):
    X, programs = samples.points(150, seed), samples.programs(120, seed)
    near = np.isclose(Evaluator(X, device).bids(programs), reference.bids(programs, X), 1e-4, 1e-5)
    # A few points are ill-conditioned, as in the cosine of a large number.
    assert near.mean() > 0.99
    assert near.mean(axis=1).min() > 0.5


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_give_the_bits_of_the_cpu(each_cuda, seed):
    awkward = np.random.default_rng(seed).choice(samples.awkward_values(), (400, 5))
    X, programs = np.vstack([samples.points(400, seed), awkward]), samples.programs(400, seed)
    teams, actions = samples.teams(60, 400, seed)
    cpu, cuda = Evaluator(X, "cpu"), Evaluator(X, each_cuda)
    assert_same_bits(cuda.bids(programs), cpu.bids(programs))
    assert_same_bits(cuda.choices(programs, teams, actions), cpu.choices(programs, teams, actions))


def _sums(device, X, programs, measure, columns):
    evaluator = Evaluator(X, device)
    backend = evaluator.backend
    tape = backend.lower(Jobs(programs.code, np.arange(len(programs), dtype=np.int32)))
    table = backend.place(np.hstack([columns, columns]))
    return backend.sums(tape, evaluator.table, measure, table[columns.shape[1] :])


@pytest.mark.parametrize("measure", MEASURES, ids=lambda measure: measure.name)
@pytest.mark.parametrize("n_points", [100, 1300])
def test_measure_gives_the_sums_of_the_cpu(each_cuda, measure, n_points):
    rng = np.random.default_rng(0)
    X = rng.integers(-4, 5, (n_points, 2)) / 4  # small, so that no term passes its limit
    columns = rng.integers(0 if measure.size else -4, 5, (n_points, len(measure.columns))) / 4
    programs = Programs.parse(["r0 = r0 + x0", "r0 = cos(x1)", "r0 = r0 + 0.5", ""])
    expected = _sums("cpu", X, programs, measure, columns)
    assert expected.any()
    np.testing.assert_array_equal(_sums(each_cuda, X, programs, measure, columns), expected)


def test_sums_of_the_largest_terms_do_not_overflow(device):
    columns = np.tile([0.0, TERM_LIMIT, -TERM_LIMIT], (2048, 1))
    sums = _sums(device, np.zeros((2048, 1)), Programs.parse(""), HITS, columns)
    assert sums.tolist() == [[2048 * TERM_LIMIT, -2048 * TERM_LIMIT]]


def test_moments_are_those_of_the_clipped_bid(device):
    rng = np.random.default_rng(0)
    X = rng.integers(-48, 49, (1300, 1)) / 4  # quarters, so that float32 products are exact
    slope, curvature = rng.integers(-999, 999, 1300), rng.integers(999, size=1300)
    bid = X[:, 0].clip(-8, 8)
    expected = np.rint([slope * bid, curvature * bid, curvature * bid * bid]).sum(axis=1)
    sums = _sums(device, X, Programs.parse("r0 = x0"), MOMENTS, np.c_[slope, curvature])
    assert sums.tolist() == [expected.tolist()]


def test_total_keeps_the_fractions(device):
    X, weights = np.hsplit(samples.points(1300)[:, :2] * np.float32([1, 100]), 2)
    [[whole, fraction]] = _sums(device, X, Programs.parse("r0 = x0"), TOTAL, weights)
    expected = (X.astype(float) * weights).sum()
    assert whole + fraction / TERM_LIMIT == pytest.approx(expected, abs=1e-4)
