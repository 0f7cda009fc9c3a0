"""Operators, ufuncs and builtins with the types that Numba's tables give them, in place of NumPy's."""

import functools
import operator
from typing import Any

import numpy as np

from . import calls, kinds, numba_types, operators
from .context import Context
from .numba_types import cast, convert, type_of, types
from .values import ZERO, Array, Constant, Native, PyValue, kind_of


def operate(name: str, in_place: bool, cx: Context, *operands: PyValue) -> PyValue:
    given, signature = [*map(type_of, operands)], None
    if all(map(_is_in_tables, given)):
        signature = numba_types.tables().resolve_function_type(getattr(operator, f"__{name}__"), given, {})
    changes = in_place and isinstance(operands[0], Array)
    result = signature and getattr(signature.return_type, "dtype", signature.return_type)
    if signature:
        whole = isinstance(result, types.Integer) or (
            result is not signature.return_type and result != types.boolean
        )
        operands = tuple(
            value if changes and not k else cast(cx, value, result if whole else getattr(type, "dtype", type))
            for k, (value, type) in enumerate(zip(operands, signature.args))
        )
    if len(operands) == 1:
        return operators.unary(cx, name, *operands)
    value = (operators.in_place if in_place else operators.binary)(cx, name, *operands)
    return convert(cx, value, result) if signature else value


def _is_in_tables(type: Any) -> bool:
    """Only Numba for CUDA has float16, which it computes with as NumPy does."""
    element = getattr(type, "dtype", type) if isinstance(type, types.Array) else type
    return isinstance(element, types.Number | types.Boolean) and element != types.float16


def version_of(function: Constant) -> PyValue:
    """What Numba's code calls in place of a function of Python or NumPy."""
    thing = function.value
    if isinstance(thing, np.ufunc) and thing.signature is None:
        return Native(thing.__name__, functools.partial(_ufunc, thing))
    handler = _BUILTINS.get(id(thing))
    return Native(thing.__name__, handler) if handler else function


def _ufunc(function: np.ufunc, cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
    """Numba has no weak numbers and no float16, so its loop may be wider than NumPy's."""
    operands, given = args[: function.nin], [*map(type_of, args[: function.nin])]
    if len(given) == function.nin and all(map(_is_in_tables, given)):
        elements = [type.dtype if isinstance(type, types.Array) else type for type in given]
        if loop := numba_types.numpy_support.ufunc_find_matching_loop(function, elements):
            operands = tuple(cast(cx, *pair) for pair in zip(operands, loop.inputs))
    return calls.call(cx, Constant(function), [*operands, *args[function.nin :]], keywords)


def _sum(cx: Context, iterable: PyValue, start: PyValue = ZERO) -> PyValue:
    add = Native("sum", functools.partial(operate, "add", False))
    return calls.call(cx, Constant(functools.reduce), [add, iterable, convert(cx, start)])


def _pow(cx: Context, base: PyValue, exp: PyValue, *mod: PyValue) -> PyValue:
    return calls.call(cx, Constant(pow), [base, exp, *mod]) if mod else operate("pow", False, cx, base, exp)


def _float(cx: Context, x: PyValue = ZERO) -> PyValue:
    return x if kind_of(x) is kinds.FLOAT32 else calls.call(cx, Constant(float), [x])


_BUILTINS: dict[int, Any] = {id(sum): _sum, id(pow): _pow, id(float): _float} | {
    id(getattr(operator, f"__{name}__")): functools.partial(operate, name, False)
    for name in "add sub mul truediv floordiv mod pow lshift rshift neg".split()
}
