"""Each back end's steps on trees, against plain NumPy."""

import numpy as np
import pytest

from sbbgpu import Evaluator
from sbbgpu.backends import cpu, cuda_trees
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.devices import choose_backend
from sbbgpu.backends.histograms import N_BINS, Limits
from sbbgpu.backends.scoring import lower_trees
from sbbgpu.models.one_row import RowScorer
from sbbgpu.programs.stack import Stack
from tests.deep import added_by, random_trees
from tests.tree_steps import WIDTH, grown, problem


@pytest.fixture
def backend(device):
    return choose_backend(device, 2)


def gains(bins, slopes, curvatures, limits):
    """Of each threshold, in float64."""
    g, h = (np.bincount(bins, x, N_BINS).cumsum() for x in (slopes, curvatures))
    sides = [(g[:-1], h[:-1]), (g[-1] - g[:-1], h[-1] - h[:-1])]
    after = sum(g * g / (h + limits.ridge) for g, h in sides)
    is_allowed = np.minimum(sides[0][1], sides[1][1]) > limits.least_curvature
    return np.where(is_allowed, after - g[-1] ** 2 / (h[-1] + limits.ridge), 0).clip(0)


@pytest.mark.parametrize("seed", range(3))
def test_each_split_is_the_best_of_any_leaf(backend, seed):
    bids, edges, derivatives, all_limits = problem(seed)
    bins = np.array([row.searchsorted(column) for row, column in zip(edges, bids.T, strict=True)])
    trees, pairs = grown(backend, seed), np.trunc(derivatives.T).reshape(3, 2, -1)
    assert len(trees[0]) == 20 and 0 < len(trees[1]) < 200 and not len(trees[2])
    for tree, pair, limits in zip(trees, pairs, all_limits, strict=True):
        leaves = np.zeros(len(bids), int)

        def options(leaf, leaves=leaves, pair=pair, limits=limits):
            own = leaves == leaf
            return np.array([gains(b[own], *pair[:, own], limits) for b in bins]).T * limits.shares

        best = [options(0)]
        for new, (leaf, column, gain, last, left, right) in enumerate(tree.tolist(), 1):
            assert (
                gain == pytest.approx(best[leaf][last, column], 1e-3) and gain > limits.least_gain
            )
            assert gain == pytest.approx(np.max(best), 1e-3)
            leaves[(leaves == leaf) & (bins[column] > last)] = new
            for side, packed in [(leaf, left), (new, right)]:
                assert list(divmod(packed, 2**32)) == pair[:, leaves == side].sum(axis=1).tolist()
            best[leaf] = options(leaf)
            best.append(options(new))
        assert len(tree) == limits.max_splits or np.max(best) <= limits.least_gain * 1.001


@pytest.mark.parametrize("n_points", [700, 9000])
def test_levelwise_growth_gives_the_same_bits(each_cuda, n_points):
    on_gpu, on_cpu = (grown(each, 4, n_points) for each in (choose_backend(each_cuda, 1), Cpu()))
    assert [tree.tolist() for tree in on_gpu] == [tree.tolist() for tree in on_cpu]


@pytest.mark.parametrize("n_threads", [2, 3])
def test_threads_that_share_a_tree_give_the_same_bits(monkeypatch, n_threads):
    monkeypatch.setattr(cpu, "_SHARD_POINTS", 100)
    shared, alone = (grown(Cpu(n), 5, 9001) for n in (n_threads, 1))
    assert [tree.tolist() for tree in shared] == [tree.tolist() for tree in alone]


def test_threshold_gains(backend):
    bids, _, derivatives, (limits, *_) = problem(0)
    bids[:, 3], bids[:2, 4] = 7, (-3e38, 3e38)
    cells = np.arange(len(bids)) % 19
    columns = np.c_[derivatives[:, :2], cells]
    found, on_cpu = (
        each.threshold_gains(each.place(bids), each.place(columns), len(bids), 32, limits)
        for each in (backend, Cpu())
    )
    np.testing.assert_array_equal(found, on_cpu, strict=True)
    assert not found[3:5].any() and not found[:, 19:].any()
    for program in (0, 1, WIDTH - 1):
        own = bids[:, program]
        bins = ((own - own.min()) * (np.float32(N_BINS - 0.5) / np.ptp(own))).astype(int)
        parts = [(bins[cells == c], *np.trunc(columns[cells == c, :2].T)) for c in range(19)]
        expected = [gains(*part, limits).max() for part in parts]
        np.testing.assert_allclose(found[program, :19], expected, 1e-3, 1)


@pytest.mark.parametrize("n_points", [1, 513, 2500])
def test_trees_add_the_actions_of_their_leaves(backend, n_points, monkeypatch):
    monkeypatch.setattr(cuda_trees, "_BID_VALUES", 1 << 17)
    X = np.random.default_rng(0).normal(size=(n_points, 6)).round(1)  # so some meet a threshold
    trees = random_trees(200, 255 if n_points < 1000 else 9, 6, 3)
    expected = added_by(
        trees, Evaluator(X, "cpu").bids(trees.programs), np.ones((3, n_points), "f4")
    )
    scores, parts = backend.place(np.ones((n_points, 3))), lower_trees(backend, trees)
    backend.add_trees(parts, backend.place(X), scores)
    assert len(parts) > 1
    np.testing.assert_array_equal(backend.fetch(scores)[:, :n_points], expected, strict=True)
    scorer = RowScorer(Stack.of([], [1, 1, 1], trees), 6)
    np.testing.assert_array_equal(scorer.run(X[:9].T.astype(np.float32, "C")), expected[:, :9])


def test_bins_send_points_where_their_edges_would(backend):
    bids, edges, _, _ = problem(1)
    trees = random_trees(5, 40, 1, 2)
    trees.splits["threshold"] = np.random.default_rng(0).integers(N_BINS, size=len(trees.splits))
    table, scores = backend.place(bids), backend.place(np.zeros((len(bids), 2)))
    backend.bin(table, edges, bins := backend.new_bins(WIDTH, table), np.arange(WIDTH))
    backend.add_binned(trees, bins, scores)
    splits = trees.splits
    splits["threshold"] = edges[splits["program"], splits["threshold"].astype(int)]
    expected = added_by(trees, bids.T, np.zeros((2, len(bids)), np.float32))
    np.testing.assert_array_equal(backend.fetch(scores)[:, : len(bids)], expected)


def test_limits_that_allow_no_split_give_no_tree(backend):
    bids, edges, derivatives, (limits, *_) = problem(0)
    table = backend.place(bids)
    backend.bin(table, edges, bins := backend.new_bins(WIDTH, table), np.arange(WIDTH))
    strict = Limits(1.0, 1e9, 0.0, 5, limits.shares)
    assert not len(backend.grow(bins, backend.place(derivatives[:, :2]), [strict])[0])
