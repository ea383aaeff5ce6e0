"""Boosted trees as a careful user runs them: stopped early on a tenth of the training rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sbbgpu.benchmark.timing import timed

MAX_ROUNDS, PATIENCE, RATE = 2000, 50, 0.1
MAX_STEP = 5.0  # of a leaf; without a limit, LightGBM diverges on sets with rare classes


class Fitted(NamedTuple):
    seconds: float
    size: int  # nodes and leaves; a leaf counts once for each number that it holds
    validation_loss: float
    probabilities: Callable[[Any], np.ndarray]
    model: Any


def with_categories(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """Text columns become categories, with the first frame's codes."""
    texts = frames[0].select_dtypes(exclude="number")
    types = {name: pd.CategoricalDtype(texts[name].fillna("?").unique()) for name in texts}
    known = [
        frame.assign(
            **{n: frame[n].where(frame[n].isin(t.categories), "?") for n, t in types.items()}
        )
        for frame in frames
    ]
    types = {n: pd.CategoricalDtype(t.categories.union(["?"])) for n, t in types.items()}
    return [frame.astype(types) for frame in known]


def hold_out(X: pd.DataFrame, labels: np.ndarray, seed: int) -> tuple:
    """Training and held-out rows. The first row of each class always trains."""
    is_held = np.random.default_rng(seed).random(len(X)) < 0.1
    is_held[np.unique(labels, return_index=True)[1]] = False
    return X[~is_held], labels[~is_held], X[is_held], labels[is_held]


def fit_lightgbm(parts: tuple, seed: int, n_leaves: int) -> Fitted:
    import lightgbm

    X, y, *held = parts
    model = lightgbm.LGBMClassifier(
        n_estimators=MAX_ROUNDS, learning_rate=RATE, num_leaves=n_leaves, random_state=seed,
        early_stopping_round=PATIENCE, max_delta_step=MAX_STEP, verbose=-1,
    )  # fmt: skip
    seconds = timed(lambda: model.fit(X, y, eval_X=held[0], eval_y=held[1]))[1]
    booster = model.booster_
    lines = booster.model_to_string().splitlines()
    size = sum(2 * int(x.split("=")[1]) - 1 for x in lines if x.startswith("num_leaves="))
    (loss,) = booster.best_score["valid_0"].values()
    return Fitted(seconds, size, loss, model.predict_proba, booster)


def fit_xgboost(parts: tuple, seed: int) -> Fitted:
    import xgboost

    X, y, *held = parts
    model = xgboost.XGBClassifier(
        n_estimators=MAX_ROUNDS, learning_rate=RATE, max_depth=8, random_state=seed,
        early_stopping_rounds=PATIENCE, enable_categorical=True,
    )  # fmt: skip
    seconds = timed(lambda: model.fit(X, y, eval_set=[tuple(held)], verbose=False))[1]
    size = sum(
        tree.count("\n") for tree in model.get_booster()[: model.best_iteration + 1].get_dump()
    )
    return Fitted(seconds, size, model.best_score, model.predict_proba, model)


def fit_catboost(parts: tuple, seed: int) -> Fitted:
    import catboost

    X, y, *held = parts
    model = catboost.CatBoostClassifier(
        iterations=MAX_ROUNDS, learning_rate=RATE, random_seed=seed, verbose=False,
        early_stopping_rounds=PATIENCE, cat_features=list(X.select_dtypes("category")),
        allow_writing_files=False,
    )  # fmt: skip
    seconds = timed(lambda: model.fit(X, y, eval_set=tuple(held)))[1]
    size = len(model.get_leaf_values()) + int(np.log2(model.get_tree_leaf_counts()).sum())
    (loss,) = model.get_best_score()["validation"].values()
    return Fitted(seconds, size, loss, model.predict_proba, model)


PEERS: dict[str, Callable[[tuple, int], Fitted]] = {
    "LightGBM 31": lambda parts, seed: fit_lightgbm(parts, seed, 31),
    "LightGBM 127": lambda parts, seed: fit_lightgbm(parts, seed, 127),
    "XGBoost": fit_xgboost,
    "CatBoost": fit_catboost,
}
