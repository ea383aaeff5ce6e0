"""Tables from the results of the large-data benchmark: `python -m bench.large_report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

from bench.accuracy_report import print_table
from bench.datasets import LARGE, TUNING
from bench.large import RESULTS, best_peers

# Their losses are near 0 or follow a few rare classes, so a ratio would swamp the mean.
UNAVERAGED = ("poker_125k", "poker_1m", "kdd99_10pct", "shuttle")


def shown(form: str, *values: float) -> str:
    return "" if np.isnan(values).any() else form.format(*values)


@click.command()
@click.option("--results", type=click.Path(exists=True, path_type=Path), default=RESULTS)
def main(results: Path) -> None:
    """Print the tables as Markdown. Figures are means over the seeds."""
    runs = pd.read_csv(results)

    def means(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.drop(columns="learner").groupby("set").mean().reindex(LARGE)

    def table(titles: list[str], cells: Callable[[str], list[str]], names: Any = LARGE) -> None:
        print_table(["Set", *titles], [[n + "*" * (n in TUNING), *cells(n)] for n in names])

    learners = {name: means(rows) for name, rows in runs.groupby("learner")}
    ours, peer = learners["sbbgpu"], means(best_peers(runs))
    everyone = {"sbbgpu": ours, "LightGBM": peer}
    everyone |= {name: learners[name] for name in ("XGBoost", "CatBoost") if name in learners}
    n_reached = runs.groupby("set")["size_at_peer"].count()
    ours.loc[n_reached.reindex(LARGE) < 2, ["size_at_peer", "seconds_to_peer"]] = np.nan
    ratios = pd.DataFrame({
        "Log loss": ours["loss"] / peer["loss"],
        "Time to its loss": ours["seconds_to_peer"] / peer["seconds"],
        "Whole fit": ours["seconds"] / peer["seconds"],
        "Size at its loss": ours["size_at_peer"] / peer["size"],
        "Whole size": ours["size"] / peer["size"],
        "Batch": ours["batch_us"] / peer["batch_us"],
        "One row": ours["row_us"] / peer["row_us"],
    }).dropna(subset="Log loss")  # fmt: skip

    def quality(name: str) -> list[str]:
        figures = (each.loc[name, ["loss", "accuracy", "seconds"]] for each in everyone.values())
        return [
            f"{ours['rows'][name]:,.0f}",
            *(shown("{:.4f}, {:.2%}, {:.1f} s", *f) for f in figures),
        ]

    def sizes(name: str) -> list[str]:
        pairs = [(ours[column][name], peer[column][name]) for column in ("size", "batch_us")]
        kilobytes = [each["bytes"][name] / 1000 for each in (ours, peer)]
        cells = zip(("{:,.0f}", "{:.2f}", "{:,.0f}"), [*pairs, kilobytes], strict=True)
        return [" / ".join(filter(None, (shown(form, x) for x in pair))) for form, pair in cells]

    table(["Rows", *everyone], quality)
    table(
        list(ratios),
        lambda name: [shown("{:.3g}", x) or "never" for x in ratios.loc[name]],
        ratios.index,
    )
    table(["Size", "Batch, µs a row", "File, kB"], sizes)
    losses = np.log(ratios["Log loss"].drop(list(UNAVERAGED), errors="ignore"))
    print(f"Log loss, geometric mean without {', '.join(UNAVERAGED)}: {np.exp(losses.mean()):.3f}")
    print("Medians:", ratios.fillna(np.inf).median().round(3).to_dict())


if __name__ == "__main__":
    main()
