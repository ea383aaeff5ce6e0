"""Wins, margins and coverage, against the plain interpreter."""

import json

import numpy as np
import pytest
from scipy.special import expit

from sbbgpu.models.census import Census, cumulative_coverage, spread_rows
from tests import reference
from tests.problems import problem, quick


@pytest.fixture(scope="module")
def fit():
    X, y = problem("thesis")
    return quick("thesis").fit(X, y), X


def test_wins_and_margins(fit):
    model, X = fit
    form, predictions = model.model_.form, model.predict(X)
    tally, bids = model._census.tally(form), reference.bids(form.programs, X)[form.teams.members]
    np.testing.assert_array_equal(tally.wins, np.bincount(bids.argmax(axis=0), None, len(bids)))
    leads = np.diff(expit(np.sort(bids, axis=0)[-2:]), axis=0)[0]
    medians = [np.quantile(leads[predictions == c], 0.5, method="higher") for c in range(3)]
    np.testing.assert_allclose(tally.margins[:, 2], medians, atol=1e-3)


def test_coverage():
    hits = np.array([[0, 0, 0, 1, 0], [1, 1, 1, 0, 0], [0, 1, 1, 0, 0]], bool)
    assert cumulative_coverage(hits).tolist() == [[0.6, 0.6], [0.4, 0.6], [0.2, 0.8]]


def test_the_sample_follows_no_period_in_the_rows():
    rows = spread_rows(8000, 1000)
    assert len(set(rows)) == 1000 and np.ptp(np.bincount(rows % 8)) < 20


@pytest.mark.parametrize("part, value", [(0, [-1]), (1, [0]), (2, [[0.0]]), (0, [float("nan")])])
def test_a_damaged_census_is_refused(fit, part, value):
    document = json.loads(json.dumps(fit[0]._census.to_json()))
    next(iter(document["tallies"].values()))[part] = value
    with pytest.raises(ValueError):
        Census.from_json(document)
