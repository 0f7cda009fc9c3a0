"""Functions under Numba's `vectorize`: a jitted function of numbers, which is called as a ufunc is."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..signature.pins import Pinned
from . import arithmetic, calls, convert, host, jitted, kinds, mixed, numba_types, small
from .context import Context
from .functions import numpy_scalars
from .kinds import Kind
from .values import NONE, Invalid, Native, Origin, Partial, PyFunction, PyValue, describe


def function(cx: Context, dufunc: Any, origin: Origin) -> PyValue:
    host.guard(cx, origin, "is", Pinned(dufunc))
    host.attribute(cx, origin._replace(static=True), "_frozen")
    if dufunc.targetoptions.get("forceobj"):
        return Invalid(f"`{origin.source}` is in Numba's object mode", f"Use {origin.source}.__wrapped__.")
    inner = dufunc._dispatcher
    plain = jitted.python_function(cx, inner, origin.to(origin.source.attribute("_dispatcher")))
    if not isinstance(plain, PyFunction):
        return plain
    scalar = PyFunction(jitted.Jitted(plain.definition, inner.locals), plain.host)
    return Partial(Native(dufunc.__name__, functools.partial(_call, dufunc)), (scalar,))


def _call(dufunc: Any, cx: Context, _scalar: PyValue, *args: PyValue, out: PyValue = NONE) -> PyValue:
    from_python = not jitted.is_jitted(cx.frame)

    def element(*operands: PyValue) -> PyValue:
        operands = tuple(mixed.in_one_type(cx, operand) for operand in operands)
        found = tuple(convert.require_kind(cx, operand, dufunc.__name__) for operand in operands)
        if not dufunc._frozen:
            return _unified(cx, dufunc.__name__, calls.call(cx, _scalar, operands))
        if (loop := _loop(dufunc, found, from_python)) is None:
            raise cx.error(
                f"no Numba signature of {dufunc.__name__} fits ({', '.join(map(describe, operands))})",
                f"It has {', '.join(map(str, dufunc._dispatcher.overloads))}. Cast the arguments.",
            )
        result = calls.call(cx, _scalar, [convert.promote(cx, *pair) for pair in zip(operands, loop)])
        return convert.explicit(cx, result, loop[-1])

    compute = functools.partial(small.elementwise, cx, element)
    return numpy_scalars.with_output(cx, dufunc.__name__, dufunc.ufunc, compute, args, out)


def _loop(dufunc: Any, found: tuple[Kind, ...], from_python: bool) -> Sequence[Kind] | None:
    """The kinds of the operands and the result. NumPy chooses for Python, and Numba for its own code."""
    if any(kind.is_time for kind in found):  # A ufunc's loops do not say their units.
        return None
    if from_python:
        return arithmetic.resolve.__wrapped__(dufunc.ufunc, found)  # The cache would keep the function alive.
    given = [numba_types.of_dtype(kind.dtype) for kind in found]
    loop = numba_types.numpy_support.ufunc_find_matching_loop(dufunc, given)
    return loop and [kinds.strong(numba_types.as_dtype(type)) for type in (*loop.inputs, *loop.outputs)]


def _unified(cx: Context, name: str, result: PyValue) -> PyValue:
    """Numba gives all the results of a function one type, which holds any of them."""
    convert.require_kind(cx, result, f"the result of {name}")
    dtype = np.result_type(*(kind.dtype for kind in mixed.kinds_of(result)))
    return convert.explicit(cx, result, kinds.strong(dtype))
