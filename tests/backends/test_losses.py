"""The fused losses, against NumPy in float64, and CUDA against the CPU."""

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends.cuda_plan import Tuning
from tests import reference
from tests.backends import samples
from tests.backends.samples import assert_same_bits, to_host

PROGRAMS = samples.programs(40)
TEAMS, ACTIONS = samples.teams(15, 40)


def losses(evaluator, programs):
    return np.array([evaluator.squared_errors(programs), evaluator.absolute_errors(programs)])


def check(device, X, programs, targets, weights=None):
    targets = np.float32(targets)
    cpu = Evaluator(X, "cpu", 1, targets=targets, weights=weights)
    errors = np.abs(cpu.bids(programs).astype(float) - targets)
    expected = np.average([errors**2, errors], axis=2, weights=weights)
    np.testing.assert_allclose(losses(cpu, programs), expected, rtol=5e-7)
    other = Evaluator(X, device, 2, targets=targets, weights=weights)
    np.testing.assert_array_equal(losses(other, programs), losses(cpu, programs))


@pytest.mark.parametrize("n_points", [1, 100, 129, 300, 2500])
def test_mean_errors_at_any_size(device, n_points):
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=n_points) ** 4 * (np.arange(n_points) % 5 != 1)
    check(device, samples.points(n_points), PROGRAMS, rng.normal(size=n_points), weights)


@pytest.mark.parametrize("target_scale", [0, 1e-25, 1, 8e37])
def test_mean_errors_at_any_magnitude(device, target_scale):
    rng = np.random.default_rng(0)
    targets = np.float32(rng.uniform(-4, 4, 700) * target_scale)
    scaled = rng.uniform(1, 3, (700, 70)) * 10.0 ** np.arange(-31, 39)
    scattered = 10.0 ** rng.uniform(-30, 38, 700)
    outlier = np.where(np.arange(700) == 5, 2000, 1.0)
    X = np.column_stack([scaled, scattered, outlier, targets])
    check(device, X, Programs.parse(f"r0 = x{i}" for i in range(X.shape[1])), targets)


def test_threads_and_short_tiles_change_nothing():
    X = samples.points(9000)
    texts = [f"r0 = x{i % 5}; r0 = r0 * {i}; r0 = cos(r0)" for i in range(333)]
    programs = Programs.parse(texts * 2)  # the second half keeps 333 slots busy
    check("cpu", X, programs, X[:, 0])
    evaluator = Evaluator(X, "cpu", targets=X[:, 0])
    np.testing.assert_array_equal(
        losses(evaluator, programs)[:, :9], losses(evaluator, programs[:9])
    )


@pytest.mark.parametrize("on_device", [False, True])
def test_outcomes_and_errors_of_teams(device, on_device):
    X, rng = samples.points(1100), np.random.default_rng(0)
    labels, weights = rng.integers(samples.N_ACTIONS, size=1100), rng.random(1100)
    evaluator, roots = Evaluator(X, device, labels=labels, weights=weights), [14, 2]
    wrong = reference.choices(evaluator.bids(PROGRAMS), TEAMS, ACTIONS)[roots] != labels
    outcomes = evaluator.outcomes(PROGRAMS, TEAMS, ACTIONS, roots=roots, on_device=on_device)
    assert_same_bits(outcomes, np.float32(wrong))
    errors = evaluator.errors(PROGRAMS, TEAMS, ACTIONS, roots=roots)
    np.testing.assert_allclose(errors, np.average(wrong, 1, weights), atol=1e-10)


def test_a_program_alone_chooses_by_its_sign(device):
    X = samples.points(200)
    evaluator = Evaluator(X, device, labels=X[:, 0] > 0)
    wrong = (evaluator.bids(PROGRAMS) > 0) != (X[:, 0] > 0)
    np.testing.assert_array_equal(evaluator.outcomes(PROGRAMS), wrong)
    np.testing.assert_allclose(evaluator.errors(PROGRAMS), wrong.mean(axis=1), rtol=1e-15)


def test_outcomes_of_bids_are_distances(device, monkeypatch):
    X = samples.points(1100)
    evaluator = Evaluator(X, device, targets=X[:, 1])
    monkeypatch.setattr(evaluator.backend, "tuning", Tuning(chunk_values=512), raising=False)
    assert_same_bits(evaluator.outcomes(PROGRAMS), np.abs(evaluator.bids(PROGRAMS) - X[:, 1]))
    far = Evaluator([[3e38]], device, targets=[-3e38]).outcomes(Programs.parse("r0 = x0"))
    assert to_host(far).item() == np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("options", "method", "arguments", "message"),
    [
        ({"targets": [np.nan]}, "bids", (), r"targets\[0\] is missing"),
        ({"targets": ["a"]}, "bids", (), "real numbers"),
        ({"targets": [[1.0]]}, "bids", (), "one value per point"),
        ({"labels": [0]}, "squared_errors", (), "needs targets"),
        ({"targets": [0]}, "errors", (), "needs labels"),
        ({"labels": [0]}, "errors", ([[0]],), "go together"),
    ],
)
def test_malformed_requests(options, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(Evaluator([[1.0]], **options), method)(Programs.parse("r0 = x0"), *arguments)
