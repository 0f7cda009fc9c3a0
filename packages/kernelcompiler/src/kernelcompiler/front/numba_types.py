"""Numba's types of values, its conversions between them, and its choice among a function's signatures."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import calls, choices, kinds, text
from .context import Context
from .values import Array, Constant, PyFunction, PyValue, Records, Tuple, is_none, kind_of

# They are loaded, since a user has imported Numba.
types: Any = sys.modules["numba.core.types"]
numpy_support: Any = sys.modules["numba.np.numpy_support"]
_signature: Any = sys.modules["numba.core.typing"].signature

_OMITTED = types.Omitted(None)


@functools.cache
def tables() -> Any:
    """The typing context, which knows each operator's types. That for CUDA would need a driver."""
    target = sys.modules["numba.core.registry"].cpu_target
    target.target_context.refresh()
    target.typing_context.refresh()
    return target.typing_context


def of_dtype(dtype: np.dtype[Any]) -> Any:
    return types.float16 if dtype == np.float16 else numpy_support.from_dtype(dtype)


def as_dtype(type: Any) -> np.dtype[Any]:
    return np.dtype(np.float16) if type == types.float16 else numpy_support.as_dtype(type)


def type_of(value: PyValue) -> Any:
    """None if it has none. An array's says nothing of its layout, which a kernel does not know."""
    if kind := kind_of(value):
        is_large = isinstance(value, Constant) and kind is kinds.INT and value.value >= 2**63
        return types.uint64 if is_large else of_dtype(kind.dtype)
    if isinstance(value, Records) and not value.shape:
        return of_dtype(value.dtype)
    if isinstance(value, Array | Records):
        return types.Array(of_dtype(value.dtype), len(value.shape), "A")
    if isinstance(value, Tuple) and None not in (items := [*map(type_of, value.items)]):
        return types.BaseTuple.from_types(items, value.cls)
    if text.is_text(value):
        return types.unicode_type
    if isinstance(value, PyFunction):
        return types.pyfunc_type
    return types.none if is_none(value) else None


def cast(cx: Context, value: PyValue, type: Any) -> PyValue:
    dtype = as_dtype(type)
    if isinstance(value, Array) and value.dtype == dtype:
        return value
    return calls.call(cx, Constant(dtype.type), [value])


def convert(cx: Context, value: PyValue, type: Any = None) -> PyValue:
    """Its numbers as that type has them, or by default with the machine types that Numba gives them."""
    if choices.among(value):
        return choices.each(cx, lambda option: convert(cx, option, type), value)
    if isinstance(type, types.Optional):
        type = type.type
    if isinstance(value, Tuple):
        parts = type if isinstance(type, types.BaseTuple) else [None] * len(value.items)
        return Tuple(tuple(convert(cx, *pair) for pair in zip(value.items, parts)), value.cls)
    if isinstance(type, types.NoneType):
        return Constant(None)
    if isinstance(type, types.Number | types.Boolean) and kind_of(value):
        return cast(cx, value, type)
    is_plain = (
        (kind := kind_of(value)) and kind.weak and not hasattr(getattr(value, "value", None), "_value_")
    )
    return cast(cx, value, type_of(value)) if is_plain else value


def boxed(cx: Context, value: PyValue) -> PyValue:
    """As Python gets it from Numba."""
    if choices.among(value):
        return choices.each(cx, functools.partial(boxed, cx), value)
    if isinstance(value, Tuple):
        return Tuple(tuple(boxed(cx, item) for item in value.items), value.cls)
    kind = kind_of(value)
    weak = kind and not kind.weak and kinds.WEAK.get(kind.sort)
    return calls.call(cx, Constant(weak.python_type), [value]) if weak else value


def _loosened(type: Any) -> Any:
    """Without what changes no number: the layout of an array, whether it is read-only, and the like."""
    match type:
        case types.Array():
            return types.Array(type.dtype, type.ndim, "A")
        case types.Optional():
            return types.Optional(_loosened(type.type))
        case types.BaseTuple():
            return types.BaseTuple.from_types([*map(_loosened, type)], getattr(type, "instance_class", None))
        case types.Omitted():
            return _OMITTED
        case types.Dispatcher():
            return types.pyfunc_type
    return type


def choose(
    known: Sequence[Any], values: Sequence[PyValue], omitted: Sequence[bool], takes_first: bool
) -> Any:
    """The signature that a call gets, or None. Of several that fit equally, only Numba takes one."""
    by_args: dict[Any, set[Any]] = {}
    for each in known:
        by_args.setdefault(tuple(map(_loosened, each.args)), set()).add(_loosened(each.return_type))
    cases = [_signature(next(iter(results)), *args) for args, results in by_args.items()]
    given = [*map(type_of, values)]
    for args in ([_OMITTED if left_out else type for type, left_out in zip(given, omitted)], given):
        try:
            found = None not in args and tables().resolve_overload("", cases, args, {}, takes_first)
        except TypeError:
            return None
        if found:
            return found if len(by_args[found.args]) == 1 else None
    return None
