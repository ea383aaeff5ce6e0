"""A model's text, followed to the letter, gives the model's predictions."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib.figure import Figure
from scipy import sparse
from scipy.special import softmax

from sbbgpu import Programs, define_operator, load, write_store
from sbbgpu.programs.hierarchy import Hierarchy
from sbbgpu.programs.teams import Teams
from sbbgpu.reports.reading import Reading
from tests.policies.by_hand import policy_of
from tests.problems import problem, quick
from tests.reports import by_hand
from tests.reports.models import KINDS, fitted, table

STORED = Path(__file__).parents[1] / "models/stored"


def assert_predicts(model, X, scores, tolerance):
    if hasattr(model, "classes_"):
        proba = softmax(np.transpose(list(scores)), axis=1)
        np.testing.assert_allclose(proba, model.predict_proba(X), atol=tolerance)
    else:
        np.testing.assert_allclose(*scores, model.predict(X), atol=tolerance * 500)


@pytest.mark.parametrize("kind", ["auto", "single", "large", "regression"])
@pytest.mark.parametrize("digits, tolerance", [(4, 0.02), (9, 1e-4)])
def test_a_stack(kind, digits, tolerance):
    model, X = fitted(kind)[0], table(200, seed=1)[0]
    X.iloc[:5, 0], X.iloc[5:10, 4] = "an unseen shop", np.nan
    assert_predicts(model, X, by_hand.scores(by_hand.whole(model, digits), X).values(), tolerance)


def test_a_hierarchy():
    X, y = problem("thesis")
    model = quick("thesis", levels=2).fit(X, y)
    assert list(by_hand.choices(model.explain(), X)) == [f"class {c}" for c in model.predict(X)]


def test_a_policy():
    policy, X, _ = fitted("policy")
    expected = np.array(policy.action_names)[policy.act(X.to_numpy())]
    np.testing.assert_array_equal(by_hand.choices(policy.explain(digits=9), X), expected)


@pytest.mark.parametrize("kind", ["auto", "single", "regression", "policy"])
def test_sympy_forms(kind):
    model, X, _ = fitted(kind)
    text, forms = model.explain(digits=9), model.to_sympy()
    key = by_hand.unwrapped(text)[1]
    tables = [line for line in key if line.startswith(("rate", "A missing"))]
    sheet, values = by_hand.Sheet(X, tables), []
    for form in forms.values() if isinstance(forms, dict) else [forms]:
        symbols = list(form.free_symbols)
        names = [f"column{list(X).index(s.name)}" if s.name in X else s.name for s in symbols]
        names = [
            s.name if s.name.isidentifier() else n for s, n in zip(symbols, names, strict=True)
        ]
        values.append(sympy.lambdify(symbols, form)(*map(sheet.value, names)) + np.zeros(len(X)))
    if kind == "policy":
        bids = np.concatenate([bids for _, _, bids in by_hand.blocks(text, X) if len(bids)])
        np.testing.assert_allclose(values, bids, atol=1e-5)
    else:
        assert_predicts(model, X, values, 1e-4)


def test_plain_sympy_functions_can_be_differentiated():
    X, y = problem("regression")
    model = quick("regression", max_instructions=8).fit(X, y)
    x0, x1 = sympy.symbols("x0 x1", real=True)
    slope = model.to_sympy(protected=False).diff(x1).subs({x0: 1.0, x1: 0.5})
    assert float(slope) == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("kind", ["single", "thesis"])
def test_the_winners_shares_add_up_to_the_predictions(kind):
    model, X, _ = fitted(kind)
    for bidders, rows in ((model.bidders(), X), (model.bidders(X[:50]), X[:50])):
        shares, predictions = bidders.groupby("action")["share"].sum(), model.predict(rows)
        for label in set(model.classes_) & set(shares.index):
            assert shares[label] == pytest.approx(np.mean(predictions == label))


def test_shares_on_a_stack_are_those_of_the_printed_bids():
    model, X, _ = fitted("regression")
    expected = []
    for heading, _, bids in by_hand.blocks(model.explain(digits=9), X):
        if len(bids):
            winners = (-bids if "lowest" in heading else bids).argmax(axis=0)
            expected += list(np.bincount(winners, minlength=len(bids)) / len(X))
    np.testing.assert_allclose(model.bidders()["share"], expected, atol=0.005)
    assert min(expected) < 1


@pytest.mark.parametrize("kind", [*KINDS, "policy"])
def test_shares_survive_saving(kind, tmp_path):
    model = fitted(kind)[0]
    model.save(tmp_path / "m.h5")
    assert load(tmp_path / "m.h5").explain() == model.explain()
    assert "share of wins on" in model.explain()
    if kind == "large":
        assert "share of wins on" in load(tmp_path / "m.h5").select(30).explain()


@pytest.mark.parametrize("kind", KINDS)
def test_one_row(kind):
    model, X, _ = fitted(kind)
    for row in (0, 7):
        text, prediction = model.explain(X, row=row), model.predict(X.iloc[[row]]).tolist()[0]
        backwards = dict(reversed(X.iloc[row].to_dict().items()))
        assert text == model.explain(X.iloc[row]) == model.explain(backwards)
        assert text == model.explain(X.to_numpy()[row]) == model.explain(X.iloc[row].tolist())
        if kind == "regression":
            added = sum(map(float, re.findall(r"adds (\S+) to", model.explain(X, row=row, top=99))))
            start = float(re.search(r"starts at\n.* (\S+)\n", text)[1])
            assert start + added == pytest.approx(prediction, rel=1e-3)
        else:
            assert text.startswith(f"Predicted: class {prediction!r}\n")
        if kind == "thesis":
            assert (
                re.findall(r"^  #\d+ +\S+ \* +(.+?):  ", text, re.M)[-1] == f"class {prediction!r}"
            )
        if kind == "single":
            assert len(re.findall(r"^  #\d+ +\S+ \*  ", text, re.M)) <= 1


def test_a_row_of_an_array_or_a_sparse_matrix():
    X, y = problem("auto")
    model = quick("auto").fit(X, y)
    text = model.explain(X[3])
    assert text == model.explain(X, row=3) == model.explain(sparse.coo_matrix(X), row=3)
    assert text == model.explain(X[3].tolist()) == model.explain(X[:4], row=-1)


def test_a_store_gives_what_its_rows_do(tmp_path):
    model, X, y = fitted("auto")
    store = write_store(tmp_path / "rows.h5", [(X, y)])
    assert model.explain(store) == model.explain(X)
    assert model.explain(store, row=-2) == model.explain(X, row=len(X) - 2)
    assert Reading(model._subject(), store, store.target).targets.tolist() == y.tolist()


def test_a_large_model_gets_a_summary_first():
    model = fitted("large")[0]
    text, n_bidders = model.explain(), len(model.bidders())
    assert text.index("\nSummary\n") < text.index("\nScore of")
    assert len(re.findall(r"^    #\d+ ", text, re.M)) == n_bidders
    assert text.startswith(model.explain(top=0))
    assert model.explain(top=3).count("\n  Level ") == 3
    assert "Summary" not in fitted("single")[0].explain()


@pytest.mark.parametrize("kind", [*KINDS, "policy"])
def test_names_stay_text_in_latex(kind):
    text = re.sub(r"^%.*", "", fitted(kind)[0].to_latex(), flags=re.M)
    bare = re.sub(r"\\[{}$%&#_]", "", text)
    assert not set("$%#") & set(bare) and "<script" not in bare and r"\frac$" not in text
    assert all(line.count("{") == line.count("}") for line in bare.splitlines())
    assert all(line.count("&") == 1 for line in bare.strip().splitlines()[1:-1])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"row": 0}, "row needs X"),
        ({"top": -1}, "top must be"),
        ({"digits": 0}, "digits must be"),
        ({"X": table()[0], "row": 600}, "to 599, not 600"),
        ({"X": table()[0], "row": 1.5}, "row must be"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted("auto")[0].explain(**arguments)


def test_old_files_explain_without_the_optional_packages():
    script = f"""
import sys
sys.modules.update(sympy=None, matplotlib=None, jinja2=None)
import sbbgpu
for name in ("classifier", "regressor", "thesis"):
    model = sbbgpu.load(r"{STORED}/v1_" + name + ".h5")
    assert "Shares of wins need data" in model.explain() and model.to_latex()
model.to_sympy()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith('needs the package sympy: pip install ".[all]"\n')


def test_a_users_own_operator():
    @define_operator
    def hyp(r, y):
        return np.sqrt(r * r + y * y)

    programs = Programs.parse(["r0 = x0; r0 = hyp(r0, x1)", "r0 = 2"])
    tree = Hierarchy(programs, Teams.of([[0, 1]], 2), np.array([0, 1]), np.array([0]))
    policy = policy_of(tree, ["east", "north"], 2)
    assert "hyp(east, north)" in policy.explain()
    assert "hyp(r, y) is sqrt(r^2 + y^2)" in policy.explain()
    assert r"\operatorname{hyp}" in policy.to_latex()
    east, north = sympy.symbols("east north", real=True)
    assert policy.to_sympy(protected=False)[1] == sympy.sqrt(east**2 + north**2)


def test_actions_that_are_blank_or_named_like_teams_are_quoted():
    programs = Programs.parse(["r0 = x0", "r0 = 1", "r0 = x1"])
    tree = Hierarchy(programs, Teams.of([[0, 1, 2]], 3), np.arange(3), np.array([0]))
    policy = policy_of(tree, ["east", "north"], 3)
    policy.action_names = ["", "team 1", "go"]
    for text in (policy.explain(), policy.explain([2, 0])):
        assert re.findall(r"^  #\d[ \d*]+(.+?):  ", text, re.M) == ["''", "'team 1'", "go"]


def test_one_row_shows_only_its_own_rate():
    X = pd.DataFrame({"shop": [f"shop {i % 40}" for i in range(600)]})
    model = quick("regression", max_instructions=42).fit(X, np.arange(600) % 40)
    rate = re.search(r"'shop 7': (\S+),", model.explain())[1]
    assert model.explain(X, row=7).endswith(f"\n  rate[shop] is {rate} in this row")
    assert model.explain({"shop": None}).endswith("is 0 in this row")


def test_classes_that_are_times_are_shown_as_times():
    X = problem("auto")[0]
    y = np.array(["2020-01-01", "2021-06-01"], "M8[ns]")[1 * (X[:, 0] > 0)]
    model = quick("auto", max_instructions=4).fit(X, y)
    assert "2021-06-01" in model.explain()
    assert Reading(model._subject(), X, y).labels[0].tolist() == (1 * (X[:, 0] > 0)).tolist()


def test_a_users_fitness_is_not_called_r_squared(tmp_path):
    model = quick("regression", max_instructions=8, fitness=lambda a, b: -abs(a - b).mean())
    model.fit(*problem("regression")).save(tmp_path / "m.h5")
    for each, name in ((load(tmp_path / "m.h5"), "fitness"), (fitted("regression")[0], "R²")):
        assert each.plot("front", ax=Figure().add_subplot()).get_ylabel() == f"validation {name}"
