"""The functions that only programs can call."""

from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...ir.launch_bounds import as_source
from ...library import hosts
from .. import calls, convert, delegation, extents, functions, host, host_calls, launches, small, static
from ..context import Context
from ..values import NONE, Array, Constant, Keywords, PyValue, Struct, Tuple, descendants, i64
from . import Handler, from_library

_FEW = 16
_TAKING_LIKE = np.zeros, np.ones, np.empty, np.full, np.arange, np.eye, np.identity, np.array, np.asarray
"""`like=` asks for an array on the backend of another, and all of a program's are."""


def _backend(cx: Context, name: PyValue, **options: PyValue) -> PyValue:
    given = {key: static.to_object(cx, value, key) for key, value in options.items()}
    return Constant(ki.backend(static.to_object(cx, name, "a backend's name"), **given))


def _options(cx: Context, **given: PyValue) -> PyValue:
    return host.lift(
        cx, ki.Options(**{key: static.to_object(cx, value, key) for key, value in given.items()})
    )


def _print(cx: Context, *args: PyValue, **options: PyValue) -> PyValue:
    """A device's reports hold only a few numbers, so Python prints a long array."""
    if cx.is_repeat:
        return NONE
    arrays = (part for arg in args for part in descendants(arg) if isinstance(part, Array))
    if any(delegation.is_large(cx, array.shape, _FEW + 1) for array in arrays):
        return host_calls.call(cx, host.lift(cx, hosts.print_fetched), args, options)
    return calls.handle(cx, "print", functions.handler_for(print), args, options)


def _elementwise(cx: Context, function: PyValue, *operands: PyValue) -> PyValue:
    columns = [part for operand in operands for part in host_calls.leaves(cx, operand)]
    if not any(isinstance(part, Array) for part in columns):
        raise cx.error("this needs an array")
    results: list[PyValue] = []

    def element(*numbers: PyValue) -> PyValue:
        remaining = iter(numbers)
        args = [host_calls.rebuilt(cx, operand, lambda _: next(remaining)) for operand in operands]
        results.append(value := calls.call(cx, function, args))
        return calls.call(cx, host.lift(cx, ki.leaves), [value])

    flat = iter(small.elementwise(cx, element, *columns).items)  # type: ignore[attr-defined]

    def gathered(like: PyValue) -> PyValue:
        if not isinstance(like, Array):
            return next(flat)
        shape = small.shape_of(cx, like)
        parts = [next(flat) for _ in np.ndindex(*shape)]
        return calls.call_library(cx, "hosts", "stacked", host.lift(cx, shape), *parts)

    return host_calls.rebuilt(cx, results[0], gathered)


def _assemble(cx: Context, cls: PyValue, names: PyValue, values: Any) -> PyValue:
    chosen = static.to_object(cx, cls, "the class")
    if issubclass(chosen, tuple):
        return Tuple(values.items, chosen)
    fields = dict(zip(static.to_object(cx, names, "the names"), values.items))
    return (
        Keywords(fields) if chosen is dict else Struct(chosen, fields, frozen="it is an operator's argument")
    )


def _independent(cx: Context, trip: PyValue, results: PyValue) -> PyValue:
    loop = convert.index(cx, trip)
    if type(loop) is ir.For and loop.args[0] is i64(0) and cx.backend.target.optimize:
        buffers = tuple(
            place.buffer for part in descendants(results) if isinstance(part, Array) for place in part.places
        )
        cx.builder.emit(ir.Independent(loop, buffers, as_source(extents.limit(cx, loop.args[1]))))
    return NONE


_ANYWHERE: dict[Any, Handler] = {
    ki.get_backend: lambda cx, x: Constant(cx.backend),
    ki.backend: _backend,
    ki.assemble: _assemble,
    ki.elementwise: _elementwise,
    ki.each_array: lambda cx, f, value: host_calls.rebuilt(cx, value, lambda x: calls.call(cx, f, [x])),
}
_ON_HOST: dict[Any, Handler] = {
    ki.Options: _options,
    print: _print,
    ki.independent: _independent,
    ki.launch_at: launches.launch_at,
    ki.host_call: host_calls.host_call,
    **{getattr(ki, name): from_library("hosts", name) for name in hosts.STAND_INS},
}


def handler_for(cx: Context, thing: Any, own: Handler | None) -> Handler | None:
    known = {**_ANYWHERE, **_ON_HOST} if cx.on_host else _ANYWHERE
    own = next((handler for function, handler in known.items() if function is thing), own)
    if cx.on_host and own and any(thing is function for function in _TAKING_LIKE):
        return lambda cx, *args, like=None, **keywords: calls.handle(cx, thing.__name__, own, args, keywords)
    return delegation.handler_for(cx, thing, own) if cx.on_host else own
