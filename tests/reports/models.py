"""Fitted models to read, each made once."""

from functools import cache

import numpy as np
import pandas as pd

from sbbgpu import train_policy
from tests.problems import quick

NAMES = ["<script>alert(1)</script>", "*/ `x` - 1", "$x$", "max", "年齢", "time"]
CLASSES = ["</svg><script>alert(2)</script>", r"$\frac$", "_*/ & 50%"]
KINDS = ("auto", "single", "large", "thesis", "regression")


def table(n_rows=600, seed=0):
    """Awkward names, on categories, gaps, heavy tails, whole numbers and a distant origin."""
    rng = np.random.default_rng(seed)
    shops = np.array([f"<b>{i}'s, + $" for i in range(12)] + [None])
    shop = rng.integers(13, size=n_rows)
    columns = [
        shops[shop],
        np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(70, 9, n_rows).round(1)),
        rng.lognormal(3, 1.5, n_rows).round(2),
        rng.choice(["a", "b", "c"], n_rows),
        rng.integers(18, 30, n_rows),
        1.7e9 + rng.integers(10**5, size=n_rows),
    ]
    X = pd.DataFrame(dict(zip(NAMES, columns, strict=True)))
    signal = shop % 3 + np.isnan(columns[1]) + np.log(columns[2]) / 2 + (columns[4] > 23) * 2
    return X, signal + (columns[5] - 1.7e9) / 5e4 + (columns[3] == "a")


@cache
def fitted(kind):
    """A model, its rows and its targets."""
    if kind == "policy":
        sizes = {"n_generations": 6, "n_teams": 12, "n_points": 16}
        policy = train_policy("truck", levels=2, random_state=0, **sizes)
        states = np.random.default_rng(0).uniform([0, -50, -1, -1], [100, 50, 1, 1], (300, 4))
        return policy, pd.DataFrame(states, columns=policy.columns_.names), None
    X, signal = table()
    if kind == "regression":
        y = pd.Series(5000 + 300 * signal, name="$price$")
        return quick(kind, max_instructions=80).fit(X, y), X, y
    y = np.array(CLASSES)[np.digitize(signal, [4.5, 6])]
    if kind == "thesis":
        return quick(kind, levels=2).fit(X, y), X, y
    options = {"auto": {"max_instructions": 60}, "single": {"levels": 1, "max_instructions": 50}}
    return quick("auto", **options.get(kind, {"effort": 0.3})).fit(X, y), X, y
