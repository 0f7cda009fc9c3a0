"""Objects that stand for a function, and whose own `__call__` cannot be compiled."""

import functools
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import Any

from ..diagnostics import indefinite
from ..ir.templates import call_with
from ..recovery.sources import is_ours
from ..signature import fixed
from ..signature.pins import is_fixed_module
from . import calls, classes, host, structs
from .context import Context
from .values import Constant, Invalid, Origin, Partial, PyFunction, PyValue, Struct

CACHE = type(functools.cache(len))
_STAND_IN = "__in_programs__"


def unwrap(cx: Context, thing: Any, origin: Origin) -> PyValue | None:
    """What calling it does, if it is such an object. One that is not known may do anything, so is refused."""
    cls = type(thing)
    if (
        not callable(thing)
        or cls is CACHE
        or "__wrapped__" not in (*getattr(thing, "__dict__", ()), *dir(cls))
    ):
        return None
    if has_stand_in(cx, thing):
        return None
    if cls is staticmethod or is_ours(cls.__module__):
        return host.attribute(cx, origin, "__wrapped__")
    call = classes.peek(cls, "__call__")
    if classes.is_written(call) and not is_fixed_module(call.__module__):
        return None
    return Invalid(
        f"`{origin.source}` is {indefinite(cls)}, and kernels cannot do what that adds to its function",
        f"If the function alone will do, use {origin.source}.__wrapped__.",
    )


def has_stand_in(cx: Context, thing: Any) -> bool:
    """Whether it is an object whose calls a program compiles by `ki.in_programs`."""
    return cx.is_program and hasattr(type(thing), _STAND_IN)


def stand_in(cx: Context, function: PyValue) -> PyValue:
    """What a program compiles for a call of this."""
    match function:
        case Struct(cls=cls, origin=origin) if origin and hasattr(cls, _STAND_IN):
            if cx.on_host:
                return Partial(host.lift(cx, getattr(cls, _STAND_IN)), (function,))
            return structs.field(cx, function, "__wrapped__") or function
        case Constant(value=thing) | PyFunction(parent=None, host=(thing, _)) if cx.on_host:
            # `functools.wraps` copies the attribute to wrappers, for which it does not stand.
            if type(thing) is FunctionType and vars(thing).get("__stands_for__") is thing:
                return host.lift(cx, getattr(thing, _STAND_IN))
    return function


def call_cached(
    cx: Context, cache: Struct, args: Sequence[PyValue], keywords: Mapping[str, PyValue]
) -> PyValue:
    """For constants, the cache itself answers at each launch: what it holds may have been changed."""
    assert cache.origin
    given = [value.value for value in (*args, *keywords.values()) if isinstance(value, Constant)]
    if len(given) == len(args) + len(keywords):
        path = cache.origin.source.through(call_with, fixed(tuple(keywords)), *map(fixed, given))
        try:
            cx.example[path]
        except Exception:  # It is device code, or is to fail in the items that call it.
            pass
        else:
            return host.wrap(cx, Origin(path, captured=True))
    return calls.call(cx, host.attribute(cx, cache.origin, "__wrapped__"), args, keywords)
