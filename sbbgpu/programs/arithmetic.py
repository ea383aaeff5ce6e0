"""The float32 functions behind the operators, built from primitives that round alike everywhere.

All take and return clean values: finite, never -0, and 0 or at least 2^-124 in magnitude.
"""

from collections.abc import Sequence

from sbbgpu.programs.tracing import (
    Operand,
    Value,
    bits,
    fma,
    from_bits,
    gate,
    halfway,
    select,
    to_float,
)

SMALLEST, LARGEST = 2.0**-124, 2.0**128 - 2.0**104
BID_LIMIT = 8.0  # where `clip` stops
ROUNDER = 1.5 * 2.0**23  # adding it rounds to a whole number, which lands in the low bits
ROUNDER_BITS = 0x4B400000

_LN2 = (0.6931472, -1.9046542e-09)  # a sum of float32 parts
_PI = (3.1415927, -8.742278e-08, -3.4301988e-15)
_SQRT_HALF_BITS = 0x3F3504F3
_ONE_BITS = 0x3F800000
_INVERSE_ROOT_BITS = 0x5F375A86

# Minimax coefficients, lowest power first.
_EXP = (1.0, 1.0, 0.4999923, 0.16667117, 0.04189028, 0.008312353)
_LOG = (-0.4999999, 0.33333945, -0.25001776, 0.1996224, -0.16570313, 0.14916354, -0.14307722,
        0.08738798)  # fmt: skip
_SIN = (1.0, -0.16666658, 0.008333024, -0.00019806217, 2.5975992e-06)  # peaks at exactly 1


def clean(x: Value) -> Value:
    """0 in place of NaN, infinities and magnitudes below 2^-124.

    Adding 1 to the exponent field turns 255, 0, 1 and 2 into the only values under 4. The band
    reaches above the subnormals, so results do not depend on a device flushing those to zero.
    """
    return gate(x, (bits(x) + 0x00800000) & 0x7E000000)


def minimum(a: Value, b: Operand) -> Value:
    return select(a < b, a, b)


def maximum(a: Value, b: Operand) -> Value:
    return select(a > b, a, b)


def clip(x: Value) -> Value:
    return maximum(minimum(x, BID_LIMIT), -BID_LIMIT)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in coefficients[-3::-1]:
        total = fma(total, x, coefficient)
    return total


def exp(x: Value) -> Value:
    """e^x = 2^n e^r, with x = n ln 2 + r; 0 where that would not be clean."""
    rounded = fma(x, 1.442695, ROUNDER)
    n = rounded - ROUNDER
    r = fma(n, -_LN2[1], fma(n, -_LN2[0], x))
    result = from_bits(bits(_polynomial(r, _EXP)) + (bits(rounded) << 23))
    return select((x > -85.950256) & (x < 88.72284), result, 0.0)


def log(x: Value) -> Value:
    """ln |x| = n ln 2 + ln(1 + f), with 1 + f within a factor sqrt(2) of 1; 0 at 0."""
    magnitude = bits(abs(x))
    shifted = magnitude - _SQRT_HALF_BITS
    f = from_bits((shifted & 0x007FFFFF) + _SQRT_HALF_BITS) - 1.0
    series = halfway(fma(_polynomial(f, _LOG), f * f, f))
    result = fma(to_float(shifted >> 23), _LN2[0], series)
    return gate(result, magnitude)


def _sine(angle: Value, turns: Value, rounded: Value) -> Value:
    """sin(angle - turns * pi), negated where the whole number in `rounded` is odd."""
    for part in _PI:
        angle = fma(turns, -part, angle)
    angle = halfway(from_bits(bits(angle) + (bits(rounded) << 31)))
    return angle * _polynomial(angle * angle, _SIN)


def cos(x: Value) -> Value:
    """cos x = (-1)^n sin r, with |x| = (n - 1/2) pi + r; 0 beyond 2^20."""
    magnitude = abs(x)
    rounded = fma(magnitude, 0.31830987, 0.5) + ROUNDER
    return select(magnitude > 2.0**20, 0.0, _sine(magnitude, (rounded - ROUNDER) - 0.5, rounded))


def sin(x: Value) -> Value:
    """sin x = (-1)^n sin r, with x = n pi + r; 0 beyond 2^20."""
    rounded = fma(x, 0.31830987, ROUNDER)
    return select(abs(x) > 2.0**20, 0.0, _sine(x, rounded - ROUNDER, rounded))


def sqrt(x: Value) -> Value:
    """The root of |x| = 4^n f, with f in [1, 4), by Goldschmidt's iteration."""
    magnitude = bits(abs(x))
    n = (magnitude - _ONE_BITS) >> 24
    f = from_bits(magnitude - (n << 24))
    inverse = from_bits(_INVERSE_ROOT_BITS - (bits(f) >> 1))  # 1 / root, within 4%
    root, slope = f * inverse, inverse * -0.5
    for _ in range(2):
        error = fma(root, slope, 0.5)
        root, slope = fma(root, error, root), fma(slope, error, slope)
    root = fma(fma(root, root, 0.0 - f), slope, root)
    return gate(from_bits(bits(root) + (n << 23)), magnitude)
