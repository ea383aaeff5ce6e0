"""What evolution adds to deep levels: `python -m bench.ablation DATA_FOLDER`.

Only the deep stage runs. Its pool is renewed with plain columns, with programs that are bred alike
but chosen at random, or with evolved ones. In each case the pool drops what the trees do not use.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np

from bench.accuracy_report import print_table
from bench.large import judge, load_coded
from sbbgpu import SBBClassifier
from sbbgpu.boosting import deep_stage, planning, pool_search
from sbbgpu.estimators import stacks

SETS = ("letter", "poker_125k", "adult", "electricity", "fashion_mnist", "covertype_93k", "flights")


def at_random(seed: int) -> AbstractContextManager:
    rng = np.random.default_rng(seed)

    def choose(gains: np.ndarray, code: np.ndarray, bars: np.ndarray, count: int) -> np.ndarray:
        return rng.permutation(len(gains))[:count]

    return mock.patch.object(pool_search, "choose_cover", choose)


POOLS: dict[str, Callable[[int], AbstractContextManager]] = {
    "Plain columns": lambda _: mock.patch.object(
        deep_stage, "_SEARCH", deep_stage._SEARCH._replace(n_generations=0)
    ),
    "Random programs": at_random,
    "Evolved programs": nullcontext,
}


def deep_only(*arguments: Any) -> list:
    return [plan for plan in planning.plan_stages(*arguments) if plan.name in ("deep", "refit")]


def measure(split: tuple, pool: str, seed: int) -> list[float]:
    X, X_test, y, y_test = split
    with POOLS[pool](seed), mock.patch.object(stacks, "plan_stages", deep_only):
        model = SBBClassifier(random_state=seed, n_jobs=1).fit(X, y)
    return [*judge(model.predict_proba(X_test), y_test).values(), model.n_instructions_]


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--set", "names", multiple=True, default=SETS)
@click.option("--seeds", default=3, show_default=True)
def main(folder: Path, names: tuple[str, ...], seeds: int) -> None:
    """Print the test log loss, accuracy and instructions under each pool."""
    rows = []
    for name in names:
        split = load_coded(folder, name)
        means = [np.mean([measure(split, pool, s) for s in range(seeds)], 0) for pool in POOLS]
        rows.append([name, *("{:.4f}, {:.1%}, {:,.0f}".format(*mean) for mean in means)])
    print_table(["Set", *POOLS], rows)


if __name__ == "__main__":
    main()
