"""Python's builtins, and the modules `operator`, `functools` and `dataclasses`."""

import dataclasses
import functools
import operator
import typing
from typing import Any

from ... import ir
from ...library.lists import RunTimeList
from ...signature import ABSENT
from .. import (
    arithmetic,
    attributes,
    calls,
    cases,
    classes,
    control,
    convert,
    host,
    ints,
    kinds,
    lists,
    mixed,
    names,
    operators,
    sequences,
    small,
    static,
    structs,
    subscripts,
    text,
)
from ..context import Context, NeedsTrace
from ..literals import Literals
from ..values import (
    FALSE,
    NONE,
    ZERO,
    Array,
    Constant,
    Mixed,
    Native,
    Number,
    Partial,
    PyFunction,
    PyValue,
    Span,
    Struct,
    Super,
    Tuple,
    descendants,
    describe,
    is_none,
    kind_of,
    tuple_of,
)
from . import from_library, implements

_MAX_SORTED = 8
"""The most numbers that `sorted` unrolls."""


def _operator(operate: Any, name: str, cx: Context, a: PyValue, b: PyValue, /) -> PyValue:
    with ints.for_the_user(cx):
        return operate(cx, name, a, b)


for _name in operators.BINARY.keys() - {"divmod"}:
    for _form, _operate in ((f"__{_name}__", operators.binary), (f"__i{_name}__", operators.in_place)):
        implements(getattr(operator, _form, None))(functools.partial(_operator, _operate, _name))
for _name in operators.UNARY:
    implements(getattr(operator, _name))(lambda cx, a, /, *, _name=_name: operators.unary(cx, _name, a))
implements(abs)(lambda cx, x, /: operators.unary(cx, "abs", x))
implements(operator.inv)(lambda cx, x, /: operators.unary(cx, "invert", x))
implements(divmod)(lambda cx, a, b, /: operators.binary(cx, "divmod", a, b))
implements(len)(lambda cx, value, /: operators.length(cx, value))
implements(operator.not_)(lambda cx, x, /: operators.boolean(cx.op("not", operators.truth(cx, x))))
implements(operator.is_)(operators.identical)
implements(operator.is_not)(
    lambda cx, a, b, /: operators.boolean(cx.op("not", operators.truth(cx, operators.identical(cx, a, b))))
)
implements(operator.contains)(operators.contains)
implements(operator.getitem)(subscripts.get)
for _getter in host.GETTERS:
    implements(_getter)(
        lambda cx, key, /, *keys, _getter=_getter: host.as_getter(cx, _getter, tuple_of((key, *keys)))
    )
implements(dataclasses.replace)(structs.replace)
implements(functools.partial)(lambda cx, function, /, *args, **keywords: Partial(function, args, keywords))
implements(typing.cast)(lambda cx, type, value: value)
implements(type)(lambda cx, value, /: Constant(classes.type_of(cx, lists.for_its_type(value))))
implements(str)(lambda cx, value, /: text.combine(cx, "str", value))
implements(repr)(lambda cx, value, /: text.combine(cx, "repr", value))
implements(format)(lambda cx, *args: text.combine(cx, "format", *args))
implements(sum)(from_library("sequences", "total"))
implements(next)(from_library("sequences", "first"))
implements(any)(from_library("sequences", "some"))
implements(all)(from_library("sequences", "every"))


@implements(bool, operator.truth)
def _bool(cx: Context, x: PyValue = ZERO, /) -> PyValue:
    return operators.boolean(operators.truth(cx, x))


def _as_number(cx: Context, x: PyValue, special: str) -> PyValue:
    if method := structs.user_method(cx, x, special):
        return calls.call(cx, method, [])
    return small.grid_of(cx, x)[()] if isinstance(x, Array) and not x.shape else x


@implements(int)
@cases.by_type
def to_int(cx: Context, x: PyValue = ZERO, /) -> PyValue:
    x = _as_number(cx, x, "__int__")
    if folded := arithmetic.fold(cx, int, [x]):
        return folded
    kind = convert.require_kind(cx, x, "int()")
    return (convert.cast if kind.sort in "bi" else convert.for_store)(cx, x, kinds.INT)


@implements(operator.index)
def _index(cx: Context, x: PyValue, /) -> PyValue:
    convert.index(cx, x, "the argument")
    return to_int(cx, x)


@implements(float)
def _float(cx: Context, x: PyValue = ZERO, /) -> PyValue:
    x = _as_number(cx, x, "__float__")
    return arithmetic.fold(cx, float, [x]) or convert.for_store(cx, x, kinds.FLOAT)


@implements(complex)
@cases.by_type
def _complex(cx: Context, real: PyValue = ZERO, imag: PyValue | None = None) -> PyValue:
    if folded := arithmetic.fold(cx, complex, [real, imag] if imag else [real]):
        return folded
    if imag is None:
        return convert.cast(cx, real, kinds.COMPLEX)
    a, b = (convert.cast(cx, part, kinds.COMPLEX) for part in (real, imag))
    is_complex = [convert.require_kind(cx, part).sort == "c" for part in (real, imag)]
    first = cx.op("sub", a.parts[0], b.parts[1]) if is_complex[1] else a.parts[0]
    return Number(
        kinds.COMPLEX, (first, cx.op("add", a.parts[1], b.parts[0]) if is_complex[0] else b.parts[0])
    )


@implements(ord)
def _ord(cx: Context, character: PyValue, /) -> PyValue:
    found = static.to_object(cx, character, "the argument of ord()")
    if not isinstance(found, str) or len(found) != 1:
        raise cx.error(f"ord() needs one character, not {describe(character)}")
    return Constant(ord(found))


@implements(tuple)
def _tuple(cx: Context, iterable: PyValue | None = None, /) -> PyValue:
    return tuple_of(sequences.items(cx, iterable) if iterable else ())


@implements(list)
def _list(cx: Context, iterable: PyValue | None = None, /) -> PyValue:
    return tuple_of(sequences.items(cx, iterable) if iterable else (), list)


implements(RunTimeList)(lambda cx, *args: structs.construct(cx, RunTimeList, list(args), {}))


@implements(sorted)
def _sorted(cx: Context, iterable: PyValue, /, *, key: PyValue = NONE, reverse: PyValue = FALSE) -> PyValue:
    is_reversed = bool(static.to_object(cx, reverse, "reverse"))
    needs_loop = lists.is_filtered(iterable) or lists.is_long(cx, iterable, _MAX_SORTED)
    if needs_loop and (found := lists.collected(cx, iterable)):
        keys = found if is_none(key) else lists.collected(cx, calls.call(cx, Constant(map), [key, found]))
        if keys is None:
            raise cx.error("the keys of a long sorted() must be numbers of one type")
        return calls.call_library(cx, "lists", "in_order", found, keys, Constant(is_reversed))
    items = sequences.items(cx, iterable)
    pairs = [Tuple((item if is_none(key) else calls.call(cx, key, [item]), item)) for item in items]
    for part in (part for pair in pairs for part in descendants(pair.items[0]) if kind_of(part)):
        calls.call_library(cx, "lists", "require_order", part)
    for last in range(1, len(pairs)):  # Exchanging only neighbours keeps equal keys in order.
        for k in range(last, 0, -1):
            cx.step()
            a, b = pairs[k - 1 : k + 1]
            operands = (a, b) if is_reversed else (b, a)
            swaps = operators.truth(cx, operators.binary(cx, "lt", *(pair.items[0] for pair in operands)))
            pairs[k - 1 : k + 1] = control.choose(cx, swaps, Tuple((b, a)), Tuple((a, b))).items  # type: ignore[attr-defined]
    return tuple_of((pair.items[1] for pair in pairs), list)


@implements(slice)
def _slice(cx: Context, first: PyValue, stop: PyValue | None = None, step: PyValue = NONE, /) -> PyValue:
    return Span(slice, (NONE, first, step) if stop is None else (first, stop, step))


@implements(functools.reduce)
def _reduce(cx: Context, function: PyValue, iterable: PyValue, initial: PyValue | None = None, /) -> PyValue:
    if initial is not None:
        return calls.call_library(cx, "sequences", "fold_from", function, iterable, initial)
    return _fold_items(cx, function, iterable, "reduce() of an empty sequence with no initial value")


def _fold_items(
    cx: Context, function: PyValue, iterable: PyValue, if_empty: str, default: PyValue | None = None
) -> PyValue:
    """Fold with no initial value. The loop is the library's, unless the items can be listed."""
    if isinstance(iterable, Tuple):
        iterable = tuple_of(sequences.items(cx, iterable))
        if not iterable.items:
            return default or cx.fail(ValueError, if_empty)
        return functools.reduce(lambda a, b: calls.call(cx, function, [a, b]), iterable.items)
    given = [] if default is None else [default]
    return calls.call_library(cx, "sequences", "fold", function, iterable, Constant(if_empty), *given)


def _better(name: str, cx: Context, best: PyValue, candidate: PyValue) -> PyValue:
    """Python keeps the first of equals, and whichever came first beside a NaN."""
    pair = [best, candidate]
    if folded := arithmetic.fold(cx, min if name == "lt" else max, pair):
        return folded
    kind, chosen = kind_of(best), None
    if not kind or kind.sort != "i" or any(mixed.kinds_of(value) != [kind] for value in pair):
        wins = operators.truth(cx, operators.binary(cx, name, candidate, best))
        chosen = control.choose(cx, wins, candidate, best)
        if not isinstance(chosen, Mixed) or chosen.kind.sort != "i":
            return chosen
        kind = chosen.kind
    values = [convert.cast(cx, value, kind).value for value in pair]
    literals = Literals(pair) if kind is kinds.INT else None
    number = Number(kind, (cx.op("min" if name == "lt" else "max", *values),), literals)
    return mixed.with_merged(cx, chosen or number, number)


def _better_key(name: str, cx: Context, best: Tuple, candidate: Tuple) -> PyValue:
    wins = operators.binary(cx, name, candidate.items[0], best.items[0])
    return control.choose(cx, operators.truth(cx, wins), candidate, best)


def _extreme(
    name: str,
    cx: Context,
    first: PyValue,
    /,
    *others: PyValue,
    key: PyValue = NONE,
    default: PyValue | None = None,
) -> PyValue:
    function = Native(
        "min" if name == "lt" else "max", functools.partial(_better if is_none(key) else _better_key, name)
    )
    iterable = Tuple((first, *others)) if others else first
    if_empty = f"{function.name}() of an empty sequence"
    if is_none(key):
        return _fold_items(cx, function, iterable, if_empty, default)
    given = [] if default is None else [default]
    return calls.call_library(
        cx, "sequences", "fold_keyed", function, key, iterable, Constant(if_empty), *given
    )


implements(min)(functools.partial(_extreme, "lt"))
implements(max)(functools.partial(_extreme, "gt"))


@implements(pow)
def _pow(cx: Context, base: PyValue, exp: PyValue, mod: PyValue = NONE) -> PyValue:
    if is_none(mod):
        return operators.binary(cx, "pow", base, exp)
    return _modular_power(cx, base, exp, mod)


@cases.by_type
def _modular_power(cx: Context, *args: PyValue) -> PyValue:
    return arithmetic.fold(cx, pow, args) or calls.call_library(
        cx,
        "python_ints",
        "modular_power",
        *(convert.exact_int(cx, arg, "an argument of pow()") for arg in args),
    )


@implements(round)
@cases.by_type
def _round(cx: Context, number: PyValue, ndigits: PyValue = NONE) -> PyValue:
    if method := structs.user_method(cx, number, "__round__"):
        return calls.call(cx, method, [] if is_none(ndigits) else [ndigits])
    kind = convert.require_kind(cx, number, "round()")
    if folded := arithmetic.fold(cx, round, [number, ndigits]):
        return folded
    if kind.sort == "c":
        raise cx.error("round() needs a real number", "Use np.round.")
    if not is_none(ndigits):
        return calls.call_library(cx, "maths_extras", "round_to_digits", number, ndigits)
    if kind.sort == "f":
        number = Number(kind.wide, (cx.op("rint", convert.cast(cx, number, kind.wide).value),))
    return to_int(cx, number)


@implements(isinstance)
def _isinstance(cx: Context, value: PyValue, wanted: PyValue, /) -> PyValue:
    return _test_class(cx, functools.partial(classes.is_instance, cx, lists.for_its_type(value)), wanted)


@implements(issubclass)
def _issubclass(cx: Context, cls: PyValue, wanted: PyValue, /) -> PyValue:
    return _test_class(
        cx, functools.partial(classes.is_subclass, cx, static.to_object(cx, cls, "a class")), wanted
    )


def _test_class(cx: Context, test: Any, wanted: PyValue) -> PyValue:
    try:
        return Constant(test(static.to_object(cx, wanted, "a class")))
    except TypeError:
        raise cx.error(f"expected a class or a tuple of classes, not {describe(wanted)}") from None


@implements(super)
def _super(cx: Context, cls: PyValue | None = None, receiver: PyValue | None = None, /) -> PyValue:
    if cls is None and cx.frame.definition.positional:
        cls, receiver = names.load(cx, "__class__"), names.load(cx, cx.frame.definition.positional[0])
    if not (
        isinstance(cls, Constant)
        and isinstance(receiver, Struct | Tuple)
        and cls.value in receiver.cls.__mro__
    ):
        raise cx.error("super() works in the methods of a dataclass or a NamedTuple")
    return Super(cls.value, receiver)


@implements(callable)
def _callable(cx: Context, value: PyValue, /) -> PyValue:
    if isinstance(value, Struct | Tuple):
        return Constant(classes.member(cx, value.cls, "__call__") is not ABSENT)
    return Constant(
        isinstance(value, PyFunction | Partial | Native)
        or isinstance(value, Constant)
        and callable(value.value)
    )


@implements(getattr)
def _getattr(cx: Context, value: PyValue, name: PyValue, default: PyValue | None = None, /) -> PyValue:
    attribute = str(static.to_object(cx, name, "an attribute's name"))
    is_there = ir.TRUE if default is None else operators.truth(cx, _hasattr(cx, value, name))
    return control.branch_value(
        cx, is_there, lambda: attributes.get(cx, value, attribute), lambda: default or NONE
    )


@implements(hasattr)
def _hasattr(cx: Context, value: PyValue, name: PyValue, /) -> PyValue:
    attribute = str(static.to_object(cx, name, "an attribute's name"))
    return operators.boolean(attributes.exists(cx, value, attribute))


@implements(print)
def _print(
    cx: Context, *args: PyValue, sep: PyValue = NONE, end: PyValue = NONE, flush: PyValue = NONE
) -> PyValue:
    line = text.message(cx, text.combine(cx, "line", sep, end, *args))
    if not cx.is_repeat:
        cx.builder.emit(ir.Report(*cx.site(None, line)))
    return NONE


@implements(breakpoint)
def _breakpoint(cx: Context) -> PyValue:
    if not cx.debugging:
        raise cx.error("breakpoint() needs a backend that can stop", 'Run the kernel on ka.backend("debug").')
    if not cx.tracing:
        raise NeedsTrace
    text.trace(cx, stop=True)
    return NONE
