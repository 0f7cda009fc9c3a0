"""NumPy's ufuncs, scalar types and dtype functions, and the methods of numbers."""

import functools
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from .. import (
    arithmetic,
    arrays,
    attributes,
    calls,
    cases,
    control,
    convert,
    copying,
    host,
    kinds,
    operators,
    small,
    static,
    text,
    times,
    ufuncs,
)
from ..context import Context
from ..values import (
    NONE,
    TRUE,
    ZERO,
    Array,
    Constant,
    Mixed,
    Number,
    PyValue,
    Records,
    describe,
    is_none,
    kind_of,
)
from . import Handler, from_library, implements


def handler_for(thing: Any) -> Handler | None:
    if isinstance(thing, np.ufunc):
        return functools.partial(_ufunc, thing) if thing in _UFUNCS else None
    if thing in (np.datetime64, np.timedelta64):
        return cases.by_type(functools.partial(times.construct, thing))
    is_number = thing in np.sctypeDict.values() and kinds.is_numeric(np.dtype(thing))
    return functools.partial(_construct, thing) if is_number else None


_UFUNCS = {thing for thing in vars(np).values() if isinstance(thing, np.ufunc)}


def _ufunc(
    ufunc: np.ufunc, cx: Context, *args: PyValue, out: PyValue = NONE, dtype: PyValue = NONE
) -> PyValue:
    def compute(*operands: PyValue) -> PyValue:
        if not is_none(dtype):
            operands = tuple(astype(cx, operand, dtype) for operand in operands)
        return small.elementwise(cx, functools.partial(ufuncs.ufunc, cx, ufunc), *operands)

    return with_output(cx, f"np.{ufunc.__name__}", ufunc, compute, args, out)


def with_output(
    cx: Context, name: str, ufunc: np.ufunc, compute: Handler, args: tuple[PyValue, ...], out: PyValue
) -> PyValue:
    """A call of a ufunc, whose result may go into an array that follows the operands or is named `out`."""
    if len(args) == ufunc.nin + 1 and is_none(out):
        args, out = args[:-1], args[-1]
    calls.require_count(cx, name, ufunc.nin, args)
    result = compute(*args)
    if is_none(out):
        return result
    if not isinstance(out, Array) or ufunc.nout > 1:
        raise cx.error(f"{name} cannot put its result in {describe(out)}", "Assign the result.")
    copying.assign(cx, out, operators.same_kind(cx, result, out))
    return out


def _construct(scalar_type: type, cx: Context, x: PyValue = ZERO, imag: PyValue | None = None, /) -> PyValue:
    kind = kinds.strong(scalar_type)
    if imag is not None and kind.sort == "c":
        return Number(kind, tuple(convert.for_store(cx, part, kind.part).value for part in (x, imag)))
    if isinstance(x, Constant) and isinstance(x.value, str):
        x = calls.call(cx, Constant(float if kind.sort in "fc" else int), [x])
    return astype(cx, x, Constant(kind.dtype))


@implements(np.astype, method="astype")
def astype(cx: Context, x: PyValue, dtype: PyValue, *, copy: PyValue = TRUE) -> PyValue:
    target = static.to_dtype(cx, dtype)
    if target.names:
        raise cx.error(
            "cannot convert to a structured dtype", "Use np.zeros(shape, dtype), and set each field."
        )
    if target in ("m8", "M8") and (own := small.kind_of_array(cx, x)).sort == target.kind:
        target = own.dtype  # It keeps its unit.
    if isinstance(x, Array) and x.dtype == target and not static.to_object(cx, copy, "copy"):
        return x
    if not (kind_of(x) or small.is_array_like(x)):
        small.grid_of(cx, x)  # It is refused.
    return small.elementwise(cx, lambda number: convert.explicit(cx, number, kinds.strong(target)), x)


def _as_type(cx: Context, value: PyValue) -> Any:
    """What stands for a value in NumPy's functions of dtypes."""
    if isinstance(value, Array | Records):
        return value.dtype
    if kind := kind_of(value):
        return kind.scalar(0)
    return static.to_object(cx, value, "a dtype")


def _on_types(function: Any, cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
    options = {key: static.to_object(cx, value, key) for key, value in keywords.items()}
    try:
        return host.lift(cx, function(*(_as_type(cx, arg) for arg in args), **options))
    except (TypeError, ValueError) as error:
        raise cx.error(f"np.{function.__name__}: {error}") from None


for _function in (
    np.dtype,
    np.finfo,
    np.iinfo,
    np.result_type,
    np.promote_types,
    np.issubdtype,
    np.can_cast,
    np.isdtype,
    np.datetime_data,
    ki.dtype_kind,
):
    implements(_function)(functools.partial(_on_types, _function))
implements(np.isscalar)(lambda cx, x: Constant(kind_of(x) is not None or text.is_text(x)))


def _attribute(name: str, cx: Context, x: PyValue) -> PyValue:
    if small.is_array_like(x) or name not in ("real", "imag"):
        x = calls.call(cx, Constant(np.asarray), [x])
    return attributes.get(cx, x, name)


for _name in ("real", "imag", "shape", "ndim", "size"):
    implements(getattr(np, _name))(cases.by_type(functools.partial(_attribute, _name)))


def _elementwise(name: str, count: int) -> Handler:
    """A library function of NumPy numbers, whose first `count` arguments may be small arrays."""

    def handler(cx: Context, *args: PyValue, **keywords: PyValue) -> PyValue:
        def compute(*scalars: PyValue) -> PyValue:
            if all(kind.weak for scalar in scalars if (kind := kind_of(scalar))):
                scalars = (convert.promote(cx, scalars[0], small.kind_of_array(cx, scalars[0])), *scalars[1:])
            return calls.call_library(cx, "numpy_extras", name, *scalars, *args[count:], **keywords)

        return (
            small.elementwise(cx, functools.partial(cases.each, cx, compute), *args[:count])
            if args
            else calls.call_library(cx, "numpy_extras", name)
        )

    return handler


implements(np.round, np.around, method="round")(_elementwise("around", 1))
for _name in ("fix", "angle", "sinc", "nan_to_num", "isreal", "iscomplex", "isposinf", "isneginf"):
    implements(getattr(np, _name))(_elementwise(_name, 1))
implements(np.isclose)(_elementwise("isclose", 2))
implements(np.clip, method="clip")(cases.by_type(from_library("numpy_extras", "clip")))
implements(np.allclose)(from_library("numpy_extras", "allclose"))


@implements(np.where)
def _where(cx: Context, condition: PyValue, /, *choices: PyValue) -> PyValue:
    if not choices:
        return calls.call(cx, Constant(np.nonzero), [condition])
    if len(choices) != 2:
        raise cx.error("np.where takes both x and y, or neither")

    def pick(test: PyValue, a: PyValue, b: PyValue) -> PyValue:
        kind = kinds.strong(kinds.promote(convert.require_kind(cx, a), convert.require_kind(cx, b)).dtype)
        return control.choose(
            cx, operators.truth(cx, test), convert.cast(cx, a, kind), convert.cast(cx, b, kind)
        )

    return small.elementwise(
        cx, lambda test, a, b: cases.each(cx, functools.partial(pick, test), a, b), condition, *choices
    )


@implements(method="conjugate")
@implements(method="conj")
@cases.by_type
def _conjugate(cx: Context, x: PyValue) -> PyValue:
    kind = kind_of(x)
    if kind and kind.weak:
        return (
            arithmetic.weaken(arithmetic.ufunc(cx, np.conjugate, x))
            if kind.sort == "c"
            else attributes.get(cx, x, "real")
        )
    return _ufunc(np.conjugate, cx, x)


@implements(method="item")
@cases.by_type
def _item(cx: Context, x: PyValue, *index: PyValue) -> PyValue:
    if isinstance(x, Array):
        x = calls.call_library(cx, "numpy_extras", "item", x, *index)
    return convert.to_python(cx, x)


@implements(method="view")
def _view(cx: Context, x: PyValue, dtype: PyValue) -> PyValue:
    kind = kinds.strong(static.to_dtype(cx, dtype))
    if isinstance(x, Array) and x.kind.type is kind.type is ir.I64:  # Times, and their counts.
        return arrays.with_shape(x, x.shape, kind=kind)
    if isinstance(x, Mixed) and x.kind.is_time:  # Its count depends on its unit.
        return cases.each(cx, lambda option: _view(cx, option, dtype), x)
    if (
        not isinstance(x, Number)
        or x.kind.dtype.itemsize != kind.dtype.itemsize
        or {x.kind.sort, kind.sort} & {"c"}
    ):
        raise cx.error(
            f"cannot view {describe(x)} as {kind.dtype}", "Only a real number can be, as one of its own size."
        )
    stored = cx.builder.bitcast(cx.builder.cast(x.value, x.kind.stored), kind.stored)
    return convert.make(cx, kind, cx.builder.cast(stored, kind.type))


def _magnitude(cx: Context, x: PyValue) -> ir.Value:
    kind = convert.require_kind(cx, x)
    if kind.weak:
        return convert.promote(cx, operators.unary(cx, "abs", x), kinds.UINT64).value
    value = convert.cast(cx, x, kind).value
    return cx.builder.cast(cx.op("abs", value) if value.type.is_signed else value, value.type.unsigned)


@implements(method="bit_count")
@cases.by_type
def _bit_count(cx: Context, x: PyValue) -> PyValue:
    return arithmetic.fold(cx, int.bit_count, [x]) or Number(
        kinds.INT, (cx.builder.cast(cx.op("popcount", _magnitude(cx, x)), ir.I64),)
    )


@implements(method="bit_length")
@cases.by_type
def _bit_length(cx: Context, x: PyValue) -> PyValue:
    return arithmetic.fold(cx, int.bit_length, [x]) or Number(
        kinds.INT, (cx.op("sub", 64, cx.builder.cast(cx.op("clz", _magnitude(cx, x)), ir.I64)),)
    )


implements(method="is_integer")(cases.by_type(from_library("maths_extras", "is_integer")))
