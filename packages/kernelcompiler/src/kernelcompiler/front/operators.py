"""Python's operators, on every sort of value."""

import enum
import functools
import operator
from typing import Any

import numpy as np

from .. import ir
from ..signature import same
from . import (
    arithmetic,
    arrays,
    attributes,
    calls,
    choices,
    classes,
    control,
    convert,
    copying,
    host,
    kinds,
    sequences,
    small,
    static,
    structs,
    text,
    ufuncs,
    updates,
)
from .context import Context
from .values import (
    Array,
    Captured,
    Choice,
    Constant,
    Flat,
    Formatted,
    Keywords,
    Number,
    Origin,
    Partial,
    PyFunction,
    PyValue,
    Records,
    Span,
    Struct,
    Tuple,
    describe,
    integer,
    kind_of,
    python_type,
    tuple_of,
)

# By the name of the special method: the ufunc, and the operator as it is written.
BINARY = {
    "add": ("add", "+"),
    "sub": ("subtract", "-"),
    "mul": ("multiply", "*"),
    "truediv": ("divide", "/"),
    "floordiv": ("floor_divide", "//"),
    "mod": ("remainder", "%"),
    "divmod": ("divmod", "divmod()"),
    "pow": ("power", "**"),
    "lshift": ("left_shift", "<<"),
    "rshift": ("right_shift", ">>"),
    "and": ("bitwise_and", "&"),
    "or": ("bitwise_or", "|"),
    "xor": ("bitwise_xor", "^"),
    "matmul": ("matmul", "@"),
    "eq": ("equal", "=="),
    "ne": ("not_equal", "!="),
    "lt": ("less", "<"),
    "le": ("less_equal", "<="),
    "gt": ("greater", ">"),
    "ge": ("greater_equal", ">="),
}
UNARY = {"neg": "negative", "pos": "positive", "invert": "invert", "abs": "absolute"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def boolean(condition: ir.Value) -> PyValue:
    return Constant(condition.value) if isinstance(condition, ir.Const) else Number(kinds.BOOL, (condition,))


def unary(cx: Context, name: str, value: PyValue) -> PyValue:
    if kind_of(value) or isinstance(value, Array):
        return small.elementwise(cx, functools.partial(ufuncs.operate, cx, UNARY[name]), value)
    if method := structs.user_method(cx, value, f"__{name}__"):
        return calls.call(cx, method, [])
    if isinstance(value, Choice):
        return choices.apply(cx, functools.partial(unary, cx, name), value)
    raise cx.error(f"{UNARY[name]} is not defined for {describe(value)}")


def binary(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue:
    ufunc, symbol = BINARY[name]
    if kind_of(left) and kind_of(right) and name != "matmul":
        return ufuncs.operate(cx, ufunc, left, right)
    left, right = control.usable(cx, left), control.usable(cx, right)  # The items of tuples come here too.
    if choices.among(left, right):
        dispatch = choices.each if name in ("eq", "ne") else choices.apply
        return dispatch(cx, functools.partial(binary, cx, name), left, right)
    if not (isinstance(left, Array) and isinstance(right, Tuple)):
        if result := _special_method(cx, name, left, right):
            return result
    if _is_numpys(name, left, right):
        if name == "matmul":
            return calls.call(cx, Constant(np.matmul), [left, right])
        is_root = name == "pow" and isinstance(right, Constant) and same(right.value, 0.5)
        if is_root and isinstance(left, Array) and left.kind.sort in "fc":  # As NumPy's arrays have it.
            return calls.call(cx, Constant(np.sqrt), [left])
        return small.elementwise(cx, functools.partial(ufuncs.ufunc, cx, getattr(np, ufunc)), left, right)
    if result := _compare(cx, name, left, right) if name in _MIRRORED else _combine(cx, name, left, right):
        return result
    hint = (
        "Use np.array(...) or ka.Index(...) for arithmetic on each item." if isinstance(left, Tuple) else ""
    )
    raise cx.error(f"{symbol} is not defined for {describe(left)} and {describe(right)}", hint)


def _is_numpys(name: str, *operands: PyValue) -> bool:
    """Whether NumPy takes the operator: its scalars make arrays of sequences too, but leave `*` to them."""
    found = [kind_of(operand) for operand in operands]
    if not all(kind or small.is_array_like(operand) for kind, operand in zip(found, operands)):
        return False
    has_scalar = any(kind and not kind.weak for kind in found)
    return any(isinstance(operand, Array) for operand in operands) or (has_scalar and name != "mul")


def _special_method(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue | None:
    reflected = f"__{_MIRRORED.get(name, f'r{name}')}__"
    attempts = [(left, f"__{name}__", right), (right, reflected, left)]
    base, derived = python_type(left), python_type(right)
    if derived is not base and base in derived.__mro__:  # A subclass's own method comes first.
        if name in _MIRRORED or classes.member(cx, derived, reflected) is not classes.member(
            cx, base, reflected
        ):
            attempts.reverse()
    for attempt in attempts:
        if result := _implemented(cx, *attempt):
            return result
    if name == "ne" and (equal := _special_method(cx, "eq", left, right)):
        return boolean(cx.op("not", truth(cx, equal)))
    return None


def _implemented(cx: Context, receiver: PyValue, name: str, other: PyValue) -> PyValue | None:
    method = structs.user_method(cx, receiver, name)
    result = method and calls.call(cx, method, [other])
    return None if isinstance(result, Constant) and result.value is NotImplemented else result


def _combine(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue | None:
    """Operators on sequences, strings and other constants."""
    if name == "add" and isinstance(left, Tuple) and isinstance(right, Tuple):
        return _repeated(cx, left.cls, left.items + right.items, 1)
    if name == "mul" and isinstance(left, Tuple) != isinstance(right, Tuple):
        sequence, count = (left, right) if isinstance(left, Tuple) else (right, left)
        assert isinstance(sequence, Tuple)
        return _repeated(cx, sequence.cls, sequence.items, static.to_int(cx, count, "the number of repeats"))
    if name in ("add", "mod") and text.is_text(left):
        return text.combine(cx, name, left, right)
    return _on_constants(cx, name, left, right)


def _repeated(cx: Context, cls: type, items: tuple[PyValue, ...], count: int) -> PyValue:
    if count * len(items) > sequences.MAX_UNROLL:
        raise cx.error(f"a tuple has at most {sequences.MAX_UNROLL} items", "Use ka.private(shape, dtype).")
    return Tuple(items and items * max(count, 0), list if cls is list else tuple)


def _on_constants(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue | None:
    if isinstance(left, Constant) and isinstance(right, Constant):
        try:
            result = getattr(operator, f"__{name}__")(left.value, right.value)
        except (TypeError, AttributeError):
            return None
        return Constant(result) if name == "or" else host.lift(cx, result)
    return None


def _compare(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue | None:
    if {Formatted, Array, Records} & {type(left), type(right)}:
        return None
    same_class = type(left) is type(right) and getattr(left, "cls", None) is getattr(right, "cls", None)
    if isinstance(left, Struct) and same_class:
        if (compared := structs.compared_fields(cx, left.cls, name)) is not None:
            left, right = (
                tuple_of(attributes.get(cx, side, key) for key in compared) for side in (left, right)
            )
    if isinstance(left, Tuple) and isinstance(right, Tuple) and (left.cls is list) == (right.cls is list):
        return _compare_sequences(cx, name, left.items, right.items)
    if result := _on_constants(cx, name, left, right):
        return result
    if name not in ("eq", "ne") or isinstance(left, Span) and same_class:
        return None
    if same_class and isinstance(left, Struct | Partial):
        equal = truth(cx, _one_object(cx, operator.eq, left, right))
        return boolean(equal if name == "eq" else cx.op("not", equal))
    return Constant(is_same(cx, left, right) == (name == "eq"))


def _compare_sequences(
    cx: Context, name: str, left: tuple[PyValue, ...], right: tuple[PyValue, ...]
) -> PyValue:
    """The first pair that differs decides."""
    result: ir.Value = ir.const(ir.BOOL, getattr(operator, name)(len(left), len(right)))
    if name in ("eq", "ne") and len(left) != len(right):
        return boolean(result)
    for a, b in reversed(list(zip(left, right))):
        equal = truth(cx, binary(cx, "eq", a, b))
        decided = (
            ir.const(ir.BOOL, name == "ne") if name in ("eq", "ne") else truth(cx, binary(cx, name, a, b))
        )
        result = cx.builder.select(equal, result, decided)
    return boolean(result)


def _identity(cx: Context, value: PyValue) -> Any:
    """The host object, where `is` can be decided from it."""
    if isinstance(value, PyFunction) and not value.parent:
        return static.to_object(cx, value, "a function")
    return value.value if isinstance(value, Constant) else value


def is_same(cx: Context, left: PyValue, right: PyValue) -> bool:
    if isinstance(left, Constant) != isinstance(right, Constant) and not (kind_of(left) and kind_of(right)):
        return False
    return _identity(cx, left) is _identity(cx, right)


def identical(cx: Context, left: PyValue, right: PyValue) -> PyValue:
    if kind_of(left) and kind_of(right):
        left, right = choices.of_enum(cx, left), choices.of_enum(cx, right)
    if choices.among(left, right):
        return choices.each(cx, functools.partial(identical, cx), left, right)
    if kind_of(left) and kind_of(right) and not all(isinstance(side, Constant) for side in (left, right)):
        if kind_of(left) is not kind_of(right):
            return Constant(False)
        if kind_of(left) in (kinds.BOOL, kinds.NP_BOOL):
            return boolean(truth(cx, binary(cx, "eq", left, right)))
        raise cx.error("`is` cannot compare numbers", "Use ==.")
    if type(left) is type(right) and isinstance(left, Array | Records | Struct | Tuple | Partial):
        return _one_object(cx, operator.is_, left, right)
    return Constant(is_same(cx, left, right))


def _one_object(cx: Context, test: Any, left: PyValue, right: PyValue) -> PyValue:
    """Two values may stand for one object: the host can tell for its own, but a join makes copies."""
    if left is right:
        return Constant(True)
    sources = [_source_of(cx, side) for side in (left, right)]
    if sources[0] is not None and sources[1] is not None:
        return host.wrap(cx, Origin(sources[0].through(test, sources[1]), captured=True))
    if python_type(left) is not python_type(right) or (
        isinstance(left, Array) and isinstance(right, Array) and _are_apart(left, right)
    ):
        return Constant(False)
    raise cx.error(
        f"a kernel cannot tell whether these are one object: each is {describe(left)}",
        "Keep a flag or an index that says which it is.",
    )


def _are_apart(a: Array, b: Array) -> bool:
    """Different global buffers may yet be one array."""
    pairs = [(p.buffer, q.buffer) for p in a.places for q in b.places]
    return not any(p is q or (p.source and q.source) for p, q in pairs)


def _source_of(cx: Context, value: PyValue) -> Any:
    return next((origin.source for origin, wrapped in cx.wrapped.items() if wrapped is value), None)


def contains(cx: Context, container: PyValue, item: PyValue) -> PyValue:
    if choices.among(container, item) and not isinstance(container, Tuple):
        return choices.each(cx, functools.partial(contains, cx), choices.present(cx, container), item)
    if method := structs.user_method(cx, container, "__contains__"):
        return boolean(truth(cx, calls.call(cx, method, [item])))
    if (
        isinstance(container, Constant)
        and isinstance(item, Constant)
        and isinstance(container.value, str | enum.Flag)
    ):
        if isinstance(item.value, type(container.value)):
            return Constant(item.value in container.value)
    if isinstance(container, Tuple):
        found: ir.Value = ir.FALSE
        for candidate in container.items:
            found = cx.op("or", found, truth(cx, binary(cx, "eq", candidate, item)))
        return boolean(found)
    if (
        isinstance(container, Span)
        and container.cls is range
        and (kind := kind_of(item))
        and kind.sort == "i"
    ):
        return calls.call_library(
            cx, "sequences", "in_range", convert.cast(cx, item, kinds.INT), *container.items
        )
    return calls.call_library(
        cx, "sequences", "contains", Flat(container) if isinstance(container, Array) else container, item
    )


def in_place(cx: Context, name: str, left: PyValue, right: PyValue) -> PyValue:
    """`left op= right`. An array changes, and so do its aliases."""
    if choices.among(left, right):
        return choices.apply(cx, functools.partial(in_place, cx, name), left, right)
    if result := _implemented(cx, left, f"__i{name}__", right):
        return result
    if isinstance(left, Tuple) and left.cls is list:
        raise cx.error("a list cannot grow inside a kernel", "Use ka.private(shape, dtype) and a counter.")
    if not isinstance(left, Array):
        return binary(cx, name, left, right)
    arrays.require_writeable(cx, left)
    combine = combiner(cx, name, left)
    if name == "matmul":
        updates.of_array(cx, left, lambda one: copying.assign(cx, one, combine(one, right)))
    else:
        copying.update(
            cx, left, [small.as_operand(cx, right) if small.is_array_like(right) else right], combine
        )
    return left


def combiner(cx: Context, name: str, target: Array) -> "copying.Combine":
    """What `target op= operand` makes of an old value."""
    return lambda old, operand: same_kind(cx, binary(cx, name, old, operand), target)


def same_kind(cx: Context, result: PyValue, out: Array) -> PyValue:
    """A ufunc's result as it goes into an output array: NumPy narrows it, but only within a sort."""
    dtype = small.kind_of_array(cx, result).dtype
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise cx.error(
            f"cannot put a {dtype} result in `{out.name}`, which holds {out.dtype}", "Cast it with astype."
        )
    return (
        result
        if dtype == out.dtype
        else small.elementwise(cx, lambda x: convert.cast(cx, x, out.kind), result)
    )


def truth(cx: Context, value: PyValue) -> ir.Value:
    match value:
        case Number():
            return convert.cast(cx, value, kinds.BOOL).value
        case Captured():
            return truth(cx, arithmetic.operate(cx, "not_equal", value, Constant(0)))
        case Constant() if not any(structs.user_method(cx, value, name) for name in ("__bool__", "__len__")):
            return ir.const(ir.BOOL, bool(value.value))
        case Array() | Records():
            size = static.peek(cx, arrays.size_of(cx, value.shape))
            if isinstance(value, Records) or not size or size.const.value != 1:
                raise cx.error(
                    "the truth value of an array is ambiguous", "Use .any() or .all(), or `is None`."
                )
            return truth(cx, small.grid_of(cx, value).flat[0])
        case Choice():
            return truth(cx, choices.each(cx, lambda option: boolean(truth(cx, option)), value))
        case Keywords():
            return ir.const(ir.BOOL, bool(value.given))
        case Formatted():
            raise cx.error("a formatted string can only be printed or raised", "Test the numbers themselves.")
    if method := structs.user_method(cx, value, "__bool__"):
        return truth(cx, calls.call(cx, method, []))
    if (
        isinstance(value, Tuple)
        or getattr(value, "cls", None) is range
        or structs.user_method(cx, value, "__len__")
    ):
        return truth(cx, length(cx, value))
    return ir.TRUE


def length(cx: Context, value: PyValue) -> PyValue:
    if method := structs.user_method(cx, value, "__len__"):
        return calls.call(cx, method, [])
    if isinstance(value, Tuple):
        return Constant(len(value.items))
    if isinstance(value, Flat | Records | Span) or (isinstance(value, Array) and value.shape):
        return integer(sequences.indexed(cx, value).length)
    if isinstance(value, Constant) and isinstance(value.value, str | enum.EnumType):
        return Constant(len(value.value))
    raise cx.error(f"{describe(value)} has no len()", "Arrays with an axis, tuples and ranges have one.")
