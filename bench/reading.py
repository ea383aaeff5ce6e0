"""How fast models are explained, and how well the printed text predicts the test rows.

python -m bench.reading DATA
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.datasets import REGRESSION, load_split
from sbbgpu import SBBClassifier, SBBRegressor
from tests.reports import by_hand

CASES: list[tuple[str, dict[str, Any]]] = [
    ("adult", {"levels": 1, "max_instructions": 40, "effort": 0.1}),
    ("pendigits", {"effort": 0.1}),
    ("california_housing", {"effort": 0.1}),
    ("shuttle", {"preset": "thesis", "n_generations": 400}),
    ("thyroid", {"preset": "thesis", "n_generations": 300, "levels": 2}),
]


def seconds(function: Callable[..., object], *arguments: Any) -> str:
    """The CPU time of a second call, when everything is loaded."""
    function(*arguments)
    started = time.process_time()
    function(*arguments)
    return f"{time.process_time() - started:.3f}"


def agreement(model: Any, X: Any) -> float:
    """The share of rows with the same class, or within 1% of the predictions' spread."""
    text, expected = by_hand.whole(model), model.predict(X)
    if model.preset == "thesis":
        return np.mean(by_hand.choices(text, X) == [f"class {c!r}" for c in expected.tolist()])
    scores = np.array(list(by_hand.scores(text, X).values()))
    if isinstance(model, SBBRegressor):
        return np.mean(abs(scores[0] - expected) < 0.01 * expected.std())
    return np.mean(model.classes_[scores.argmax(axis=0)] == expected)


def main(folder: Path, page: Path) -> None:
    print("| Set | Instructions | Text agrees | `explain` | `to_sympy`, to 50,000 | `report` |")
    print("|---" * 6 + "|")
    for name, parameters in CASES:
        X, X_test, y, y_test = load_split(folder, name)
        estimator = SBBRegressor if name in REGRESSION else SBBClassifier
        model = estimator(random_state=0, n_jobs=1, **parameters).fit(X[:8000], y[:8000])
        small = model if model.preset == "thesis" else model.select(50_000)
        times = [seconds(model.explain), seconds(small.to_sympy)]
        times.append(seconds(model.report, page, X_test, y_test))
        cells = (name, f"{model.n_instructions_:,}", f"{agreement(model, X_test):.2%}", *times)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch) / "report.html")
