"""Operations on numbers. Each is named after its NumPy ufunc, which also gives its types."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..library import constants
from ..signature import exact, fixed
from . import calls, comparisons, convert, host, ints, kinds, powers, times
from .context import Context
from .kinds import Kind
from .values import Captured, Constant, Number, Origin, PyValue, Tuple, describe, kind_of, tuple_of

_SIGNS_HINT = "NumPy would make a float of them. Cast one, as with np.int64(x) or np.uint64(y)."
_COMMON = {"add": "add", "subtract": "sub", "multiply": "mul", "negative": "neg", "absolute": "abs"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not"}
_SAME_NAME = "sqrt floor ceil trunc rint copysign exp exp2 expm1 log log2 log10 log1p cbrt hypot fmod"
_PRIMITIVES = {
    "b": _BITWISE | {"add": "or", "multiply": "and", "maximum": "or", "minimum": "and"},
    "i": _COMMON | _BITWISE | {"minimum": "min", "maximum": "max", "fmin": "min", "fmax": "max"},
    "f": _COMMON
    | {"divide": "div", "fabs": "abs", "arctan2": "atan2"}
    | {name: name for name in (*_SAME_NAME.split(), "sin", "cos", "tan", "sinh", "cosh", "tanh")}
    | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "c": {},
}
_EXACT = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_UFUNC_STEPS = 0.25  # So that arithmetic on small arrays counts towards a kernel's size.


_PYTHON: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "divmod": divmod,
    "power": constants.power,
    "left_shift": constants.left_shift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "negative": operator.neg,
    "positive": operator.pos,
    "invert": constants.invert,
    "absolute": abs,
    **comparisons.PYTHON,
}


def fold(cx: Context, function: Callable[..., Any], args: Sequence[PyValue]) -> PyValue | None:
    """Python's own answer, if all the arguments are constants and it has one."""
    known = [arg for arg in args if isinstance(arg, Constant | Captured)]
    if len(known) < len(args):
        return None
    captured = [arg for arg in known if isinstance(arg, Captured)]
    try:
        result = function(*(arg.value for arg in known))
    except (ArithmeticError, ValueError, TypeError):
        for arg in captured:
            if isinstance(arg.value, int):  # The device would not be exact for the next one.
                cx.example.pin(arg.source)
        return None
    if not captured:
        return host.lift(cx, result)
    # The host does the same sum at each launch, so it means exactly what it would with constants.
    first, *others = (arg.source if isinstance(arg, Captured) else fixed(arg.value) for arg in known)
    if function in _EXACT and all(type(arg.value) is int for arg in known):
        path = exact(_EXACT[function], first, *others)
    else:
        path = first.through(function, *others, label=f"an expression of {captured[0].source}")
    return host.wrap(cx, Origin(path, captured=True))


def operate(cx: Context, name: str, *args: PyValue) -> PyValue:
    """A Python operator, on numbers."""
    found = [convert.require_kind(cx, arg, "this operator") for arg in args]
    if not all(kind.weak for kind in found):
        return ufunc(cx, getattr(np, name), *args)
    if name in ("power", "left_shift", "multiply"):
        if constants.is_too_long(name, *(getattr(arg, "value", None) for arg in args)):
            raise cx.error(
                f"this constant would have more than {constants.MAX_BITS} bits",
                "Compute in floats or in np.uint64, or use pow(base, exponent, modulus).",
            )
    if folded := fold(cx, _PYTHON[name], args):
        return folded
    if name in comparisons.PYTHON:
        return Number(kinds.BOOL, (comparisons.compare(cx, name, *args),))
    if name == "divide" and all(kind.sort in "bi" for kind in found):
        return ints.divide(cx, *args)
    kind = _python_kind(cx, name, found, args)
    if kind is kinds.INT and convert.is_unbounded(cx):
        return ints.operate(cx, name, *args)
    operands = [convert.cast(cx, arg, kinds.strong(kind.dtype)) for arg in args]
    return weaken(_apply(cx, name, operands, args))


def weaken(value: PyValue) -> PyValue:
    """A 64-bit or bool result as Python's own type."""
    if isinstance(value, Tuple):
        return tuple_of(map(weaken, value.items))
    if isinstance(value, Number) and (weak := kinds.WEAK[value.kind.sort]).dtype == value.kind.dtype:
        return Number(weak, value.parts)
    return value


def _python_kind(cx: Context, name: str, found: list[Kind], args: Sequence[PyValue]) -> Kind:
    kind = functools.reduce(kinds.promote, found)
    integers_only = name in _BITWISE or name.endswith("shift")
    if (integers_only and kind.sort in "fc") or (
        kind.sort == "c" and name in ("floor_divide", "remainder", "divmod")
    ):
        raise _unsupported(cx, name, args)
    if kind is kinds.BOOL and name.startswith("bitwise"):
        return kind
    to_float = name == "divide" or (name == "power" and _is_negative_constant(cx, args[1]))
    return kinds.promote(kind, kinds.FLOAT if to_float else kinds.INT)


def _is_negative_constant(cx: Context, value: PyValue) -> bool:
    if kind_of(value) is not kinds.INT or not isinstance(value, Constant | Captured):
        return False
    negative = operate(cx, "less", value, Constant(0))
    return isinstance(negative, Constant) and negative.value


def ufunc(cx: Context, function: np.ufunc, *args: PyValue) -> PyValue:
    """A NumPy ufunc, on numbers."""
    cx.step(_UFUNC_STEPS)
    name, args = function.__name__, tuple(_as_numpy_sees(cx, arg) for arg in args)
    found = tuple(convert.require_kind(cx, arg, f"np.{name}") for arg in args)
    if times.among(*args) and not name.startswith("logical_"):
        return times.ufunc(cx, function, args)
    if name in comparisons.PYTHON:
        return Number(kinds.NP_BOOL, (comparisons.compare(cx, name, *args),))
    if name.startswith("logical_"):
        truths = [convert.cast(cx, arg, kinds.NP_BOOL).value for arg in args]
        return Number(kinds.NP_BOOL, (cx.op(name.removeprefix("logical_"), *truths),))
    loop = resolve(function, found)
    if len(found) == 2 and kinds.mixes_signs(*found) and "ll->l" in "".join(function.types):
        raise cx.error(f"cannot combine {found[0]} with {found[1]}", _SIGNS_HINT)
    if loop is None:
        raise _unsupported(cx, name, args)
    operands = [convert.promote(cx, arg, kind) for arg, kind in zip(args, loop)]
    if name not in _PRIMITIVES["f"] and name not in ("nextafter", "spacing"):  # Only the result is rounded.
        operands = [convert.cast(cx, x, x.kind.wide) for x in operands]
    result = _apply(cx, name, operands, args)
    if isinstance(result, Tuple):
        return tuple_of(convert.cast(cx, item, kind) for item, kind in zip(result.items, loop[len(args) :]))
    return convert.cast(cx, result, loop[-1])


def _as_numpy_sees(cx: Context, value: PyValue) -> PyValue:
    """Only Python's own numbers are weak, and not those of a subclass such as an IntEnum."""
    if isinstance(value, Constant) and (kind := kind_of(value)) and type(value.value) is not kind.python_type:
        return convert.promote(cx, value, kinds.strong(kind.dtype))
    return value


@functools.cache
def resolve(function: np.ufunc, found: tuple[Kind, ...]) -> tuple[Kind, ...] | None:
    """The kinds of the inputs and outputs of the loop that NumPy would run."""
    weak = not all(kind.weak for kind in found)
    inputs = tuple(
        kind.python_type if weak and kind.weak and kind.sort != "b" else kind.dtype for kind in found
    )
    try:
        return tuple(map(kinds.strong, function.resolve_dtypes(inputs + (None,) * function.nout)))
    except (TypeError, KeyError):
        return None


def _unsupported(cx: Context, name: str, args: Sequence[PyValue]) -> Exception:
    hint = "Convert to a type that has it, as with int(x), or take a complex number's .real."
    return cx.error(f"{name.replace('_', ' ')} is not defined for {' and '.join(map(describe, args))}", hint)


def _apply(cx: Context, name: str, operands: list[Number], args: Sequence[PyValue]) -> PyValue:
    kind, values = operands[0].kind, [operand.value for operand in operands]
    if name == "positive" or (name == "absolute" and kind.dtype.kind in "bu"):
        return operands[0]
    if op := _PRIMITIVES[kind.sort].get(name):
        return Number(kind, (cx.op(op, *values),))
    if kind.sort == "i" and name in _INTEGER:
        return Number(kind, (_INTEGER[name](cx, name, *values),))
    if name in ("power", "float_power") and (result := powers.constant_power(cx, *operands)):
        return result
    function = calls.library(cx, {"f": "floats", "c": "complexes"}.get(kind.sort, "integers"), name)
    if function is None:
        raise _unsupported(cx, name, args)
    return calls.call(cx, function, operands)


def _divide(cx: Context, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    cx.check(cx.op("ne", right, 0), ZeroDivisionError, "integer division or modulo by zero")
    return cx.op("floordiv" if name == "floor_divide" else "mod", left, right)


def _shift(cx: Context, name: str, value: ir.Value, count: ir.Value) -> ir.Value:
    return cx.builder.shift("shl" if name == "left_shift" else "shr", value, count)


_INTEGER = {"floor_divide": _divide, "remainder": _divide, "left_shift": _shift, "right_shift": _shift}
