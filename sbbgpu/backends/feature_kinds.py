"""What every back end shares in computing a feature from a raw column."""

from sbbgpu.programs.arithmetic import log
from sbbgpu.programs.tracing import Value, select, variable

# With z = (value - center) / spread, where a missing value is `fill`:
SCALED = 0  # z
SQUASHED = 1  # sign(z) log(1 + |z|)
IS_MISSING = 2  # 1 where the value is missing
IS_CATEGORY = 3  # 1 where the code is `center`
RATED = 4  # rates[center + code] for the `spread` known codes, and otherwise 0; `fill` is the class


def squash(z: Value) -> Value:
    size = log(abs(z) + 1.0)
    return select(z > 0.0, size, 0.0 - size)


SQUASH_GRAPH = squash(variable("x"))
