"""What an expression is, while it is being compiled. Only numbers and addresses reach the IR."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType, GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from .. import ir
from ..signature import Source
from . import kinds
from .kinds import Kind

if TYPE_CHECKING:
    from .context import Frame
    from .literals import Literals
    from .scopes import Definition

_T = TypeVar("_T")

Shape: TypeAlias = Sequence[ir.Value]
Indices: TypeAlias = Sequence[ir.Value]

SMALL = 64
"""The most elements in a small array."""


# Without the methods that nothing uses, since making them would slow every first launch.
@dataclass_transform(eq_default=False, field_specifiers=(field,))
def _value(cls: type[_T]) -> type[_T]:
    cls.__doc__ = cls.__doc__ or cls.__name__
    return dataclass(eq=False, repr=False)(cls)


now = itertools.count(1).__next__
"""A clock. Whatever was born before a branch or loop began can be used after it as it is."""


@_value
class PyValue:
    """An abstract value: what is known of a Python object, and the `ir.Value`s that hold the rest."""

    birth: int = field(default_factory=now, kw_only=True, repr=False)


class Origin(NamedTuple):
    """Where a host object comes from, and how its contents are to be treated."""

    source: Source
    captured: bool = False
    """Its Python numbers are constants, not arguments."""
    static: bool = False
    trusted: bool = False
    """It belongs to a library that does not change, so it needs no guards."""
    const: str | None = None
    """Why its arrays cannot be written."""

    def to(self, source: Source) -> "Origin":
        return Origin(source, *self[1:])


@_value
class Constant(PyValue):
    """A compile-time object: a Python number, None, a string, a dtype, a class, a module, a builtin."""

    value: Any


@_value
class Captured(PyValue):
    """A captured Python number that keeps changing. It acts as a constant, but the host supplies it."""

    value: Any
    source: Source


@_value
class Number(PyValue):
    kind: Kind
    parts: tuple[ir.Value, ...]
    """One, or the real and imaginary parts."""
    literals: "Literals | None" = None
    """For a Python number that depends on the path taken: the constants that it may be."""

    @property
    def value(self) -> ir.Value:
        return self.parts[0]


@_value
class Mixed(Number):
    """A number whose type depends on the path taken. Exactly one option is assigned. See `mixed`."""

    options: tuple["Maybe", ...] = ()


@_value
class Tuple(PyValue):
    """A tuple, an instance of a subclass of it, or a list, which then cannot change."""

    items: tuple[PyValue, ...]
    cls: type = tuple


@_value
class Span(PyValue):
    """A range or a slice."""

    cls: type
    items: tuple[PyValue, ...]
    """Start, stop and step."""


@_value
class Struct(PyValue):
    """An object. Fields assigned after its creation are in the environment; a host object's load lazily."""

    cls: type
    fields: dict[str, PyValue]
    origin: Origin | None = None
    frozen: str | None = None
    """Why its fields cannot be assigned."""
    viewed: "Struct | None" = None
    """For a `Const` parameter: the object that it shows, which may still change."""


class Place(NamedTuple):
    """Where an array's elements are. The offset and strides count in the buffer's elements."""

    buffer: ir.Buffer
    offset: ir.Value
    strides: tuple[ir.Value, ...]


@_value
class Array(PyValue):
    """A view of numbers. If it depends on the path taken, `selector` says which of `places` it is in."""

    name: str
    kind: Kind
    shape: tuple[ir.Value, ...]
    places: tuple[Place, ...]
    selector: ir.Value | None = None
    const: str | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.kind.dtype


@_value
class Records(PyValue):
    """A structured array, or with no axes one record of it. Each field's leading axes are its own."""

    dtype: np.dtype[Any]
    ndim: int
    items: tuple["Array | Records", ...]

    @property
    def shape(self) -> tuple[ir.Value, ...]:
        return self.items[0].shape[: self.ndim]

    @property
    def name(self) -> str:
        return self.items[0].name.rpartition("[")[0]


@_value
class Flat(PyValue):
    """`array.flat`."""

    array: Array | Records


class HostFunction(NamedTuple):
    """A function object, through which globals, cells and defaults are read."""

    function: Any
    origin: Origin


@_value
class PyFunction(PyValue):
    definition: "Definition"
    host: HostFunction
    parent: "Frame | None" = None
    """The frame that defined it, if a kernel did. `host` is then that frame's."""
    defaults: dict[str, PyValue] = field(default_factory=dict)


@_value
class Partial(PyValue):
    """A bound method or a `functools.partial`."""

    function: PyValue
    args: tuple[PyValue, ...]
    keywords: dict[str, PyValue] = field(default_factory=dict)


@_value
class Keywords(PyValue):
    """A `**keywords` parameter, which can only be passed on."""

    given: dict[str, PyValue]


@_value
class Super(PyValue):
    """`super()`: the members of `receiver` that come after `cls` in its order of classes."""

    cls: type
    receiver: Tuple | Struct


@_value
class Native(PyValue):
    """A function of the compiler's: `handler(context, *args, **keywords)`."""

    name: str
    handler: Callable[..., PyValue]


@_value
class Pullback(Native):
    """What `ki.pull_back` gives. `export(context)` is the draft with which a program returns it."""

    export: Callable[..., Any]


@_value
class Items(PyValue):
    """An iterable with a length: what `zip`, `enumerate`, `reversed` and `unroll` give."""

    length: ir.Value
    get: Callable[[PyValue], PyValue]
    holds: tuple[PyValue, ...]
    unrolled: int | None = None
    """If set, a loop is unrolled this many times; `length` may still stop it sooner."""
    once: bool = False


@_value
class GenExpr(PyValue):
    node: Any
    frame: "Frame"
    first: PyValue


@_value
class Formatted(PyValue):
    """A string that the host formats from run-time numbers."""

    template: ir.Template
    values: tuple[ir.Value, ...]


@_value
class Maybe(PyValue):
    """A variable that only some paths have assigned."""

    value: PyValue
    assigned: ir.Value


@_value
class Choice(PyValue):
    """One of several values that have no common type. Exactly one option is assigned. See `choices`."""

    options: tuple[Maybe, ...]


@_value
class Invalid(PyValue):
    """Something that is an error only if it is used."""

    message: str
    hint: str = ""
    join: ir.Node | None = None
    """The branch or scope whose paths disagreed about it."""


NONE, FALSE, TRUE, MINUS_ONE, ZERO, ONE = (
    Constant(value, birth=0) for value in (None, False, True, -1, 0, 1)
)


def integer(value: ir.Value) -> PyValue:
    """An I64 as a Python int."""
    return Constant(value.value) if isinstance(value, ir.Const) else Number(kinds.INT, (value,))


def i64(value: int) -> ir.Value:
    return ir.const(ir.I64, value)


def tuple_of(items: Iterable[PyValue], cls: type = tuple) -> Tuple:
    return Tuple(tuple(items), cls)


def is_none(value: PyValue) -> bool:
    return isinstance(value, Constant) and value.value is None


def kind_of(value: PyValue) -> Kind | None:
    if isinstance(value, Number):
        return value.kind
    return kinds.of_object(value.value) if isinstance(value, Constant | Captured) else None


def children(value: PyValue) -> Sequence[PyValue]:
    """The values that `value` keeps alive."""
    match value:
        case Tuple() | Span() | Records():
            return value.items
        case Struct():
            return (value.viewed,) if value.viewed else tuple(value.fields.values())
        case PyFunction():
            return tuple(value.defaults.values())
        case Partial():
            return (value.function, *value.args, *value.keywords.values())
        case Keywords():
            return tuple(value.given.values())
        case Items():
            return value.holds
        case Choice():
            return value.options
        case GenExpr(first=child) | Flat(array=child) | Maybe(value=child):
            return (child,)
    return ()


def descendants(value: PyValue) -> Iterator[PyValue]:
    yield value
    for child in children(value):
        yield from descendants(child)


def python_type(value: PyValue) -> type:
    """What `type(value)` is in Python."""
    match value:
        case Constant() | Captured():
            return type(value.value)
        case Number():
            return value.kind.python_type
        case Tuple() | Span() | Struct():
            return value.cls
        case Records(ndim=0):
            return np.void
        case Array() | Records():
            return np.ndarray
        case Flat():
            return np.flatiter
        case Keywords():
            return dict
        case Formatted():
            return str
        case PyFunction() | Partial() | Native():
            return FunctionType
    return GeneratorType


def describe(value: PyValue) -> str:
    """A value's type, for messages."""
    match value:
        case Records(ndim=0):
            return f"a record of ({', '.join(value.dtype.names or ())})"
        case Array() | Records():
            return f"a {len(value.shape)}-d array of {value.dtype}"
        case Tuple() if value.cls in (tuple, list):
            return f"a {value.cls.__name__} of {len(value.items)}"
        case Invalid():
            return f"this ({value.message})"
        case Choice():
            return " or ".join(describe(option.value) for option in value.options)
        case PyFunction():
            return f"the function {value.definition.name}"
        case Constant() if kind_of(value) is None:
            return getattr(value.value, "__name__", None) or repr(value.value)
    return str(kind_of(value) or python_type(value).__name__)
