"""Classes by value: an empty class first, and then its members, which may refer to it.

A process has one class for each that it is sent. If it has the same class under the same name, as the
children of `multiprocessing` do, that is the one: arguments, which go by name, then share it with the kernel.
"""

import enum
import os
import types
import weakref
from typing import Any

from .names import find

_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_copies: weakref.WeakSet[type] = weakref.WeakSet()

_AT_CREATION = ("__module__", "__slots__", "__orig_bases__")
_MADE_BY_PYTHON = ("_abc_impl", "__slotnames__", "__annotate_func__", "__annotations_cache__")
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


def reduce(cls: type) -> tuple[Any, ...]:
    token = _tokens.setdefault(cls, os.urandom(16))
    _classes[token] = cls
    namespace = {name: vars(cls)[name] for name in _AT_CREATION if name in vars(cls)}
    namespace["__qualname__"] = cls.__qualname__
    namespace.update((name, choice._value_) for name, choice in _choices(cls).items())
    extras = {
        name: {key: value for key, value in vars(choice).items() if not _is_enums_own(key)}
        for name, choice in _choices(cls).items()
    }
    recipe = type(cls), cls.__name__, cls.__bases__, namespace
    return _new, (token, _outline(cls), recipe), (_members(cls), extras), None, None, _fill


def _choices(cls: type) -> Any:
    return cls.__members__ if isinstance(cls, enum.EnumType) else {}


def _is_enums_own(name: str) -> bool:
    single = name[0] == name[-1] == "_" and not name.startswith("__")
    return single or name in ("__new__", "__new_member__", "__objclass__")


def _members(cls: type) -> dict[str, Any]:
    skipped = (*_AT_CREATION, *_MADE_BY_PYTHON, *_choices(cls))
    return {
        name: member
        for name, member in vars(cls).items()
        if name not in skipped
        and not isinstance(member, _DESCRIPTORS)
        and not (isinstance(cls, enum.EnumType) and _is_enums_own(name))
    }


def _outline(cls: type) -> dict[str, Any]:
    """Enough to tell a class from another of its name, with no reference to it."""
    outline: dict[str, Any] = {name: repr(choice._value_) for name, choice in _choices(cls).items()}
    for name, member in _members(cls).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if isinstance(function, types.FunctionType):
            outline[name] = function.__code__
        elif name == "__match_args__" or type(member) in (bool, int, float, complex, str):
            outline[name] = repr(member)
    outline.pop("__doc__", None)  # A dataclass's names its module, which a child process renames.
    return outline


def _new(token: bytes, outline: dict[str, Any], recipe: tuple[Any, ...]) -> type:
    if (known := _classes.get(token)) is not None:
        return known
    metaclass, name, bases, namespace = recipe
    own = find(namespace["__module__"], namespace["__qualname__"])
    if isinstance(own, type) and _outline(own) == outline:
        return own
    cls = types.new_class(name, bases, {"metaclass": metaclass}, lambda body: body.update(namespace))
    _copies.add(cls)
    _tokens[cls] = token
    return _classes.setdefault(token, cls)


def _fill(cls: type, state: tuple[dict[str, Any], dict[str, dict[str, Any]]]) -> None:
    if cls not in _copies:
        return
    members, extras = state
    for name, member in members.items():
        setattr(cls, name, member)
    for name, attributes in extras.items():
        vars(_choices(cls)[name]).update(attributes)
