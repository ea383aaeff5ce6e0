"""Stand-ins for `math`, whose own functions take only plain numbers.

They raise where `math` does, because a protected operator may catch that.
"""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from sbbgpu.programs.own import OwnOperator
from sbbgpu.translation.traced import MAX_EXPONENT, Traced, is_whole

Function = Callable[..., Any]


def _like_math(name: str, traced: Function, is_outside: Function = lambda *x: False) -> Function:
    def stand_in(*x: Any) -> Any:
        if not any(isinstance(each, Traced) for each in x):
            return getattr(math, name)(*x)
        if is_outside(*x):
            raise ValueError("math domain error")
        return traced(*x)

    return stand_in


def _exp(x: Any) -> Any:
    if x > MAX_EXPONENT:
        raise OverflowError("math range error")
    return np.exp(x)


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _isinstance(x: Any, kinds: Any) -> bool:
    return isinstance(0.0 if isinstance(x, Traced) else x, kinds)


_TOTAL = "cos sin tan tanh fabs floor ceil hypot isnan isinf isfinite"  # these never raise
_MATH = {
    **{name: _like_math(name, getattr(np, name)) for name in _TOTAL.split()},
    "exp": _like_math("exp", _exp),
    "log": _like_math("log", _log, lambda *x: any(each <= 0 for each in x)),
    "log2": _like_math("log2", np.log2, lambda x: x <= 0),
    "log10": _like_math("log10", np.log10, lambda x: x <= 0),
    "log1p": _like_math("log1p", np.log1p, lambda x: x <= -1),
    "sqrt": _like_math("sqrt", np.sqrt, lambda x: x < 0),
    "pow": _like_math("pow", pow, lambda x, n: (n < 0 and x == 0) or (not is_whole(n) and x < 0)),
}
_STAND_INS: dict[int, Any] = {
    **{id(getattr(math, name)): function for name, function in _MATH.items()},
    id(math): types.SimpleNamespace(**vars(math) | _MATH),
    id(min): lambda *x: functools.reduce(np.minimum, x),
    id(max): lambda *x: functools.reduce(np.maximum, x),
}


def traceable(value: Any) -> Any:
    """`value`, or a function like it that reaches the stand-ins, as do those that it calls."""
    if isinstance(value, OwnOperator) and value.python:
        return traceable(value.python[0])
    if isinstance(value, functools.partial):
        return functools.partial(traceable(value.func), *value.args, **value.keywords)
    if isinstance(value, types.MethodType):
        return functools.partial(traceable(value.__func__), value.__self__)
    if not isinstance(value, types.FunctionType):
        return _STAND_INS.get(id(value), value)

    @functools.wraps(value)
    def call(*arguments: Any, **options: Any) -> Any:  # copies late, as functions form cycles
        names = {name: traceable(each) for name, each in value.__globals__.items()}
        names.setdefault("isinstance", _isinstance)
        cells = [types.CellType(traceable(cell.cell_contents)) for cell in value.__closure__ or ()]
        copy = types.FunctionType(value.__code__, names, None, value.__defaults__, tuple(cells))
        copy.__kwdefaults__ = value.__kwdefaults__
        return copy(*arguments, **options)

    return call
