"""Telling copied rows from rows that are equal by chance."""

import numpy as np
import pytest
from scipy import sparse

from sbbgpu.tables.copies import find_originals


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, np.float32, sparse.csr_array])
def test_copies_lead_to_their_first_row(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 6)) * (rng.random((300, 6)) < 0.8)
    X[::7, 2], picks = np.nan, np.r_[:300, rng.integers(300, size=400)]
    assert find_originals(form(X[picks]), picks % 2).tolist() == picks.tolist()


def test_a_very_frequent_row_is_not_kept_together():
    picks = np.r_[:300, :100, [0] * 200]
    X = np.random.default_rng(0).normal(size=(300, 6))[picks]
    expected = np.where(picks == 0, np.arange(600), picks)
    assert find_originals(X, picks % 2).tolist() == expected.tolist()


def test_what_is_no_copy():
    rng = np.random.default_rng(0)
    X, shops = rng.normal(size=(2000, 6)), rng.integers(300, size=2000)
    assert find_originals(X, shops % 2) is None
    assert find_originals(shops[:, None] * 1.0, shops % 2) is None  # one column of few values
    assert find_originals(X[shops], rng.integers(2, size=2000)) is None  # with targets of their own
