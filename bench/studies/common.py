"""What the studies share: their options, their runs, the Mann-Whitney table and the plot."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import mannwhitneyu

Row = dict[str, Any]  # a result: its `case`, its `method` and its measures


def study(seeds: int, generations: int) -> Callable[[Callable[..., None]], click.Command]:
    """Make a study's command, with its default budget."""

    def decorate(function: Callable[..., None]) -> click.Command:
        for name, kind, default in [
            ("--out", click.Path(file_okay=False, path_type=Path), "bench/results/studies"),
            ("--jobs", click.IntRange(1), 1),
            ("--generations", click.IntRange(1), generations),
            ("--seeds", click.IntRange(2), seeds),
        ]:
            function = click.option(name, type=kind, default=default, show_default=True)(function)
        return click.command()(function)

    return decorate


def collect(
    run: Callable[[Any, int], list[Row]], cases: Iterable[Any], seeds: int, jobs: int, path: Path
) -> pd.DataFrame:
    """Call `run(case, seed)` for every pair, and save the rows as CSV."""

    def timed(case: Any, seed: int) -> list[Row]:
        start = time.process_time()
        rows = run(case, seed)
        click.echo(f"{case}, seed {seed}: {time.process_time() - start:.1f} s", err=True)
        return [row | {"seed": seed} for row in rows]

    path.parent.mkdir(parents=True, exist_ok=True)
    pairs = itertools.product(cases, range(seeds))
    rows = Parallel(jobs)(delayed(timed)(*pair) for pair in pairs)
    results = pd.DataFrame(itertools.chain.from_iterable(rows))
    results.drop(columns="curves", errors="ignore").to_csv(path, index=False, float_format="%.6g")
    return results


def print_table(results: pd.DataFrame, measures: Sequence[str], reference: str) -> None:
    """Medians, each with the two-tailed Mann-Whitney p against its case's `reference` method."""
    print("| Case | Method | " + " | ".join(measures) + " |\n" + "|---" * (len(measures) + 2) + "|")
    for (case, method), group in results.groupby(["case", "method"], sort=False):
        base, cells = results[(results.case == case) & (results.method == reference)], []
        for measure in measures:
            median = group[measure].median()
            cells.append(f"{median:,.0f}" if median >= 100 else f"{median:.3g}")
            if method != reference:
                cells[-1] += f" (p = {mannwhitneyu(group[measure], base[measure]).pvalue:.2g})"
        print(f"| {case} | {method} | {' | '.join(cells)} |")


def plot_boxes(results: pd.DataFrame, measures: Sequence[str], path: Path) -> None:
    """A panel per case and measure, with a box per method."""
    cases = list(results.groupby("case", sort=False))
    width = max(1.7, 0.7 * results.method.nunique())
    shape = (len(measures), len(cases)) if len(cases) > 1 else (1, len(measures))
    figure = Figure((0.4 + width * shape[1], 0.3 + 2.1 * shape[0]), layout="constrained")
    panels = zip(
        figure.subplots(*shape, squeeze=False).flat, itertools.product(measures, cases), strict=True
    )
    for axes, (measure, (case, rows)) in panels:
        groups = {name: group[measure] for name, group in rows.groupby("method", sort=False)}
        axes.boxplot(list(groups.values()), tick_labels=list(groups), widths=0.6)
        axes.set_title(f"{case}\n{measure}", fontsize=9)
        axes.tick_params(labelsize=8)
        if measure == "size":
            axes.set_yscale("log")
            axes.minorticks_off()
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=80)
    Image.open(path).convert("RGB").quantize(32).save(path, optimize=True)  # a third of the size
