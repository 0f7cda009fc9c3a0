"""`value.name`, on every sort of value."""

import collections
import enum
import functools
from typing import Any

import numpy as np

from .. import ir
from ..diagnostics import suggest
from ..library import sequences
from ..signature import ABSENT, fixed
from ..signature.pins import is_fixed
from . import (
    arithmetic,
    arrays,
    calls,
    choices,
    classes,
    control,
    convert,
    copying,
    functions,
    host,
    indexing,
    kinds,
    namespaces,
    rebinding,
    structs,
    text,
)
from .context import Context, NotStatic
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Flat,
    Maybe,
    Native,
    Number,
    Partial,
    Place,
    PyFunction,
    PyValue,
    Records,
    Span,
    Struct,
    Super,
    Tuple,
    describe,
    i64,
    integer,
    kind_of,
    python_type,
    tuple_of,
)

_GROWING = ("append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse")
_FIELD = type(vars(collections.namedtuple("Any", "field"))["field"])


def get(cx: Context, value: PyValue, name: str) -> PyValue:
    value = value if hasattr(int, name) else choices.of_enum(cx, value)
    if isinstance(value, Choice):
        fits = lambda option: has(cx, option, name) or structs.user_method(cx, option, "__getattr__")  # noqa: E731
        value = choices.narrow(cx, value, fits, AttributeError, f"has no attribute `{name}`")
        return choices.each(cx, lambda option: get(cx, option, name), value)
    found = find(cx, value, name)
    if found is not None:
        return control.usable(cx, found)
    if value in cx.own_lists and name in _GROWING[:2]:
        return _method(value, name, functools.partial(rebinding.grow, name))
    if isinstance(value, Tuple) and value.cls is list and name in _GROWING:
        change = "grow" if name in _GROWING[:3] else "change"
        error = cx.error(
            f"a list cannot {change} inside a kernel", "Use ka.private(shape, dtype) and a counter."
        )
        raise NotStatic(error) if cx.on_host and value.birth else error
    if isinstance(value, Struct) and value.origin and _is_registered(cx, value, name):
        return control.usable(cx, host.attribute(cx, value.origin, name))
    if fallback := structs.user_method(cx, value, "__getattr__"):
        return calls.call(cx, fallback, [Constant(name)])
    _require_known(cx, value, name)
    if hasattr(python_type(value), name):
        raise cx.error(f"`{name}` of {describe(value)} cannot be used in a kernel", functions.WRITE_IT_OUT)
    raise cx.error(f"{describe(value)} has no attribute `{name}`", suggest(name, _names_in(cx, value)))


def _is_registered(cx: Context, value: Any, name: str) -> bool:
    """A module of PyTorch's keeps its tensors and submodules where only its `__getattr__` looks."""
    hook = classes.peek(value.cls, "__getattr__")  # With no guard, since FX wraps it while it traces.
    is_module = getattr(hook, "__module__", None) == "torch.nn.modules.module"
    return is_module and hasattr(cx.example[value.origin.source], name)


def has(cx: Context, value: PyValue, name: str) -> bool:
    is_field = isinstance(value, Struct) and name in structs.field_names(cx, value)
    if is_field or hasattr(python_type(value), name):
        return True
    return not isinstance(value, Struct) and find(cx, value, name) is not None


def exists(cx: Context, value: PyValue, name: str) -> ir.Value:
    """`hasattr(value, name)`."""
    if isinstance(value, Struct) and value.origin:
        path = value.origin.source.through(hasattr, fixed(name))
        return ir.const(ir.BOOL, cx.example.pin(path))
    if isinstance(value, Number | Array | Records | Flat | Span) or python_type(value) in (tuple, list):
        if hasattr(python_type(value), name):  # Whether or not kernels can use it.
            return ir.TRUE
    with cx.builder.inside([]):
        found = find(cx, value, name)
    if found is None or isinstance(found, Maybe):
        if structs.user_method(cx, value, "__getattr__"):
            raise cx.error(
                f"a kernel cannot tell whether the __getattr__ of {describe(value)} has `{name}`",
                "Read the attribute itself, or ask the object that holds it.",
            )
        _require_known(cx, value, name)
    if isinstance(found, Maybe):
        return found.assigned
    return ir.const(
        ir.BOOL, found is not None or (not isinstance(value, Struct) and hasattr(python_type(value), name))
    )


def _require_known(cx: Context, value: PyValue, name: str) -> None:
    """Before an attribute is said to be missing: some values stand for objects that may have more."""
    for cls in classes.array_classes(cx, value):
        if not hasattr(np.ndarray, name) and (cls.__dictoffset__ or hasattr(cls, name)):
            raise classes.unknown_class(cx, cls)
    is_subclass = isinstance(value, Constant) and isinstance(value.value, int | float | complex | str)
    is_subclass = is_subclass and not (is_fixed(cls := python_type(value)) or issubclass(cls, enum.Enum))
    if is_subclass or isinstance(value, Partial):
        raise cx.error(f"`{name}` of {describe(value)} cannot be read in a kernel", "Pass it by itself.")


def _names_in(cx: Context, value: PyValue) -> list[str]:
    if isinstance(value, Struct):
        return [*structs.field_names(cx, value), *dir(value.cls)]
    return dir(value.value if isinstance(value, Constant) else python_type(value))


def find(cx: Context, value: PyValue, name: str) -> PyValue | None:
    if name == "__class__":
        return Constant(classes.type_of(cx, value))
    match value:
        case Constant(value=enum.Enum()) if name not in ("real", "imag"):
            return _of_constant(cx, value.value, name)
        case _ if kind_of(value):
            return _of_number(cx, value, name)
        case Array() | Records():
            return _of_array(cx, value, name)
        case Struct():
            return _of_struct(cx, value, name)
        case Tuple():
            return _of_tuple(cx, value, name)
        case Super():
            return structs.class_member(cx, value.receiver, name, value.cls)
        case Span() if name in ("start", "stop", "step"):
            return value.items[("start", "stop", "step").index(name)]
        case PyFunction(parent=None, host=(_, origin)):
            if name == "__name__" or not namespaces.lacks(cx, origin.source.attribute("__dict__"), name):
                return host.attribute(cx, origin, name)
        case PyFunction() if name == "__name__":
            return Constant(value.definition.name)
        case Constant():
            return _of_constant(cx, value.value, name)
    return None


def put(cx: Context, target: PyValue, name: str, value: PyValue) -> None:
    if isinstance(target, Choice):
        choices.apply(cx, lambda option: put(cx, option, name, value) or NONE, target)  # type: ignore[func-returns-value]
    elif isinstance(target, Struct):
        classes.refuse_hooks(cx, target.cls, f"assign to `{name}`", "__setattr__")
        if not structs.set_by_class(cx, target, name, value):
            structs.set_field(cx, target, name, value)
    elif isinstance(target, Records) and name in (target.dtype.names or ()):
        indexing.put(cx, target, Constant(name), value)
    elif isinstance(target, Array) and name == "shape":
        rebinding.set_shape(cx, target, value)
    elif isinstance(target, Array) and name in ("real", "imag") and target.kind.sort == "c":
        copying.assign(cx, _part(cx, target, name), value)
    else:
        hint = "Make a new one with ._replace(...)." if hasattr(python_type(target), "_fields") else ""
        raise cx.error(f"cannot assign to `{name}` of {describe(target)}", hint)


def _method(value: PyValue, name: str, handler: Any) -> PyValue:
    return Partial(Native(name, handler), (value,))


def _of_struct(cx: Context, struct: Struct, name: str) -> PyValue | None:
    # Each launch reads the fields of the host's objects with `getattr`, whatever their classes then hold.
    is_property = type(classes.peek(struct.cls, name)) is property
    if struct.origin and not is_property and (found := structs.field(cx, struct, name)):
        return found
    classes.refuse_hooks(cx, struct.cls, f"read `{name}`", "__getattribute__")
    classes.member(cx, struct.cls, name)
    if not is_property:
        if found := structs.field(cx, struct, name):
            return found
        structs.guard_absence(cx, struct, name)
    return structs.class_member(cx, struct, name)


def _of_constant(cx: Context, thing: Any, name: str) -> PyValue | None:
    if isinstance(thing, str) and not isinstance(thing, enum.Enum) and hasattr(str, name):
        return _method(
            Constant(thing), name, lambda cx, *args, **keywords: _string_method(cx, name, args, keywords)
        )
    if name == "_make" and hasattr(thing, "_fields") and not _is_overridden(cx, thing, name):
        return Partial(host.lift(cx, sequences.make), (Constant(thing),))
    if thing is object and name == "__setattr__":
        return Native(name, _force_field)
    if isinstance(thing, np.ufunc) and name in ("reduce", "accumulate", "outer", "at"):
        return Partial(Constant(getattr(np.ufunc, name)), (Constant(thing),))
    if isinstance(thing, enum.Enum) and name in ("name", "value"):
        if classes.member(cx, type(thing), name) is vars(enum.Enum)[name]:
            name = f"_{name}_"  # A guard reads this without calling Python.
    elif isinstance(thing, str) and not isinstance(thing, enum.Enum):
        return None
    return namespaces.member(cx, thing, name)


def _is_overridden(cx: Context, cls: type, name: str) -> bool:
    """Whether a user's function has taken the place of one that tuples or NamedTuples have."""
    member = classes.member(cx, cls, name)
    return classes.is_written(getattr(member, "__func__", member))


def _string_method(
    cx: Context, name: str, args: tuple[PyValue, ...], keywords: dict[str, PyValue]
) -> PyValue:
    if name not in ("format", "join") and not all(isinstance(arg, Constant) for arg in args):
        raise cx.error(f"str.{name} needs compile-time arguments")
    names = tuple_of(map(Constant, keywords))
    result = text.combine(cx, "method", Constant(name), names, *args, *keywords.values())
    return host.lift(cx, result.value) if isinstance(result, Constant) else result


def _force_field(cx: Context, struct: PyValue, name: PyValue, value: PyValue) -> PyValue:
    if not (isinstance(struct, Struct) and isinstance(name, Constant)):
        raise cx.error("object.__setattr__ needs a dataclass and a name")
    structs.set_field(cx, struct, name.value, value, despite_frozen=True)
    return Constant(None)


def _of_number(cx: Context, value: PyValue, name: str) -> PyValue | None:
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
        return host.lift(cx, getattr(kind.scalar(0), name))
    handler = functions.method_for(name)
    return handler and _method(value, name, handler)


def _of_tuple(cx: Context, value: Tuple, name: str) -> PyValue | None:
    member = classes.member(cx, value.cls, name)
    if type(member) is _FIELD:
        return value.items[member.__reduce__()[1][0]]
    if member is not ABSENT and not _is_overridden(cx, value.cls, name):
        if name == "_replace":
            return _method(value, name, structs.replace)
        if name in ("index", "count") and isinstance(member, classes.SLOTS):
            return Partial(host.lift(cx, getattr(sequences, name)), (value,))
    return (
        None if hasattr(list, name) and value.cls in (tuple, list) else structs.class_member(cx, value, name)
    )


def _of_array(cx: Context, array: Array | Records, name: str) -> PyValue | None:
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
        case "device" if cx.is_program:
            return Constant(cx.backend)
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
