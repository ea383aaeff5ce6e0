"""The report's plots. Each draws on matplotlib axes, or raises `Unavailable`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from sbbgpu.models.census import Tally, spread_rows
from sbbgpu.reports import tree
from sbbgpu.reports.reading import Reading
from sbbgpu.reports.style import BLUE, GREY, ORANGE, Unavailable, colour, plain

_MAX_BARS, _MAX_COLUMNS, _MAX_CLASSES, _MAX_POINTS = 30, 15, 30, 2000


def learning(ax: Axes, reading: Reading) -> None:
    history = pd.DataFrame(list(reading.subject.history))
    if "score" not in history:
        raise Unavailable("this model has no history")
    has_stages = "stage" in history
    for name, part in history.groupby("stage" if has_stages else "level", sort=False):
        part = part.iloc[spread_rows(len(part), _MAX_POINTS)]
        label = plain(f"{name} stage" if has_stages else f"level {name}")
        marker = "." if len(part) == 1 else ""
        ax.plot(part.index + 1, part["score"], label=label, marker=marker, lw=1.2)
    ylabel = score_name(reading) if has_stages else "best host's mean outcome"
    ax.set(xlabel="round" if has_stages else "generation", ylabel=ylabel, title="Learning curve")
    ax.legend(edgecolor="none", framealpha=0.6)


def front(ax: Axes, reading: Reading) -> None:
    points = reading.subject.front
    if not points:
        raise Unavailable("only the default preset keeps a front of sizes")
    kinds = {
        "several levels": (BLUE, "o", [p for p in points if p.stack.n_levels > 1]),
        "one level": (GREY, "s", [p for p in points if p.stack.n_levels <= 1]),
        "this model": (ORANGE, "*", [p for p in points if p.stack is reading.form]),
    }
    for label, (tint, marker, own) in kinds.items():
        if own:
            sizes, scores = [p.size for p in own], [p.score for p in own]
            size = 15 if marker == "*" else 4
            ax.plot(sizes, scores, marker=marker, ms=size, lw=1, color=tint, label=label)
    largest = max(p.size for p in points)
    if largest > 200:
        ax.set_xscale("symlog", linthresh=10, linscale=0.5)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.set(xlabel="instructions", ylabel=score_name(reading), title="Size against accuracy")
    ax.set_xlim(-1, (1.5 if largest > 200 else 1.08) * largest + 1)
    ax.legend(edgecolor="none", framealpha=0.6)


def confusion(ax: Axes, reading: Reading) -> None:
    if reading.targets is None:
        raise Unavailable("the confusion matrix needs rows with their targets")
    if reading.kind == "regressor":
        rows = spread_rows(len(reading.targets), _MAX_POINTS)
        ax.plot(reading.targets[rows], reading.predictions[rows], ".", ms=3, color=BLUE, alpha=0.5)
        ax.axline((reading.targets[0],) * 2, slope=1, color=GREY, lw=1)
        ax.set(xlabel="actual", ylabel="predicted", title="Predictions against targets")
        return
    truth, names = reading.labels
    counts = np.zeros((len(names), len(reading.names)), np.int64)
    np.add.at(counts, (truth, reading.predictions), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(names) <= _MAX_CLASSES:
        _name_ticks(ax, reading.names)
        ax.set_yticks(range(len(names)), [plain(name, 14) for name in names])
        for i, j in np.argwhere(counts):
            tint, size = "white" if shares[i, j] > 0.5 else "black", min(10, 90 / len(names) + 1)
            ax.text(j, i, str(counts[i, j]), ha="center", va="center", color=tint, fontsize=size)
    ax.set(xlabel="predicted", ylabel="actual", title="Confusion matrix")


def importances(ax: Axes, reading: Reading) -> None:
    columns = _top_columns(reading)
    shares = [share for _, share in reading.importances[:_MAX_COLUMNS]]
    ax.barh(range(len(columns)), shares, color=BLUE)
    _column_ticks(ax, reading, columns)
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    xlabel = "share of training gain" if reading.is_stack else "share of reads"
    ax.set(xlabel=xlabel, title="Columns that matter most")


def instructions(ax: Axes, reading: Reading) -> None:
    _histogram(ax, [bidder.n_instructions for bidder in reading.all_bidders])
    ax.set(xlabel="effective instructions", title="Instructions per bidder")


def features(ax: Axes, reading: Reading) -> None:
    _histogram(ax, [len(bidder.columns) for bidder in reading.all_bidders])
    ax.set(xlabel="distinct columns read", title="Features per bidder")


def overlap(ax: Axes, reading: Reading) -> None:
    columns = _top_columns(reading)
    _column_ticks(ax, reading, columns)
    if len(reading.bidders) > _MAX_BARS or reading.deep:
        ax.barh(range(len(columns)), [reading.readers[c] for c in columns], color=BLUE)
        ax.set_xlabel("bidders that read it")
    else:
        for bidder in reading.bidders:
            rows = [columns.index(c) for c in bidder.columns if c in columns]
            ax.plot([bidder.number] * len(rows), rows, "o", color=colour(bidder.action))
        ax.set(xlabel="bidder", xlim=(0.5, len(reading.bidders) + 0.5))
        ax.grid(axis="y", alpha=0.3)
    ax.xaxis.set_major_locator(MaxNLocator(5 if reading.deep else 12, integer=True, min_n_ticks=1))
    ax.set_title("Overlap of features")


def wins(ax: Axes, reading: Reading) -> None:
    if reading.deep and not reading.bidders:
        raise Unavailable("all this model's levels are trees, in which wins are not counted")
    _tally(reading)
    shares = [bidder.share or 0.0 for bidder in reading.bidders]
    if len(reading.bidders) <= _MAX_BARS:
        numbers = [bidder.number for bidder in reading.bidders]
        ax.bar(numbers, shares, color=[colour(bidder.action) for bidder in reading.bidders])
        ax.xaxis.set_major_locator(MaxNLocator(15, integer=True, min_n_ticks=1))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="bidder", ylabel="share of rows won", xlim=(0.4, len(numbers) + 0.6))
    else:
        ax.hist(shares, 20, range=(0, 1), color=BLUE)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        ax.set(xlabel="share of rows won", ylabel="bidders")
    ax.set_title("Shares of wins, outside the trees" if reading.deep else "Shares of wins")


def margins(ax: Axes, reading: Reading) -> None:
    tally = _tally(reading)
    if reading.kind == "regressor" and len(reading.bidders) == len(reading.teams):
        which = "no bidder outside the trees" if reading.deep else "no bidder"
        raise Unavailable(f"{which} has a rival, so there are no bid margins")
    actions = np.flatnonzero(tally.chosen)[:_MAX_CLASSES].tolist()
    quantiles = tally.margins[:_MAX_CLASSES] * reading.spread
    places, tints = range(len(actions)), [colour(action) for action in actions]
    ax.vlines(places, quantiles[:, 0], quantiles[:, 4], tints, lw=1.5)
    ax.vlines(places, quantiles[:, 1], quantiles[:, 3], tints, lw=min(24, 120 / len(actions)))
    ax.plot(places, quantiles[:, 2], "o", ms=5, color="black", mfc="white", clip_on=False)
    _name_ticks(ax, [reading.names[action] for action in actions])
    ax.set(xlim=(-0.7, len(actions) - 0.3), ylim=(0, None), title="Bid margins")
    ax.set_ylabel("lead over the runner-up")


def coverage(ax: Axes, reading: Reading) -> None:
    curves = reading.subject.census.coverage
    if reading.kind == "regressor":
        raise Unavailable("coverage counts right answers, which regression does not have")
    if not len(curves):
        raise Unavailable("this model keeps no record of a population's coverage")
    ranks = range(1, len(curves) + 1)
    ax.plot(ranks, curves[:, 1], ".-", color=ORANGE, label="cumulative")
    ax.plot(ranks, curves[:, 0], ".-", color=BLUE, label="alone")
    members = "models of the front" if reading.subject.front else "hosts"
    ylabel = "mean reward" if reading.kind == "policy" else "share of training rows right"
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=f"{members}, best first", ylabel=ylabel, title="Cumulative coverage")
    ax.legend(frameon=False)


PLOTS: dict[str, Callable[[Axes, Reading], None]] = {
    "tree": tree.tree,
    "learning": learning,
    "front": front,
    "confusion": confusion,
    "importances": importances,
    "instructions": instructions,
    "features": features,
    "overlap": overlap,
    "wins": wins,
    "margins": margins,
    "coverage": coverage,
}


def size(name: str, reading: Reading) -> tuple[float, float]:
    """In inches."""
    return (10.0, tree.height(reading)) if name == "tree" else (5.0, 3.6)


def plot(name: str, reading: Reading, ax: Axes | None) -> Axes:
    if name not in PLOTS:
        raise ValueError(f"name must be one of {', '.join(PLOTS)}, not {name!r}")
    if ax is not None:
        PLOTS[name](ax, reading)
        ax.spines[["top", "right"]].set_visible(False)
        return ax
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(figsize=size(name, reading), layout="constrained")
    try:
        return plot(name, reading, ax)
    except Unavailable:
        pyplot.close(figure)
        raise


def score_name(reading: Reading) -> str:
    # A file does not keep the user's fitness function, but under one the loss is minus the score.
    points = reading.subject.front
    if any(p.score for p in points) and all(p.loss == -p.score for p in points):
        return "validation fitness"
    return "validation R²" if reading.kind == "regressor" else "validation accuracy"


def _tally(reading: Reading) -> Tally:
    if not reading.levels:
        raise Unavailable("this model has no bidders")
    if not reading.tally:
        raise Unavailable("wins and margins need rows, because the model keeps no counts")
    return reading.tally


def _top_columns(reading: Reading) -> list[int]:
    if not reading.importances:
        raise Unavailable("this model reads no column")
    return [column for column, _ in reading.importances[:_MAX_COLUMNS]]


def _column_ticks(ax: Axes, reading: Reading, columns: list[int]) -> None:
    ax.set_yticks(range(len(columns)), [plain(reading.columns.names[c]) for c in columns])
    ax.set_ylim(len(columns) - 0.4, -0.6)


def _name_ticks(ax: Axes, names: Sequence[Any]) -> None:
    labels = [plain(name, 14) for name in names]
    is_crowded = len(labels) * max(map(len, labels)) > 40
    ax.set_xticks(range(len(labels)), labels, rotation=90 if is_crowded else 0)


def _histogram(ax: Axes, values: list[int]) -> None:
    if not values:
        raise Unavailable("this model has no bidders")
    ax.bar(*np.unique(values, return_counts=True), color=BLUE)
    ax.set(ylabel="bidders", xlim=(-0.6, max(values) + 0.6))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
