"""`Traced`: a stand-in for a number, which records a function's arithmetic as built-in operators.

Every step is a whole operator, so every intermediate value is clean and equal on all devices.
A truth value is 1 or 0.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sbbgpu.programs.arithmetic import LARGEST

_GATES = ("above", "below", "only")  # these give `r` where a test holds, and otherwise 0
_MAX_STEPS = 4096
MAX_EXPONENT = 709.78  # of e, beyond which Python's floats overflow


class Trace:
    """The steps taken so far, each once, and the way taken at each `if` of the current run."""

    def __init__(self) -> None:
        self.steps: list[Traced] = []
        self.path: dict[int, bool] = {}  # by the test's index
        self._known: dict[tuple, Traced] = {}

    def add(self, name: str, r: Number, y: Number, k: float = 0.0) -> Traced:
        key = (name, k, *((x.index,) if isinstance(x, Traced) else x for x in (r, y)))
        if key not in self._known:
            if len(self.steps) == _MAX_STEPS:
                raise TypeError(f"it takes more than {_MAX_STEPS:,} steps")
            self._known[key] = Traced(self, name, r, y, k)
            self.steps.append(self._known[key])
        return self._known[key]


def _methods(function: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A method and its reflection."""
    return (lambda *x: call(function, *x)), (lambda a, b: call(function, b, a))


class Traced:
    """The result of `name(r, y, k)`. The name "argument" stands for argument number `y`."""

    def __init__(self, trace: Trace, name: str, r: Number, y: Number, k: float) -> None:
        self.trace, self.index = trace, len(trace.steps)
        self.name, self.r, self.y, self.k = name, r, y, k
        self.is_truth = False
        self.negates: Traced | None = None

    __add__, __radd__ = _methods(np.add)
    __sub__, __rsub__ = _methods(np.subtract)
    __mul__, __rmul__ = _methods(np.multiply)
    __lt__, __gt__ = _methods(np.less)
    __le__, __ge__ = _methods(np.less_equal)
    __and__, __rand__ = _methods(np.logical_and)
    __or__, __ror__ = _methods(np.logical_or)
    __xor__, __rxor__ = _methods(np.logical_xor)
    __eq__, __ne__ = _methods(np.equal)[0], _methods(np.not_equal)[0]  # type: ignore[assignment]
    __neg__, __pos__ = _methods(np.negative)[0], _methods(np.positive)[0]
    __abs__, __invert__ = _methods(np.absolute)[0], _methods(np.logical_not)[0]

    def __truediv__(self, other: Any) -> Any:
        return _python_divide(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _python_divide(other, self)

    def __pow__(self, other: Any) -> Any:
        return _python_power(self, other)

    def __rpow__(self, other: Any) -> Any:
        return _python_power(other, self)

    def __bool__(self) -> bool:
        """False at first. The function is then run again, for the other way."""
        test = _truth(self)
        if test.negates is not None:
            return not test.negates
        return self.trace.path.setdefault(test.index, False)

    def __float__(self) -> float:
        if self.is_truth:
            return float(bool(self))
        raise TypeError("it needs an argument's value as a plain number; use NumPy's functions")

    def __int__(self) -> int:
        return int(float(self))

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        fill = options.get("out", [self])[0]  # `ones_like` and `zeros_like` give plain numbers
        if method == "__call__" and options.keys() == {"out", "where"} and isinstance(fill, float):
            return call(np.where, options["where"], call(function, *operands), fill)
        if method != "__call__" or options:
            raise TypeError(f"numpy.{function.__name__} is supported only as a plain call")
        return call(function, *operands)

    def __array_function__(self, function: Any, _: Any, operands: Any, options: Any) -> Any:
        if function in (np.zeros_like, np.ones_like):
            return float(function is np.ones_like)
        return self.__array_ufunc__(function, "__call__", *operands, **options)


Number = Traced | float


def as_number(x: Any) -> Number:
    if isinstance(x, Traced):
        return x
    if not isinstance(x, int | float | np.number | np.bool_ | np.ndarray) or np.ndim(x):
        raise TypeError(f"it uses or returns {type(x).__name__}, where a number is needed")
    return 0.0 if math.isnan(x) else min(max(float(x), -LARGEST), LARGEST)


def call(function: Any, *operands: Any) -> Any:
    """One of NumPy's functions, on operands of which some are traced."""
    if function not in FUNCTIONS:
        raise TypeError(f"numpy.{function.__name__} is not among the supported functions")
    return FUNCTIONS[function](*map(as_number, operands))


def _step(name: str, r: Any, y: Any, k: float = 0.0) -> Traced:
    return (r if isinstance(r, Traced) else y).trace.add(name, r, y, k)


def _is(x: Number, number: float) -> bool:
    return not isinstance(x, Traced) and x == number


def _is_step(x: Any, *names: str) -> bool:
    return isinstance(x, Traced) and x.name in names


def _test(name: str, r: Any, y: Any, k: float = 0.0) -> Traced:
    result = _step(name, r, y, k)
    result.is_truth = True
    return result


def _less(a: Any, b: Any) -> Traced:
    if not isinstance(b, Traced):
        return _test("below", 1.0, a, b)
    return _test("less", a, b) if isinstance(a, Traced) else _test("above", 1.0, b, a)


def _equal(a: Any, b: Any) -> Traced:
    if isinstance(a, Traced) and isinstance(b, Traced):
        return _not(_test("add", _less(a, b), _less(b, a)))
    return _test("only", 1.0, *((a, b) if isinstance(a, Traced) else (b, a)))


def _truth(x: Any) -> Any:
    if not isinstance(x, Traced):
        return float(x != 0)
    return x if x.is_truth else _not(_equal(x, 0.0))


def _not(x: Traced) -> Traced:
    test = _truth(x)
    if test.negates is not None:
        return test.negates
    result = _test("sub", 1.0, test)
    result.negates = test
    return result


def _add(a: Any, b: Any) -> Any:
    if _is(a, 0) or _is(b, 0):
        return b if _is(a, 0) else a
    for r, y in ((a, b), (b, a)):
        if _is_step(y, "above", "only") and _is(y.r, 1):
            return _step("step" if y.name == "above" else "match", r, y.y, y.k)
    return _step("add", a, b)


def _keep(test: Traced, x: Any) -> Any:
    """`x` where the test holds, and otherwise 0."""
    is_gate = test.name in _GATES and _is(test.r, 1)
    finds_zero = is_gate and test.name == "only" and test.k == 0
    if _is(x, 0) or (finds_zero and _is_step(x, "div") and x.y is test.y):
        return 0.0
    return _step(test.name, x, test.y, test.k) if is_gate else _step("mul", x, test)


def where(condition: Any, a: Any, b: Any) -> Any:
    if a is b or (not isinstance(b, Traced) and _is(a, b)):
        return a
    if not isinstance(condition, Traced):
        return a if condition else b
    test = _truth(condition)
    if test.negates is not None:
        test, a, b = test.negates, b, a
    unwanted = _keep(test, b)
    return _add(_keep(test, a), b if _is(unwanted, 0) else _step("sub", b, unwanted))


def _abs(x: Traced) -> Traced:
    return _step("distance", 0.0, x)


def _on_positives(name: str, x: Traced) -> Traced:
    """`log` and `sqrt` as operators take the absolute value. NumPy's are undefined there."""
    if x.name == "distance" and _is(x.r, 0):
        return _step(name, 0.0, x.y)
    return _step(name, 0.0, _step("max", x, 0.0))


def _exp(x: Traced) -> Traced:
    return _step("exp", 0.0, _step("min", x, 88.72))  # overflow would give 0, and spoil a sigmoid


def _tanh(x: Traced) -> Traced:
    e, square = _step("exp", 0.0, _clip(x, -20.0, 20.0) * 2), x * x
    series = x + x * square * (square * (2 / 15 - 17 / 315 * square) - 1 / 3)
    return where(abs(x) < 0.2, series, _step("div", e - 1, e + 1))


def _log1p(x: Traced) -> Traced:
    rounded = x + 1
    return where(rounded == 1, x, _on_positives("log", rounded) * _step("div", x, rounded - 1))


def _hypot(a: Any, b: Any) -> Traced:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    return large * np.sqrt(1 + np.divide(small, large) ** 2)


def _floor(x: Any) -> Traced:
    size = abs(x)
    rounded = where(size < 2.0**23, size + 2.0**23 - 2.0**23, size) * np.sign(x)
    return rounded - (rounded > x)


def _clip(x: Any, low: Any, high: Any) -> Any:
    return np.minimum(np.maximum(x, low), high)


def is_whole(x: Any) -> Any:
    return np.floor(x) == x


def _log_size(x: Any, n: Any) -> Any:
    """The logarithm of abs(x**n), or 0 where `x` is 0."""
    return n * (_step("log", 0.0, x) if isinstance(x, Traced) else math.log(abs(x) or 1))


def _power(x: Any, n: Any) -> Any:
    if isinstance(n, Traced):
        is_size = _is_step(x, "distance") and _is(x.r, 0)
        sign = 0.0 if is_size else 2 * is_whole(n * 0.5) - is_whole(n)  # for a negative `x`
        return _exp(_log_size(x, n)) * where(x > 0, 1.0, where(x == 0, n == 0, sign))
    if _is(n, 0.5):
        return _on_positives("sqrt", x)
    if not n.is_integer():
        return where(x > 0, _exp(_log_size(x, n)), 0.0)
    if n < 0:
        return _step("div", 1.0, _power(x, -n))
    if n < 2:
        return x if n else 1.0
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _python_divide(a: Any, b: Any) -> Any:
    """Python's `/` raises at 0, and a protected division may catch that."""
    if b == 0:
        raise ZeroDivisionError("division by zero")
    return call(np.divide, a, b)


def _python_power(x: Any, n: Any) -> Any:
    """Python's `**` raises too. With a fixed exponent, float32 overflows long before it would."""
    if n < 0 and x == 0:
        raise ZeroDivisionError("0.0 cannot be raised to a negative power")
    if isinstance(n, Traced) and _log_size(as_number(x), n) > MAX_EXPONENT:
        raise OverflowError("numerical result out of range")
    return call(np.power, x, n)


def _is_undefined(x: Any, *kinds: str) -> np.bool_:
    """Whether `x` is a quotient by zero that NumPy would make one of `kinds`: nan or inf."""
    if x.name not in ("div", "argument"):
        raise TypeError("isnan, isinf and isfinite are supported only directly on a quotient")
    return np.bool_(x.name == "div" and bool(x.y == 0) and ("nan" if x.r == 0 else "inf") in kinds)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: _add,
    np.subtract: functools.partial(_step, "sub"),
    np.multiply: functools.partial(_step, "mul"),
    np.divide: functools.partial(_step, "div"),
    np.minimum: functools.partial(_step, "min"),
    np.maximum: functools.partial(_step, "max"),
    np.cos: functools.partial(_step, "cos", 0.0),
    np.sin: functools.partial(_step, "sin", 0.0),
    np.log: functools.partial(_on_positives, "log"),
    np.sqrt: functools.partial(_on_positives, "sqrt"),
    np.absolute: _abs,
    np.fabs: _abs,
    np.exp: _exp,
    np.tanh: _tanh,
    np.log1p: _log1p,
    np.power: _power,
    np.hypot: _hypot,
    np.floor: _floor,
    np.ceil: lambda x: -_floor(-x),
    np.clip: _clip,
    np.where: where,
    np.positive: lambda x: x,
    np.negative: lambda x: 0 - x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: np.divide(1, x),
    np.sign: lambda x: (x > 0) - (x < 0),
    np.tan: lambda x: np.divide(np.sin(x), np.cos(x)),
    np.log2: lambda x: np.log(x) * (1 / math.log(2)),
    np.log10: lambda x: np.log(x) * (1 / math.log(10)),
    np.less: _less,
    np.greater: lambda a, b: _less(b, a),
    np.less_equal: lambda a, b: _not(_less(b, a)),
    np.greater_equal: lambda a, b: _not(_less(a, b)),
    np.equal: _equal,
    np.not_equal: lambda a, b: _not(_equal(a, b)),
    np.logical_not: _not,
    np.logical_and: lambda a, b: _test("min", _truth(a), _truth(b)),
    np.logical_or: lambda a, b: _test("max", _truth(a), _truth(b)),
    np.logical_xor: lambda a, b: _truth(a) != _truth(b),
    np.isnan: lambda x: _is_undefined(x, "nan"),
    np.isinf: lambda x: _is_undefined(x, "inf"),
    np.isfinite: lambda x: ~_is_undefined(x, "nan", "inf"),
}
