"""Prediction on one core, beside LightGBM: `python -m bench.prediction DATA [SET ...]`."""

import argparse
import time
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier

from bench.datasets import load_split
from sbbgpu import SBBClassifier

SETS = ("phoneme", "spambase", "pendigits", "madelon")
BATCH = 20_000


def seconds(predict: Callable[[np.ndarray], object], X: np.ndarray) -> float:
    """The least CPU time of a call."""
    number = 200 if len(X) == 1 else 1
    return min(timeit.repeat(lambda: predict(X), timer=time.process_time, number=number)) / number


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS, help="sets of numbers only")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    print("| Set | Instructions | Rows | sbbgpu, us a row | LGBMClassifier | Its Booster |")
    for name in arguments.sets:
        X, X_test, y, _ = load_split(arguments.data, name)
        X, X_test = X.to_numpy(float), X_test.to_numpy(float)
        ours = SBBClassifier(n_jobs=1, random_state=0).fit(X, y)
        peer = LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y)
        calls = [
            ours.predict_proba,
            peer.predict_proba,
            lambda X, booster=peer.booster_: booster.predict(X, num_threads=1),
        ]
        for n_rows in (1, BATCH):
            rows = X_test[np.random.default_rng(0).integers(len(X_test), size=n_rows)]
            cells = " | ".join(f"{1e6 * seconds(call, rows) / n_rows:.3g}" for call in calls)
            print(f"| {name} | {ours.n_instructions_:,} | {n_rows:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
