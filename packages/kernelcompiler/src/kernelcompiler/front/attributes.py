"""`value.name`, on every sort of value."""

import enum
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from ..diagnostics import suggest
from ..library import sequences
from . import (
    arithmetic,
    arrays,
    calls,
    choices,
    control,
    convert,
    copying,
    functions,
    host,
    indexing,
    kinds,
    structs,
    text,
)
from .context import Context
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Flat,
    Function,
    Native,
    Number,
    Partial,
    Place,
    Records,
    Span,
    Struct,
    Super,
    Tuple,
    Value,
    describe,
    i64,
    integer,
    kind_of,
    python_type,
    tuple_of,
)

_GROWING = ("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse")


def get(cx: Context, value: Value, name: str) -> Value:
    value = value if hasattr(int, name) else choices.of_enum(cx, value)
    if isinstance(value, Choice):
        fits = lambda option: has(cx, option, name) or structs.user_method(cx, option, "__getattr__")  # noqa: E731
        value = choices.narrow(cx, value, fits, AttributeError, f"has no attribute `{name}`")
        return choices.each(cx, lambda option: get(cx, option, name), value)
    found = find(cx, value, name)
    if found is not None:
        return control.usable(cx, found)
    if isinstance(value, Tuple) and value.cls is list and name in _GROWING:
        change = "grow" if name in _GROWING[:3] else "change"
        raise cx.error(
            f"a list cannot {change} inside a kernel", "Use ka.private(shape, dtype) and a counter."
        )
    if fallback := structs.user_method(cx, value, "__getattr__"):
        return calls.call(cx, fallback, [Constant(name)])
    if hasattr(python_type(value), name):
        raise cx.error(f"`{name}` of {describe(value)} cannot be used in a kernel", functions.WRITE_IT_OUT)
    raise cx.error(f"{describe(value)} has no attribute `{name}`", suggest(name, _names_in(cx, value)))


def has(cx: Context, value: Value, name: str) -> bool:
    is_field = isinstance(value, Struct) and name in structs.field_names(cx, value)
    if is_field or hasattr(python_type(value), name):
        return True
    return not isinstance(value, Struct) and find(cx, value, name) is not None


def _names_in(cx: Context, value: Value) -> list[str]:
    if isinstance(value, Struct):
        return [*structs.field_names(cx, value), *dir(value.cls)]
    return dir(value.value if isinstance(value, Constant) else python_type(value))


def find(cx: Context, value: Value, name: str) -> Value | None:
    if name == "__class__":
        return Constant(python_type(value))
    match value:
        case Constant(value=enum.Enum()) if name not in ("real", "imag"):
            return _of_constant(cx, value.value, name)
        case _ if kind_of(value):
            return _of_number(cx, value, name)
        case Array() | Records():
            return _of_array(cx, value, name)
        case Struct():
            is_property = isinstance(structs.lookup(value.cls, name), property)
            return (None if is_property else structs.field(cx, value, name)) or structs.class_member(
                cx, value, name
            )
        case Tuple():
            return _of_tuple(cx, value, name)
        case Super():
            classes = value.receiver.cls.__mro__
            owner = next((cls for cls in classes[classes.index(value.cls) + 1 :] if name in vars(cls)), None)
            return structs.class_member(cx, value.receiver, name, owner) if owner else None
        case Span() if name in ("start", "stop", "step"):
            return value.items[("start", "stop", "step").index(name)]
        case Function() if name == "__name__":
            return Constant(value.definition.name)
        case Function(parent=None, host=(function, origin)) if name in vars(function):
            return host.attribute(cx, origin, name)
        case Constant():
            return _of_constant(cx, value.value, name)
    return None


def put(cx: Context, target: Value, name: str, value: Value) -> None:
    if isinstance(target, Choice):
        choices.apply(cx, lambda option: put(cx, option, name, value) or NONE, target)  # type: ignore[func-returns-value]
    elif isinstance(target, Struct):
        member = structs.lookup(target.cls, name)
        if isinstance(member, property) and member.fset:
            calls.call(cx, host.lift(cx, member.fset), [target, value])
        else:
            structs.set_field(cx, target, name, value)
    elif isinstance(target, Records) and name in (target.dtype.names or ()):
        indexing.put(cx, target, Constant(name), value)
    elif isinstance(target, Array) and name in ("real", "imag") and target.kind.sort == "c":
        copying.assign(cx, _part(cx, target, name), value)
    else:
        hint = "Make a new one with ._replace(...)." if hasattr(python_type(target), "_fields") else ""
        raise cx.error(f"cannot assign to `{name}` of {describe(target)}", hint)


def _method(value: Value, name: str, handler: Any) -> Value:
    return Partial(Native(name, handler), (value,))


def _of_constant(cx: Context, thing: Any, name: str) -> Value | None:
    if isinstance(thing, str) and not isinstance(thing, enum.Enum) and hasattr(thing, name):
        return _method(
            Constant(thing), name, lambda cx, *args, **keywords: _string_method(cx, name, args, keywords)
        )
    if name == "_make" and hasattr(thing, "_fields"):
        return Partial(host.lift(cx, sequences.make), (Constant(thing),))
    if thing is object and name == "__setattr__":
        return Native(name, _force_field)
    if isinstance(thing, np.ufunc) and name == "reduce":
        return Partial(Constant(np.ufunc.reduce), (Constant(thing),))
    if not hasattr(thing, name):
        return None
    if isinstance(thing, ModuleType | type) or not isinstance(getattr(thing, name), MethodType):
        return host.member(cx, thing, name)
    method = host.member(cx, type(thing), name)
    return method if isinstance(method, Partial) else Partial(method, (Constant(thing),))


def _string_method(cx: Context, name: str, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
    def run(string: str, *others: Any) -> Any:
        count = len(others) - len(keywords)
        return getattr(string, name)(*others[:count], **dict(zip(keywords, others[count:])))

    if name not in ("format", "join") and not all(isinstance(arg, Constant) for arg in args):
        raise cx.error(f"str.{name} needs compile-time arguments")
    result = text.combine(cx, run, *args, *keywords.values())
    return host.lift(cx, result.value) if isinstance(result, Constant) else result


def _force_field(cx: Context, struct: Value, name: Value, value: Value) -> Value:
    if not (isinstance(struct, Struct) and isinstance(name, Constant)):
        raise cx.error("object.__setattr__ needs a dataclass and a name")
    structs.set_field(cx, struct, name.value, value, despite_frozen=True)
    return Constant(None)


def _of_number(cx: Context, value: Value, name: str) -> Value | None:
    kind = convert.require_kind(cx, value)
    if not hasattr(kind.python_type, name):
        return None
    if name in ("real", "imag", "numerator", "denominator"):
        if folded := arithmetic.fold(cx, host.attribute_getter(name), [value]):
            return folded
        number = convert.cast(cx, value, kinds.INT if kind is kinds.BOOL else kind)
        if kind.sort == "c":
            return Number(kind.part, (number.parts[name == "imag"],))
        if name == "denominator":
            return Constant(1)
        return convert.cast(cx, Constant(0), number.kind) if name == "imag" else number
    if name in ("dtype", "ndim", "size", "shape", "itemsize", "nbytes"):
        return host.lift(cx, getattr(kind.dtype.type(0), name))
    handler = functions.method_for(name)
    return handler and _method(value, name, handler)


def _of_tuple(cx: Context, value: Tuple, name: str) -> Value | None:
    names = getattr(value.cls, "_fields", ())
    if name in names:
        return value.items[names.index(name)]
    if name == "_replace" and names:
        return _method(value, name, structs.replace)
    if name in ("index", "count") and not structs.user_method(cx, value, name):
        return Partial(host.lift(cx, getattr(sequences, name)), (value,))
    return (
        None if hasattr(list, name) and value.cls in (tuple, list) else structs.class_member(cx, value, name)
    )


def _of_array(cx: Context, array: Array | Records, name: str) -> Value | None:
    is_record = isinstance(array, Records) and name in (array.dtype.names or ())
    if is_record and not (array.shape and hasattr(np.ndarray, name)):
        return indexing.get(cx, array, Constant(name))
    match name:
        case "shape":
            return tuple_of(map(integer, array.shape))
        case "ndim":
            return Constant(len(array.shape))
        case "size":
            return integer(arrays.size_of(cx, array.shape))
        case "nbytes":
            return integer(arrays.size_of(cx, (*array.shape, i64(array.dtype.itemsize))))
        case "dtype":
            return Constant(array.dtype)
        case "itemsize":
            return Constant(array.dtype.itemsize)
        case "flat":
            return Flat(array)
        case "T":
            return calls.call(cx, Constant(np.transpose), [array])
        case "real" | "imag" if isinstance(array, Array):
            if array.kind.sort == "c":
                return _part(cx, array, name)
            return array if name == "real" else calls.call(cx, Constant(np.zeros_like), [array])
    handler = functions.method_for(name) if hasattr(np.ndarray, name) else None
    return handler and _method(array, name, handler)


def _part(cx: Context, array: Array, name: str) -> Array:
    def move(place: Place) -> Place:
        return place._replace(offset=arrays.part_offsets(cx, array, place, ())[name == "imag"])

    return arrays.view(array, array.shape, move, kind=array.kind.part)
