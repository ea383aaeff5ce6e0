"""What `Evaluator` and `Backend` promise on every device."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.programs.lowering import Jobs
from tests import reference
from tests.backends import samples
from tests.backends.samples import assert_same_bits, to_device, to_host
from tests.emulation.arrays import DeviceArray
from tests.emulation.gpu import EmulatedGpu
from tests.emulation.streams import Allocation

PROGRAMS = samples.programs(60)
TEAMS, ACTIONS = samples.teams(25, 60)
FEATURES = Programs.parse([f"r0 = r0 + x{i}" for i in range(3)])


def cpu_bids(X, programs=PROGRAMS):
    return Evaluator(X, "cpu", n_jobs=1).bids(programs)


@pytest.mark.parametrize("n_points", [1, 3, 31, 128, 129, 257, 511, 512, 513, 1025, 2500])
def test_results_at_any_size(device, n_points):
    X, rng = samples.points(n_points), np.random.default_rng(1)
    labels = rng.integers(samples.N_ACTIONS, size=n_points)
    evaluator = Evaluator(X, device, labels=labels)
    bids = evaluator.bids(PROGRAMS)
    assert_same_bits(bids, cpu_bids(np.vstack([X, X]))[:, n_points:])
    winners = evaluator.winners(PROGRAMS, TEAMS)
    assert_same_bits(winners, reference.winners(bids, TEAMS).astype(np.int32))
    choices = reference.choices(bids, TEAMS, ACTIONS).astype(np.int32)
    assert_same_bits(evaluator.choices(PROGRAMS, TEAMS, ACTIONS), choices)
    scores = evaluator.scores(PROGRAMS, TEAMS, ACTIONS)
    np.testing.assert_allclose(scores, (choices == labels).mean(axis=1), rtol=1e-15)


def test_roots_and_weights(device):
    X, rng = samples.points(700), np.random.default_rng(2)
    labels, weights = rng.integers(samples.N_ACTIONS, size=700), rng.exponential(size=700) ** 4
    weights[::5] = 0
    evaluator, roots = Evaluator(X, device, labels=labels, weights=weights), [24, 3, 24, 11]
    choices = reference.choices(cpu_bids(X), TEAMS, ACTIONS)[roots]
    np.testing.assert_array_equal(evaluator.choices(PROGRAMS, TEAMS, ACTIONS, roots=roots), choices)
    scores = evaluator.scores(PROGRAMS, TEAMS, ACTIONS, roots=roots)
    np.testing.assert_allclose(scores, (choices == labels) @ weights / weights.sum(), atol=1e-10)


def test_the_first_member_wins_a_tie_and_an_undefined_bid_is_zero(device):
    texts = ["r0 = r0 + x0; r0 = r0 / x1", "", "r0 = r0 - x0", "r0 = r0 + x1; r0 = r0 / x1"]
    evaluator = Evaluator([[1.0, 0.0]], device)
    teams = [[0, 1, 3], [3, 1, 0], [1, 0], [2, 3], [2]]
    assert evaluator.winners(Programs.parse(texts), teams).tolist() == [[0], [3], [1], [3], [2]]


def test_nothing_to_do(device):
    evaluator = Evaluator(samples.points(9), device, labels=np.zeros(9, int))
    assert evaluator.bids(PROGRAMS[:0]).shape == (0, 9)
    assert evaluator.scores(PROGRAMS, TEAMS, ACTIONS, roots=[]).shape == (0,)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("offset", [0, 1, 4])
def test_out_may_be_part_of_a_larger_array(device, on_device, offset):
    X = samples.points(1030)
    evaluator = Evaluator(X, device)
    expected = np.full((2 * len(PROGRAMS) + 1, 1041), -7, np.float32)
    whole = to_device(evaluator.backend, expected) if on_device else expected.copy()
    part = np.s_[-2::-2, offset : offset + 1030]
    out = whole[part]
    assert evaluator.bids(PROGRAMS, out=out) is out
    expected[part] = cpu_bids(X)
    assert_same_bits(whole, expected)


def test_results_can_stay_on_the_device(device):
    X = samples.points(77)
    evaluator = Evaluator(X, device)
    bids = evaluator.bids(PROGRAMS, on_device=True)
    winners = evaluator.winners(PROGRAMS, TEAMS, on_device=True)
    assert type(bids) is type(winners) is type(evaluator.table)
    assert_same_bits(bids, cpu_bids(X))
    np.testing.assert_array_equal(to_host(winners), reference.winners(cpu_bids(X), TEAMS))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_data_of_any_type_and_layout(device, on_device, dtype):
    host = np.abs(samples.points(80) * 50).astype(dtype)
    X = to_device(Evaluator(host, device).backend, host) if on_device else host
    for view in (lambda a: a, lambda a: a[::-2, 4::-2], lambda a: a.T):
        expected = view(host).T[:3].astype(np.float32, order="C")
        assert_same_bits(Evaluator(view(X), device).bids(FEATURES), expected)


def test_data_is_copied_and_cleaned(device):
    X = np.array([[-0.0, 1e-40, 2.0**-124], [1e-300, -(2.0**-125), -3.0]])
    evaluator = Evaluator(X, device)
    X[:] = 1
    assert_same_bits(evaluator.bids(FEATURES), np.float32([[0, 0], [0, 0], [2.0**-124, -3]]))


def test_a_million_features(device):
    X = np.arange(2_000_002, dtype=np.float32).reshape(2, -1)
    bids = Evaluator(X, device).bids(Programs.parse("r0 = r0 + x1000000; r0 = r0 - x65537"))
    assert bids.tolist() == [[1_000_000 - 65_537] * 2]


@pytest.fixture
def huge_zeros(tmp_path):
    """Makes three device rows that span over 2^31 values. On the host they take no space."""

    def make(backend):
        shape = (3, 2**30 + 512)
        if backend.name != "cpu" and not isinstance(backend.cupy, EmulatedGpu):
            try:
                return backend.cupy.zeros(shape, np.float32)
            except MemoryError:
                pytest.skip("the GPU has less than 13 GB free")
        rows = np.asarray(np.memmap(tmp_path / "sparse", np.float32, "w+", shape=shape))
        (tmp_path / "sparse").unlink()
        return rows if backend.name == "cpu" else DeviceArray(rows, Allocation(backend.cupy, 0))

    return make


def test_offsets_past_2_to_the_31(device, huge_zeros):
    X = samples.points(600)[:, :3]
    evaluator, expected = Evaluator(X, device), cpu_bids(X, FEATURES)
    backend, rows = evaluator.backend, huge_zeros(evaluator.backend)
    evaluator.bids(FEATURES, out=rows[:, :600])
    assert_same_bits(to_host(rows[2, :600]), expected[2])

    assert_same_bits(Evaluator(rows[:, :600].T, device).bids(FEATURES), expected)

    out = np.empty_like(expected)
    backend.store(backend.lower(Jobs(FEATURES.code, np.arange(3, dtype=np.int32))), rows, out)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("n_taken", [0, 5, 600])
def test_take_equals_placing_those_points(device, on_device, n_taken):
    X, chosen = samples.points(300), np.random.default_rng(3).integers(300, size=n_taken)
    evaluator = Evaluator(X, device)
    backend, columns = evaluator.backend, np.array([4, 0, 4, 2])
    points = to_device(backend, chosen) if on_device else chosen
    taken = backend.take(evaluator.table, columns, points)
    assert type(taken) is type(evaluator.table)
    assert_same_bits(taken, to_host(backend.place(X[chosen][:, columns])))


def test_fetch_brings_a_table_to_the_host(device):
    X = samples.points(300)
    evaluator = Evaluator(X, device)
    table = evaluator.backend.fetch(evaluator.table)
    assert type(table) is np.ndarray
    np.testing.assert_array_equal(table[:, :300], X.T)
    assert not table[:, 300:].any()


def test_nonzero(device):
    X = samples.points(300)
    evaluator = Evaluator(X, device)
    positions = evaluator.backend.nonzero(evaluator.table[2])
    assert type(positions) is type(evaluator.table)
    np.testing.assert_array_equal(to_host(positions), np.flatnonzero(X[:, 2]))


@pytest.mark.parametrize("stray", [np.nan, -np.inf, 1e39])
def test_the_first_value_that_is_not_finite_is_named(device, stray):
    X = np.zeros((700, 20))
    X[650, 2] = X[600, 17] = X[600, 19] = stray
    with pytest.raises(ValueError, match=r"X\[600, 17\] is missing, infinite or too large"):
        Evaluator(X, device)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.zeros((0, 3)), {}, "not be empty"),
        (np.zeros((3, 0)), {}, "not be empty"),
        (np.zeros(3), {}, r"shape \(points, features\)"),
        ([["a"]], {}, "real numbers"),
        ([[1j]], {}, "real numbers"),
        ([[1.0]], {"labels": [0, 1]}, "one value per point"),
        ([[1.0]], {"labels": [-1]}, "labels must lie between"),
        ([[1.0]], {"labels": [0], "weights": [0]}, "not all zero"),
        ([[1.0]], {"weights": [1]}, "weights need labels"),
    ],
)
def test_malformed_data(device, X, options, message):
    with pytest.raises(ValueError, match=message):
        Evaluator(X, device, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.bids(Programs.parse("r0 = r0 + x5")), "reads feature x5"),
        (lambda e: e.bids("r0 = r0 + x0"), "must be Programs"),
        (lambda e: e.bids(FEATURES, out=np.zeros((3, 5), "f4")), "of shape"),
        (lambda e: e.bids(FEATURES, out=np.zeros((3, 4))), "must be float32"),
        (lambda e: e.bids(FEATURES, out=np.zeros((4, 3), "f4").T), "contiguous"),
        (lambda e: e.bids(FEATURES, out=np.broadcast_to(np.zeros(4, "f4"), (3, 4))), "read-only"),
        (lambda e: e.winners(FEATURES, [[0, 3]]), "members must lie between"),
        (lambda e: e.winners(FEATURES, [[0], []]), "sizes must lie between"),
        (lambda e: e.choices(FEATURES, [[0]], [0, 1]), "expected 3 actions"),
        (lambda e: e.choices(FEATURES, [[0]], [~0, 0, 0]), "comes before its own"),
        (lambda e: e.choices(FEATURES, [[0]], [0, 0, 0], roots=[1]), "roots must lie between"),
        (lambda e: e.scores(FEATURES, [[0]], [0, 0, 0]), "needs labels"),
    ],
)
def test_malformed_requests(device, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(Evaluator(samples.points(4), device))


def test_threads_share_an_evaluator(device):
    X = samples.points(6000)
    evaluator = Evaluator(X, device, n_jobs=2)
    batches = [samples.programs(200, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        for programs, bids in zip(batches, pool.map(evaluator.bids, batches), strict=True):
            assert_same_bits(bids, cpu_bids(X, programs))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_cpu_works_after_a_fork():
    evaluator = Evaluator(samples.points(50_000), "cpu", n_jobs=2)  # enough to use both threads
    expected = evaluator.bids(PROGRAMS)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_bits(evaluator.bids(PROGRAMS), expected), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0
