"""The modules `math` and `cmath`."""

import cmath
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import arithmetic, calls, cases, convert, kinds, mixed, single
from ..context import Context
from ..values import ZERO, Captured, Constant, Number, PyValue, Tuple, kind_of, tuple_of
from . import from_library, implements
from .intrinsics import fma
from .python import to_int

_OPS = {"gamma": "tgamma"} | {
    name: name
    for name in (
        *"sqrt exp exp2 expm1 log2 log10 log1p cbrt sin cos tan asin acos atan atan2 sinh cosh tanh".split(),
        *"asinh acosh atanh erf erfc lgamma fmod remainder copysign".split(),
    )
}
_UFUNCS = {name: getattr(np, name) for name in "fabs pow degrees radians modf nextafter".split()}
_MAX_CASES = 64
"""Past this, arguments whose types depend on the path are all taken as float64."""


def _kind(cx: Context, args: Any, sort: str = "f") -> kinds.Kind:
    """The kind to compute in: single precision only if the NumPy operands all have it."""
    found = [convert.require_kind(cx, arg, "this function") for arg in args]
    if sort == "f" and any(kind.sort == "c" for kind in found):
        raise cx.error("the math module needs real numbers", "Use cmath or NumPy.")
    is_single = {kind.dtype.name for kind in found if not kind.weak} == {"float32"}
    is_single = is_single and not any(single.needs_double(cx, arg) for arg in args)
    return kinds.strong("c16" if sort == "c" else "f4" if is_single else "f8")


def _like_python(cx: Context, value: PyValue) -> PyValue:
    if isinstance(value, Tuple):
        return tuple_of(_like_python(cx, item) for item in value.items)
    if isinstance(value, Number) and value.kind.sort == "i":
        return value
    return arithmetic.weaken(value if cx.frame.has_one_type else single.marked(value))


class _MathCall(cases.Dispatch):
    def __init__(self, cx: Context, run: cases.Run, operands: Sequence[PyValue], sort: str) -> None:
        super().__init__(cx, run, operands)
        self.sort = sort

    def loop(self, values: Sequence[PyValue]) -> cases.Loop:
        return (_kind(self.cx, values, self.sort),) * len(values)


def _define(function: Any, compute: Any, arity: int | None, sort: str = "f") -> None:
    """`compute` gets NumPy numbers of one kind."""

    def handler(cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
        def run(*given: PyValue) -> PyValue:
            if not keywords and (folded := arithmetic.fold(cx, function, given)):
                return folded
            kind = _kind(cx, given, sort)
            return _like_python(cx, compute(cx, *(convert.cast(cx, x, kind) for x in given), **keywords))

        if arity is not None:
            calls.require_count(cx, function.__name__, arity, args)
        if math.prod(len(mixed.options(arg)) for arg in args) > _MAX_CASES:
            return run(
                *(convert.cast(cx, x, _kind(cx, [ZERO] if cx.has_float64 else args, sort)) for x in args)
            )
        return _MathCall(cx, run, args, sort).emit()

    implements(function)(handler)


def _op(op: str, cx: Context, *args: Number) -> PyValue:
    return Number(args[0].kind, (cx.op(op, *(arg.value for arg in args)),))


def _ufunc(ufunc: np.ufunc, cx: Context, *args: Number) -> PyValue:
    return arithmetic.ufunc(cx, ufunc, *args)


for _name, _op_name in _OPS.items():
    _define(
        getattr(math, _name),
        functools.partial(_op, _op_name),
        2 if _name in ("atan2", "fmod", "remainder", "copysign") else 1,
    )
for _name, _function in _UFUNCS.items():
    _define(getattr(math, _name), functools.partial(_ufunc, _function), _function.nin)
for _name in ("log", "hypot", "isclose", "ulp", "frexp"):
    _define(getattr(math, _name), from_library("maths_extras", _name), None)
_define(getattr(math, "fma", None), fma, 3)

for _name in (
    "sqrt exp log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite".split()
):
    _define(getattr(cmath, _name), functools.partial(_ufunc, getattr(np, _name)), 1, "c")
for _name in ("log", "isclose", "phase", "polar"):
    _define(getattr(cmath, _name), from_library("maths_extras", _name), None, "c")


def _classify(name: str, cx: Context, x: PyValue, /) -> PyValue:
    """In the number's own type, so that a device needs no wider one."""
    if folded := arithmetic.fold(cx, getattr(math, name), [x]):
        return folded
    _kind(cx, [x])
    return arithmetic.weaken(arithmetic.ufunc(cx, getattr(np, name), x))


for _name in ("isnan", "isinf", "isfinite"):
    implements(getattr(math, _name))(cases.by_type(functools.partial(_classify, _name)))


@implements(cmath.rect)
def _rect(cx: Context, r: PyValue, phi: PyValue, /) -> PyValue:
    args = (convert.for_store(cx, arg, kinds.FLOAT64) for arg in (r, phi))
    return arithmetic.fold(cx, cmath.rect, [r, phi]) or arithmetic.weaken(
        calls.call_library(cx, "maths_extras", "rect", *args)
    )


@implements(math.ldexp)
@cases.by_type
def _ldexp(cx: Context, x: PyValue, i: PyValue, /) -> PyValue:
    if folded := arithmetic.fold(cx, math.ldexp, [x, i]):
        return folded
    exponent = Number(kinds.INT64, (convert.index(cx, i, "the exponent"),))
    return _like_python(cx, arithmetic.ufunc(cx, np.ldexp, convert.cast(cx, x, _kind(cx, [x])), exponent))


def _rounding(function: Any, cx: Context, x: PyValue, /) -> PyValue:
    if folded := arithmetic.fold(cx, function, [x]):
        return folded
    kind = convert.require_kind(cx, x, f"{function.__name__}()")
    return to_int(cx, _op(function.__name__, cx, convert.cast(cx, x, kind.wide)) if kind.sort == "f" else x)


for _function in (math.floor, math.ceil, math.trunc):
    implements(_function)(cases.by_type(functools.partial(_rounding, _function)))


def _on_integers(function: Any, cx: Context, *args: PyValue) -> PyValue:
    grows = function in (math.factorial, math.comb, math.perm)
    slow = grows and any(
        isinstance(arg, Constant | Captured) and abs(arg.value) >= 1000 for arg in filter(kind_of, args)
    )
    if not slow and (folded := arithmetic.fold(cx, function, args)):
        return folded
    numbers = [convert.exact_int(cx, arg, f"an argument of {function.__name__}()") for arg in args]
    return calls.call_library(cx, "python_ints", function.__name__, *numbers)


for _function in (math.gcd, math.lcm, math.isqrt, math.factorial, math.comb, math.perm):
    implements(_function)(functools.partial(_on_integers, _function))

implements(math.prod)(from_library("sequences", "product"))
implements(math.dist)(from_library("maths_extras", "dist"))
implements(math.fsum)(from_library("maths_extras", "fsum"))
implements(getattr(math, "sumprod", None))(from_library("maths_extras", "sumprod"))
