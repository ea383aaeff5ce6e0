"""Wins, margins and coverage, against the plain interpreter."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from sbbgpu import load
from sbbgpu.models.census import Census, cumulative_coverage, spread_rows, take_census
from sbbgpu.models.model import Model
from sbbgpu.programs.programs import Programs
from sbbgpu.programs.trees import Trees
from tests import reference
from tests.deep import with_trees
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


@pytest.fixture(scope="module")
def deep():
    X, y = problem("auto")
    return with_trees(quick("auto").fit(X, y), 40, 30), X, y


def test_trees_count_in_choices_margins_and_coverage(deep):
    model, X, y = deep
    features, stack = model.model_.features, model.model_.form
    parts = [slice(0), slice(5), slice(3, 9), slice(20), slice(20), slice(40), slice(7)]
    forms = [replace(stack, trees=stack.trees[part]) for part in parts]
    census, hits = take_census(features, forms, X, y), []
    for form in forms:
        scores, tally = Model(features, form).run(X, "cpu", 1), census.tally(form)
        choices, leads = scores.argmax(axis=0), np.diff(np.sort(scores, axis=0), axis=0)[-1]
        np.testing.assert_array_equal(tally.chosen, np.bincount(choices))
        medians = [np.quantile(leads[choices == c], 0.5, method="higher") for c in range(3)]
        np.testing.assert_allclose(tally.margins[:, 2], medians, atol=1e-3)
        hits.append(choices == y)
    np.testing.assert_array_equal(census.coverage, cumulative_coverage(np.array(hits)))


def test_a_tally_is_found_by_the_trees_even_after_saving(deep, tmp_path):
    model, X, _ = deep
    model = with_trees(model, 6, 5)
    features, stack = model.model_.features, model.model_.form
    trees = Trees.join([stack.trees[:3], stack.trees[3:]])  # the same, with repeated programs
    model._census = census = take_census(features, [replace(stack, trees=trees)], X)
    model.save(tmp_path / "model.h5")
    loaded = load(tmp_path / "model.h5")
    assert loaded._census.tally(loaded.model_.form).n_rows == len(X)
    splits = trees.splits.copy()
    splits["threshold"][-1] += 1
    for other in [
        trees[:5],
        replace(trees, splits=splits),
        replace(trees, actions=-trees.actions),
        replace(trees, programs=Programs(trees.programs.code[:, ::-1])),
    ]:
        assert census.tally(replace(stack, trees=other)) is None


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
