"""Small seeded learning problems, and estimators that train on them quickly."""

import numpy as np
import pandas as pd

from sbbgpu import SBBClassifier, SBBRegressor

KINDS = ("auto", "thesis", "regression")


def quick(kind, **parameters):
    parameters = {"random_state": 0} | parameters
    if kind == "thesis":
        return SBBClassifier(preset="thesis", **{"n_generations": 100} | parameters)
    estimator = SBBRegressor if kind == "regression" else SBBClassifier
    return estimator(**{"effort": 0.05} | parameters)


def problem(kind, n_rows=200, seed=0):
    """Five columns, of which the first two decide one of three classes, or a real value."""
    X = np.random.default_rng(seed).normal(size=(n_rows, 5))
    if kind == "regression":
        return X, 100 + 10 * (2 * abs(X[:, 0]) + X[:, 1])
    return X, np.where(X[:, 0] > 0.4, 2, X[:, 1] > 0)


def checkerboard(n_rows, n_squares, seed=0):
    """Two classes on a board that is turned against the first two of three columns."""
    X = np.random.default_rng(seed).random((n_rows, 3))
    squares = np.floor(n_squares / 2 * np.stack([X[:, 0] + X[:, 1], X[:, 0] - X[:, 1]]))
    return X, squares.sum(axis=0).astype(int) % 2


def messy_problem(kind, n_rows=300, seed=0):
    """A frame whose target depends on a text column and on where a number is missing."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "colour": rng.choice(np.array(["red", "grün", "blue", None]), n_rows),
            "net weight": np.where(rng.random(n_rows) < 0.3, np.nan, rng.normal(size=n_rows)),
            "age": rng.integers(90, size=n_rows),
        }
    )
    y = ((X["colour"] == "red") | X["net weight"].isna()).rename("verdict")
    return X, y * 7.5 if kind == "regression" else y.map({True: "keep", False: "drop"})


def outputs(model, X):
    """The finest-grained prediction that the model offers."""
    return getattr(model, "predict_proba", model.predict)(X)


def assert_same_model(actual, expected, X):
    assert actual.explain() == expected.explain()
    np.testing.assert_array_equal(outputs(actual, X), outputs(expected, X), strict=True)
