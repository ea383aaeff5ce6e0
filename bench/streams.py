"""Test-then-train on electricity, in time order: `python -m bench.streams DATA`."""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from sbbgpu import SBBClassifier

DAY = 48  # rows
HEAD = 28 * DAY  # learned by all, and never tested
TUNED = 9000  # the rows on which the defaults of `partial_fit` were chosen


def test_then_train(X: np.ndarray, y: np.ndarray, size: int) -> tuple[np.ndarray, str]:
    """Each later row's prediction, made before its batch is learned, and a note on the cost."""
    model = SBBClassifier(n_jobs=1, random_state=0).partial_fit(X[:HEAD], y[:HEAD])
    predictions, sizes, started = [], [], time.process_time()
    for start in range(HEAD, len(y), size):
        batch = slice(start, start + size)
        predictions.append(model.predict(X[batch]))
        sizes.append(model.partial_fit(X[batch], y[batch]).n_instructions_)
    milliseconds = 1000 * (time.process_time() - started) / len(sizes)
    return np.concatenate(predictions), f"{np.median(sizes):.0f} | {milliseconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    table = pd.read_csv(parser.parse_args().data / "electricity" / "data.csv.gz")
    X, y = table.iloc[:, :-1].to_numpy(), table.iloc[:, -1].to_numpy()
    lagged, rows = np.column_stack([X, np.roll(y, 1)]), np.arange(HEAD, len(y))
    frozen = SBBClassifier(random_state=0).fit(X[:HEAD], y[:HEAD])
    methods = {
        "Frozen model": lambda: (frozen.predict(X[HEAD:]), f"{frozen.n_instructions_} | "),
        "partial_fit, each week": lambda: test_then_train(X, y, 7 * DAY),
        "partial_fit, each day": lambda: test_then_train(X, y, DAY),
        "The last label of the day before": lambda: (y[rows // DAY * DAY - 1], " | "),
        "The previous row's label": lambda: (y[rows - 1], " | "),
        "partial_fit, each day, with that label": lambda: test_then_train(lagged, y, DAY),
    }
    print(f"| Method | Accuracy | After row {TUNED:,} | Median instructions | ms a batch |")
    for name, method in methods.items():
        predictions, note = method()
        hits = predictions == y[HEAD:]
        print(f"| {name} | {hits.mean():.3f} | {hits[rows >= TUNED].mean():.3f} | {note} |")


if __name__ == "__main__":
    main()
