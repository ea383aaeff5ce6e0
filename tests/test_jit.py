"""The compilation cache, in a miniature copy of the package."""

import os
import shutil
import subprocess
import sys

import pytest

from sbbgpu import jit

MODULES = {
    "__init__": "",
    "unrelated": "",
    "constants": "FACTOR = 2",
    "inner": """
from sbbgpu.constants import FACTOR
from sbbgpu.jit import helper
@helper
def scale(x): return x * FACTOR
""",
    "outer": """
from sbbgpu.inner import scale
from sbbgpu.jit import jit
@jit
def entry(x): return scale(x)
""",
}
SCRIPT = """
from sbbgpu.jit import on_first_compilation
from sbbgpu.outer import entry
with on_first_compilation(lambda: print("compiling", end=" ")):
    print(entry(10), end="")
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "sbbgpu").mkdir()
    shutil.copy(jit.__file__, folder)
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(package, prelude="", **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-B", "-c", prelude + SCRIPT]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True)


def test_only_an_edit_to_an_imported_module_recompiles(package):
    assert run(package) == "compiling 20"
    (package / "unrelated.py").write_text("FACTOR = 4")
    assert run(package) == "20"
    (package / "constants.py").write_text("FACTOR = 3")
    assert run(package) == "compiling 30"


def test_without_a_writable_folder_every_process_compiles(package):
    (blocked := package / "__pycache__").touch()  # a file in the way stops even the superuser
    for _ in range(2):
        assert run(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "compiling 20"


def test_a_cache_that_cannot_be_saved_does_no_harm(package):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))"
    assert run(package, no_room) == "compiling 20"
    assert run(package) == "compiling 20"
