"""Describing a user's objects, so that another process can tell whether its own would compile alike.

In one process, a guard on an object's identity stands for all that the front end takes to be immutable about
it. Between processes its description does. That covers the object as a whole, not just what the front end
reads today, and an object of any other sort than those here is `Indescribable`.
"""

import dataclasses
import enum
import hashlib
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, UnionType
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from ..recovery import sources
from .names import name_of
from .notation import Printer
from .pins import is_fixed, is_fixed_module

_CODE_FIELDS = (
    "argcount posonlyargcount kwonlyargcount flags code names varnames freevars cellvars "
    "filename qualname firstlineno linetable exceptiontable"
).split()
_PLAIN = type(None), bool, int, float, complex, str, bytes, np.generic, np.dtype
# Python fills these in as it goes, and a dataclass's docstring shows the addresses of its defaults.
_VOLATILE = "__doc__", "__slotnames__", "__annotations__", "__annotations_cache__", "_value2member_map_"
# The front end computes on the host with instances of these, which would call their special methods.
_CONSTANTS = enum.Enum, type, int, float, complex, str
_HARMLESS = {
    # These have run already.
    *(f"__{name}__" for name in "new new_member init init_subclass post_init prepare set_name".split()),
    *("_generate_next_value_", "__annotate_func__"),
    # The front end inlines or refuses these.
    *("__call__", "__instancecheck__", "__subclasscheck__"),
    # Their text is a premise.
    *("__str__", "__format__"),
}


class Indescribable(Exception):
    """Another process could not tell whether it has the like."""


class CodeOf(NamedTuple):
    """What a "function" guard stands for: not the function itself, but all that comes with its code."""

    function: Any


class Describer(Printer):
    """Two that have written the same text hold `objects` that correspond, one to one."""

    def name(self, name: str, thing: Any) -> str:
        """With what it really is: a patch made with `functools.wraps` takes the name of what it replaces."""
        maker = _module_of(thing) if type(thing) is FunctionType else type(thing).__name__
        return f"{name} {_release(name.partition(':')[0])} {maker}"

    def describe(self, thing: Any) -> str:
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, enum.Enum):
            return self.write((type(thing), thing._name_, thing._value_))
        if isinstance(thing, ModuleType):
            return self.write((type(thing), thing.__name__))
        if type(thing) is FunctionType:
            # The front end guards these of a user's function, but trusts ours.
            parts = thing.__defaults__, [*(thing.__kwdefaults__ or {}).items()], [*vars(thing).items()]
            return self.write((CodeOf(thing), thing.__name__, _is_ours(thing) and parts))
        if isinstance(thing, UnionType):
            return self.write(thing.__args__)
        if type(thing) is np.finfo:
            return f"finfo({thing.dtype})"
        if ki.is_from_torch(thing, "dtype"):
            return str(thing)
        if (facts := _of_numba(thing)) is not None:
            return repr((_release("numba"), type(thing), facts))
        raise Indescribable(type(thing))

    def value(self, thing: Any) -> str | None:
        if type(thing) is CodeType:  # No kernel can tell equal ones apart.
            return _digest(thing)
        if type(thing) is CodeOf:
            return self._function(thing.function)
        if type(thing) is frozenset:  # A kernel may loop over it, in this process's order.
            return f"frozenset({self.write([*thing])})"
        if isinstance(thing, np.dtype):  # `long` and `long long` may have one name.
            return f"{super().value(thing)} {thing.char}"
        return super().value(thing)

    def _function(self, function: Any) -> str:
        code, namespace = function.__code__, function.__globals__
        if _is_ours(function):  # The package's source is in the key.
            return self.write((code, namespace["__name__"]))
        marks = [(name, bool(namespace.get(name))) for name in ("__kernel_library__", "__kernel_inbounds__")]
        is_usual = type(namespace) is dict, name_of(function.__builtins__)
        return self.write((code, text_of(function), _module_of(function), marks, is_usual))

    def _class(self, cls: type) -> str:
        title = f"{cls.__module__}.{cls.__qualname__} {cls.__name__} {_release(cls.__module__)}"
        if is_fixed(cls):  # It is written in C, and has no name to be found by.
            return f"{title} {self.write(cls.__mro__[1:])} {[*vars(cls)]}"
        members = [(name, member) for name, member in vars(cls).items() if name not in _VOLATILE]
        if issubclass(cls, _CONSTANTS) and any(map(_has_hooks, cls.__mro__)):
            raise Indescribable(cls)
        if hasattr(cls, "_b_base_"):  # NumPy makes a dtype of a ctypes class, and of those nested in it.
            raise Indescribable(cls)
        if isinstance(dtype := getattr(cls, "dtype", None), np.dtype):
            title += self.write(dtype)
        if issubclass(cls, enum.Enum):  # Any of them can be reached from the class, with no guard.
            title += self.write([(name, *_values(member)) for name, member in cls.__members__.items()])
        outlines = [(name, self._outline(member, _is_special(name))) for name, member in members]
        return f"{title} {self.write((type(cls), *cls.__mro__[1:]))} {outlines}"

    def _outline(self, member: Any, looks_inside: bool) -> Any:
        """Of a class's member. One that a kernel uses has guards of its own."""
        cls = type(member)
        if issubclass(cls, _PLAIN) and is_fixed(cls):
            return self.write(member)
        if cls is FunctionType:
            return _digest(member.__code__), _module_of(member), member.__name__, [*vars(member)]
        if issubclass(cls, type):
            return member.__module__, member.__qualname__
        is_opaque = not looks_inside and cls in (list, dict)  # A registry or a cache may hold anything.
        parts = () if is_opaque else _parts(member)
        return cls.__module__, cls.__qualname__, [self._outline(part, looks_inside) for part in parts]


def _parts(member: Any) -> Iterator[Any]:
    cls = type(member)
    if cls in (tuple, list, dict):
        yield from member.items() if cls is dict else member
    elif cls in (staticmethod, classmethod):
        yield member.__func__
    elif cls is property:
        yield from (member.fget, member.fset)
    elif cls.__module__ == dataclasses.__name__:  # A field, the decorator's options, or a field's kind.
        yield from (getattr(member, name, None) for name in (*getattr(cls, "__slots__", ()), "name"))
    elif cls.__name__ == "_tuplegetter":
        yield member.__reduce__()[1][0]


def _values(member: Any) -> tuple[Any, ...]:
    """An enum's member may also be a number or a string, other than its value."""
    bases: Any = (base for base in (int, float, complex, str) if isinstance(member, base))
    return member._value_, *(base.__getnewargs__(member) for base in bases)


def _is_special(name: str) -> bool:
    return name.startswith("_") and name.endswith("_")


def _has_hooks(cls: type) -> bool:
    """Whether it has a special method of a user's making, which could depend on anything."""
    hooks = (member for name, member in vars(cls).items() if _is_special(name) and name not in _HARMLESS)
    return not is_fixed(cls) and any(_runs_users_code(getattr(hook, "__func__", hook)) for hook in hooks)


def _runs_users_code(member: Any) -> bool:
    if type(member) is FunctionType:
        return not is_fixed_module(_module_of(member))
    is_in_c = isinstance(member, BuiltinFunctionType) or hasattr(member, "__objclass__")
    return (callable(member) or hasattr(member, "__get__")) and not (is_in_c or isinstance(member, type))


def _module_of(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def _is_ours(function: FunctionType) -> bool:
    return sources.is_ours(_module_of(function)) and not sources.is_copy(function.__code__)


def _release(module: str) -> str:
    version = (
        vars(package).get("__version__") if (package := sys.modules.get(module.partition(".")[0])) else ""
    )
    return version if isinstance(version, str) else ""


def _digest(code: CodeType) -> str:
    constants = (
        _digest(each) if isinstance(each, CodeType) else Printer().write(each) for each in code.co_consts
    )
    fields = [getattr(code, f"co_{name}") for name in _CODE_FIELDS]
    return hashlib.sha256(ascii([*fields, *constants]).encode()).hexdigest()


def text_of(function: Any) -> tuple[str, str] | None:
    """The file that it seems to be from, and its lines there, for the little that bytecode does not show."""
    code = function.__code__
    last = max(line or 0 for _, line, _, _ in code.co_positions())
    for file, text in sources.texts(code, function.__globals__):
        if lines := text.split("\n")[code.co_firstlineno - 1 :] if text else None:
            count, depth = max(last - code.co_firstlineno + 1, 1), _indent(lines[0])
            # Python drops code that is never reached.
            while count < len(lines) and (not lines[count].strip() or _indent(lines[count]) > depth):
                count += 1
            return file, "\n".join(lines[:count]).rstrip()
    return None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def is_numbas(module: Any) -> bool:
    return str(module).partition(".")[0] == "numba"


def numba_class(cls: type) -> str | None:
    """The name of one of Numba's classes."""
    return cls.__name__ if is_numbas(cls.__module__) else None


def _of_numba(thing: Any) -> Any:
    """Its function has guards of its own."""
    match numba_class(type(thing)):
        case "CPUDispatcher" | "CUDADispatcher":
            signatures = None if thing._can_compile else thing.nopython_signatures
            return thing.targetoptions, getattr(thing, "locals", {}), signatures
        case "DUFunc":
            return thing.targetoptions, thing._dispatcher.locals, thing._frozen and thing.types
        case "GUFunc":
            builder = thing.gufunc_builder
            return builder.targetoptions, builder.signature, thing.is_dynamic or [*map(str, builder._sigs)]
        case "Boolean" | "Integer" | "Float" | "Complex":
            return thing.name
    return None
