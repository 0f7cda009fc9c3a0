"""Users' classes and constants in messages, which compiled code must not keep alive. See `pins`.

A queued launch may report after its kernel was dropped and collected. Something alike then stands in.
"""

import collections
import dataclasses
import enum
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from ..signature.pins import Pinned, is_fixed, watch


def constant(thing: Any) -> Callable[[], Any]:
    if not isinstance(thing, enum.Enum | type | FunctionType | ModuleType):
        return lambda: thing
    pin, text = watch(thing), str(thing)
    return lambda: text if pin.object is None else pin.object


def structure(cls: type) -> Callable[[], Any]:
    """For the class of a tuple or a dataclass."""
    pin, name = watch(cls), cls.__name__
    if dataclasses.is_dataclass(cls):
        shown = [field.name for field in dataclasses.fields(cls) if field.repr]
        return lambda: pin.object or dataclasses.make_dataclass(name, shown)
    fields = getattr(cls, "_fields", None)
    return lambda: pin.object or (collections.namedtuple(name, fields) if fields else tuple)


def exception(cls: type[BaseException]) -> type[BaseException]:
    """A class that makes instances of `cls`, for as long as there is one."""
    if is_fixed(cls):
        return cls
    base = next(base for base in cls.__mro__ if is_fixed(base) and issubclass(base, BaseException))
    members = {"__module__": cls.__module__, "__new__": _maker(watch(cls), base)}
    if isinstance(cls.__str__, FunctionType):  # A report then adds a note, as the text may not show its args.
        members["__str__"] = lambda error: base.__str__(error)
    return type(cls.__name__, (base,), members)


def _maker(pin: Pinned, base: Any) -> Any:
    return lambda own: cls.__new__(cls) if (cls := pin.object) else base.__new__(own)
