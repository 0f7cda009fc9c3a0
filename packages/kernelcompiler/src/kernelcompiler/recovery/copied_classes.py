"""Classes in a pickle within a pickle, where the receiver's own class must win over a copy.

If it has the same class under the same name, as the children of `multiprocessing` do, that is the one:
arguments, which go by name, then share it with the kernel. cloudpickle alone would make a second class, and
where it does know the class, it would replace the methods with copies.
"""

import enum
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any

from . import sources

_is_copy: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


def reduce(cls: type, make: Callable[..., type], args: Any, state: Any, fill: Callable[..., Any]) -> Any:
    """Wraps cloudpickle's reduction, which leaves out an enum's aliases and the attributes of its members."""
    _is_copy.setdefault(cls, False)
    if choices := _choices(cls):  # The fourth argument has the members, and the state has other attributes.
        args = *args[:3], {name: choice.value for name, choice in choices.items()}, *args[4:]
        state = {name: value for name, value in state[0].items() if name not in choices}, *state[1:]
    attributes = {
        name: {key: value for key, value in vars(choice).items() if not key[0] == key[-1] == "_"}
        for name, choice in choices.items()
    }
    identity = cls.__module__, cls.__qualname__, _outline(cls)
    return _new, (*identity, make, args), (fill, state, attributes), None, None, _fill


def _choices(cls: type) -> Any:
    return cls.__members__ if isinstance(cls, enum.EnumType) else {}


def _outline(cls: type) -> dict[str, Any]:
    """Enough to tell a class from another of its name, with no reference to it."""
    outline: dict[str, Any] = {name: repr(choice._value_) for name, choice in _choices(cls).items()}
    for name, member in vars(cls).items():
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if isinstance(function, FunctionType):
            outline[name] = function.__code__
        elif name == "__match_args__" or type(member) in (bool, int, float, complex, str):
            outline[name] = repr(member)
    # A child process renames the module, which a dataclass's docstring names too. No copy has the last.
    for name in ("__module__", "__doc__", "__annotate_func__"):
        outline.pop(name, None)
    return outline


def _new(module: str, qualname: str, outline: dict[str, Any], make: Callable[..., type], args: Any) -> type:
    own = sources.find(module, qualname)
    is_own = isinstance(own, type) and _outline(own) == outline
    cls = own if is_own else make(*args)
    if _is_copy.setdefault(cls, not is_own):
        cls.__qualname__ = qualname
    return cls


def _fill(cls: type, parts: tuple[Callable[..., Any], Any, dict[str, dict[str, Any]]]) -> None:
    fill, state, attributes = parts
    if _is_copy[cls]:
        fill(cls, state)
        for name, values in attributes.items():
            vars(getattr(cls, name)).update(values)
