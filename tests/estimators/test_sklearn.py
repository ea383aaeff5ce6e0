"""The estimators among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks, get_tags

from tests.problems import assert_same_model, messy_problem, problem, quick

_FAILED_BY_FORESTS_TOO = {
    "check_sample_weight_equivalence_on_dense_data": "rows are sampled",
    "check_sample_weight_equivalence_on_sparse_data": "rows are sampled",
}
_WAIVED = {
    "auto": _FAILED_BY_FORESTS_TOO,
    "thesis": _FAILED_BY_FORESTS_TOO | {"check_class_weight_classifiers": "classes weigh the same"},
}


@estimator_checks.parametrize_with_checks(
    [quick("auto", effort=0.02), quick("regression", effort=0.02), quick("thesis")],
    expected_failed_checks=lambda estimator: _WAIVED[estimator.preset],
)
def test_common_checks(estimator, check):
    check(estimator)


def test_no_check_is_waived_for_a_poor_score(kind):
    tags = get_tags(quick(kind))
    assert not (tags.classifier_tags or tags.regressor_tags).poor_score


def test_column_names(kind):
    model = quick(kind)
    estimator_checks.check_dataframe_column_names_consistency(type(model).__name__, model)


def test_grid_search_over_a_pipeline(kind):
    pipeline = make_pipeline(StandardScaler(), quick(kind))
    cap = f"{pipeline.steps[-1][0]}__max_instructions"
    search = GridSearchCV(pipeline, {cap: [2 if kind != "thesis" else 4, None]}, cv=2)
    search.fit(*problem(kind, 400))
    assert search.best_params_ == {cap: None}
    assert search.score(*problem(kind, seed=1)) > 0.75


@pytest.mark.parametrize("warm_start", [False, True])
def test_a_pickle_holds_the_model_but_not_the_data(kind, warm_start):
    X, y = problem(kind, 20)
    model = quick(kind, warm_start=warm_start).fit(X, y)
    pickled = pickle.dumps(model)
    assert_same_model(pickle.loads(pickled), model, X)
    assert X[:2].tobytes() not in pickled and X[:2].astype("f4").tobytes() not in pickled


def test_a_second_fit_forgets_the_first(kind):
    X, y = problem(kind)
    model = quick(kind).fit(*messy_problem(kind)).fit(X, y)
    fresh = clone(model).fit(X, y)
    assert_same_model(model, fresh, X)
    assert model.history_ == fresh.history_
    assert not hasattr(model, "feature_names_in_")


def test_the_seed_may_be_a_random_state(kind):
    X, y = problem(kind)
    first, second = (quick(kind, random_state=s).fit(X, y) for s in (np.random.RandomState(5), 5))
    assert_same_model(first, second, X)
    assert first.explain() != quick(kind, random_state=6).fit(X, y).explain()
