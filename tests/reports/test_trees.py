"""Every view of a stack with trees, against its own predictions."""

import copy
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import sympy
from click.testing import CliRunner
from matplotlib.figure import Figure

from sbbgpu import Programs, load
from sbbgpu.backends.feature_kinds import SCALED
from sbbgpu.cli import main
from sbbgpu.models.model import Model
from sbbgpu.programs.stack import Stack
from sbbgpu.programs.trees import SPLIT, Trees
from tests.deep import with_trees
from tests.problems import problem, quick
from tests.reports import by_hand
from tests.reports.models import fitted
from tests.reports.test_explain import assert_predicts


def with_form(estimator, form):
    changed = copy.copy(estimator)
    changed.model_ = Model(estimator.model_.features, form)
    return changed


@cache
def deep(kind, n_trees=12, max_splits=20):
    """A bare model has no voters."""
    model, X, y = fitted("auto" if kind == "bare" else kind)
    if kind == "bare":
        model = with_form(model, Stack.of([], model.model_.form.offsets))
    return with_trees(model, n_trees, max_splits), X, y


@pytest.mark.parametrize("kind", ["auto", "bare", "single", "regression"])
def test_the_whole_text_predicts(kind):
    model, X, _ = deep(kind)
    text = by_hand.whole(model, 9)
    assert f"Instructions: {model.model_.n_instructions}." in text and "Not shown" not in text
    assert_predicts(model, X, by_hand.scores(text, X).values(), 1e-4)


def test_a_threshold_is_in_its_columns_units():
    model = fitted("auto")[0]
    specs = model.model_.features.specs
    index = np.flatnonzero((specs["column"] == 4) & (specs["kind"] == SCALED))[0]
    threshold = (23.5 - specs["center"][index]) / specs["spread"][index]
    trees = Trees(
        np.int32([1]),
        np.int32([1]),
        np.array([(0, 0, threshold, 1)], SPLIT),
        np.float32([-0.5, 0.25]),
        Programs.parse(f"r0 = x{index}"),
    )
    model = with_form(model, replace(Stack.of([], [0, 0, 0]), trees=trees))
    assert "    if 年齢 > 23.5: +0.25\n    else: -0.5" in model.explain()
    assert r"\text{if } \text{年齢} > 23.5 \text{: +0.25}" in model.to_latex()


@pytest.mark.parametrize("kind", ["auto", "bare", "regression"])
def test_a_row_adds_up_and_its_paths_hold(kind):
    model, X, _ = deep(kind)
    text = model.explain(X, row=7, digits=9)
    tables = by_hand.unwrapped(by_hand.whole(model, 9))[1]
    sets = [line for line in by_hand.unwrapped(text)[1] if line.startswith("S")]
    sheet = by_hand.Sheet(X[7:8], tables + sets)
    steps = re.findall(r"^  (yes|no) +(.+)", "\n".join(by_hand.unwrapped(text)[0]), re.M)
    assert steps and all(sheet.value(test)[0] == (word == "yes") for word, test in steps)
    listed = text.partition("\nScores\n")[2].partition("\n\n")[0].splitlines()[1:]
    rest = text.partition("adding in all\n")[2].partition("\n\n")[0] + "\n"
    scores = {}
    for name, score, start in (line.strip().rsplit(None, 2) for line in listed):
        added = re.findall(rf"adds (\S+) to {re.escape(name)}\n", text)
        added += re.findall(rf"{re.escape(name)} +(\S+)\n", rest)
        assert float(start) + sum(map(float, added)) == pytest.approx(float(score), 1e-5, 1e-5)
        scores[name] = [float(score)]
    names = [f"class {c!r}" for c in model.classes_.tolist()] if kind != "regression" else scores
    assert_predicts(model, X[7:8], [scores[name] for name in names], 1e-5)


def test_sympy_is_exact():
    X, y = problem("regression")
    model = with_trees(quick("regression", max_instructions=20).fit(X, y), 8, 12)
    compute = sympy.lambdify(sympy.symbols("x:5", real=True), model.to_sympy())
    np.testing.assert_allclose(compute(*X.T), model.predict(X), rtol=1e-5)


def test_bidders_and_plots_count_the_trees():
    model, X, _ = deep("auto")
    frame, form = model.bidders(), model.model_.form
    assert frame["n_teams"].sum() == len(form.trees.splits)
    assert frame["team"].count() == len(form.teams.members) and frame["formula"].all()
    gain = form.trees.splits["gain"].sum()
    assert frame["gain"].sum() == pytest.approx(gain / (gain + form.gains.clip(0).sum()))
    axes = Figure().subplots(4)
    assert model.plot("tree", ax=axes[0]).images[0].get_array().sum() == pytest.approx(1)
    assert sum(b.get_height() for b in model.plot("features", ax=axes[1]).patches) == len(frame)
    assert model.plot("front", ax=axes[2]).lines[-1].get_xdata() == [model.model_.n_instructions]
    scores = np.sort(np.log(model.predict_proba(X)))
    leads, predicted = scores[:, -1] - scores[:, -2], model.predict(X)
    medians = [np.quantile(leads[predicted == c], 0.5, method="higher") for c in model.classes_]
    drawn = model.plot("margins", X, ax=axes[3]).lines[0].get_ydata()
    np.testing.assert_allclose(drawn, medians, atol=1e-3)


def test_a_large_model_is_shown_in_part(tmp_path):
    model, X, y = deep("bare", 300, 255)
    text = model.explain()
    assert text.count("\n") < 130 and "Not shown: 297 levels" in text
    assert "Not shown: 297 levels" in model.to_latex() and "..." not in model.explain(top=1)
    with pytest.raises(ValueError, match=r"select\(50000\)"):
        model.to_sympy()
    model.save(path := tmp_path / "model.h5")
    assert CliRunner().invoke(main, ["explain", str(path)]).stdout == load(path).explain() + "\n"
    model.report(path := tmp_path / "report.html", X, y)
    page = path.read_text("utf-8")
    assert len(page) < 400_000 and "Not shown: 290 levels" in page and "<script" not in page
    assert f"{model.model_.n_instructions:,}" in page and f"{model.score(X, y):.3f}" in page
