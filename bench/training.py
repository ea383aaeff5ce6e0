"""Where default fits spend their time: `python -m bench.training DATA_FOLDER [--set NAME ...]`.

It gives the gain from a second core, and what a fit would ask of a GPU's host.
"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from bench.accuracy_report import print_table
from bench.datasets import load_split
from bench.generated import classes, dense
from sbbgpu import SBBClassifier
from sbbgpu.benchmark.host import measure_host
from sbbgpu.benchmark.timing import timed

SETS = ("10000x2", "adult", "covertype_93k", "100000x2", "1000000x2", "1000000x9")


def fit(X: Any, y: Any, n_jobs: int) -> SBBClassifier:
    return SBBClassifier(device="cpu", n_jobs=n_jobs, random_state=0).fit(X, y)


def load(folder: Path, name: str) -> tuple:
    if not name[0].isdigit():
        return load_split(folder, name)[::2]
    return classes(*map(int, name.split("x")))


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "names", multiple=True, default=SETS, help="ROWSxCLASSES generates a set.")
def main(folder: Path, names: tuple[str, ...]) -> None:
    """Time default fits."""
    fit(*dense(60_000, 28, 0), 2)  # these two load the compiled code
    measure_host(*dense(60_000, 28, 0), effort=0.01)
    rows = []
    for name in names:
        X, y = load(folder, name)
        both, host = timed(partial(fit, X, y, 2))[1], measure_host(X, y)
        alone = host.host_seconds / host.host_share
        rows.append([
            "generated" if name[0].isdigit() else name, f"{len(X):,}", str(len(set(y))),
            f"{alone:.1f}", f"{alone / both:.2f}x", f"{host.launches:,}", f"{host.waits:,}",
            f"{host.host_share:.0%}",
        ])  # fmt: skip
    titles = ["One thread, s", "Two threads", "Launches", "Waits", "Host's share"]
    print_table(["Set", "Rows", "Classes", *titles], rows)


if __name__ == "__main__":
    main()
