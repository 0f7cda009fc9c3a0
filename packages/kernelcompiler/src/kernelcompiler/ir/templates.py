"""Templates: plain data that says how the host makes a message, or any object, from a device's numbers.

A template is a `str` or an `int`, which stands for itself; a pin, which stands for its object; or a tuple of
a *form*, which is a key of `FORMS`, and the templates of that form's operands:

    ("text", "index ", ("slot", 0), " is out of bounds for shape ", ("tuple", ("slot", 1)))

Users' classes, functions and enums are pinned weakly. A queued launch may report after its kernel was dropped
and collected, so each comes with what it takes to make something alike.
"""

import collections
import dataclasses
import enum
import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

import kernelinterface as ki
from kernelinterface import DeviceArray, to_numpy, zeros

from ..signature.pins import Pinned, is_fixed, watch
from .types import U64

Template: TypeAlias = str | int | Pinned | tuple[Any, ...]

_UNASSIGNED = object()


def evaluate(template: Template, numbers: Sequence[Any] = (), views: Sequence[Any] = ()) -> Any:
    """`("slot", k)` is `numbers[k]`, and `("buffer", k)` is `views[k]`: see `Trace`."""
    match template:
        case Pinned():
            return template.object
        case ("slot", int(k)):
            return numbers[k]
        case ("buffer", int(k)):
            return views[k]
        case ("if assigned", flag, value):  # Otherwise its numbers are arbitrary.
            return evaluate(value, numbers, views) if evaluate(flag, numbers) else _UNASSIGNED
        case (form, *operands):
            return FORMS[form](*[evaluate(operand, numbers, views) for operand in operands])
    return template


def fill(template: Template, slots: Sequence[Any]) -> Any:
    """`template` with `slots[k]` in place of each `("slot", k)`."""
    if not isinstance(template, tuple):
        return template
    return slots[template[1]] if template[0] == "slot" else tuple(fill(part, slots) for part in template)


def constant(thing: Any) -> Template:
    """The template of an object. No float or bool stands for itself, since 1.0 and True equal 1."""
    cls = type(thing)
    if cls is str or (cls is int and thing.bit_length() <= 64):
        return thing
    if thing is None:
        return ("none",)
    if cls is int:
        return "int", hex(thing), 16
    if cls is bool:
        return "bool", int(thing)
    if cls is float:
        return "float", repr(thing)
    if cls is complex:
        return "complex", constant(thing.real), constant(thing.imag)
    if isinstance(thing, np.dtype) and thing in ki.ALL_TYPES and not thing.metadata:
        return "dtype", thing.name
    if isinstance(thing, enum.Enum | type | FunctionType | ModuleType) and not is_fixed(thing):
        return "object", watch(thing), str(thing)
    return Pinned(thing)


def structure_class(cls: type) -> Template:
    """For the class of a tuple or a dataclass."""
    if is_fixed(cls):
        return Pinned(cls)
    if dataclasses.is_dataclass(cls):
        shown = (field.name for field in dataclasses.fields(cls) if field.repr)
        return "dataclass", watch(cls), cls.__name__, *shown
    return "tuple class", watch(cls), cls.__name__, *getattr(cls, "_fields", ())


def exception_class(cls: type[BaseException]) -> Template:
    if is_fixed(cls):
        return Pinned(cls)
    base = next(base for base in cls.__mro__ if is_fixed(base) and issubclass(base, BaseException))
    has_str = isinstance(cls.__str__, FunctionType)
    return "exception class", watch(cls), cls.__name__, cls.__module__, Pinned(base), int(has_str)


def _exception_class(cls: type | None, name: str, module: str, base: Any, has_str: int) -> type:
    # With a `__str__` of its own, a report adds a note.
    own = {"__str__": lambda error: base.__str__(error)} if has_str else {}
    return cls or type(name, (base,), {"__module__": module, **own})


class _Label(str):
    """What a debugger shows of a thing that exists only at compile time."""

    def __repr__(self) -> str:
        return f"<{str(self)}>"


class _Described(str):
    """The text of an exception that the user's own class has made, with the fields that it set."""

    fields: dict[str, Any]


def call_with(function: Callable[..., Any], names: Sequence[str], *given: Any) -> Any:
    """The last arguments go by these names."""
    count = len(given) - len(names)
    return function(*given[:count], **dict(zip(names, given[count:])))


def _exception(cls: type[BaseException], names: Sequence[str], *given: Any) -> str:
    try:
        error = call_with(cls, names, *given)
        text = _Described(error)
    except Exception as problem:  # The item's failure must still be reported.
        return f"{given} (making the exception raised {problem!r})"
    text.fields = vars(error)
    return text


def _line(sep: str | None, end: str | None, *items: Any) -> str:
    return (" " if sep is None else sep).join(map(str, items)) + ("\n" if end is None else end)


def _field(conversion: str, value: Any, spec: str) -> str:
    """Of an f-string."""
    return format({"r": repr, "s": str, "a": ascii}[conversion](value) if conversion else value, spec)


def _struct(cls: type, *fields: tuple[str, Any]) -> Any:
    struct: Any = object.__new__(cls)
    for name, item in fields:
        object.__setattr__(struct, name, item)
    return struct


def _records(dtype: np.dtype[Any], ndim: int, *fields: Any) -> Any:
    if _Label in map(type, fields):  # A debugger has no view of an array that the kernel never uses.
        return _Label(f"a {ndim}-d array of {dtype}")
    make = functools.partial(zeros, fields[0].backend) if isinstance(fields[0], DeviceArray) else np.zeros
    records: Any = make(np.shape(fields[0])[:ndim], dtype)
    for name, field in zip(dtype.names or (), fields):
        records[name] = field
    return records if ndim else records[()]


def _view(label: str, dtype: np.dtype[Any], choice: int, shape: tuple[int, ...], *places: Any) -> Any:
    """Each place is a buffer, its element's size, an offset and strides."""
    view, size, offset, *strides = places[choice]
    try:
        return view(offset * size, shape, tuple(stride * size for stride in strides), dtype)
    except (ValueError, TypeError, KeyError):
        return _Label(label)


def _strided(dtype: np.dtype[Any], shape: tuple[int, ...], place: tuple[Any, ...]) -> Any:
    """A program's view. Its place is an array, the size of that buffer's elements, an offset and strides."""
    array, size, offset, *steps = place
    strides = tuple([step * size for step in steps])
    if not offset and (shape, strides, dtype) == (array.shape, array.strides, array.dtype):
        return array
    offset = 0 if 0 in shape else offset * size
    if not isinstance(array, np.ndarray):
        return array.restride(shape, strides, offset, dtype)
    if array.flags.forc:
        return np.ndarray(shape, dtype, array, offset, strides)
    address, is_read_only = array.__array_interface__["data"]
    interface = {"shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
    interface["data"] = address + offset, is_read_only
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=array)).view(dtype)


def _closure(outer: Any, path: Sequence[int], defaults: Any, *cells: Any) -> Any:
    """A function whose code lies within that of another."""
    code = functools.reduce(lambda code, position: code.co_consts[position], path, outer.__code__)
    given, positional = dict(defaults), code.co_varnames[: code.co_argcount]
    first = tuple(given.pop(name) for name in positional if name in given)
    function = FunctionType(code, outer.__globals__, None, first or None, tuple(map(CellType, cells)))
    function.__kwdefaults__ = given or None
    return function


FORMS: dict[str, Callable[..., Any]] = {
    # Numbers
    **{cls.__name__: cls for cls in (bool, int, float, complex)},
    "wide": lambda high, low: high << 64 | U64.wrap(low),
    "dtype": ki.as_dtype,
    "scalar": lambda dtype, number: dtype.type(number),
    # Structures
    "none": lambda: None,
    "tuple": lambda *items: items,
    "list": lambda *items: list(items),
    "variables": lambda *pairs: {name: item for name, item in pairs if item is not _UNASSIGNED},
    "range": range,
    "slice": slice,
    "instance": tuple.__new__,
    "struct": _struct,
    "array": lambda dtype, shape, *items: np.array(items, dtype).reshape(shape),
    "records": _records,
    "view": _view,
    "strided": _strided,
    "dense": lambda array, shape: array if array.shape == shape else array[: math.prod(shape)].reshape(shape),
    "listed": lambda array, are_pythons: (np.ndarray.tolist if are_pythons else list)(to_numpy(array)),
    "closure": _closure,
    "call": call_with,
    "item": operator.getitem,
    "first assigned": lambda *options: next((x for x in options if x is not _UNASSIGNED), None),
    # Text
    **{function.__name__: function for function in (str, repr, format, operator.add, operator.mod)},
    "text": lambda *parts: "".join(map(str, parts)),
    "field": _field,
    "method": lambda name, names, string, *given: call_with(getattr(string, name), names, *given),
    "line": _line,
    "label": _Label,
    "exception": _exception,
    # Users' objects, or something alike once they are gone
    "object": lambda thing, text: text if thing is None else thing,
    "dataclass": lambda cls, name, *shown: cls or dataclasses.make_dataclass(name, shown),
    "tuple class": lambda cls, name, *names: cls or (collections.namedtuple(name, names) if names else tuple),
    "exception class": _exception_class,
}
