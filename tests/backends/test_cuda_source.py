"""The kernels as NVIDIA's compiler sees them."""

import re

import pytest

from bench.kernel_report import compile_kernel, why_no_nvrtc
from sbbgpu.backends.cuda_plan import POINTS, Tuning
from sbbgpu.backends.cuda_source import interpret_source, tables_source
from sbbgpu.backends.cuda_trees import trees_source

pytestmark = pytest.mark.parametrize("arch", ["sm_80", "sm_90"])


@pytest.fixture(autouse=True)
def _nvrtc(require):
    require(why_no_nvrtc())


def test_the_kernels_for_tables_compile_without_spills(arch):
    compiled = compile_kernel(tables_source(), arch)
    assert len(compiled.kernels) == 3 and compiled.local_bytes == 0


@pytest.mark.parametrize("points", POINTS)
def test_the_interpreter_compiles_without_spills_and_with_explicit_rounding(arch, points):
    compiled = compile_kernel(interpret_source(points, Tuning().warps), arch)
    assert compiled.local_bytes == 0
    assert "ld.shared.v4" in compiled.ptx
    # Only an operation with no rounding mode may be fused with another.
    assert not re.search(r"\b(add|sub|mul|mad)(\.ftz)?\.f32", compiled.ptx)
    assert not re.search(r"\b(atom|red)\S*\.f(32|64)", compiled.ptx)


def test_the_steps_on_trees_compile_with_explicit_rounding(arch):
    compiled = compile_kernel(trees_source(), arch)
    assert compiled.ptx.count(".entry ") == 7 and compiled.local_bytes == 0
    assert not re.search(r"\b(add|sub|mul|mad)(\.ftz)?\.f32", compiled.ptx)
