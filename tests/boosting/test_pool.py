"""The parts of the deep stage, against naive versions."""

import numpy as np
import pytest

from sbbgpu import Programs
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.histograms import N_BINS, TOTAL_UNITS
from sbbgpu.boosting.losses import LogLoss
from sbbgpu.boosting.pool import POOL_SIZE, Pool, choose_edges
from sbbgpu.boosting.pool_search import N_CELLS, choose_cover, plain_bidders
from sbbgpu.boosting.residuals import LossFormulas, Residuals
from sbbgpu.boosting.samples import Sampler
from sbbgpu.boosting.tree_log import TreeLog
from sbbgpu.programs.trees import Trees
from sbbgpu.variation.edits import draw_pairs, make_palette
from sbbgpu.variation.random import generator
from tests.deep import random_trees


def edges_of(values, phase=0.5):
    edges = choose_edges(np.sort(values).astype(np.float32)[None], np.array([phase]))[0]
    return edges[np.isfinite(edges)]


def test_few_values_get_a_bin_each():
    assert edges_of([3, 1, 1, 1, -1, 7]).tolist() == [0, 2, 5]
    assert edges_of([2, 2]).tolist() == []
    assert edges_of([1, np.nextafter(np.float32(1), 2)]).tolist() == [1]


@pytest.mark.parametrize("phase", [0, 0.3, 0.99])
def test_a_frequent_value_leaves_the_bins_to_the_others(phase):
    values = np.r_[np.zeros(20_000), np.random.default_rng(0).exponential(size=2000) + 1]
    counts = np.bincount(edges_of(values, phase).searchsorted(values))
    assert N_BINS - 8 < len(counts) <= N_BINS and np.ptp(counts[2:-1]) <= 1


def test_newcomers_replace_the_least_used_but_no_leading_feature():
    pool, edges = Pool.empty(3), np.zeros((POOL_SIZE, N_BINS), np.float32)
    pairs = Programs.parse([f"r0 = x{i}; r0 = r0 + x0; r0 = r0 + x1" for i in range(70)]).code
    pool, _ = pool.joined_by(np.concatenate([plain_bidders(np.arange(4), 3), pairs[:60]]), edges)
    pool = pool.credited(np.arange(POOL_SIZE, dtype=float))
    later, places = pool.joined_by(pairs[[65, 0, 66, 65]], edges[:4] + 1)
    assert places.tolist() == [4, 5, 6] and (later.code[places] == pairs[[0, 65, 66]]).all()
    assert later.edges[:, 0].sum() == 3 and not pool.edges.any()


def test_a_program_is_paid_only_where_it_beats_the_others():
    gains, bars = np.zeros((4, N_CELLS), np.float32), np.zeros(N_CELLS, np.float32)
    gains[0, :2], gains[1, :2], gains[2, 2], gains[3, 3], bars[3] = 10, 9, 3, 50, 49
    assert choose_cover(gains, plain_bidders(np.arange(4), 2), bars, 9).tolist() == [0, 2, 3, 1]


def test_fresh_pairs_are_sound_programs():
    code, anchors = plain_bidders(np.zeros(300), 5), np.zeros((7, 4), np.float32)
    code[:] = 0
    draw_pairs(generator(0), code, np.array([6], np.uint32), make_palette(anchors))
    programs = Programs(code)
    assert programs.without_introns() == programs and set(programs.lengths) == {2, 3}
    assert programs.n_features == 7 and any("abs" in text for text in programs.to_text())


def test_a_sample_estimates_the_weighted_derivatives():
    rng, cpu, n = np.random.default_rng(0), Cpu(), 40_000
    labels, weights, is_held = rng.integers(3, size=n), rng.exponential(size=n), rng.random(n) < 0.2
    formulas = LossFormulas(cpu, LogLoss(3))
    run = Residuals(formulas, cpu.place(np.ones((n, 1))), labels, weights, is_held, rng.random(n))
    run.reset([], offsets := [2.0, 0.0, -1.0])
    sampler, sizes = Sampler(formulas), np.array([8000, 3000, 5000])
    sample = sampler.draw(run, range(3), sampler.needs(run, range(3)), sizes, generator(0))
    for output, p in enumerate(np.exp(offsets) / np.exp(offsets).sum()):
        slopes, curvatures = sample.table[2 * output : 2 * output + 2, :n].astype(float)
        expected = ((p - (labels == output)) * weights / weights.mean())[~is_held].sum()
        assert slopes.sum() / sample.nats[output] == pytest.approx(expected, 0.08)
        assert 0.7 < np.count_nonzero(curvatures) / sizes[output] < 1.05
        assert (abs(slopes) + curvatures).sum() == pytest.approx(TOTAL_UNITS, 0.05)
        assert not curvatures[is_held].any()


def test_the_log_counts_what_its_trees_hold():
    trees, tables = random_trees(12, 20, 5, 2), np.array([0, 100, 0, 0, 7])
    log = TreeLog(trees, 2, tables)
    assert log.size == log[:].n_instructions + 107 and log[:].begins_with(log[:5])
    assert not log[:5].begins_with(log[1:4])
    first = trees[:1]
    for room in range(0, 200, 7):
        log, code = TreeLog(Trees(), 2, tables), first.programs.code
        count = log.n_fitting(first.splits["program"], code, room)
        sizes = []
        for n in (count, count + 1):
            log = TreeLog(Trees(), 2, tables)
            log.add(0, first.splits[:n], first.actions[: n + 1], code)
            sizes.append(log.size)
        assert (not count or sizes[0] <= room) and (count == len(first.splits) or sizes[1] > room)


@pytest.mark.parametrize("heaviest", [1e3, 1e9, 1e12, 1e30])
def test_no_weight_makes_a_sample_overflow(heaviest):
    rng, cpu, n = np.random.default_rng(0), Cpu(), 3000
    formulas, weights = LossFormulas(cpu, LogLoss(2)), np.r_[heaviest, np.ones(n - 1)]
    rest = (rng.random(n) < 0.2, rng.random(n))
    run = Residuals(formulas, cpu.place(np.ones((n, 1))), np.arange(n) % 2, weights, *rest)
    for offset in (0.0, 12.0, 30.0):
        run.reset([], [offset, 0.0])
        needs = (sampler := Sampler(formulas)).needs(run, range(1, 2))
        sample = sampler.draw(run, range(1, 2), needs, np.array([1024]), generator(0))
        assert abs(sample.table).sum(dtype=float) < 2 * TOTAL_UNITS
