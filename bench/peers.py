"""The learners of the accuracy benchmark: how to make each, and how to count its size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import lightgbm
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sbbgpu import SBBClassifier, SBBRegressor


class Learner(NamedTuple):
    classifier: Callable[..., Any]
    regressor: Callable[..., Any] | None
    size: Callable[[Any], int]
    is_random: bool = False  # whether more seeds tell more


def _as_categories(X: Any) -> Any:
    if not isinstance(X, pd.DataFrame):
        return X
    frame = X.set_axis(range(X.shape[1]), axis=1)  # LightGBM refuses some names
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def _boosted(estimator: type) -> Callable[..., Any]:
    return lambda **options: make_pipeline(
        FunctionTransformer(_as_categories), estimator(verbose=-1, **options)
    )


def _encoded(estimator: Any) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    texts = OneHotEncoder(handle_unknown="ignore")
    columns = [
        ("numbers", numbers, make_column_selector(dtype_include="number")),
        ("texts", texts, make_column_selector(dtype_exclude="number")),
    ]
    return make_pipeline(ColumnTransformer(columns), estimator)


def _tree(n_leaves: int) -> Learner:
    return Learner(
        lambda **options: _encoded(DecisionTreeClassifier(max_leaf_nodes=n_leaves, **options)),
        lambda **options: _encoded(DecisionTreeRegressor(max_leaf_nodes=n_leaves, **options)),
        lambda model: model[-1].tree_.node_count,
    )


def _ours(regresses: bool = True, **fixed: Any) -> Learner:
    return Learner(
        lambda **options: SBBClassifier(**fixed, **options),
        (lambda **options: SBBRegressor(**fixed, **options)) if regresses else None,
        lambda model: model.n_instructions_,
        is_random=True,
    )


def _count_nodes(model: Any) -> int:
    return sum(2 * tree["num_leaves"] - 1 for tree in model[-1].booster_.dump_model()["tree_info"])


LEARNERS = {
    "sbbgpu": _ours(),
    "sbbgpu 128": _ours(max_instructions=128),
    "thesis": _ours(regresses=False, preset="thesis"),
    "LightGBM": Learner(
        _boosted(lightgbm.LGBMClassifier), _boosted(lightgbm.LGBMRegressor), _count_nodes
    ),
    "tree 16": _tree(16),
    "tree 64": _tree(64),
    "linear": Learner(
        lambda **options: _encoded(LogisticRegression(max_iter=1000, **options)),
        lambda **options: _encoded(LinearRegression()),
        lambda model: model[-1].coef_.size + model[-1].intercept_.size,
    ),
}
