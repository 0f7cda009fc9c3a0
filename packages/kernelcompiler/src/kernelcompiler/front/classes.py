"""Looking at classes. Each answer is guarded, since a user may add, replace or delete members at will."""

import abc
import enum
import operator
from collections.abc import Iterator
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy as np

from ..diagnostics import indefinite
from ..lending import LentArray
from ..recovery.sources import is_copy
from ..signature import ABSENT, Source, fixed
from ..signature.pins import Pinned, is_fixed, is_fixed_module
from .context import Context
from .values import Array, PyValue, Records, python_type

SLOTS = WrapperDescriptorType, MethodDescriptorType
"""The types of methods that are written in C."""

_OPERATORS = {"divmod", *(name.strip("_") for name, thing in vars(operator).items() if callable(thing))}
_SPECIAL = {
    *(f"__{side}{name}__" for name in _OPERATORS - {"call"} for side in ("", "r")),
    *(f"__{name}__" for name in "bool int float complex round trunc floor ceil len iter reversed".split()),
    *("__getattribute__", "__array__", "__array_ufunc__", "__array_function__", "__array_wrap__"),
}
_PLAIN_ARRAYS = np.ndarray, LentArray, np.memmap, np.recarray


def owner_of(cls: type, name: str, after: type | None = None) -> type | None:
    """The class that gives `cls` a member; with `after`, the one that `super` finds. This adds no guard."""
    return next((base for base in _bases(cls, after) if name in vars(base)), None)


def _bases(cls: type, after: type | None) -> tuple[type, ...]:
    return cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]


def peek(cls: type, name: str) -> Any:
    """A member as its class holds it, or ABSENT. This adds no guard."""
    owner = owner_of(cls, name)
    return vars(owner)[name] if owner else ABSENT


def _namespace(cls: type) -> Source:
    return fixed(cls, cls.__name__).attribute("__dict__")


def _guard_bases(cx: Context, cls: type) -> None:
    """Python does not let a class that has only built-in bases take others."""
    if not all(map(is_fixed, cls.__mro__[1:])):
        order = fixed(cls).attribute("__mro__")
        cx.example.guard("type", order, Pinned(tuple))
        cx.example.guard("length", order, len(cls.__mro__))
        for position, base in enumerate(cls.__mro__):
            cx.example.guard("is", order.item(position), Pinned(base))


def locate(cx: Context, cls: type, name: str, after: type | None = None) -> tuple[Any, Source]:
    """A member or ABSENT, and where it is. Its type is guarded, and a function's code."""
    if (found := cx.members.get(key := (id(cls), name, id(after)))) is None:
        found = cx.members[key] = _locate(cx, cls, name, after), cls, after  # So that the ids stay theirs.
    return found[0]


def _locate(cx: Context, cls: type, name: str, after: type | None) -> tuple[Any, Source]:
    if owner_of(cls, name, after) is not cls:
        _guard_bases(cx, cls)
    for base in _bases(cls, after):
        found = vars(base).get(name, ABSENT)
        if is_fixed(base):
            path = fixed(found, f"{cls.__name__}.{name}")
        else:
            path = _namespace(base).entry(name, f"{cls.__name__}.{name}")
            _guard_member(cx, path, found)
        if found is not ABSENT:
            break
    return found, path


def member(cx: Context, cls: type, name: str) -> Any:
    if (found := cx.members.get(key := (id(cls), name))) is None:
        found = cx.members[key] = peek(cls, name) if is_fixed(cls) else locate(cx, cls, name)[0], cls
    return found[0]


def _guard_member(cx: Context, path: Source, found: Any) -> None:
    if found is ABSENT or isinstance(found, SLOTS):
        cx.example.guard("is", path, Pinned(found))
    elif is_written(found) and not is_copy(found.__code__):
        cx.example.guard("function", path, Pinned(found.__code__))
    else:
        cx.example.guard("type", path, Pinned(type(found)))
        if type(found) is FunctionType:  # Each load of a pickled class brings equal ones.
            cx.example.pin(path.attribute("__code__"))


def is_generated(member: Any) -> bool:
    """Whether it is a function that dataclasses or namedtuple wrote, so that it has no source."""
    if type(member) is not FunctionType:
        return False
    code = member.__code__
    if is_fixed_module(member.__globals__.get("__name__")) and hasattr(member, "__wrapped__"):
        return is_generated(member.__wrapped__)
    return code.co_filename.startswith("<") and (
        "__create_fn__" in code.co_qualname or "_tuple_new" in code.co_names
    )


def is_written(member: Any) -> bool:
    """Whether it is a function whose meaning is in its text, unlike those of Python's own making."""
    if type(member) is not FunctionType or is_generated(member):
        return False
    return member.__globals__.get("__name__") not in ("abc", "collections", "enum")


def refuse_hooks(cx: Context, cls: type, doing: str, *names: str) -> None:
    """Raise if the class has Python code of its own for one of these special methods."""
    for name in names:
        found = member(cx, cls, name)
        function = getattr(found, "__func__", found)
        if is_written(function) or not (type(function) is FunctionType or is_fixed(type(found))):
            raise cx.error(
                f"cannot {doing} in a kernel, since {cls.__name__} defines {name}",
                "Use a class that does not, with properties and plain functions in its place.",
            )


def overridden(cx: Context, cls: type, base: type) -> str | None:
    """A member by which a subclass of a built-in type may compute otherwise than that type does."""
    _guard_bases(cx, cls)
    for each in cls.__mro__:
        if not is_fixed(each):
            cx.example.guard("length", _namespace(each), len(vars(each)))
            for name in _overrides(each, base):
                _guard_member(cx, _namespace(each).entry(name), found := vars(each)[name])
                if not issubclass(cls, enum.Enum) or is_written(found):  # An enum has copies of its bases'.
                    return name
    return None


def _overrides(cls: type, base: type) -> Iterator[str]:
    return (name for name in vars(cls) if name in _SPECIAL or (name[0] != "_" and hasattr(base, name)))


def require_plain_array(cx: Context, cls: type, path: Source) -> None:
    """Kernels index a subclass of ndarray, and compute with it, as if it were none."""
    special = next(
        (base for base in cls.__mro__ if issubclass(base, np.ndarray) and is_fixed(base)), np.ndarray
    )
    if special not in _PLAIN_ARRAYS:
        fix = "pass its .data and .mask, or its .filled()" if hasattr(cls, "mask") else "use np.asarray"
        raise TypeError(f"`{path}` is {indefinite(cls)}, not a plain array: {fix}")
    if name := overridden(cx, cls, np.ndarray):
        raise TypeError(
            f"`{path}` is {indefinite(cls)}, whose own {name} kernels would not call. "
            "For its bare elements, use np.asarray"
        )


def array_classes(cx: Context, value: PyValue) -> list[type]:
    """The subclasses of ndarray that an array may be of: views and results do not keep track."""
    if not isinstance(value, Array | Records) or cx.frame.library:
        return []
    guarded = (guard.expected.object for guard in cx.example.guards.values() if guard.kind == "type")
    return [cls for cls in guarded if issubclass(cls, np.ndarray) and cls not in (np.ndarray, LentArray)]


def unknown_class(cx: Context, cls: type) -> Exception:
    return cx.error(
        f"a kernel cannot tell {indefinite(cls)} from a plain array, nor read its own attributes",
        "Pass what you need as another argument.",
    )


def type_of(cx: Context, value: PyValue) -> type:
    """`type(value)`."""
    for cls in array_classes(cx, value):
        raise unknown_class(cx, cls)
    return python_type(value)


def is_instance(cx: Context, value: PyValue, classes: Any) -> bool:
    result = is_subclass(cx, python_type(value), classes, "__instancecheck__")
    for cls in array_classes(cx, value):
        if is_subclass(cx, cls, classes) != result:
            raise unknown_class(cx, cls)
    return result


def is_subclass(cx: Context, cls: type, classes: Any, hook: str = "__subclasscheck__") -> bool:
    """`classes` may be a tuple or a union."""
    result = issubclass(cls, classes)
    if not isinstance(classes, type):
        return any(is_subclass(cx, cls, each, hook) for each in getattr(classes, "__args__", classes))
    if not is_fixed(type(classes)):
        refuse_hooks(cx, type(classes), f"test for {indefinite(classes)}", hook, "__subclasscheck__")
    _guard_bases(cx, cls)
    if isinstance(classes, abc.ABCMeta):  # A class may be registered at any time, but never withdrawn.
        test = fixed(cls).through(issubclass, fixed(classes))
        if not cx.example.note(test) and not (is_fixed(cls) and is_fixed(classes)):
            cx.example.guard("is", test, Pinned(False))
    return result
