"""Reading what functions and modules hold: closure variables, globals, defaults and attributes."""

import builtins
import enum
from types import BuiltinFunctionType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from ..recovery.sources import is_ours
from ..signature import ABSENT, Source, fixed
from ..signature.pins import Pinned, is_fixed, is_fixed_module
from . import host
from .context import Context
from .values import HostFunction, Origin, PyValue

_BOUND = BuiltinFunctionType, MethodWrapperType


def _shared(cx: Context, own: Source) -> Source:
    """One source for all the ways to a dictionary of globals, so that a captured array is one buffer.

    A dictionary cannot be `Watched`, so it is reached through a function or module that has it.
    """
    example = cx.example
    if ("shares", own) not in example.guards:
        earlier = (guard.expected for guard in example.guards.values() if guard.kind == "shares")
        example.guard(
            "shares", own, next((first for first in earlier if example[first] is example[own]), own)
        )
    return example.guards["shares", own].expected


def _of_module(cx: Context, module: ModuleType) -> Source:
    return fixed(vars(module)) if is_fixed(module) else _shared(cx, fixed(module).attribute("__dict__"))


def lacks(cx: Context, namespace: Source, name: str) -> bool:
    """Whether a dictionary has no such key. If so, that is guarded."""
    if is_absent := cx.example[namespace.entry(name)] is ABSENT:
        cx.example.guard("is", namespace.entry(name), Pinned(ABSENT))
    return is_absent


def free_variable(cx: Context, owner: HostFunction, name: str) -> PyValue | None:
    """A closure variable, global or builtin, or None if there is none."""
    if known := cx.free_variables.get((owner, name)):
        return known
    function, origin = owner
    cells, namespace = function.__code__.co_freevars, function.__globals__
    if name in cells:
        path = Source("cell", (origin.source,), cells.index(name), name)
    elif is_ours(namespace.get("__name__")):
        path = fixed(namespace if name in namespace else function.__builtins__).entry(name)
        origin = Origin(path, captured=True, static=True, trusted=True)
    else:
        path = _global(cx, owner, name)
        origin = Origin(path, captured=True)
    try:
        found = cx.example[path]
    except ValueError:  # The cell is empty.
        return None
    if found is ABSENT:
        return None
    return cx.free_variables.setdefault((owner, name), host.wrap(cx, origin.to(path)))


def _global(cx: Context, owner: HostFunction, name: str) -> Source:
    function, path = owner.function, owner.origin.source
    namespace = _shared(cx, path.attribute("__globals__"))
    if type(function.__globals__) is not dict:  # It may have a `__getitem__` or `__missing__` of its own.
        found = namespace.through(_subscript, fixed(name), label=name)
        if cx.example[found] is not ABSENT:
            return found
    if not lacks(cx, namespace, name):
        return namespace.entry(name)
    usual = function.__builtins__ is vars(builtins)
    return (fixed(vars(builtins)) if usual else path.attribute("__builtins__")).entry(name)


def _subscript(namespace: Any, name: str) -> Any:
    try:
        return namespace[name]
    except KeyError:
        return ABSENT


def is_marked(cx: Context, owner: HostFunction, marker: str) -> bool:
    """Whether a function's module has set a marker such as `__kernel_inbounds__`."""
    return bool(owner.function.__globals__.get(marker)) and bool(free_variable(cx, owner, marker))


def default(cx: Context, owner: HostFunction, name: str) -> PyValue | None:
    """The default of a host function's parameter, which belongs to the function and not to its code."""
    function, origin = owner
    code, defaults = function.__code__, function.__defaults__ or ()
    positional = code.co_varnames[: code.co_argcount]
    if name not in positional:
        if name not in (function.__kwdefaults__ or ()):
            return None
        path = origin.source.attribute("__kwdefaults__")
        host.guard(cx, origin.to(path), "type", Pinned(dict))
        return host.wrap(cx, origin.to(path.entry(name)))
    if (index := positional.index(name) - len(positional) + len(defaults)) < 0:
        return None
    path = origin.source.attribute("__defaults__")
    host.guard(cx, origin.to(path), "type", Pinned(tuple))
    host.guard(cx, origin.to(path), "length", len(defaults))
    return host.wrap(cx, origin.to(path.item(index, name)))


def _never_changes(cx: Context, owner: Any) -> bool:
    if isinstance(owner, ModuleType):  # A user's test may patch NumPy, but not for the sake of our own code.
        user = cx.frame.host.function.__globals__.get("__name__")
        return is_fixed(owner) and (is_ours(owner.__name__) or is_ours(user))
    if isinstance(owner, enum.Enum):
        return is_fixed(type(owner))
    if isinstance(owner, type):  # An extension's class may be built anew for the next process.
        return is_fixed(owner) and is_fixed_module(owner.__module__)
    return is_fixed(owner) or not callable(owner) or isinstance(owner, np.ufunc | BuiltinFunctionType)


def member(cx: Context, owner: Any, name: str) -> PyValue | None:
    """An attribute of a module, class or other constant, or None if it has none."""
    if not isinstance(owner, ModuleType):
        return _member(cx, owner, name)
    user = cx.frame.host.function.__globals__.get("__name__")
    if (found := cx.members.get(key := (id(owner), name, is_ours(user)))) is None:
        found = cx.members[key] = _member(cx, owner, name), owner
    return found[0]


def _member(cx: Context, owner: Any, name: str) -> PyValue | None:
    label = f"{getattr(owner, '__name__', owner)}.{name}"
    trusted = _never_changes(cx, owner)
    path = fixed(owner).attribute(name, label)
    hasattr(owner, name)  # NumPy imports some of its modules on first use, which changes its namespace.
    if not trusted and type(owner) is ModuleType and not hasattr(ModuleType, name):
        namespace = _of_module(cx, owner)
        if not lacks(cx, namespace, name):
            path = namespace.entry(name, label)
        elif lacks(cx, namespace, "__getattr__"):
            return None
    if not hasattr(owner, name):
        if not trusted:
            cx.example.guard("is", fixed(owner).through(hasattr, fixed(name)), Pinned(False))
        return None
    found = getattr(owner, name)
    if trusted and isinstance(owner, ModuleType) and not owner.__name__.startswith("kernelcompiler"):
        cx.example.note(path)  # One process may have patched it, and another not.
    is_choice = isinstance(owner, enum.EnumType) and name in owner.__members__
    # A bound method in C is made anew each time, and kernels cannot call it.
    trusted = trusted or is_choice or (isinstance(found, _BOUND) and found is not getattr(owner, name))
    return host.wrap(cx, Origin(path, captured=True, static=trusted, trusted=trusted))
