"""A model as a LaTeX `align*` environment."""

from collections.abc import Iterator

from sbbgpu.reports.listing import Listing
from sbbgpu.reports.notation import Latex, Notation
from sbbgpu.reports.reading import Reading


def to_latex(reading: Reading, latex: Latex, top: int | None) -> str:
    """The listing of `explain`, with headings as lines of text, and the key in comments."""
    listing = Listing(reading, latex, top)
    sets = [f"{name} &= {latex.categories(*key)}" for key, name in latex.sets.items()]
    body = " \\\\\n".join([*_lines(listing, latex), *sets])
    key = Listing(reading, Notation(latex.columns, latex.digits, latex.classes), top).key()
    return "\n".join([r"\begin{align*}", body, r"\end{align*}", *(f"% {line}" for line in key)])


def _lines(listing: Listing, latex: Latex) -> Iterator[str]:
    for section in listing.sections:
        yield from ["& " + latex.text(section.heading)] if section.heading else []
        for block in section.blocks:
            yield "& " + latex.text(block.heading)
            for entry in block.entries:
                action = rf" \quad \to {latex.text(entry.action)}" if entry.action else ""
                yield f"b_{{{entry.bidder.number}}} &= {entry.formula}{action}"
                yield from (rf"\text{{where }} {name} &= {part}" for name, part in entry.parts)
