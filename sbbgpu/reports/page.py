"""The report: one HTML page, with its plots inside it and no script."""

import io
import warnings
from importlib import resources
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from sbbgpu.reports import plots, tree
from sbbgpu.reports.listing import Excerpt, Listing, basis, percent, rule
from sbbgpu.reports.notation import printable
from sbbgpu.reports.reading import Reading
from sbbgpu.reports.style import Unavailable

_N_OPEN = 60  # bidders, above which the formulas start folded
_EXCERPT = Excerpt(n_programs=25, n_levels=10, n_splits=15, whole=300)
_STYLE = {"svg.fonttype": "none", "font.size": 9.5, "axes.titlelocation": "left"}
_STYLE |= {"axes.titley": 1.0}  # spares a search for what the title must clear


def render(reading: Reading) -> str:
    figures, absences = {}, {}
    for name in plots.PLOTS:
        try:
            figures[name] = _svg(name, reading)
        except Unavailable as reason:
            absences[name] = f"Not shown: {reason}."
    listing = Listing(reading, reading.notation(4), _EXCERPT)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": percent, "absence": absences.get}
    template = resources.files("sbbgpu.reports").joinpath("page.html").read_text("utf-8")
    target = f" of {printable(reading.names[0])}" if reading.kind == "regressor" else ""
    return environment.from_string(template).render(
        title=f"SBB {reading.kind}{target}",
        facts=_facts(reading),
        figures=figures,
        absences=absences,
        captions=_captions(reading),
        rule=rule(reading),
        basis=basis(reading),
        sections=listing.sections(),
        omitted=listing.omitted,
        key=listing.key(),
        is_open=len(reading.bidders) <= _N_OPEN and not reading.deep,
        is_first_open=bool(reading.deep),
    )


def _svg(name: str, reading: Reading) -> str:
    # The browser draws the text, so it does not matter which glyphs matplotlib's font lacks.
    style: list[Any] = ["default", _STYLE | {"svg.hashsalt": name}]
    with matplotlib.style.context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, text = Figure(plots.size(name, reading), layout="tight"), io.StringIO()
        plots.plot(name, reading, figure.add_subplot())
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        FigureCanvasSVG(figure).print_svg(text, metadata=metadata)  # `savefig` would draw twice
    return "<svg" + text.getvalue().partition("<svg")[2]


def _facts(reading: Reading) -> dict[str, str]:
    facts = {
        "instructions": f"{reading.model.n_instructions:,}",
        "bidders": f"{len(reading.all_bidders):,}",
        "level" if reading.form.n_levels == 1 else "levels": f"{reading.form.n_levels:,}",
        "columns used": f"{len(reading.readers):,} of {len(reading.columns.names):,}",
    }
    if deep := reading.deep:
        facts |= {"trees": f"{len(deep):,}", "teams in trees": f"{len(deep.trees.splits):,}"}
    if reading.targets is None:
        scores = [p.score for p in reading.subject.front if p.stack is reading.form]
        return facts | {plots.score_name(reading): f"{score:.3f}" for score in scores}
    rows = f"on {len(reading.targets):,} rows"
    if reading.kind == "regressor":
        errors = reading.predictions - reading.targets
        if np.ptp(reading.targets):
            facts[f"R² {rows}"] = f"{1 - np.mean(errors**2) / reading.targets.var():.3f}"
        return facts | {"mean absolute error": f"{abs(errors).mean():.4g}"}
    truth = np.unique(reading.labels[0], return_inverse=True)[1]
    hits = reading.labels[0] == reading.predictions
    balanced = (np.bincount(truth, hits) / np.bincount(truth)).mean()
    return facts | {
        f"accuracy {rows}": f"{hits.mean():.3f}",
        "balanced accuracy": f"{balanced:.3f}",
    }


def _captions(reading: Reading) -> dict[str, str]:
    bidders, readers = reading.all_bidders, reading.readers
    n_instructions = sum(bidder.n_instructions for bidder in bidders) / max(1, len(bidders))
    n_columns = readers.total() / max(1, len(bidders))
    has_widths = reading.tally and not tree.is_grid(reading)
    n_private = sum(count == 1 for count in readers.values())
    if not reading.is_stack:
        margin = "The top team's two highest bids, after the sigmoid, by the action taken."
    elif reading.kind == "regressor":
        margin = "The two best bids, averaged over the levels with rivals."
        margin += " Trees are left out." if reading.deep else ""
    else:
        margin = "The two highest scores, by the class predicted."
    return {
        "tree": "A thicker line wins more often." if has_widths else "",
        "confusion": "" if reading.kind == "regressor" else "Shaded by share of the actual class.",
        "front": "These scores were used for choosing, so they are a little optimistic.",
        "instructions": f"{n_instructions:.1f} on average, without introns.",
        "features": f"{n_columns:.1f} on average.",
        "overlap": f"Columns that only one bidder reads: {n_private:,} of {len(readers):,}.",
        "wins": "A bidder without a rival wins every row that reaches it.",
        "margins": margin + " Marks: the median, the quartiles, and 5% to 95%.",
        "coverage": "Cumulative: at each point, the best outcome of any so far.",
    }
