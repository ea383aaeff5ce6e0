"""The speed of default fits: `python -m bench.training DATA_FOLDER [--set NAME ...]`.

The first table has whole fits beside LightGBM's, and the shortest `time_limit` that comes within a
point of our final accuracy. The second has the time that a fit spends outside the device's calls.
"""

import itertools
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import click
from sklearn.metrics import balanced_accuracy_score

from bench.datasets import load_split
from bench.peers import LEARNERS
from bench.scale import dense
from sbbgpu import SBBClassifier
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.placement import Placement
from sbbgpu.benchmark.timing import timed

SETS = ("satimage", "adult", "covertype_93k", "census_kdd", "kdd99_10pct", "100000", "1000000")
OPTIONS = {"class_weight": "balanced", "random_state": 0}
DEVICE_BYTES = 80 << 30
DEVICE_CALLS = ("store", "sums", "take", "nonzero")
WAITING_CALLS = ("sums", "nonzero", "fetch")  # the host needs their results before it goes on


class Stopwatch:
    """One CPU thread that the learner takes for another device. It times and counts the calls."""

    def __init__(self) -> None:
        self.cpu, self.seconds, self.calls = Cpu(1), 0.0, Counter[str]()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.cpu, name)

        def call(*arguments: Any) -> Any:
            result, seconds = timed(lambda: found(*arguments))
            self.seconds += seconds * (name in DEVICE_CALLS)
            self.calls[name] += 1
            return result

        return call if callable(found) else found


def split_of(folder: Path, name: str) -> tuple:
    if not name.isdigit():
        return load_split(folder, name)
    (X, y), (X_test, y_test) = dense(int(name), 28, 0), dense(100_000, 28, 10**6)
    return X, X_test, y, y_test


def race(split: tuple) -> list[str]:
    X, X_test, y, y_test = split

    def fit(make: Callable[..., Any], **options: Any) -> tuple[float, float]:
        model, seconds = timed(lambda: make(**OPTIONS, **options).fit(X, y))
        return seconds, balanced_accuracy_score(y_test, model.predict(X_test))

    peer, peer_score = min(fit(LEARNERS["LightGBM"].classifier, n_jobs=2) for _ in range(2))
    fits = [fit(SBBClassifier, n_jobs=n) for n in (1, 2, 1, 2)]
    (single, _), (double, final) = min(fits[::2]), min(fits[1::2])
    for step in itertools.count():
        early, score = fit(SBBClassifier, n_jobs=2, time_limit=0.1 * 2 ** (step / 2))
        if score >= final - 0.01:
            break
    return [
        f"{peer:.2f} ({peer_score:.3f})",
        f"{double:.1f} ({final:.3f})",
        f"{single / double:.2f}x",
        f"{early:.2f} ({early / peer:.1f}x)",
    ]


def host_time(split: tuple) -> list[str]:
    (X, _, y, _), watch = split, Stopwatch()
    with mock.patch.object(Placement, "run", lambda _, attempt, n: attempt(watch, DEVICE_BYTES)):
        model, seconds = timed(lambda: SBBClassifier(n_jobs=1, **OPTIONS).fit(X, y))
    n_rounds, host = len(model.history_), seconds - watch.seconds
    return [
        f"{n_rounds:,}",
        f"{sum(watch.calls[name] for name in WAITING_CALLS) / n_rounds:.0f}",
        f"{1e3 * watch.seconds / n_rounds:.0f}",
        f"{1e3 * host / n_rounds:.1f}",
        f"{host:.1f}",
    ]


TABLES = {
    "race": (race, ["LightGBM, s", "Whole fit, s", "Two cores against one", "Within a point, s"]),
    "host": (host_time, ["Rounds", "Waits", "Kernels, ms", "Host, ms", "Host in all, s"]),
}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--set", "names", multiple=True, default=SETS, help="A number generates that many rows."
)
@click.option("--table", "tables", multiple=True, default=tuple(TABLES), type=click.Choice(TABLES))
def main(folder: Path, names: tuple[str, ...], tables: tuple[str, ...]) -> None:
    """Time default fits."""
    warnings.filterwarnings("ignore", module="sklearn")  # classes absent from the test rows
    SBBClassifier(effort=0.01).fit(*dense(60_000, 28, 0))  # loads the compiled code
    for measure, titles in map(TABLES.__getitem__, tables):
        print(f"\n| Set | Rows | {' | '.join(titles)} |\n{'|---' * (2 + len(titles))}|")
        for name in names:
            split = split_of(folder, name)
            cells = ["generated" if name.isdigit() else name, f"{len(split[0]):,}", *measure(split)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
