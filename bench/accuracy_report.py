"""Tables and a plot from the accuracy benchmark's results: `python -m bench.accuracy_report`."""

from pathlib import Path

import click
import matplotlib.pyplot as plt
import pandas as pd

from bench.accuracy import RESULTS
from bench.datasets import CLASSIFICATION, REGRESSION, TUNING

WIDE = ["basehock", "arcene", "madelon"]
PLOT = Path(__file__).parent.parent / "docs" / "accuracy.png"
LABELS = {
    "sbbgpu": "sbbgpu, default",
    "sbbgpu 128": "sbbgpu, max_instructions=128",
    "thesis": "sbbgpu, thesis preset",
    "linear": "logistic regression",
    "tree 16": "tree, 16 leaves",
    "tree 64": "tree, 64 leaves",
}


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(cells) + " |")
    print()


def print_targets(means: pd.DataFrame, losses: pd.DataFrame) -> None:
    def figures(names: list[str]) -> list[str]:
        part = means.loc[[name for name in names if name in CLASSIFICATION]]
        score, size = 100 * part["score"].mean(), part["size"]
        r2 = means.loc[[name for name in names if name in REGRESSION], "score"].mean()
        loss = losses.loc[part.index]
        return [
            f"{score['sbbgpu']:.1f} against {score['LightGBM']:.1f}",
            f"{(size['LightGBM'] / size['sbbgpu']).median():.1f}x",
            f"{score['sbbgpu 128']:.1f} against {score['tree 64']:.1f}",
            f"{r2['sbbgpu']:.3f} against {r2['LightGBM']:.3f}",
            f"{(loss['sbbgpu'] / loss['LightGBM']).median():.2f}",
        ]

    titles = [
        "Mean balanced accuracy, against LightGBM",
        "LightGBM's nodes per instruction, median",
        "`max_instructions=128`, against a 64-leaf tree",
        "Mean R², against LightGBM",
        "Log loss over LightGBM's, median",
    ]
    rows = [list(row) for row in zip(titles, figures(list(means.index)), strict=True)]
    print_table(["Measure", "Result"], rows)


def print_sets(means: pd.DataFrame, losses: pd.DataFrame) -> None:
    learners = ["sbbgpu", "LightGBM", "sbbgpu 128", "tree 64", "linear", "thesis"]
    rows = []
    for name, row in means.iterrows():
        scores = [
            f"{row['score', learner]:.3f} ({row['size', learner]:,.0f})".replace("nan (nan)", "")
            for learner in learners
        ]
        loss = " / ".join(
            f"{losses.loc[name, x]:.3f}" for x in learners[:2] if name in losses.index
        )
        seconds = " / ".join(f"{row['seconds', learner]:.1f}" for learner in learners[:2])
        title = f"{name}{'*' * (name in TUNING)}"
        rows.append([title, f"{row['rows', 'sbbgpu']:,.0f}", *scores, loss, seconds])
    print_table(["Set", "Rows", *learners, "Log loss", "Fit, s"], rows)
    columns = means.loc[WIDE, "columns"]
    print_table(
        ["Columns used", *learners[:2]],
        [[name, *(f"{columns.loc[name, x]:.0f}" for x in learners[:2])] for name in WIDE],
    )


def draw(means: pd.DataFrame, path: Path) -> None:
    part = means.loc[list(CLASSIFICATION)]
    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for learner in part["score"]:
        low, size, high = part["size", learner].quantile([0.25, 0.5, 0.75])
        score = 100 * part["score", learner].mean()
        colour = "tab:blue" if LABELS.get(learner, "").startswith("sbbgpu") else "dimgray"
        axes.errorbar(
            size, score, xerr=[[size - low], [high - size]], fmt="o", color=colour, lw=0.8
        )
        shift = (0, -14 if learner == "linear" else 7)
        axes.annotate(
            LABELS.get(learner, learner), (size, score), shift, textcoords="offset points",
            ha="center", color=colour,
        )  # fmt: skip
    axes.set(xscale="log", xlabel="Instructions, nodes or coefficients (median and quartiles)")
    axes.set(ylabel=f"Mean balanced accuracy over {len(part)} sets, %")
    axes.margins(0.12)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


@click.command()
@click.option("--results", type=click.Path(exists=True, path_type=Path), default=RESULTS)
@click.option("--plot", type=click.Path(path_type=Path), default=PLOT)
def main(results: Path, plot: Path) -> None:
    """Print the tables as Markdown, and draw the plot."""
    runs = pd.read_csv(results)
    weighted, plain = runs[runs["weighted"]], runs[~runs["weighted"]]
    values = ["rows", "score", "size", "seconds", "columns"]
    means = weighted.pivot_table(values, "set", "learner").reindex(CLASSIFICATION + REGRESSION)
    losses = plain.pivot_table("log_loss", "set", "learner")
    print_targets(means, losses)
    print_sets(means, losses)
    draw(means, plot)


if __name__ == "__main__":
    main()
