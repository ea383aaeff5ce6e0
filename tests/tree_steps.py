"""A small problem for the steps that grow trees, on any back end."""

import numpy as np

from sbbgpu.backends.histograms import N_BINS, Limits

WIDTH = 32


def problem(seed, n_points=700):
    """Bids, their edges, the derivatives of three trees, and those trees' limits."""
    rng = np.random.default_rng(seed)
    bids = rng.normal(size=(n_points, WIDTH)).round(2).astype(np.float32) + 0
    bids[:, 9] = bids[:, 1]  # a tie
    edges = np.sort(bids[:N_BINS].T)
    edges[:, -1] = edges[5, 3:] = np.inf
    signal = 400 * (np.sign(bids[:, 1]) * bids[:, 20] + bids[:, 1]) + rng.normal(0, 200, n_points)
    pair = np.c_[signal, rng.uniform(100, 900, n_points)]
    derivatives = np.c_[pair * (rng.random((n_points, 1)) < 0.8), pair, 0 * pair].astype(np.float32)
    shares = np.where(np.arange(WIDTH) % 4 == 3, 0.5, 1).astype(np.float32)
    limits = [
        Limits(800.0, 1500.0, gain, n, shares) for gain, n in [(0.0, 20), (1e3, 200), (0.0, 9)]
    ]
    return bids, edges, derivatives, limits


def grown(backend, seed, n_points=700):
    bids, edges, derivatives, limits = problem(seed, n_points)
    table = backend.place(bids)
    bins = backend.new_bins(WIDTH, table)
    for columns in np.split(np.arange(WIDTH)[::-1].copy(), [5]):
        backend.bin(backend.place(bids[:, columns]), edges[columns], bins, columns)
    return backend.grow(bins, backend.place(derivatives), limits)
