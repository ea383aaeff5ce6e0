"""The examples and the manual's Python snippets run as written."""

import re
import runpy
from pathlib import Path

import pytest

from sbbgpu.programs.operators import OPERATORS

ROOT = Path(__file__).parent.parent


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for page in PAGES
}


@pytest.mark.parametrize("page", [page for page, snippets in SNIPPETS.items() if snippets])
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}  # a page's snippets build on each other
    for snippet in SNIPPETS[page]:
        exec(snippet, names)


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs/evaluator.md").read_text("utf-8")
    for opcode, operator in OPERATORS.items():
        form = operator.text.format(r="rD", y="y", k="k")
        assert f"| {opcode} | `{operator.name}` | `{form}` |" in manual


def test_the_raw_array_search_finds_its_target(capsys):
    runpy.run_path(str(ROOT / "examples/raw_arrays.py"))
    assert "mean error 0.0000" in capsys.readouterr().out
