"""Generated data for the benchmarks of large fits."""

import numpy as np

BATCH = 250_000


def log_odds(X: np.ndarray) -> np.ndarray:
    """Twelve of the columns matter."""
    x = X.T
    return (
        2 * x[0] * x[1] + 2 * np.sin(2 * x[2]) + abs(x[3] + x[4]) - 1.1
        + np.where(x[5] > 0.5, x[6], -x[7]) + x[8:12].sum(axis=0) / 2
    )  # fmt: skip


def dense(n_rows: int, n_columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n_rows, n_columns), np.float32), np.empty(n_rows, np.int8)
    for start in range(0, n_rows, BATCH):
        odds = log_odds(X[start : start + BATCH])
        y[start : start + BATCH] = odds + rng.logistic(size=len(odds)) > 0
    return X, y


def classes(n_rows: int, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """28 columns. More than two classes are equal bands of the noisy log-odds."""
    X, y = dense(n_rows, 28, 0)
    if n_classes == 2:
        return X, y
    odds = log_odds(X) + np.random.default_rng(1).logistic(size=n_rows) / 4
    return X, np.digitize(odds, np.quantile(odds, np.arange(1, n_classes) / n_classes))
