"""The benchmark behind `sbbgpu bench`."""

from sbbgpu.benchmark.timing import best_seconds  # noqa: F401
from sbbgpu.benchmark.workloads import ARITHMETIC, MIXED, random_programs  # noqa: F401
