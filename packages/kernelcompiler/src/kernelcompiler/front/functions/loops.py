"""The primitives with which `library` writes whole-array operations."""

import functools
from collections.abc import Callable

import numpy as np

from ...library import primitives
from .. import arithmetic, calls, convert, host, kinds, looped, small, static, temporaries
from ..context import Context
from ..values import Constant, Indices, PyValue, integer
from . import implements
from .numpy_arrays import plain, shape_from


def _at(cx: Context, function: PyValue) -> Callable[[Indices], PyValue]:
    return lambda indices: calls.call(cx, function, [*map(integer, indices)])


@implements(primitives.by_size)
def _by_size(cx: Context, unrolled: PyValue, loops: PyValue, *operands: PyValue) -> PyValue:
    return small.by_size(
        cx,
        [plain(cx, operand) for operand in operands],
        lambda *views: calls.call(cx, unrolled, views),
        lambda *views: calls.call(cx, loops, views),
    )


implements(primitives.is_small)(lambda cx, array: Constant(temporaries.is_small(array.shape)))


@implements(primitives.on_host)
def _on_host(cx: Context, *args: PyValue) -> PyValue:
    function, *constants = (static.to_object(cx, arg, "an axis or an option") for arg in args)
    try:
        return host.lift(cx, function(*constants))
    except (TypeError, ValueError) as error:
        raise cx.error(str(error)) from None


@implements(primitives.tabulate)
def _tabulate(cx: Context, shape: PyValue, element: PyValue) -> PyValue:
    return small.tabulate(cx, shape_from(cx, shape), _at(cx, element))


def _fold(
    unrolls: bool, cx: Context, ufunc: Constant, dtype: PyValue, shape: PyValue, term: PyValue
) -> PyValue:
    kind, lengths = kinds.strong(static.to_dtype(cx, dtype)), small.pinned(cx, shape_from(cx, shape))
    terms: list[PyValue] = []
    if unrolls and temporaries.is_small(lengths):
        small.visit(cx, lengths, lambda at: terms.append(convert.cast(cx, _at(cx, term)(at), kind.wide)))
    if not terms:
        return convert.cast(cx, looped.fold(cx, ufunc.value, kind.wide, lengths, _at(cx, term)), kind)
    total = convert.cast(cx, Constant(0), kind.wide) if ufunc.value is np.add else terms.pop(0)
    for each in terms:
        total = arithmetic.ufunc(cx, ufunc.value, total, each)
    return convert.cast(cx, total, kind)


implements(primitives.fold)(functools.partial(_fold, True))
implements(primitives.fold_in_loop)(functools.partial(_fold, False))
