"""What only the CUDA back end does: launch shapes, shared memory, chunks and device arrays."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sbbgpu import Evaluator, Programs
from sbbgpu.backends.cuda_plan import Hardware, Tuning, pack_parts, padded_length, plan_launch
from sbbgpu.backends.cuda_setup import open_cuda
from sbbgpu.programs.tape import STEP, Tape
from tests.backends import samples
from tests.backends.samples import Foreign, assert_same_bits

X = samples.points(1700)
H100 = Hardware(132, 227 * 1024)


def programs():
    """A new batch each time, since a batch remembers the tape that it was lowered to."""
    return samples.programs(90)


@pytest.fixture(scope="module")
def bids():
    return Evaluator(X, "cpu").bids(programs())


@pytest.mark.parametrize(
    "tuning",
    [
        Tuning(points=8, waves=1),
        Tuning(points=4, segment_steps=1, share=False),
        Tuning(segment_steps=10_000),
        Tuning(chunk_values=1),
        Tuning(chunk_values=60_000),
    ],
)
def test_tuning_changes_no_result(each_cuda, monkeypatch, bids, tuning):
    evaluator = Evaluator(X, each_cuda)
    monkeypatch.setattr(evaluator.backend, "tuning", tuning)
    assert_same_bits(evaluator.bids(programs()), bids)


def test_foreign_device_arrays(each_cuda, bids):
    cupy = open_cuda(None).cupy
    labels = np.arange(len(X)) % 3
    evaluator = Evaluator(Foreign(cupy.asarray(X)), labels=cupy.asarray(labels))
    assert evaluator.device.startswith("cuda:")
    assert_same_bits(evaluator.bids(programs()), bids)
    assert evaluator.scores(programs(), [[0]], [0] * 90) == pytest.approx(np.mean(labels == 0))
    assert_same_bits(Evaluator(cupy.asarray(X), "cpu").bids(programs()), bids)
    with pytest.raises(ValueError, match="real numbers, not complex64"):
        Evaluator(Foreign(cupy.asarray(X.astype(np.complex64))))


def test_device_arrays_never_pass_through_the_host(emulator):
    data = Foreign(emulator.copy(X.astype(np.float64)))
    Evaluator(data).bids(programs()[:5], on_device=True)
    assert max(emulator.uploads + emulator.downloads) < 4 * len(X)


def test_transfers_are_bounded(emulator, bids):
    open_cuda(0).tuning = Tuning(chunk_values=4000, segment_steps=8)
    assert_same_bits(Evaluator(X, "cuda").bids(programs()), bids)
    assert max(emulator.uploads + emulator.downloads) <= 4 * 4000


def test_scarce_memory_leads_to_smaller_chunks(emulator, monkeypatch, bids):
    backend = open_cuda(0)
    table = backend.place(X)
    evaluator = Evaluator(X, "cuda")
    emulator.largest_allocation = bids.nbytes // 7
    assert_same_bits(evaluator.bids(programs()), bids)

    empty_table = emulator.zeros(table.shape, np.float32)
    monkeypatch.setattr(backend, "_zero_table", lambda *shape: empty_table)
    emulator.largest_allocation = X.nbytes // 7
    assert_same_bits(backend.place(X), table.get())

    emulator.largest_allocation = 10
    with pytest.raises(MemoryError):
        evaluator.bids(programs())
    with pytest.raises(MemoryError):
        backend.place(X)


def test_errors_count_points_across_chunks(emulator):
    open_cuda(0).tuning = Tuning(chunk_values=1000)
    damaged = X.copy()
    damaged[1234, 3] = np.nan
    with pytest.raises(ValueError, match=r"X\[1234, 3\]"):
        Evaluator(damaged, "cuda")


def test_a_second_gpu(emulator, bids):
    emulator.cuda.runtime.setDevice(0)
    first = emulator.asarray(X)
    evaluator = Evaluator(first, "cuda:1")
    out = evaluator.bids(programs(), on_device=True)
    assert (evaluator.device, out.device.id, emulator.current) == ("cuda:1", 1, 0)
    assert_same_bits(out, bids)
    with pytest.raises(ValueError, match="out lies on cuda:1, but the data on cuda:0"):
        Evaluator(first).bids(programs(), out=out)


def test_a_second_gpu_leaves_the_first_alone(emulator):
    Evaluator(X, "cuda:1").bids(programs())
    assert emulator.started == {1}


def test_pooled_memory_counts_as_free(emulator):
    emulator.free_bytes, emulator.pooled_bytes = 1000, 234
    assert open_cuda(0).free_bytes() == 1234


def test_an_evaluator_can_be_pickled(each_cuda, bids):
    copy = pickle.loads(pickle.dumps(Evaluator(X, each_cuda, targets=X[:, 0])))
    assert copy.device.startswith("cuda:")
    assert_same_bits(copy.bids(programs()), bids)
    expected = Evaluator(X, "cpu", targets=X[:, 0]).absolute_errors(programs())
    assert_same_bits(copy.absolute_errors(programs()), expected)


@pytest.mark.parametrize("waits", [False, True])
def test_the_emulation_sees_a_thread_that_reads_too_early(emulator, waits):
    evaluator = Evaluator(X, "cuda")
    with emulator.cuda.Stream(non_blocking=True), ThreadPoolExecutor() as pool:
        out = evaluator.bids(programs(), on_device=True)
        if waits:
            evaluator.backend.wait()
        pool.submit(out.get).result()
        evaluator.backend.wait()
    assert len(emulator.races) == (not waits)
    emulator.races.clear()


@pytest.mark.parametrize("n_teams", [7, 15, 120])
def test_teams_that_need_many_slots(each_cuda, n_teams):
    arguments = samples.deferring_to(n_teams)
    expected = Evaluator(X, "cpu").choices(*arguments, roots=[n_teams])
    assert_same_bits(Evaluator(X, each_cuda).choices(*arguments, roots=[n_teams]), expected)


def test_blocks_use_more_than_48_kib(emulator):
    Evaluator(X, "cuda").choices(*samples.deferring_to(120))
    assert emulator.launches[-1][-1] > 48 * 1024


def test_sharing_is_given_up_before_a_tape_is_refused(emulator):
    emulator.shared_bytes = 16 * 512
    evaluator = Evaluator(X, "cuda")
    team = [[*range(60), *range(60)]]  # with sharing, all 60 bids are kept for their second use
    expected = Evaluator(X, "cpu").winners(programs(), team)
    assert_same_bits(evaluator.winners(programs(), team), expected)
    with pytest.raises(ValueError, match=r"needs \d+ values at once.*holds 16.*device='cpu'"):
        evaluator.choices(*samples.deferring_to(20))


def test_more_than_2_to_the_31_bids(each_cuda):
    backend, n = open_cuda(None), 47_000
    if backend.cupy.cuda.runtime.getDeviceProperties(backend.index)["totalGlobalMem"] < 2**34:
        pytest.skip("needs a GPU with 16 GiB")
    code = np.repeat(Programs.parse("r0 = r0 + x0; r0 = r0 + 1").code, n, axis=0)
    values = code["constant"][:, 1] = np.arange(n, dtype=np.float32)
    bids = Evaluator(values[:, None], each_cuda).bids(Programs(code), on_device=True)
    assert_same_bits(bids[-3:], values[-3:, None] + values)


@pytest.mark.parametrize(
    ("n_segments", "n_points"), [(100, 10**6), (500, 8192), (60, 8192), (1, 10**7), (9999, 100)]
)
@pytest.mark.parametrize("n_slots", [0, 4, 6, 30, H100.max_slots])
def test_plans_cover_the_tape_and_fill_the_gpu(n_segments, n_points, n_slots):
    lengths = np.random.default_rng(0).integers(64, 200, n_segments)
    starts = np.cumsum([0, *lengths])
    tape = Tape(np.zeros(0, STEP), np.stack([starts, np.arange(len(starts))], axis=1), n_slots)
    plan = plan_launch(tape, (32, padded_length(n_points)), n_points, H100, Tuning())
    assert plan.shared_bytes <= H100.shared_bytes
    assert plan.blocks >= 0.9 * H100.multiprocessors
    words, n_parts = np.arange(2 * starts[-1]), plan.groups * plan.warps
    packed = pack_parts(words, tape.segments, n_parts)
    cuts = packed[: n_parts + 1]
    assert np.array_equal(packed[2 * cuts[0] : 2 * cuts[-1]], words)
    assert len(packed) == 2 * cuts[-1] + 2 and np.isin(cuts - cuts[0], starts).all()
    parts = np.diff(cuts)
    assert 0 <= parts.min() <= parts.max() <= parts.mean() + lengths.max()
