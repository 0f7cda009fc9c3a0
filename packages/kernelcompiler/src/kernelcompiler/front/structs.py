"""Dataclasses, NamedTuples and other objects: their fields, their classes' members, and making them."""

import dataclasses
import enum
import functools
import inspect
from types import FunctionType, MemberDescriptorType
from typing import Any

from ..diagnostics import indefinite
from ..signature import fixed
from . import arrays, calls, host, sequences, static
from .context import Context, Environment, NotStatic
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Flat,
    Function,
    Generator,
    Items,
    Maybe,
    Number,
    Origin,
    Partial,
    Records,
    Struct,
    Tuple,
    Value,
    children,
    descendants,
    describe,
)

_MISSING = object()


def field(cx: Context, struct: Struct, name: str, env: Environment | None = None) -> Value | None:
    if struct.viewed:
        seen = field(cx, struct.viewed, name, env)
        return seen and as_const(cx, seen, str(struct.frozen))
    found = (cx.env if env is None else env).get((struct, name)) or struct.fields.get(name)
    if found is None and struct.origin:
        thing = cx.example[struct.origin.source]
        slot = isinstance(lookup(struct.cls, name), MemberDescriptorType) and hasattr(thing, name)
        if slot or name in getattr(thing, "__dict__", ()):
            return host.attribute(cx, struct.origin, name)
        # A class variable is read through the object too, since the next one may have its own.
        if has_member(struct.cls, name) and not hasattr(lookup(struct.cls, name), "__get__"):
            return host.attribute(cx, struct.origin._replace(captured=True), name)
    return found


def field_names(cx: Context, struct: Struct, env: Environment | None = None) -> list[str]:
    if struct.viewed:
        return field_names(cx, struct.viewed, env)
    names = [f.name for f in dataclasses.fields(struct.cls)] if dataclasses.is_dataclass(struct.cls) else []
    if struct.origin:
        return [*names, *getattr(cx.example[struct.origin.source], "__dict__", ())]
    assigned = (name for owner, name in (cx.env if env is None else env) if owner is struct)
    return [*names, *struct.fields, *assigned]


def fields(cx: Context, struct: Struct, env: Environment | None = None) -> dict[str, Value]:
    return {name: value for name in field_names(cx, struct, env) if (value := field(cx, struct, name, env))}


def set_field(cx: Context, struct: Struct, name: str, value: Value, *, despite_frozen: bool = False) -> None:
    reason = struct.frozen
    if not despite_frozen and _is_frozen(struct.cls):
        reason = "the dataclass is frozen"
    if reason:
        raise cx.error(
            f"cannot assign to `{name}` of this {struct.cls.__name__}: {reason}",
            "Make a new one with dataclasses.replace, or keep the value in an array.",
        )
    note_escape(cx, value)
    cx.env[struct, name] = value


def freeze(struct: Struct, reason: str) -> None:
    for each in filter(None, (struct, struct.viewed)):
        each.frozen = each.frozen or reason


def holds_closure(cx: Context, value: Value) -> bool:
    return any(
        isinstance(part, Generator | Items) or (isinstance(part, Function) and part.parent)
        for part in descendants(value)
    )


def note_escape(cx: Context, value: Value) -> None:
    """A closure that is stored outside its frame needs that frame's variables for good."""
    cx.closures_escape |= holds_closure(cx, value)


def lookup(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _MISSING)


def has_member(cls: type, name: str) -> bool:
    return lookup(cls, name) is not _MISSING


def _is_generated(function: Any) -> bool:
    """Whether dataclasses or namedtuple wrote it, so that it has no source."""
    code = getattr(function, "__wrapped__", function).__code__
    return code.co_filename.startswith("<") and (
        "__create_fn__" in code.co_qualname or "_tuple_new" in code.co_names
    )


def user_method(cx: Context, value: Value, name: str) -> Value | None:
    """A special method that the value's class defines in Python, bound."""
    if not isinstance(value, Struct | Tuple) or value.cls in (tuple, list):
        return None
    member = lookup(value.cls, name)
    if not isinstance(member, FunctionType) or _is_generated(member):
        return None
    return Partial(host.member(cx, value.cls, name), (value,))


def class_member(cx: Context, value: Struct | Tuple, name: str, cls: type | None = None) -> Value | None:
    """What the class gives for `value.name`: a method, a property's value or a class variable."""
    cls = cls or value.cls
    member = lookup(cls, name)
    if isinstance(member, property | functools.cached_property):
        if isinstance(member, functools.cached_property) and isinstance(value, Struct):
            freeze(value, f"its cached_property `{name}` has been read, and a kernel computes that each time")
        path = fixed(cls).attribute(name).attribute("fget" if isinstance(member, property) else "func", name)
        return calls.call(cx, host.wrap(cx, Origin(path, captured=True)), [value])
    if member is _MISSING or isinstance(member, MemberDescriptorType):
        return None
    if _is_descriptor(member):
        raise cx.error(f"`{name}` is {indefinite(type(member))}, which kernels cannot use", "Use a property.")
    if isinstance(member, FunctionType) and cls is value.cls and _can_be_overridden(cx, value):
        assert isinstance(value, Struct) and value.origin
        # Through the object, so that a function that is later set on it is noticed.
        path = value.origin.source.attribute(name).attribute("__func__", f"{cls.__name__}.{name}")
        return Partial(host.wrap(cx, Origin(path, captured=True)), (value,))
    found = host.member(cx, cls, name)
    return Partial(found, (value,)) if isinstance(member, FunctionType) else found


def _can_be_overridden(cx: Context, value: Struct | Tuple) -> bool:
    if not isinstance(value, Struct) or value.origin is None or _is_frozen(value.cls):
        return False
    return hasattr(cx.example[value.origin.source], "__dict__")


def _is_frozen(cls: type) -> bool:
    return getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


def _is_descriptor(member: Any) -> bool:
    """Whether reading it runs Python code of its own."""
    return isinstance(getattr(type(member), "__get__", None), FunctionType)


def construct(cx: Context, cls: type, args: list[Value], keywords: dict[str, Value]) -> Value:
    if issubclass(cls, enum.Enum):
        return _enum_member(
            cx, cls, calls.bind(cx, cls.__name__, ["value"], [], args, keywords).get("value", NONE)
        )
    if issubclass(cls, tuple):
        return _construct_tuple(cx, cls, args, keywords)
    if not dataclasses.is_dataclass(cls):
        raise cx.error(
            f"cannot make {indefinite(cls)} in a kernel", "Only dataclasses and NamedTuples can be built."
        )
    struct = Struct(cls, {})
    for hook in ("__setattr__", "__getattribute__"):
        if user_method(cx, struct, hook):
            raise cx.error(
                f"cannot make {indefinite(cls)} in a kernel, since it defines {hook}", "Use properties."
            )
    if initialise := user_method(cx, struct, "__init__"):
        calls.call(cx, initialise, args, keywords)
        return struct
    # Unlike dataclasses.fields, the constructor also has the InitVars.
    parameters = inspect.signature(cls).parameters
    stored = {f.name for f in dataclasses.fields(cls)}
    declared = [f for f in cls.__dataclass_fields__.values() if f.name in stored or f.name in parameters]
    positional = [f.name for f in declared if f.init and not f.kw_only]
    given = calls.bind(
        cx, cls.__name__, positional, [f.name for f in declared if f.init and f.kw_only], args, keywords
    )
    values = {f.name: value for f in declared if (value := given.get(f.name) or _default(cx, cls, f))}
    calls.require_all(cx, cls.__name__, [f.name for f in declared if f.init], values)
    struct.fields.update((name, value) for name, value in values.items() if name in stored)
    if finish := user_method(cx, struct, "__post_init__"):
        calls.call(cx, finish, [value for name, value in values.items() if name not in stored])
    return struct


def _enum_member(cx: Context, cls: type[enum.Enum], value: Value) -> Value:
    if isinstance(value, Number) and not static.peek(cx, value.value):
        hint = "Use the number itself: it compares equal to the members of an IntEnum."
        raise NotStatic(cx.error(f"{indefinite(cls)} is a compile-time value, and this number is not", hint))
    try:
        return Constant(cls(static.to_object(cx, value, "the value of an enum")))
    except ValueError as error:
        cx.fail(ValueError, str(error))


def _default(cx: Context, cls: type, declared: dataclasses.Field[Any]) -> Value | None:
    missing = type(dataclasses.MISSING)  # cloudpickle makes others of its kind.
    if not isinstance(declared.default_factory, missing):
        return calls.call(cx, host.wrap(cx, Origin(fixed(declared.default_factory), captured=True)), [])
    if isinstance(declared.default, missing):
        return None
    return host.wrap(cx, Origin(fixed(declared.default, declared.name), captured=True))


def _construct_tuple(cx: Context, cls: type, args: list[Value], keywords: dict[str, Value]) -> Value:
    names = getattr(cls, "_fields", None)
    maker = getattr(lookup(cls, "__new__"), "__func__", None)
    if maker and not _is_generated(maker):
        hint = "Make it in a plain function, from a NamedTuple that has none."
        raise cx.error(f"cannot make {indefinite(cls)} in a kernel, since it defines __new__", hint)
    if names is None:
        given = calls.bind(cx, cls.__name__, ["iterable"], [], args, keywords)
        return Tuple(tuple(sequences.items(cx, given["iterable"])) if given else (), cls)
    declared = getattr(cls, "_field_defaults", {})
    defaults = {name: host.wrap(cx, Origin(fixed(d, name), captured=True)) for name, d in declared.items()}
    values = defaults | calls.bind(cx, cls.__name__, list(names), [], args, keywords)
    calls.require_all(cx, cls.__name__, names, values)
    return Tuple(tuple(values[name] for name in names), cls)


def replace(cx: Context, value: Value, /, **changes: Value) -> Value:
    if isinstance(value, Tuple) and hasattr(value.cls, "_fields"):
        return construct(cx, value.cls, [], dict(zip(value.cls._fields, value.items)) | changes)
    if not isinstance(value, Struct) or not dataclasses.is_dataclass(value.cls):
        raise cx.error(f"replace needs a dataclass or a NamedTuple, not {describe(value)}")
    kept = {
        f.name: found for f in dataclasses.fields(value.cls) if f.init and (found := field(cx, value, f.name))
    }
    return construct(cx, value.cls, [], kept | changes)


def as_const(cx: Context, value: Value, reason: str) -> Value:
    """`value`, with every array in it closed to writes."""
    match value:
        case Array() | Records():
            return arrays.each_field(
                value,
                len(value.shape),
                lambda array: arrays.with_shape(array, array.shape, const=reason),
            )
        case Choice():
            return Choice(tuple(Maybe(as_const(cx, o.value, reason), o.assigned) for o in value.options))
        case Flat():
            return Flat(as_const(cx, value.array, reason))  # type: ignore[arg-type]
        case Tuple() if not all(isinstance(item, Constant) for item in children(value)):
            return Tuple(tuple(as_const(cx, item, reason) for item in value.items), value.cls)
        case Struct() if value.origin:
            return host.wrap(cx, value.origin._replace(const=reason))
        case Struct():
            return Struct(value.cls, {}, frozen=reason, viewed=value.viewed or value)
    return value
