"""Host objects as values: arguments and captured things, with the guards that their use needs."""

import dataclasses
import enum
import functools
import operator
import sys
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, UnionType
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface.sources import is_copy, is_ours

from .. import ir
from ..diagnostics import indefinite
from ..library import sequences
from ..signature import Pinned, Source, exact, fixed
from . import host_arrays, kinds, source
from .context import Context
from .values import (
    Captured,
    Constant,
    Function,
    Host,
    Invalid,
    Number,
    Origin,
    Partial,
    Span,
    Struct,
    Tuple,
    Value,
    tuple_of,
)

_MAX_TUPLE = 4096
_FIXED_PACKAGES = {"numpy", "scipy", "kernelinterface", "kernelabstractions", "kernelcompiler"}
_BY_IDENTITY = (
    type(None),
    type(...),
    type(NotImplemented),
    enum.Enum,
    type,
    ModuleType,
    np.ufunc,
    type(sys.float_info),
)
_SUPPORTED = "Kernels take numbers, arrays, tuples, dataclasses, functions, dtypes, strings, enums and None."

_INSTEAD = {
    **dict.fromkeys(("dict", "SimpleNamespace"), "Use a dataclass or a NamedTuple. "),
    **dict.fromkeys(("list", "set"), "Use a tuple or an array. "),
    **dict.fromkeys(("Generator", "RandomState", "Random"), "Use ka.rng(seed). "),
    "bytes": "Use np.frombuffer(data, np.uint8). ",
}

GETTERS: dict[type, Any] = {
    operator.itemgetter: sequences.get_items,
    operator.attrgetter: sequences.get_attributes,
}

# One object per key, so that the sources made with them are equal.
getter = functools.cache(operator.itemgetter)
attribute_getter = functools.cache(operator.attrgetter)


def lift(cx: Context, thing: Any) -> Value:
    """An object that can never change, such as a literal."""
    if type(thing) in (int, float, bool, str, complex) or thing is None:
        return Constant(thing)
    return _wrap(cx, thing, Origin(fixed(thing), captured=True, static=True, trusted=True))


def wrap(cx: Context, origin: Origin) -> Value:
    """The object at a source. One that kernels cannot use is `Invalid`."""
    if origin not in cx.wrapped:
        value = cx.wrapped[origin] = _wrap(cx, cx.example[origin.source], origin)
        value.birth = 0
    return cx.wrapped[origin]


def is_fixed(module_name: Any) -> bool:
    """Whether a module is one whose contents nobody rebinds."""
    package = str(module_name).partition(".")[0]
    if package in _FIXED_PACKAGES:
        return True
    # A user's own module may have the name of a standard one.
    file = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    return package in sys.stdlib_module_names and package != "__main__" and file.startswith(sys.base_prefix)


def is_library(function: Any) -> bool:
    return "__kernel_library__" in function.__globals__


def guard(cx: Context, origin: Origin, kind: Any, expected: Any) -> None:
    if not origin.trusted:
        cx.example.guard(kind, origin.source, expected)


def _wrap(cx: Context, thing: Any, origin: Origin) -> Value:
    if isinstance(thing, _BY_IDENTITY):
        return _identical(cx, thing, origin)
    if isinstance(thing, str | np.dtype):
        guard(cx, origin, "equals", Pinned(thing))
        return Constant(thing)
    if kind := kinds.of_object(thing):
        return _number(cx, thing, kind, origin)
    if isinstance(thing, FunctionType):
        return _function(cx, thing, origin)
    if type(thing) in GETTERS:
        guard(cx, origin, "type", Pinned(type(thing)))
        keys = Origin(origin.source.through(_keys_of), captured=True, static=True)
        return as_getter(cx, type(thing), wrap(cx, keys))
    if isinstance(thing, BuiltinFunctionType) or (callable(thing) and _is_fixed_callable(thing)):
        return _identical(cx, thing, origin)
    guard(cx, origin, "type", Pinned(type(thing)))
    if isinstance(thing, tuple) or (isinstance(thing, list) and origin.captured):
        return _tuple(cx, thing, origin)
    if isinstance(thing, range | slice):
        return Span(type(thing), tuple(attribute(cx, origin, name) for name in ("start", "stop", "step")))
    if isinstance(thing, MethodType):
        owner = origin._replace(captured=origin.captured or not dataclasses.is_dataclass(thing.__self__))
        return Partial(attribute(cx, origin, "__func__"), (attribute(cx, owner, "__self__"),))
    if isinstance(thing, functools.partial):
        return _partial(cx, thing, origin)
    if isinstance(thing, np.iinfo):  # Unlike np.finfo, each call makes another.
        attribute(cx, origin, "dtype")
        return Constant(thing)
    if isinstance(thing, np.finfo | ki.Capabilities | frozenset | UnionType):
        return _identical(cx, thing, origin)
    if array := host_arrays.wrap(cx, thing, origin):
        return array
    if _only_wraps(thing):
        return attribute(cx, origin, "__wrapped__")
    is_object = origin.captured and hasattr(thing, "__dict__")
    if dataclasses.is_dataclass(thing) or callable(thing) or is_object:
        return Struct(type(thing), {}, origin, "it belongs to the host, and its fields are read-only")
    hint = _INSTEAD.get(type(thing).__name__, "")
    return Invalid(
        f"`{origin.source}` is {indefinite(type(thing))}, which kernels cannot use", hint + _SUPPORTED
    )


def attribute(cx: Context, origin: Origin, name: str) -> Value:
    return wrap(cx, origin.to(origin.source.attribute(name)))


def as_getter(cx: Context, cls: type, keys: Value) -> Value:
    return Partial(lift(cx, GETTERS[cls]), (keys,))


def _keys_of(getter: Any) -> Any:
    return getter.__reduce__()[1]


def _only_wraps(thing: Any) -> bool:
    """Whether it stands for its `__wrapped__`, as a cache or a compiler's decorator does."""
    if not callable(thing) or "__wrapped__" not in getattr(thing, "__dict__", ()):
        return False
    call = type(thing).__call__
    return not isinstance(call, FunctionType) or is_fixed(call.__module__)


def _is_fixed_callable(thing: Any) -> bool:
    has_parts = isinstance(thing, MethodType | functools.partial | tuple) or dataclasses.is_dataclass(thing)
    return not has_parts and is_fixed(getattr(thing, "__module__", None))


def _identical(cx: Context, thing: Any, origin: Origin) -> Value:
    guard(cx, origin, "is", Pinned(thing))
    return Constant(thing)


def _keeps_changing(cx: Context, path: Source) -> bool:
    if path.kind in ("exact", "call") or path in cx.changing:
        return True
    return path.kind == "item" and _keeps_changing(cx, path.parents[0])


def _number(cx: Context, thing: Any, kind: kinds.Kind, origin: Origin) -> Value:
    path = origin.source
    if origin.captured and kind.weak and not origin.static:
        if kind is not kinds.BOOL and _keeps_changing(cx, path):
            guard(cx, origin, "type", Pinned(type(thing)))
            return Captured(thing, path)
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


def _parameter(cx: Context, thing: Any, kind: kinds.Kind, origin: Origin) -> Value:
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


def _is_literal(thing: Any) -> bool:
    if type(thing) is tuple:
        return all(map(_is_literal, thing))
    return type(thing) in (int, float, bool, complex, str)


def _tuple(cx: Context, thing: Any, origin: Origin) -> Value:
    if len(thing) > _MAX_TUPLE:
        return Invalid(f"`{origin.source}` has more than {_MAX_TUPLE} items", "Use an array.")
    if origin.captured and _is_literal(thing) and not _keeps_changing(cx, origin.source):
        guard(cx, origin, "equals", Pinned(thing))  # One guard for a whole table.
        return tuple_of(lift(cx, item) for item in thing)
    guard(cx, origin, "length", len(thing))
    names = getattr(thing, "_fields", None)
    paths = (origin.source.item(k, f"{origin.source}.{names[k]}" if names else "") for k in range(len(thing)))
    return Tuple(tuple(wrap(cx, origin.to(path)) for path in paths), type(thing))


def _function(cx: Context, function: FunctionType, origin: Origin) -> Value:
    library = is_library(function)
    if not library and is_fixed(function.__globals__.get("__name__")):
        return _identical(cx, function, origin)
    if library and not function.__closure__:
        guard(cx, origin, "is", Pinned(function))
        origin = Origin(fixed(function), trusted=True)
    elif is_copy(function.__code__):  # One version serves every load of it, as in Dask's tasks.
        guard(cx, origin, "type", Pinned(FunctionType))
        guard(cx, origin.to(origin.source.through(_original)), "is", Pinned(_original(function)))
    else:
        guard(cx, origin, "function", (Pinned(function.__code__), Pinned(function.__globals__)))
    try:
        definition = source.definition_of(function, is_ours(function.__globals__.get("__name__")))
    except source.SourceError as error:
        return Invalid(*error.args)
    return Function(definition, Host(function, origin._replace(captured=True, static=origin.trusted)))


def _original(function: FunctionType) -> Any:
    """One object for all the copies of a function that pickling makes."""
    return _first((function.__code__, *map(repr, function.__annotations__.items())))


@functools.lru_cache(maxsize=4096)
def _first(among_equals: Any) -> Any:
    return among_equals


def _partial(cx: Context, thing: Any, origin: Origin) -> Value:
    args, keywords = attribute(cx, origin, "args"), origin.source.attribute("keywords")
    assert isinstance(args, Tuple)
    guard(cx, origin.to(keywords), "length", len(thing.keywords))
    given = {name: wrap(cx, origin.to(keywords.through(getter(name), label=name))) for name in thing.keywords}
    return Partial(attribute(cx, origin, "func"), args.items, given)


def free_variable(cx: Context, host: Host, name: str) -> Value | None:
    """A closure variable, global or builtin, or None if there is none."""
    function, origin = host
    cells = function.__code__.co_freevars
    if name in cells:
        path = Source("cell", (origin.source,), cells.index(name), name)
    else:
        shared = not is_copy(function.__code__)
        namespace = fixed(function.__globals__) if shared else origin.source.attribute("__globals__")
        path = Source("global", (namespace,), name, name)
        library = is_library(function)
        origin = Origin(path, captured=True, static=library, trusted=library)
    try:
        cx.example[path]
    except (KeyError, ValueError):
        return None
    return wrap(cx, origin.to(path))


def default(cx: Context, function: Function, name: str) -> Value | None:
    """The default of a host function's parameter, which belongs to the function and not to its code."""
    thing, origin = function.host
    if name in (thing.__kwdefaults__ or ()):
        path = origin.source.attribute("__kwdefaults__")
        guard(cx, origin.to(path), "type", Pinned(dict))
        return wrap(cx, origin.to(path.through(getter(name), label=name)))
    positional, defaults = function.definition.positional, thing.__defaults__ or ()
    if name not in positional[len(positional) - len(defaults) :]:
        return None
    path = origin.source.attribute("__defaults__")
    guard(cx, origin.to(path), "type", Pinned(tuple))
    guard(cx, origin.to(path), "length", len(defaults))
    return wrap(cx, origin.to(path.item(positional.index(name) - len(positional) + len(defaults), name)))


def member(cx: Context, owner: Any, name: str) -> Value:
    """An attribute of a module, class or other constant. It must exist."""
    is_module = isinstance(owner, ModuleType)
    label = f"{getattr(owner, '__name__', owner)}.{name}"
    if is_module and name in vars(owner):
        path = Source("global", (fixed(vars(owner)),), name, label)
    else:
        path = fixed(owner).attribute(name, label)
    is_class = isinstance(owner, type)
    trusted = is_fixed(owner.__name__ if is_module else owner.__module__) if is_module or is_class else True
    trusted = trusted or isinstance(cx.example[path], enum.Enum) and is_class and issubclass(owner, enum.Enum)
    return wrap(cx, Origin(path, captured=True, static=trusted, trusted=trusted))


def reject_unsupported(value: Value) -> None:
    """Raise for an argument that is, or is a tuple that holds, something that kernels cannot use."""
    if isinstance(value, Invalid):
        error = TypeError if value.hint.endswith(_SUPPORTED) else ki.CompileError
        raise error(f"{value.message}. {value.hint}")
    for item in value.items if isinstance(value, Tuple) else ():
        reject_unsupported(item)
