"""The picture of a model: its teams, their bidders, and where each leads."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sbbgpu.reports.listing import percent
from sbbgpu.reports.reading import Reading
from sbbgpu.reports.style import GREY, Unavailable, colour, plain

_MAX_BIDDERS, _MAX_TEAMS = 48, 80  # that are drawn one by one
_MAX_LABELS = 40


class _Graph(NamedTuple):
    boxes: dict[Any, tuple[int, str, Any]]  # layer from the left, label and colour
    links: list[tuple[Any, Any, float | None, Any]]  # two boxes, share of rows and colour


def height(reading: Reading) -> float:
    """The inches that the picture needs."""
    if is_grid(reading):
        return 1.6 + 0.25 * min(len(reading.names), _MAX_LABELS)
    layers = [layer for layer, _, _ in _graph(reading).boxes.values()]
    return 0.9 + 0.3 * min(np.bincount(layers, minlength=1).max(), _MAX_TEAMS)


def tree(ax: Axes, reading: Reading) -> None:
    if not reading.levels:
        raise Unavailable("this model has no bidders")
    if is_grid(reading):
        _grid(ax, reading)
        return
    boxes, links = _graph(reading)
    places = _arrange(boxes, links)
    step = np.linspace(0, 1, 24)
    ease = np.stack([step, step * step * (3 - 2 * step)], axis=1)
    curves = [places[a] + (places[b] - places[a]) * ease for a, b, _, _ in links]
    widths = [1.5 if share is None else 0.6 + 7 * share for _, _, share, _ in links]
    colours = [link[3] for link in links]
    ax.add_collection(LineCollection(curves, linewidths=widths, colors=colours, alpha=0.5))
    for key, (_, label, edge) in boxes.items():
        frame = {"boxstyle": "round,pad=0.3", "fc": "white", "ec": edge, "lw": 1.3}
        x, y = places[key]
        ax.text(x, y, label, ha="center", va="center", fontsize=9, bbox=frame)
    last = max(place[0] for place in places.values())
    ax.set(xlim=(-0.08 * last, 1.14 * last), ylim=(1, 0), title="Teams, bidders and actions")
    ax.set_axis_off()


def is_grid(reading: Reading) -> bool:
    return reading.is_stack and (len(reading.bidders) > _MAX_BIDDERS or bool(reading.deep))


def _graph(reading: Reading) -> _Graph:
    """A large hierarchy shows only its busiest teams, with a line for each bidder."""
    boxes, links = graph = _Graph({}, [])
    is_stack = reading.is_stack
    has_bidders = len(reading.bidders) <= _MAX_BIDDERS or len(reading.teams) == 1
    depth = 1 if is_stack else reading.form.n_levels
    stride = 2 if has_bidders else 1  # layers from a team to the next
    teams = reading.by_weight[:_MAX_TEAMS]
    for team in sorted(teams, key=lambda team: (team.level if is_stack else 0, team.number)):
        layer = 0 if is_stack else stride * (depth - team.level)
        source = f"Level {team.level}" if is_stack else ~team.source  # as an action names it
        boxes[source] = (layer, str(source) if is_stack else f"Team {team.number}", GREY)
        for bidder in team.bidders:
            tint, start = colour(bidder.action), source
            if has_bidders:
                start = f"#{bidder.number}"
                boxes[start] = (layer + 1, f"{start}  {percent(bidder.share)}".strip(), tint)
                links.append((source, start, bidder.share, tint))
            links.append((start, bidder.action, bidder.share, tint))
            if bidder.action >= 0:
                boxes[bidder.action] = (stride * depth, plain(reading.action(bidder.action)), tint)
    return graph._replace(links=[link for link in links if link[1] in boxes])


def _arrange(boxes: dict[Any, Any], links: list[Any]) -> dict[Any, np.ndarray]:
    """Spread each layer evenly, with every box near the mean height of those that lead to it."""
    sources, places = defaultdict(list), dict[Any, np.ndarray]()
    for a, b, _, _ in links:
        sources[b].append(a)
    for layer in sorted({box[0] for box in boxes.values()}):
        keys = [key for key, box in boxes.items() if box[0] == layer]
        keys.sort(key=lambda key: np.mean([places[a][1] for a in sources[key]] or [0]))
        places |= {key: np.array([layer, (i + 0.5) / len(keys)]) for i, key in enumerate(keys)}
    return places


def _grid(ax: Axes, reading: Reading) -> None:
    gains = np.full((len(reading.names), reading.form.n_levels), np.nan)
    for level in reading.levels:
        gains[level.output, level.level - 1] = level.weight
    extent = (0.5, gains.shape[1] + 0.5, len(gains) - 0.5, -0.5)
    norm = PowerNorm(0.4, vmin=0)
    image = ax.imshow(gains, "YlGnBu", norm, aspect="auto", interpolation="none", extent=extent)
    ax.figure.colorbar(image, ax=ax, label="share of gain", format=PercentFormatter(1), pad=0.02)
    if len(gains) <= _MAX_LABELS:
        ax.set_yticks(range(len(gains)), [plain(reading.action(o)) for o in range(len(gains))])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    noun = "levels" if reading.deep else "teams"
    ax.set(xlabel="level", title=f"The {noun}, by what each gained in training")
