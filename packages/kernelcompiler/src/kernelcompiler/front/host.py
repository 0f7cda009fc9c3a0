"""Host objects as values: arguments and captured things, with the guards that their use needs."""

import dataclasses
import enum
import functools
import operator
import sys
import weakref
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, UnionType
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir
from ..diagnostics import indefinite
from ..library import sequences
from ..recovery.sources import is_copy, is_ours
from ..signature import Source, exact, fixed
from ..signature.pins import Pinned, is_fixed, is_fixed_module
from . import classes, dicts, host_arrays, kinds, source, times, wrappers
from .context import Context
from .values import (
    Captured,
    Constant,
    HostFunction,
    Invalid,
    Number,
    Origin,
    Partial,
    PyFunction,
    PyValue,
    Span,
    Struct,
    Tuple,
    tuple_of,
)

_MAX_TUPLE = 4096
_BY_IDENTITY = (
    type(None),
    type(...),
    type(NotImplemented),
    enum.Enum,
    type,
    ModuleType,
    np.ufunc,
    type(sys.float_info),
    *map(type, (np.mgrid, np.ogrid)),
)
_SUPPORTED = (
    "Kernels take numbers, arrays, tuples, dataclasses, dicts, functions, dtypes, strings, enums and None."
)

_INSTEAD = {
    **dict.fromkeys(("mappingproxy", "SimpleNamespace"), "Use a dataclass, a NamedTuple or a dict. "),
    **dict.fromkeys(("list", "set"), "Use a tuple or an array. "),
    **dict.fromkeys(("Generator", "RandomState", "Random"), "Use ka.rng(seed). "),
    **dict.fromkeys(("datetime", "date", "timedelta"), "Use np.datetime64 or np.timedelta64. "),
    "bytes": "Use np.frombuffer(data, np.uint8). ",
}

GETTERS: dict[type, Any] = {
    operator.itemgetter: sequences.get_items,
    operator.attrgetter: sequences.get_attributes,
}

# One object per key, so that the sources made with them are equal.
attribute_getter = functools.cache(operator.attrgetter)


def lift(cx: Context, thing: Any) -> PyValue:
    """An object that no launch can replace, such as a literal."""
    if type(thing) in (int, float, bool, str, complex) or thing is None:
        return Constant(thing)
    if isinstance(thing, PyValue):
        return thing
    steady = is_fixed(type(thing)) and type(thing) is not FunctionType
    return _wrap(cx, thing, Origin(fixed(thing), captured=True, static=steady, trusted=steady))


def wrap(cx: Context, origin: Origin) -> PyValue:
    """The object at a source. One that kernels cannot use is `Invalid`."""
    if (value := cx.wrapped.get(origin)) is None:
        value = cx.wrapped[origin] = _wrap(cx, cx.example[origin.source], origin)
        value.birth = 0
    return value


def guard(cx: Context, origin: Origin, kind: Any, expected: Any) -> None:
    if not origin.trusted:
        cx.example.guard(kind, origin.source, expected)


def _wrap(cx: Context, thing: Any, origin: Origin) -> PyValue:
    if not origin.trusted and "numba.core.registry" in sys.modules:
        from . import numba_objects  # Few programs need it.

        if known := numba_objects.wrap(cx, thing, origin):
            return known
    if isinstance(thing, int | float | complex | str | np.generic) and not is_fixed(type(thing)):
        return _of_subclass(cx, thing, origin)
    if isinstance(thing, _BY_IDENTITY):
        return _identical(cx, thing, origin)
    if isinstance(thing, str | np.dtype):
        guard(cx, origin, "equals", Pinned(thing))
        return Constant(thing)
    if ki.is_from_torch(thing, "dtype"):
        guard(cx, origin, "is", Pinned(thing))
        return Constant(ki.as_dtype(thing))
    if cx.is_program and ki.is_from_torch(thing, "device"):
        guard(cx, origin, "type", Pinned(type(thing)))
        return wrap(cx, origin.to(origin.source.through(ki.backend)))
    if kind := kinds.of_object(thing):
        return (times.wrap if kind.is_time else _number)(cx, thing, kind, origin)
    if type(thing) is FunctionType:
        return plain_function(cx, thing, origin)
    if type(thing) in GETTERS:
        guard(cx, origin, "type", Pinned(type(thing)))
        keys = Origin(origin.source.through(_keys_of), captured=True, static=True)
        return as_getter(cx, type(thing), wrap(cx, keys))
    if cx.is_program and isinstance(thing, ki.Backend):
        return _identical(cx, thing, origin)
    if wrappers.has_stand_in(cx, thing):
        guard(cx, origin, "type", Pinned(type(thing)))
        return Struct(type(thing), {}, origin._replace(captured=True), "it belongs to the host")
    if isinstance(thing, BuiltinFunctionType) or (callable(thing) and _is_fixed_callable(thing)):
        return _identical(cx, thing, origin)
    ki.refuse_tracer(thing)
    guard(cx, origin, "type", Pinned(type(thing)))
    if isinstance(thing, tuple) or (type(thing) is list and origin.captured):
        return _tuple(cx, thing, origin)
    if type(thing) is weakref.ref:
        referent = wrap(cx, origin.to(origin.source.through(operator.call, label=f"{origin.source}()")))
        return Partial(lift(cx, sequences.dereference), (referent,))
    if isinstance(thing, dict):
        return dicts.wrap(type(thing), origin)
    if isinstance(thing, range | slice):
        return Span(type(thing), tuple(attribute(cx, origin, name) for name in ("start", "stop", "step")))
    if type(thing) is MethodType:
        owner = origin._replace(captured=origin.captured or not dataclasses.is_dataclass(thing.__self__))
        return Partial(attribute(cx, origin, "__func__"), (attribute(cx, owner, "__self__"),))
    if isinstance(thing, functools.partial) and not classes.is_written(
        classes.member(cx, type(thing), "__call__")
    ):
        return _partial(cx, thing, origin)
    if isinstance(thing, np.iinfo):  # Unlike np.finfo, each call makes another.
        attribute(cx, origin, "dtype")
        return Constant(thing)
    if isinstance(thing, np.finfo | ki.Capabilities | frozenset | UnionType):
        return _identical(cx, thing, origin)
    if isinstance(thing, np.ndarray):
        classes.require_plain_array(cx, type(thing), origin.source)
    array = None if _forwards(type(thing)) else host_arrays.wrap(cx, thing, origin)
    if found := array or wrappers.unwrap(cx, thing, origin):
        return found
    is_object = origin.captured and hasattr(thing, "__dict__") and not isinstance(thing, list)
    if dataclasses.is_dataclass(thing) or callable(thing) or is_object:
        return Struct(type(thing), {}, origin, "it belongs to the host, and its fields are read-only")
    hint = _INSTEAD.get(type(thing).__name__, "")
    return Invalid(
        f"`{origin.source}` is {indefinite(type(thing))}, which kernels cannot use", hint + _SUPPORTED
    )


def attribute(cx: Context, origin: Origin, name: str) -> PyValue:
    return wrap(cx, origin.to(origin.source.attribute(name)))


def as_getter(cx: Context, cls: type, keys: PyValue) -> PyValue:
    return Partial(lift(cx, GETTERS[cls]), (keys,))


def _keys_of(getter: Any) -> Any:
    return getter.__reduce__()[1]


def _of_subclass(cx: Context, thing: Any, origin: Origin) -> PyValue:
    """A number or string of a user's class. It is a constant, since a run-time value has no class."""
    cls, path = type(thing), origin.source
    base: Any = next((each for each in (int, float, complex, str) if each in cls.__mro__), None)
    guard(cx, origin, "type", Pinned(cls))
    if base is None or isinstance(thing, np.generic):
        return Invalid(f"`{path}` is {indefinite(cls)}, which kernels cannot use", _SUPPORTED)
    if name := classes.overridden(cx, cls, base):
        message = f"`{path}` is {indefinite(cls)}, whose own {name} kernels would not call"
        return Invalid(message, f"For its bare value, use {base.__name__}(...).")
    if isinstance(thing, enum.Enum):
        return _identical(cx, thing, origin)
    guard(cx, origin.to(path.through(base.__getnewargs__)), "equals", Pinned(base.__getnewargs__(thing)))
    return Constant(thing)


def _forwards(cls: type) -> bool:
    """Whether it passes for an array only by forwarding attributes, as a quantity does to its magnitude."""
    hooks = (classes.peek(cls, name) for name in ("__getattr__", "__getitem__"))
    return not hasattr(cls, "__dlpack__") and all(map(classes.is_written, hooks))


def _is_fixed_callable(thing: Any) -> bool:
    has_parts = isinstance(thing, MethodType | functools.partial | tuple) or dataclasses.is_dataclass(thing)
    return not has_parts and is_fixed_module(getattr(thing, "__module__", None))


def _identical(cx: Context, thing: Any, origin: Origin) -> PyValue:
    guard(cx, origin, "is", Pinned(thing))
    return Constant(thing)


def _keeps_changing(cx: Context, path: Source) -> bool:
    if path.kind in ("exact", "call") or cx.has_changed(path):
        return True
    return path.kind == "item" and _keeps_changing(cx, path.parents[0])


def _number(cx: Context, thing: Any, kind: kinds.Kind, origin: Origin) -> PyValue:
    path = origin.source
    if origin.captured and kind.weak and not origin.static:
        if kind is not kinds.BOOL and _keeps_changing(cx, path):
            guard(cx, origin, "type", Pinned(type(thing)))
            return Captured(thing, path)
    elif origin.captured and kind.sort == "f" and not origin.static and not _keeps_changing(cx, path):
        pass  # NumPy's floats are how constants are written in float32 code.
    elif not origin.static and (kind is not kinds.INT or ir.I64.min <= thing <= ir.I64.max):
        return _parameter(cx, thing, kind, origin)
    elif not origin.static and 0 < thing <= ir.U64.max:  # Too large for a run-time int, as seeds are.
        guard(cx, origin, "type", Pinned(type(thing)))
        guard(cx, origin, "between", (ir.I64.max + 1, ir.U64.max))
        return Captured(thing, path)
    guard(cx, origin, "equals", Pinned(thing))
    if kind.weak:
        return Constant(thing)
    parts = (thing.real, thing.imag)[: kind.width]
    return Number(kind, tuple(ir.const(kind.type, part) for part in parts))


def _parameter(cx: Context, thing: Any, kind: kinds.Kind, origin: Origin) -> PyValue:
    path = origin.source
    guard(cx, origin, "type", Pinned(type(thing)))
    if kind is kinds.INT:
        guard(cx, origin, "between", (ir.I64.min, ir.I64.max))
    if kind.sort == "c":
        return Number(kind, tuple(cx.param(path.attribute(part), kind.type) for part in ("real", "imag")))
    if kind.sort != "f" and type(thing) is not int:
        path = dataclasses.replace(exact("int", path), label=path.label)
    if kind.sort == "b":
        return Number(kind, (cx.prologue.cast(cx.param(path, ir.U8), ir.BOOL),))
    return Number(kind, (cx.param(path, kind.type),))


def is_literal(thing: Any) -> bool:
    if type(thing) is tuple:
        return all(map(is_literal, thing))
    return type(thing) in (int, float, bool, complex, str)


def _tuple(cx: Context, thing: Any, origin: Origin) -> PyValue:
    cls, whole = type(thing), origin.source
    if classes.is_written(classes.member(cx, cls, "__getattribute__")):
        return Invalid(
            f"`{whole}` is a tuple whose own __getattribute__ kernels would not call", "Use properties."
        )
    if hasattr(thing, "__dict__"):
        guard(cx, origin.to(whole.attribute("__dict__")), "length", len(vars(thing)))
        if own := set(vars(thing)) - set(getattr(cls, "_fields", ())):
            hint = "Use a dataclass, or make it a field."
            return Invalid(f"`{whole}` is a tuple with an attribute of its own, `{min(own)}`", hint)
    if any(classes.is_written(classes.member(cx, cls, name)) for name in ("__getitem__", "__len__")):
        origin = origin.to(
            whole.through(tuple.__getitem__, fixed(slice(None)))
        )  # Its items as they are stored.
        thing = cx.example[origin.source]
    if len(thing) > _MAX_TUPLE:
        return Invalid(f"`{origin.source}` has more than {_MAX_TUPLE} items", "Use an array.")
    if origin.captured and cls is tuple and is_literal(thing) and not _keeps_changing(cx, origin.source):
        guard(cx, origin, "equals", Pinned(thing))  # One guard for a whole table.
        return tuple_of(lift(cx, item) for item in thing)
    guard(cx, origin, "length", len(thing))
    names = getattr(cls, "_fields", None)
    paths = (origin.source.item(k, f"{origin.source}.{names[k]}" if names else "") for k in range(len(thing)))
    return Tuple(tuple(wrap(cx, origin.to(path)) for path in paths), cls)


def plain_function(cx: Context, function: FunctionType, origin: Origin) -> PyValue:
    module = function.__globals__.get("__name__")
    library = is_ours(module) and "__kernel_library__" in function.__globals__
    if not library and is_fixed_module(module):
        return _identical(cx, function, origin)
    if not library:  # Whatever led to it has been patched, if that was trusted.
        origin = origin._replace(trusted=False)
    if library and not function.__closure__:
        guard(cx, origin, "is", Pinned(function))
        origin = Origin(fixed(function), trusted=True)
    elif is_copy(function.__code__):  # One version serves every load of it, as in Dask's tasks.
        guard(cx, origin, "type", Pinned(FunctionType))
        guard(cx, origin.to(origin.source.through(_original)), "is", Pinned(_original(function)))
        cx.example.add_premise("function", origin.source)
    else:
        guard(cx, origin, "function", Pinned(function.__code__))
    try:
        definition = source.definition_of(function, library)
    except source.SourceError as error:
        return Invalid(*error.args)
    return PyFunction(
        definition, HostFunction(function, origin._replace(captured=True, static=origin.trusted))
    )


def _original(function: FunctionType) -> Any:
    """One object for all the copies of a function that pickling makes."""
    return _first((function.__code__, *map(repr, function.__annotations__.items())))


@functools.lru_cache(maxsize=4096)
def _first(among_equals: Any) -> Any:
    return among_equals


def _partial(cx: Context, thing: Any, origin: Origin) -> PyValue:
    args, keywords = attribute(cx, origin, "args"), origin.source.attribute("keywords")
    assert isinstance(args, Tuple)
    guard(cx, origin.to(keywords), "type", Pinned(dict))
    guard(cx, origin.to(keywords), "length", len(thing.keywords))
    given = {name: wrap(cx, origin.to(keywords.entry(name))) for name in thing.keywords}
    return Partial(attribute(cx, origin, "func"), args.items, given)


def reject_unsupported(value: PyValue) -> None:
    """Raise for an argument that is, or is a tuple that holds, something that kernels cannot use."""
    if isinstance(value, Invalid):
        error = TypeError if value.hint.endswith(_SUPPORTED) else ki.CompileError
        raise error(f"{value.message}. {value.hint}")
    for item in value.items if isinstance(value, Tuple) else ():
        reject_unsupported(item)
