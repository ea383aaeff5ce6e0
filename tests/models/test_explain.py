"""A model's text, followed to the letter, gives the model's predictions."""

import re

import numpy as np
import pytest
from scipy.special import softmax

from sbbgpu import Evaluator, Programs
from tests.problems import messy_problem, problem, quick


def bids(texts, X):
    return Evaluator(X, "cpu").bids(Programs.parse(texts))


def test_a_hierarchy():
    X, y = problem("thesis")
    model = quick("thesis", levels=2).fit(X, y)
    choices = {f"class {c}": np.full(len(X), c) for c in range(3)}
    for block in reversed(model.explain().split("\nTeam ")[1:]):
        actions, texts = zip(*re.findall(r"^  (.+): (.+)", block, re.M), strict=True)
        choice = np.choose(bids(texts, X).argmax(axis=0), [choices[a] for a in actions])
        choices[f"ask team {block.split()[0]}"] = choice
    assert "(start here)" in block
    np.testing.assert_array_equal(choice, model.predict(X))


@pytest.mark.parametrize("kind", ["auto", "regression"])
def test_a_stack(kind):
    X, y = problem(kind)
    model = quick(kind).fit(X, y)
    text, Z = model.explain(), np.zeros_like(X)
    for column, formula in re.findall(r"^  z\[x(\d)\] = (.+)", text, re.M):
        Z[:, int(column)] = eval(formula, {f"x{column}": X[:, int(column)]})
    starts = re.findall(r"^  (class \d|score): (.+)", text, re.M)
    scores = {name: np.full(len(X), float(start)) for name, start in starts}
    for name, scale, team in re.findall(r"  (.+) \+= (\S+) \* highest of((?:\n    .+)+)", text):
        texts = re.sub(r"z\[(x\d)\]", r"\1", team).strip().splitlines()
        scores[name] += float(scale) * bids(texts, Z).max(axis=0).clip(-8, 8)
    if kind == "auto":
        proba = softmax(np.transpose(list(scores.values())), axis=1)
        np.testing.assert_allclose(proba, model.predict_proba(X), atol=1e-4)
    else:
        predictions = eval(re.search(r"The prediction is (.+)\.", text)[1], scores)
        np.testing.assert_allclose(predictions, model.predict(X), rtol=1e-5)
    assert f"Instructions: {model.n_instructions_}." in text


def test_columns_and_classes_keep_their_names():
    text = quick("auto").fit(*messy_problem("auto")).explain()
    assert "[colour == 'red']" in text and "missing['net weight']" in text
    assert "class 'keep'" in text
