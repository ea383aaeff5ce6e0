"""Where default fits spend their time: `python -m bench.training DATA_FOLDER [--set NAME ...]`.

It gives the gain from a second core, and the time that a fit spends outside the device's calls.
"""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import click

from bench.accuracy_report import print_table
from bench.datasets import load_split
from bench.scale import dense
from sbbgpu import SBBClassifier
from sbbgpu.backends.cpu import Cpu
from sbbgpu.backends.placement import Placement
from sbbgpu.benchmark.timing import timed

SETS = ("adult", "covertype_93k", "census_kdd", "100000", "1000000")
DEVICE_BYTES = 80 << 30
DEVICE_CALLS = ("store", "sums", "take", "nonzero", "bin", "grow", "add_binned", "add_trees")
DEVICE_CALLS += ("threshold_gains",)
WAITING_CALLS = (
    "sums",
    "nonzero",
    "fetch",
    "grow",
    "threshold_gains",
)  # the host needs their results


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


def fit(X: Any, y: Any, n_jobs: int) -> SBBClassifier:
    return SBBClassifier(n_jobs=n_jobs, random_state=0).fit(X, y)


def host_time(X: Any, y: Any) -> list[str]:
    watch = Stopwatch()
    with mock.patch.object(Placement, "run", lambda _, attempt: attempt(watch, DEVICE_BYTES)):
        model, seconds = timed(lambda: fit(X, y, 1))
    n_rounds, host = len(model.history_), seconds - watch.seconds
    return [
        f"{n_rounds:,}",
        f"{sum(watch.calls[name] for name in WAITING_CALLS) / n_rounds:.0f}",
        f"{1e3 * watch.seconds / n_rounds:.0f}",
        f"{1e3 * host / n_rounds:.1f}",
        f"{host:.1f}",
    ]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--set", "names", multiple=True, default=SETS, help="A number generates that many rows."
)
def main(folder: Path, names: tuple[str, ...]) -> None:
    """Time default fits."""
    SBBClassifier(effort=0.01).fit(*dense(60_000, 28, 0))  # loads the compiled code
    rows = []
    for name in names:
        X, y = dense(int(name), 28, 0) if name.isdigit() else load_split(folder, name)[::2]
        single, double = (timed(partial(fit, X, y, n))[1] for n in (1, 2))
        title = "generated" if name.isdigit() else name
        rows.append([title, f"{len(X):,}", f"{single / double:.2f}x", *host_time(X, y)])
    titles = [
        "Two cores against one",
        "Rounds",
        "Waits",
        "Kernels, ms",
        "Host, ms",
        "Host in all, s",
    ]
    print_table(["Set", "Rows", *titles], rows)


if __name__ == "__main__":
    main()
