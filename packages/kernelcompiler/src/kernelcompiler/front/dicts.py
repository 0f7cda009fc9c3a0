"""The host's dicts, which a kernel reads by keys that are known at launch.

One is a `Struct` whose only field is its own origin. So a join of two dicts makes a `Choice` of origins, and
a view such as `d.items()` is the same field under another class.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..diagnostics import indefinite
from ..signature import ABSENT, Pinned, fixed
from . import (
    attributes,
    calls,
    choices,
    classes,
    control,
    convert,
    host,
    kinds,
    operators,
    sequences,
    static,
    structs,
    text,
)
from .context import Context, ScopeEnd
from .values import (
    FALSE,
    NONE,
    TRUE,
    ZERO,
    Constant,
    Native,
    Number,
    Origin,
    Partial,
    PyValue,
    Struct,
    Tuple,
    tuple_of,
)

_Outcome: TypeAlias = Callable[[PyValue], PyValue]

ORIGIN = "<origin>"

_KEYS, _VALUES, _ITEMS = (type(getattr({}, name)()) for name in ("keys", "values", "items"))
_BUILT_IN = dict, collections.OrderedDict, collections.defaultdict, _KEYS, _VALUES, _ITEMS
_READ_ONLY = "A kernel reads a dict with [ ], get, in, len, keys, values and items, and cannot change it."


def wrap(cls: type, origin: Origin) -> Struct:
    return Struct(cls, {ORIGIN: Constant(origin, birth=0)}, origin, "it belongs to the host")


def is_dict(value: PyValue) -> bool:
    """Or a view of one."""
    return isinstance(value, Struct) and issubclass(value.cls, _BUILT_IN)


def method(cx: Context, value: PyValue, name: str, member: Any) -> PyValue | None:
    """A member of the value's class, bound, if it is one of Python's own methods of dicts."""
    if not (is_dict(value) and isinstance(member, classes.SLOTS) and member.__objclass__ in _BUILT_IN):
        return None
    assert isinstance(value, Struct)
    if (handler := _METHODS.get(member.__name__)) is None:
        raise cx.error(f"`{name}` of {indefinite(value.cls)} cannot be used in a kernel", _READ_ONLY)

    def run(cx: Context, held: Struct, *args: PyValue) -> PyValue:
        if len(args) not in _COUNTS.get(handler, (0,)):
            raise cx.error(f"{name}() of a dict cannot take {len(args)} arguments")
        origins = control.usable(cx, structs.field(cx, held, ORIGIN) or NONE)
        return choices.each(
            cx, lambda origin, *given: handler(cx, held, origin.value, *given), origins, *args
        )

    return Partial(Native(name, run), (value,))


def passed(cx: Context, value: PyValue) -> dict[str, PyValue] | None:
    """What `**value` passes, if it is a dict with strings for keys."""
    if not (isinstance(value, Struct) and issubclass(value.cls, dict) and value.origin):
        return None
    classes.refuse_hooks(cx, value.cls, "pass it with **", "__iter__")
    found = {key: _entry(cx, value.origin, key) for key in _keys(cx, value.origin)}
    return {k: v for k, v in found.items() if v} if all(type(key) is str for key in found) else None


def _entry(cx: Context, origin: Origin, key: Any) -> PyValue | None:
    """Only a plain dict is subscripted at each launch. A `defaultdict` would gain the key."""
    whole, label = origin.source, f"{origin.source}[{key!r}]"
    if type(cx.example[whole]) is dict and type(key) in (str, int):
        path = whole.entry(key, label)
    else:
        # Equal keys must give one source, so that an array is one buffer and its updates are seen.
        key = cx.members.setdefault((_look_up, key), key)
        path = whole.through(_look_up, fixed(key), label=label)
    if cx.example[path] is ABSENT:
        host.guard(cx, origin.to(path), "is", Pinned(ABSENT))
        return None
    return host.wrap(cx, origin.to(path))


def _look_up(table: dict[Any, Any], key: Any) -> Any:
    return dict.get(table, key, ABSENT)


def _in_order(table: dict[Any, Any]) -> tuple[Any, ...]:
    """The keys, whatever a subclass's `__iter__` does."""
    base: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict
    return tuple(base.__iter__(table))


def _keys(cx: Context, origin: Origin) -> tuple[Any, ...]:
    path = origin.source.through(_in_order, label=f"the keys of {origin.source}")
    if len(cx.example[path]) > sequences.MAX_UNROLL:
        raise cx.error(f"`{origin.source}` has more than {sequences.MAX_UNROLL} items", "Use an array.")
    if host.is_literal(cx.example[path]):
        return cx.example.pin(path)
    keys = control.usable(cx, host.wrap(cx, Origin(path, captured=True, static=True)))
    return static.to_object(cx, keys, f"each key of `{origin.source}`")


def _find(cx: Context, origin: Origin, key: PyValue, found: _Outcome, missing: _Outcome) -> PyValue:
    """`found(entry)` or `missing(key)`."""
    if isinstance(key, Number) and key.kind.sort in "bi" and not static.peek(cx, key.value):
        return _search(cx, origin, key, found, missing)
    thing = static.to_object(cx, key, f"a key of `{origin.source}`")
    try:
        hash(thing)
    except TypeError as error:
        raise cx.error(f"bad key of `{origin.source}`: {error}") from None
    entry = _entry(cx, origin, thing)
    return found(entry) if entry else missing(key)


def _search(cx: Context, origin: Origin, key: Number, found: _Outcome, missing: _Outcome) -> PyValue:
    """An integer that only the data decides is compared with each key, exactly, as a Python int."""
    number, result = convert.cast(cx, key, kinds.INT), control.hidden_key()

    def give(end: ScopeEnd, value: PyValue) -> None:
        cx.env[result] = value
        control.leave(cx, end)

    def compare(end: ScopeEnd, each: Any) -> None:
        plain = Constant(each.item() if isinstance(each, np.generic) else each)
        is_it = operators.truth(cx, operators.binary(cx, "eq", number, plain))
        control.branch(cx, is_it, lambda: give(end, found(_entry(cx, origin, each) or NONE)), lambda: None)

    def run(end: ScopeEnd) -> None:
        for each in filter(kinds.of_object, _keys(cx, origin)):
            compare(end, each)
        give(end, missing(key))

    control.scope(cx, run)
    return control.usable(cx, cx.env.pop(result))


def _subscript(cx: Context, held: Struct, origin: Origin, key: PyValue) -> PyValue:
    def missing(key: PyValue) -> PyValue:
        hook = classes.member(cx, held.cls, "__missing__")
        if hook is ABSENT:
            cx.fail(KeyError, text.message(cx, key))
        if hook is collections.Counter.__missing__:
            return ZERO
        if not classes.is_written(hook):
            message = f"`{origin.source}` may lack this key, and a kernel cannot add it"
            raise cx.error(message, "Use .get(key, default).")
        return calls.call(cx, attributes.get(cx, held, "__missing__"), [key])

    return _find(cx, origin, key, functools.partial(control.usable, cx), missing)


def _get(cx: Context, held: Struct, origin: Origin, key: PyValue, default: PyValue = NONE) -> PyValue:
    return _find(cx, origin, key, functools.partial(control.usable, cx), lambda _: default)


def _contains(cx: Context, held: Struct, origin: Origin, key: PyValue) -> PyValue:
    if held.cls is _ITEMS:
        return operators.contains(cx, _listed(cx, held, origin), key)
    return _find(cx, origin, key, lambda _: TRUE, lambda _: FALSE)


def _length(cx: Context, held: Struct, origin: Origin) -> PyValue:
    if type(table := cx.example[origin.source]) is not dict:
        return Constant(cx.example.pin(origin.source.through(dict.__len__, label=f"len({origin.source})")))
    host.guard(cx, origin, "length", len(table))
    return Constant(len(table))


def _listed(cx: Context, held: Struct, origin: Origin) -> Tuple:
    def item(key: Any) -> PyValue:
        if held.cls not in (_VALUES, _ITEMS):
            return host.lift(cx, key)
        entry = _entry(cx, origin, key) or NONE
        return entry if held.cls is _VALUES else Tuple((host.lift(cx, key), entry))

    return tuple_of(map(item, _keys(cx, origin)))


def _iterator(function: Any, cx: Context, held: Struct, origin: Origin) -> PyValue:
    return calls.call(cx, Constant(function), [_listed(cx, held, origin)])


def _view(cls: type, cx: Context, held: Struct, origin: Origin) -> PyValue:
    return Struct(cls, {ORIGIN: Constant(origin)}, frozen="it is a view of a dict")


_METHODS: dict[str, Callable[..., PyValue]] = {
    "__getitem__": _subscript,
    "get": _get,
    "__contains__": _contains,
    "__len__": _length,
    "__iter__": functools.partial(_iterator, iter),
    "__reversed__": functools.partial(_iterator, reversed),
    "keys": functools.partial(_view, _KEYS),
    "values": functools.partial(_view, _VALUES),
    "items": functools.partial(_view, _ITEMS),
}
_COUNTS: dict[Any, tuple[int, ...]] = {_subscript: (1,), _get: (1, 2), _contains: (1,)}
"""Of the arguments of those that take any."""
