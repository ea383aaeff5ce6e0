"""What the plots share: colours, and users' names as plain text."""

from typing import Any

from matplotlib import colormaps

from sbbgpu.reports.notation import printable

BLUE, ORANGE, GREY = "#2a6f97", "#d9730d", "#8a939b"
_PALETTE = [colormaps["tab20"](i) for i in [*range(0, 20, 2), *range(1, 20, 2)]]


class Unavailable(ValueError):
    """This model, or the data given, cannot yield the plot."""


def colour(action: int) -> Any:
    """Grey for deferring to a team."""
    return GREY if action < 0 else _PALETTE[action % len(_PALETTE)]


def plain(name: Any, limit: int = 22) -> str:
    """A short label that matplotlib will not read as mathematics."""
    text = printable(name)
    return (text if len(text) <= limit else text[: limit - 1] + "…").replace("$", r"\$")
