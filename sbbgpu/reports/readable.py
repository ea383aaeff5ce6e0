"""`Readable`: the methods by which users read an estimator or a policy."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from sbbgpu.extras import require
from sbbgpu.models.census import Census
from sbbgpu.reports.explain import explain_model, explain_row
from sbbgpu.reports.latex import to_latex
from sbbgpu.reports.listing import Entry, Listing
from sbbgpu.reports.reading import Reading
from sbbgpu.reports.subject import Subject
from sbbgpu.tables.columns import Columns, as_frame
from sbbgpu.tables.rows import Rows, pick
from sbbgpu.writing import AnyPath, check_writable, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Readable:
    _census = Census()

    def _subject(self) -> Subject:
        raise NotImplementedError

    def explain(
        self, X: Any = None, *, row: int | None = None, top: int | None = None, digits: int = 4
    ) -> str:
        """Each bidder as a formula, with its action and its share of wins.

        Parameters
        ----------
        X : rows as for predicting, or one row
            Shares are counted on these, and otherwise on training rows. For one row, which may be
            a series, a dict or a 1-D array, the text shows who bid what and who won.
        row : int
            The position in `X` of the one row to explain.
        top : int
            List only so many teams or levels, those that matter most. 0 gives only the summary.
            Without it, a large model with trees shows only the top of its strongest levels.
        digits : int
            Significant digits. A number gets more where its column needs them.
        """
        subject = self._subject()
        _check_options(digits, top)
        if row is not None and X is None:
            raise ValueError("row needs X, the data that holds the row")
        reading = Reading(subject, None if X is None else _rows(X, row, subject.columns))
        is_one_row = reading.rows is not None and reading.rows.shape[0] == 1
        explain = explain_row if is_one_row else explain_model
        return explain(reading, reading.notation(digits), top)

    def bidders(self, X: Any = None, *, digits: int = 4) -> pd.DataFrame:
        """The bidders of `explain` as a data frame, indexed by their numbers.

        Each distinct program of the trees has one row, with its `n_teams` and its share of `gain`.
        """
        _check_options(digits)
        reading = Reading(self._subject(), X)
        listing, records = Listing(reading, reading.notation(digits)), dict[int, tuple]()
        for team in reading.teams:
            for bidder, entry in zip(team.bidders, listing.block(team).entries, strict=True):
                action = bidder.action
                records[bidder.number] = (
                    team.number,
                    team.level,
                    reading.names[action] if action >= 0 else reading.action(action),
                    np.nan if bidder.share is None else bidder.share,
                    bidder.n_instructions,
                    [reading.columns.names[column] for column in bidder.columns],
                    _one_line(entry),
                )
        fields = ["team", "level", "action", "share", "n_instructions", "columns", "formula"]
        for program in reading.deep.bidders:
            columns = [reading.columns.names[column] for column in program.columns]
            facts = program.n_instructions, columns, _one_line(listing.entry(program))
            records[program.number] = (None, None, None, np.nan, *facts)
        frame = pd.DataFrame.from_dict(records, "index", columns=fields).rename_axis("bidder")
        if reading.deep:
            extra = {b.number: (b.n_teams, b.share) for b in reading.deep.bidders}
            frame = frame.join(pd.DataFrame.from_dict(extra, "index", columns=["n_teams", "gain"]))
            frame["action"] = pd.Series(
                {n: record[2] for n, record in records.items()}, dtype=object
            )
            frame = frame.astype(dict.fromkeys(["team", "level", "n_teams"], "Int64"))
        return frame

    def to_latex(self, *, top: int | None = None, digits: int = 4) -> str:
        """The formulas of `explain` as an `align*` environment, for amsmath."""
        _check_options(digits, top)
        return to_latex(Reading(self._subject()), digits, top)

    def to_sympy(self, *, protected: bool = True) -> Any:
        """The model as SymPy expressions.

        A regressor gives its prediction, and a default classifier a dict of each class's score.
        The thesis preset and a policy give a dict of each bid, by the bidder's number.
        With `protected=False`, functions are SymPy's own, which it can differentiate and simplify,
        but which differ from the model's where they are undefined or overflow.
        Raises ValueError if the trees have over 50,000 instructions; `select` gives smaller models.
        """
        require("sympy", "the SymPy form")
        from sbbgpu.reports.symbolic import to_sympy

        return to_sympy(Reading(self._subject(), expand=True), protected)

    def plot(self, name: str, X: Any = None, y: Any = None, *, ax: Axes | None = None) -> Axes:
        """Draw one of the report's plots with matplotlib, on `ax` or a new figure.

        `name` is "tree", "learning", "front", "confusion", "importances", "instructions",
        "features", "overlap", "wins", "margins" or "coverage". "confusion" needs `X` and `y`.
        """
        require("matplotlib", "a plot")
        from sbbgpu.reports.plots import plot

        return plot(name, Reading(self._subject(), X, y), ax)

    def report(self, path: AnyPath, X: Any = None, y: Any = None) -> None:
        """Write one self-contained HTML page. With `X` and `y`, it judges the model on them."""
        require("matplotlib", "a report")
        from sbbgpu.reports.page import render

        check_output(path)
        write_atomically(path, render(Reading(self._subject(), X, y)))


def check_output(path: AnyPath) -> None:
    """Raise OSError if a report or an export cannot be written there, or would destroy a model."""
    check_writable(path)
    if h5py.is_hdf5(path):
        raise FileExistsError(f"writing {path} would overwrite a saved model or other HDF5 data")


def _one_line(entry: Entry) -> str:
    return entry.formula + "".join(f"; {name} = {part}" for name, part in entry.parts)


def _check_options(digits: Any, top: Any = None) -> None:
    _check_whole("digits", digits, 1, 15)
    if top is not None:
        _check_whole("top", top, 0)


def _check_whole(name: str, value: Any, low: int, high: float = np.inf) -> None:
    if not (isinstance(value, Integral) and low <= int(value) <= high):
        limits = f"from {low} " + ("up" if high == np.inf else f"to {high}")
        raise ValueError(f"{name} must be a whole number {limits}, not {value!r}")


def _rows(X: Any, row: int | None, columns: Columns) -> Any:
    """`X` as a table, cut down to one `row` if that is given."""
    X = X if isinstance(X, Rows) else _as_table(X, columns)
    if row is None or not X.shape[0]:
        return X
    _check_whole("row", row, -X.shape[0], X.shape[0] - 1)
    start = row % X.shape[0]
    return X.read(start, start + 1) if isinstance(X, Rows) else pick(X, slice(start, start + 1))


def _as_table(X: Any, columns: Columns) -> Any:
    """A single row becomes a table of one."""
    if isinstance(X, pd.Series | Mapping):
        X = pd.DataFrame([dict(X)])
        names = {str(name): name for name in X.columns}
        is_whole = names.keys() >= set(columns.names)
        return X[[names[name] for name in columns.names]] if is_whole else X  # in any order
    if (frame := as_frame(X)) is not None:
        return frame
    if sparse.issparse(X):
        return sparse.csr_array(X.reshape(-1, X.shape[-1]))
    if columns.categories and np.shape(X) == (len(columns.names),):
        return pd.DataFrame([list(X)], columns=columns.names)
    return X if len(getattr(X, "shape", ())) == 2 else np.atleast_2d(X)
