"""The examples and the manual's Python snippets run as written."""

import re
import runpy
from pathlib import Path

import pytest

from sbbgpu.programs.operators import OPERATORS

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/evaluator.md", "docs/estimators.md"])
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert snippets
    for snippet in snippets:
        exec(snippet, {})


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs/evaluator.md").read_text("utf-8")
    for opcode, operator in OPERATORS.items():
        form = operator.text.format(r="rD", y="y", k="k")
        assert f"| {opcode} | `{operator.name}` | `{form}` |" in manual


def test_the_raw_array_search_finds_its_target(capsys):
    runpy.run_path(str(ROOT / "examples/raw_arrays.py"))
    assert "mean error 0.0000" in capsys.readouterr().out
