"""The functions that make something to loop over."""

import functools
import itertools

import numpy as np

from ... import ir
from ...diagnostics import indefinite
from .. import attributes, calls, classes, convert, ints, ranges, sequences, static, structs
from ..context import Context
from ..values import ONE, ZERO, Constant, Items, PyValue, Span, Struct, Tuple, i64, integer, tuple_of
from . import implements

_MAX_FACTORS = 32
_MAX_UNROLLED_PRODUCT = 27


@implements(range)
def _range(cx: Context, first: PyValue, stop: PyValue | None = None, step: PyValue = ONE, /) -> PyValue:
    return ranges.make(cx, *((ZERO, first, step) if stop is None else (first, stop, step)))


@implements(enumerate)
def _enumerate(cx: Context, iterable: PyValue, start: PyValue = ZERO) -> PyValue:
    inner, first = sequences.indexed(cx, iterable), convert.exact_int(cx, start, "the start of enumerate()")

    def get(k: PyValue) -> PyValue:
        return Tuple((ints.operate(cx, "add", k, first), inner.get(k)))

    return Items(inner.length, get, inner.holds, inner.unrolled, once=True)


@implements(zip)
def _zip(cx: Context, *iterables: PyValue, strict: PyValue = ZERO) -> PyValue:
    parts = [sequences.indexed(cx, iterable) for iterable in iterables]
    if not parts:
        return Tuple(())
    if static.to_object(cx, strict, "strict"):
        for part in parts[1:]:
            cx.check(
                cx.op("eq", part.length, parts[0].length), ValueError, "zip() arguments differ in length"
            )
    length = functools.reduce(functools.partial(cx.op, "min"), (part.length for part in parts))
    unrolled = min((part.unrolled for part in parts if part.unrolled is not None), default=None)
    holds = tuple(value for part in parts for value in part.holds)
    return Items(length, lambda k: tuple_of(part.get(k) for part in parts), holds, unrolled, once=True)


@implements(map)
def _map(cx: Context, function: PyValue, *iterables: PyValue) -> PyValue:
    inner = sequences.indexed(cx, _zip(cx, *iterables))

    def get(k: PyValue) -> PyValue:
        return calls.call(cx, function, sequences.items(cx, inner.get(k)))

    return Items(inner.length, get, (function, *inner.holds), inner.unrolled, once=True)


@implements(reversed)
def _reversed(cx: Context, sequence: PyValue, /) -> PyValue:
    if method := structs.user_method(cx, sequence, "__reversed__"):
        return calls.call(cx, method, [])
    if isinstance(sequence, Struct):
        raise cx.error(f"cannot reverse {indefinite(sequence.cls)}", "Give it a __reversed__ method.")
    if isinstance(sequence, Tuple):  # Python uses these two, and never `__iter__`.
        classes.refuse_hooks(cx, sequence.cls, "reverse it", "__getitem__", "__len__")
        sequence = Tuple(sequence.items)
    inner = sequences.indexed(cx, sequence)
    if inner.unrolled is not None:
        inner = sequences.unroll(cx, inner)
    last = cx.op("sub", inner.length, 1)
    get = lambda k: inner.get(integer(cx.op("sub", last, convert.index(cx, k))))  # noqa: E731
    return Items(inner.length, get, inner.holds, inner.unrolled, once=True)


@implements(iter)
def _iter(cx: Context, iterable: PyValue, /) -> PyValue:
    inner = sequences.indexed(cx, iterable)
    return Items(inner.length, inner.get, inner.holds, inner.unrolled, once=True)


@implements(itertools.product)
def _product(cx: Context, *iterables: PyValue, repeat: PyValue = ONE) -> PyValue:
    count = static.to_int(cx, repeat, "repeat")
    if not 0 <= count * len(iterables) <= _MAX_FACTORS:
        raise cx.error(f"a product has from 0 to {_MAX_FACTORS} factors")
    # Python reads them all first, so later stores to an array must not show.
    listed = (it if isinstance(it, Span) else tuple_of(sequences.items(cx, it)) for it in iterables)
    parts = [sequences.indexed(cx, iterable) for iterable in listed] * count

    def get(position: PyValue) -> PyValue:
        rest, items = convert.index(cx, position), []
        for part in reversed(parts):
            length = cx.op("max", part.length, 1)
            items.append(part.get(integer(cx.op("mod", rest, length))))
            rest = cx.op("floordiv", rest, length)
        return tuple_of(reversed(items))

    length = functools.reduce(functools.partial(ints.in_word, cx, "mul"), (p.length for p in parts), i64(1))
    is_short = isinstance(length, ir.Const) and length.value <= _MAX_UNROLLED_PRODUCT
    holds = tuple(value for part in parts for value in part.holds)
    return Items(length, get, holds, getattr(length, "value", None) if is_short else None, once=True)


@implements(np.ndindex)
def _ndindex(cx: Context, *shape: PyValue) -> PyValue:
    sizes = shape[0].items if len(shape) == 1 and isinstance(shape[0], Tuple) else shape
    return _product(cx, *(_range(cx, size) for size in sizes))


@implements(np.ndenumerate)
def _ndenumerate(cx: Context, arr: PyValue) -> PyValue:
    array = calls.call(cx, Constant(np.asarray), [arr])
    return _zip(cx, _ndindex(cx, attributes.get(cx, array, "shape")), attributes.get(cx, array, "flat"))
