"""The `export` function and command, and the files as their users meet them."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from sbbgpu import SBBClassifier, export
from sbbgpu.cli import main
from tests.exports.running import STRICT, compile_c
from tests.problems import problem, quick

ROW = [1.5, -1.0, 0.0, 0.0, 0.0]
MAIN = """
#include <stdio.h>
#include "kind.h"
#define price_declarations_only
#include "price.c"

int main(void) {
    const double row[kind_n_columns] = {1.5, -1.0};
    printf("%s %.17g", kind_classes[kind_predict(row)], price_predict(row));
    return 0;
}
"""


@pytest.fixture(scope="module")
def model():
    return quick("auto").fit(*problem("auto"))


@pytest.fixture
def command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.h5")
    return lambda line: CliRunner().invoke(main, ["export", "model.h5", *line.split()])


def test_two_c_models_link_into_one_program_without_libm(compiler, model, command):
    regressor = quick("regression").fit(*problem("regression"))
    export(regressor, "price.c", prefix="price")
    assert command("-o kind.h --prefix kind").exit_code == 0
    with open("main.c", "w") as file:
        file.write(MAIN)
    compile_c(*STRICT, "main.c", "price.c", "-o", "main")
    label, price = subprocess.check_output("./main", text=True).split()
    assert (int(label), float(price)) == (model.predict([ROW])[0], regressor.predict([ROW])[0])
    with pytest.raises(AssertionError, match="Fast math"):
        compile_c("-ffast-math", "-c", "price.c")


def test_the_python_module_imports_only_numpy(model, command):
    assert command("--format python -o shipped.py").exit_code == 0
    script = (
        "import sys, numpy; before = set(sys.modules); import shipped;"
        f"print(*shipped.predict([{ROW}]), *set(sys.modules) - before)"
    )
    printed = subprocess.check_output([sys.executable, "-W", "error", "-c", script], text=True)
    assert printed.split() == [str(model.predict([ROW])[0]), "shipped"]


@pytest.mark.parametrize("name", ["m.c", "m.py", "m.ONNX"])
def test_the_command_writes_what_the_function_does(model, command, tmp_path, name):
    assert command(f"-o {name}").exit_code == 0
    export(model, f"again_{name}")
    assert (tmp_path / name).read_bytes() == (tmp_path / f"again_{name}").read_bytes()


def test_the_command_picks_a_smaller_model(model, command, tmp_path):
    assert model.n_instructions_ > 4
    assert command("-o small.c --max-instructions 4").exit_code == 0
    export(model.select(4), "again.c")
    assert (tmp_path / "small.c").read_bytes() == (tmp_path / "again.c").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o model.h5 --format c", "would overwrite"),
        ("-o link.c", "would overwrite"),
        ("-o kept.txt", "give a format"),
        ("-o kept.txt --format c --prefix 1;x", "the prefix must"),
        ("-o kept.txt --format onnx", "pip install"),
        ("-o nowhere/m.c", "folder is missing"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(command, tmp_path, monkeypatch, line, message):
    monkeypatch.setitem(sys.modules, "onnx", None)
    (tmp_path / "link.c").symlink_to("model.h5")
    (tmp_path / "kept.txt").write_text("kept")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = command(line)
    assert result.exit_code == 1
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_only_fitted_models_export(model, tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        export(SBBClassifier(), tmp_path / "m.c")
    with pytest.raises(TypeError, match="not a str"):
        export("model.h5", tmp_path / "m.c")
    with pytest.raises(ValueError, match="must be c, python or onnx"):
        export(model, tmp_path / "m.c", "java")
