"""Dataclasses, NamedTuples and other objects: their fields, their classes' members, and making them."""

import dataclasses
import enum
import functools
import operator
from types import FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from ..diagnostics import indefinite
from ..signature import ABSENT, Source, fixed
from ..signature.pins import Pinned, is_fixed
from . import arrays, calls, classes, dicts, host, namespaces, sequences, static, wrappers
from .context import Context, Environment, NotStatic
from .values import (
    NONE,
    Array,
    Choice,
    Constant,
    Flat,
    GenExpr,
    HostFunction,
    Items,
    Maybe,
    Number,
    Origin,
    Partial,
    PyFunction,
    PyValue,
    Records,
    Struct,
    Tuple,
    children,
    descendants,
    describe,
)


def field(cx: Context, struct: Struct, name: str, env: Environment | None = None) -> PyValue | None:
    if struct.viewed:
        seen = field(cx, struct.viewed, name, env)
        return seen and as_const(cx, seen, str(struct.frozen))
    found = (cx.env if env is None else env).get((struct, name)) or struct.fields.get(name)
    if found is None and struct.origin:
        thing = cx.example[struct.origin.source]
        member = classes.peek(struct.cls, name)
        slot = isinstance(member, MemberDescriptorType) and hasattr(thing, name)
        if slot or name in getattr(thing, "__dict__", ()):
            return host.attribute(cx, struct.origin, name)
        # A class variable is read through the object too, since the next one may have its own.
        if member is not ABSENT and not hasattr(type(member), "__get__"):
            return host.attribute(cx, struct.origin._replace(captured=True), name)
    return found


def field_names(cx: Context, struct: Struct, env: Environment | None = None) -> list[str]:
    if struct.viewed:
        return field_names(cx, struct.viewed, env)
    names = [f.name for f in dataclasses.fields(struct.cls)] if dataclasses.is_dataclass(struct.cls) else []
    if struct.origin:
        if (own := getattr(cx.example[struct.origin.source], "__dict__", None)) is not None:
            host.guard(cx, struct.origin.to(struct.origin.source.attribute("__dict__")), "length", len(own))
        return [*names, *struct.fields, *(own or ())]
    assigned = (name for owner, name in (cx.env if env is None else env) if owner is struct)
    return [*names, *struct.fields, *assigned]


def fields(cx: Context, struct: Struct, env: Environment | None = None) -> dict[str, PyValue]:
    return {name: value for name in field_names(cx, struct, env) if (value := field(cx, struct, name, env))}


def guard_absence(cx: Context, struct: Struct, name: str) -> None:
    """For a name that is no field of it: the next launch's object may have one, which hides its class's."""
    if struct.origin and not struct.origin.trusted:
        path = struct.origin.source
        if isinstance(classes.peek(struct.cls, name), MemberDescriptorType):
            cx.example.guard("is", path.through(hasattr, fixed(name)), Pinned(False))
        elif type(own := getattr(cx.example[path], "__dict__", None)) is dict:
            cx.example.guard("type", path.attribute("__dict__"), Pinned(type(own)))
            namespaces.lacks(cx, path.attribute("__dict__"), name)


def set_by_class(cx: Context, struct: Struct, name: str, value: PyValue) -> bool:
    """Assign through a property, if the class has one of that name."""
    member, path = classes.locate(cx, struct.cls, name)
    if isinstance(member, MemberDescriptorType) or not hasattr(type(member), "__set__"):
        return False
    if type(member) is not property:
        raise _unknown_descriptor(cx, name, member)
    if not member.fset:
        raise cx.error(f"cannot assign to `{name}` of this {struct.cls.__name__}: the property has no setter")
    calls.call(cx, _of_class(cx, path, "fset"), [struct, value])
    return True


def set_field(
    cx: Context, struct: Struct, name: str, value: PyValue, *, despite_frozen: bool = False
) -> None:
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


def holds_closure(value: PyValue) -> bool:
    return any(
        isinstance(part, GenExpr | Items) or (isinstance(part, PyFunction) and part.parent)
        for part in descendants(value)
    )


def note_escape(cx: Context, value: PyValue) -> None:
    """A closure that is stored outside its frame needs that frame's variables for good."""
    cx.closures_escape |= holds_closure(value)


def _of_class(cx: Context, path: Source, part: str | None = None) -> PyValue:
    """A member that `classes.locate` found, or one of its attributes."""
    trusted = path.kind == "fixed"
    path = path.attribute(part, str(path)) if part else path
    return host.wrap(cx, Origin(path, captured=True, static=trusted, trusted=trusted))


def user_method(cx: Context, value: PyValue, name: str) -> PyValue | None:
    """A special method that the value's class defines in Python, bound."""
    if isinstance(value, Struct | Tuple):
        cls = value.cls
    elif not (isinstance(value, Constant) and not is_fixed(cls := type(value.value))):
        return None
    if cls in (tuple, list):
        return None
    member, path = classes.locate(cx, cls, name)
    if classes.is_written(member):
        return Partial(_of_class(cx, path), (value,))
    if of_dict := dicts.method(cx, value, name, member):
        return of_dict
    if member is ABSENT or _is_usual(value, name, member):
        return None
    raise cx.error(
        f"the {name} of {indefinite(cls)} is {indefinite(type(member))}, which kernels cannot call",
        "Define it with def.",
    )


def _is_usual(value: PyValue, name: str, member: Any) -> bool:
    """Whether a special method does what the compiler takes such a value to do."""
    if getattr(member, "__name__", None) != name:
        return isinstance(value, Constant) and type(member) is FunctionType  # As `Flag.__ror__` is `__or__`.
    if not isinstance(member, classes.SLOTS):
        return classes.is_generated(member) or (
            not isinstance(value, Struct) and type(member) is FunctionType
        )
    if isinstance(value, Tuple):
        return issubclass(member.__objclass__, tuple) or member is classes.peek(tuple, name)
    return isinstance(value, Constant) or member.__objclass__ in (object, SimpleNamespace)


def compared_fields(cx: Context, cls: type, comparison: str) -> list[str] | None:
    """The fields that a comparison looks at, if dataclasses wrote it."""
    name = f"__{'eq' if comparison == 'ne' else comparison}__"
    if not classes.is_generated(classes.member(cx, cls, name)):
        return None
    owner: Any = classes.owner_of(cls, name)
    return [f.name for f in dataclasses.fields(owner) if f.compare]


def class_member(cx: Context, value: Struct | Tuple, name: str, after: type | None = None) -> PyValue | None:
    """What the class gives for `value.name`: a method, a property's value or a class variable."""
    member, path = classes.locate(cx, value.cls, name, after)
    if member is ABSENT or isinstance(member, MemberDescriptorType):
        return None
    if of_dict := dicts.method(cx, value, name, member):
        return of_dict
    if type(member) is functools.cached_property and isinstance(value, Struct):
        freeze(value, f"its cached_property `{name}` has been read, and a kernel computes that each time")
    if type(member) in (property, functools.cached_property):
        return calls.call(cx, _of_class(cx, path, "fget" if type(member) is property else "func"), [value])
    if type(member) is staticmethod:
        return _of_class(cx, path, "__func__")
    if type(member) is classmethod:
        return Partial(_of_class(cx, path, "__func__"), (Constant(value.cls),))
    if type(member) in (FunctionType, wrappers.CACHE):
        return Partial(_of_class(cx, path), (value,))
    if wrappers.has_stand_in(cx, member) and hasattr(member, "__get__"):
        return calls.call(cx, host.lift(cx, type(member).__get_in_programs__), [_of_class(cx, path), value])
    if hasattr(type(member), "__get__") and not isinstance(member, classes.SLOTS):
        raise _unknown_descriptor(cx, name, member)
    return _of_class(cx, path)


def _unknown_descriptor(cx: Context, name: str, member: Any) -> Exception:
    return cx.error(f"`{name}` is {indefinite(type(member))}, which kernels cannot use", "Use a property.")


def _is_frozen(cls: type) -> bool:
    return getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)


def construct(cx: Context, cls: type, args: list[PyValue], keywords: dict[str, PyValue]) -> PyValue:
    doing = f"make {indefinite(cls)}"
    classes.refuse_hooks(cx, type(cls), doing, "__call__")
    if issubclass(cls, enum.Enum):
        return _enum_member(
            cx, cls, calls.bind(cx, cls.__name__, ["value"], [], args, keywords).get("value", NONE)
        )
    if issubclass(cls, tuple):
        classes.refuse_hooks(cx, cls, doing, "__new__", "__init__", "__getattribute__")
        return _construct_tuple(cx, cls, args, keywords)
    if not dataclasses.is_dataclass(cls):
        raise cx.error(f"cannot {doing} in a kernel", "Only dataclasses and NamedTuples can be built.")
    classes.refuse_hooks(cx, cls, doing, "__new__", "__setattr__", "__getattribute__", "__del__")
    struct = Struct(cls, {})
    if initialise := user_method(cx, struct, "__init__"):
        calls.call(cx, initialise, args, keywords)
    elif classes.peek(cls, "__init__") is object.__init__:
        calls.bind(cx, cls.__name__, [], [], args, keywords)
    else:
        _initialise(cx, struct, args, keywords)
    return struct


def _initialise(cx: Context, struct: Struct, args: list[PyValue], keywords: dict[str, PyValue]) -> None:
    """What a generated `__init__` does. It may be a base's, which knows only that base's fields and hook."""
    cls = struct.cls
    owner: Any = classes.owner_of(cls, "__init__")
    function, path = classes.locate(cx, cls, "__init__")
    code = function.__code__
    # Unlike dataclasses.fields, the parameters also have the InitVars.
    positional = code.co_varnames[1 : code.co_argcount]
    keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    stored = {f.name for f in dataclasses.fields(owner)}
    given = calls.bind(cx, cls.__name__, positional, keyword_only, args, keywords)
    maker = HostFunction(function, Origin(path, captured=True))
    values = {
        f.name: value
        for f in owner.__dataclass_fields__.values()
        if f.name in (*stored, *positional, *keyword_only)
        and (value := given.get(f.name) or _default(cx, struct, maker, f))
    }
    calls.require_all(cx, cls.__name__, [*positional, *keyword_only], values)
    for name, value in values.items():
        if name in stored and not set_by_class(cx, struct, name, value):
            struct.fields[name] = value
    if "__post_init__" in code.co_names and (finish := user_method(cx, struct, "__post_init__")):
        calls.call(cx, finish, [value for name, value in values.items() if name not in stored])


def _default(
    cx: Context, struct: Struct, maker: HostFunction, declared: dataclasses.Field[Any]
) -> PyValue | None:
    missing = type(dataclasses.MISSING)  # cloudpickle makes others of its kind.

    def part(name: str) -> PyValue:
        owner: Any = classes.owner_of(struct.cls, "__init__")
        path = classes.locate(cx, owner, "__dataclass_fields__")[1].entry(declared.name)
        return host.wrap(cx, Origin(path.attribute(name, declared.name), captured=True))

    if not isinstance(declared.default_factory, missing):
        return calls.call(cx, part("default_factory"), [])
    if declared.init:
        return namespaces.default(cx, maker, declared.name)
    if isinstance(declared.default, missing):
        return None
    return class_member(cx, struct, declared.name) or part("default")


def _enum_member(cx: Context, cls: type[enum.Enum], value: PyValue) -> PyValue:
    if isinstance(value, Number) and not static.peek(cx, value.value):
        hint = "Use the number itself: it compares equal to the members of an IntEnum."
        raise NotStatic(cx.error(f"{indefinite(cls)} is a compile-time value, and this number is not", hint))
    key = static.to_object(cx, value, "the value of an enum")
    try:
        member = cls(key)
    except ValueError as error:
        cx.fail(ValueError, str(error))
    if member.value == key:
        return host.lift(cx, member)
    return host.wrap(
        cx, Origin(fixed(cls).through(operator.call, fixed(key)), captured=True)
    )  # By `_missing_`.


def _construct_tuple(cx: Context, cls: type, args: list[PyValue], keywords: dict[str, PyValue]) -> PyValue:
    new, path = classes.locate(cx, cls, "__new__")
    if not classes.is_generated(function := getattr(new, "__func__", None)):
        given = calls.bind(cx, cls.__name__, ["iterable"], [], args, keywords)
        return Tuple(tuple(sequences.items(cx, given["iterable"])) if given else (), cls)
    names: tuple[str, ...] = cls._fields  # type: ignore[attr-defined]
    given = calls.bind(cx, cls.__name__, names, [], args, keywords)
    maker = HostFunction(
        function, Origin(path.attribute("__func__"), captured=True, trusted=path.kind == "fixed")
    )
    values = {
        name: found for name in names if (found := given.get(name) or namespaces.default(cx, maker, name))
    }
    calls.require_all(cx, cls.__name__, names, values)
    return Tuple(tuple(values.values()), cls)


def replace(cx: Context, value: PyValue, /, **changes: PyValue) -> PyValue:
    if isinstance(value, Tuple) and hasattr(value.cls, "_fields"):
        return construct(cx, value.cls, [], dict(zip(value.cls._fields, value.items)) | changes)
    if not isinstance(value, Struct) or not dataclasses.is_dataclass(value.cls):
        raise cx.error(f"replace needs a dataclass or a NamedTuple, not {describe(value)}")
    kept = {
        f.name: found for f in dataclasses.fields(value.cls) if f.init and (found := field(cx, value, f.name))
    }
    return construct(cx, value.cls, [], kept | changes)


def as_const(cx: Context, value: PyValue, reason: str) -> PyValue:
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
