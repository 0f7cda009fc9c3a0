"""Referring to host objects from compiled code, which backends keep for as long as the process lasts.

A user's function, class or module leads to all of its globals. If compiled code kept one alive, dropped
arrays would never be freed, and Python would not flush a script's open files at exit.
"""

import enum
import functools
import sys
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..recovery import sources

_IMMUTABLE_TYPE = 1 << 8


class Pinned:
    """An object that compares by identity, and is kept alive."""

    __slots__ = ("object", "id")

    def __init__(self, thing: Any) -> None:
        self.object, self.id = thing, id(thing)

    def __hash__(self) -> int:
        return self.id

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Pinned) and other.id == self.id and other.object is self.object


class Watched(Pinned):
    """One that is not kept alive. Once it is gone its `object` is None, and no launch can bring it again."""

    __slots__ = ("reference", "owner")

    def __init__(self, thing: Any) -> None:
        self.id = id(thing)
        self.reference: Callable[[], Any]
        if type(thing).__weakrefoffset__:
            self.reference = self.owner = weakref.ref(thing)
        else:  # A member of an IntEnum takes no weak reference, but lives as long as its class.
            self.owner = weakref.ref(type(thing))
            self.reference = functools.partial(_member, self.owner, thing._value_)

    @property
    def object(self) -> Any:
        return self.reference()


def _member(owner: Callable[[], Any], value: int) -> Any:
    cls = owner()
    return None if cls is None else cls._value2member_map_[value]


def watch(thing: Any) -> Pinned:
    """`Watched`, unless it lives for good anyway, or cannot be."""
    cls = type(thing)
    if isinstance(thing, enum.Enum):
        can_go = not is_fixed(cls) and (cls.__weakrefoffset__ or isinstance(thing, int))
    else:
        can_go = cls.__weakrefoffset__ and not is_fixed(thing)
    return Watched(thing) if can_go else Pinned(thing)


def pin(thing: Any) -> Pinned:
    """Watch what may lead to a user's globals, and keep the rest."""
    return watch(thing) if callable(thing) or isinstance(thing, ModuleType | enum.Enum) else Pinned(thing)


def is_fixed_module(name: Any) -> bool:
    """Whether it is of Python, NumPy, ml_dtypes, SciPy or this project, which nobody alters."""
    return (
        str(name).partition(".")[0] in ("numpy", "ml_dtypes", "scipy")
        or sources.is_ours(name)
        or sources.is_standard(name)
    )


def is_fixed(thing: Any) -> bool:
    """Whether it is such a module, or a function or class that one has by name, or a class written in C.

    What those modules make for a user, as `make_dataclass` does, may claim to be theirs.
    """
    if isinstance(thing, ModuleType):
        return sys.modules.get(name := vars(thing).get("__name__", "")) is thing and is_fixed_module(name)
    if isinstance(thing, type) and thing.__flags__ & _IMMUTABLE_TYPE:
        return True
    if not callable(thing) or not is_fixed_module(module := str(getattr(thing, "__module__", None))):
        return False
    return find(module, str(getattr(thing, "__qualname__", ""))) is thing


def find(module: str, path: str) -> Any:
    """What a module has at a dotted path, or None. NumPy imports some of its own only on first use."""
    if module not in sys.modules:
        module, _, inner = module.partition(".")
        path = f"{inner}.{path}"
    return sources.find(module, path)
