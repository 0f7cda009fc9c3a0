"""Functions under Numba's `guvectorize`: a jitted function of rows, which writes its last arguments."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..signature.pins import Pinned
from . import calls, convert, copying, host, jitted, kinds, mixed, numba_types, small
from .context import Context
from .functions import numpy_arrays
from .values import (
    NONE,
    Array,
    Constant,
    Invalid,
    Native,
    Origin,
    Partial,
    PyFunction,
    PyValue,
    Tuple,
    describe,
    is_none,
    kind_of,
    tuple_of,
)


def function(cx: Context, gufunc: Any, origin: Origin) -> PyValue:
    host.guard(cx, origin, "is", Pinned(gufunc))
    if gufunc.gufunc_builder.targetoptions.get("forceobj"):
        return Invalid(f"`{origin.source}` is in Numba's object mode", f"Use {origin.source}.__wrapped__.")
    plain = jitted.python_function(cx, gufunc._dispatcher, origin.to(origin.source.attribute("_dispatcher")))
    if not isinstance(plain, PyFunction):
        return plain
    core = PyFunction(jitted.Jitted(plain.definition, gufunc._dispatcher.locals), plain.host)
    return Partial(Native(gufunc.__name__, functools.partial(_call, gufunc)), (core,))


def _call(gufunc: Any, cx: Context, _core: PyValue, *args: PyValue, out: PyValue = NONE) -> PyValue:
    name, builder = gufunc.__name__, gufunc.gufunc_builder
    cores, count = (*builder.sin, *builder.sout), len(builder.sin)
    args += () if is_none(out) else out.items if isinstance(out, Tuple) else (out,)
    if len(args) != count or gufunc.is_dynamic:
        calls.require_count(cx, name, len(cores), args)
    given = [output for output in args[count:] if isinstance(output, Array)]
    if len(given) < len(args[count:]):
        raise cx.error(f"the outputs of {name} must be arrays")
    operands = [small.as_operand(cx, mixed.in_one_type(cx, arg)) for arg in args[:count]]
    dtypes, are_arrays = _loop(cx, gufunc, operands, given)
    inputs: list[PyValue] = []
    for operand, dtype in zip(operands, dtypes):
        operand = convert.promote(cx, operand, kinds.strong(dtype)) if kind_of(operand) else operand
        operand = numpy_arrays.as_array(cx, operand, Constant(dtype))
        for output in given:
            operand = copying.apart_from(cx, output, operand)
        inputs.append(operand)
    layout = (host.lift(cx, part) for part in (cores, dtypes, are_arrays))
    return calls.call_library(
        cx, "generalised", "apply", Constant(name), _core, *layout, tuple_of(inputs), tuple_of(given)
    )


def _loop(
    cx: Context, gufunc: Any, inputs: Sequence[PyValue], given: Sequence[Array]
) -> tuple[tuple[np.dtype[Any], ...], tuple[bool, ...]]:
    """The dtype of each parameter, and whether it is an array even if it has no core axis."""
    found = [kind_of(x) or small.kind_of_array(cx, x) for x in inputs]
    outputs: list[Any] = [output.dtype for output in given] or [None] * gufunc.ufunc.nout
    if gufunc.is_dynamic:
        return (*(kind.dtype for kind in found), *outputs), (False,) * len(found) + (True,) * len(outputs)
    types = [kind.python_type if kind.weak and kind.sort != "b" else kind.dtype for kind in found]
    try:
        dtypes = gufunc.ufunc.resolve_dtypes((*types, *outputs))
    except TypeError:
        dtypes = None
    for signature in gufunc.gufunc_builder._sigs:
        if dtypes == tuple(numba_types.as_dtype(getattr(arg, "dtype", arg)) for arg in signature.args):
            return dtypes, tuple(hasattr(arg, "ndim") for arg in signature.args)
    raise cx.error(
        f"no Numba signature of {gufunc.__name__} fits ({', '.join(map(describe, (*inputs, *given)))})",
        f"It has {', '.join(gufunc.types)}. Cast the arguments.",
    )
