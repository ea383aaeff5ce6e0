"""The report in a real browser, its plots from Python, and the commands."""

import shutil
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from sklearn.metrics import confusion_matrix

from sbbgpu import load
from sbbgpu.cli import main
from sbbgpu.reports.plots import PLOTS
from tests.problems import problem, quick
from tests.reports.models import CLASSES, NAMES, fitted

matplotlib.use("agg")
STORED = Path(__file__).parents[1] / "models/stored"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--disable-gpu", "--disable-quic", "--no-first-run"]


@pytest.fixture(scope="module")
def browser(require):
    path = shutil.which("chromium")
    require(None if path else "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.mark.parametrize(
    "kind, absent",
    [
        ("single", set()),
        ("large", set()),
        ("thesis", {"front"}),
        ("regression", {"coverage"}),
        ("policy", {"front", "confusion"}),
    ],
)
def test_the_page_in_a_browser(kind, absent, browser, tmp_path):
    model, X, y = fitted(kind)
    model.report(path := tmp_path / "report.html", X, y)
    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    assert events == [path.as_uri()]
    assert page.locator("script, b").count() == 0
    figures = page.eval_on_selector_all("figure:has(> svg)", "all => all.map(f => f.id)")
    assert set(figures) == PLOTS.keys() - absent
    assert page.locator("#tree svg").bounding_box()["height"] > 100
    for width in (1100, 380):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    formulas = [text.split("\n")[0] for text in page.locator("td code").all_text_contents()]
    assert formulas == [text.split("; t1 = ")[0] for text in model.bidders()["formula"]]
    if kind in ("large", "regression"):
        assert f"{model.score(X, y):.3f}" in page.locator("dl").inner_text()
    if kind == "large":
        assert not page.locator("td code").first.is_visible()
        page.locator("summary").first.click()
        assert page.locator("td code").first.is_visible()
        assert {*CLASSES[1:], *NAMES[1:]} <= set(page.locator("svg text").all_text_contents())
    page.close()


def test_plots_hold_the_models_figures():
    from matplotlib import pyplot

    model, X, y = fitted("thesis")
    bidders, counts = model.bidders(), confusion_matrix(y, model.predict(X))
    cells = [int(text.get_text()) for text in model.plot("confusion", X, y).texts]
    assert cells == counts[counts > 0].tolist()
    ax = pyplot.subplots()[1]
    assert model.plot("wins", ax=ax) is ax
    assert [bar.get_height() for bar in ax.patches] == bidders["share"].tolist()
    bars = model.plot("instructions").patches
    total = sum(bar.get_center()[0] * bar.get_height() for bar in bars)
    assert total == pytest.approx(bidders["n_instructions"].sum())
    together, alone = (line.get_ydata() for line in model.plot("coverage").lines)
    assert together[0] == alone[0] and (np.diff(together) >= 0).all() and len(alone) > 20
    pyplot.close("all")
    for arguments, message in [(["pie"], "one of tree"), (["confusion", X], "their targets")]:
        with pytest.raises(ValueError, match=message):
            model.plot(*arguments)
    with pytest.raises(ValueError, match="one value for each"):
        model.plot("confusion", X, y[1:])
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    "kind, y, message",
    [("auto", ["a", np.nan], "missing .* row 1"), ("regression", [1, np.inf], "infinite in row 1")],
)
def test_unusable_targets_are_named(kind, y, message, tmp_path):
    model, X, _ = fitted(kind)
    with pytest.raises(ValueError, match=message):
        model.report(tmp_path / "report.html", X[:2], y)


def test_a_model_without_bidders(tmp_path):
    X, y = problem("auto")
    model = quick("auto").fit(X, y).select(0)
    model.report(tmp_path / "report.html", X, y + 1)
    assert "always bids" in (tmp_path / "report.html").read_text("utf-8")
    assert model.explain(X[0]).startswith(f"Predicted: class {model.predict(X[:1])[0]}")
    assert model.bidders().empty and len(model.to_sympy()) == 3


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def test_the_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, X, y = fitted("auto")
    model.save("m.h5")
    X.assign(label=y).to_csv("rows.csv", index=False)
    assert run("explain m.h5 rows.csv --top 2").stdout == model.explain(X, top=2) + "\n"
    assert run("explain m.h5 rows.csv --row 4").stdout == model.explain(X, row=4) + "\n"
    assert run("explain m.h5 --format latex --digits 3").stdout == model.to_latex(digits=3) + "\n"
    assert run("explain m.h5 --format sympy").stdout.count("\n") == 3
    assert run("report m.h5 rows.csv -o r.html").exit_code == 0
    assert f"{model.score(X, y):.3f}" in Path("r.html").read_text("utf-8")
    shutil.copy("m.h5", "other.h5")
    for command, message in [
        ("report m.h5 -o other.h5", "would overwrite a saved model"),
        ("explain m.h5 --row 1", "needs the FILE"),
        ("explain m.h5 rows.csv --format latex", "takes no FILE"),
        ("report m.h5 rows.csv -o rows.csv", "would overwrite"),
        ("report m.h5 -o nowhere/r.html", "folder is missing"),
    ]:
        assert (result := run(command)).exit_code and message in result.stderr


def test_a_version_1_file(tmp_path):
    load(STORED / "v1_thesis.h5").report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert 'id="tree"' in page and "the model keeps no counts" in page
