"""The results of `math.f(float32)`, which are Python floats that are computed in float32: `kinds.SINGLE`.

They stay float32 beside constants, arguments and ints. They become float64 when a loop carries them, and when
they meet a Python float that was computed from data, such as a total.
"""

from collections.abc import Callable, Sequence

from .. import ir
from . import arithmetic, convert, kinds, mixed
from .context import Context
from .literals import constants_of
from .values import Maybe, Mixed, Number, Tuple, Value, kind_of


def widened(cx: Context, value: Value) -> Value:
    """As the float64 that Python has, if the device can."""
    if isinstance(value, Tuple):
        items = tuple(widened(cx, item) for item in value.items)
        return value if items == value.items else Tuple(items, value.cls)
    if not isinstance(value, Number) or kinds.SINGLE not in mixed.kinds_of(value) or not cx.has_float64:
        return value
    if not isinstance(value, Mixed):
        return convert.cast(cx, value, kinds.FLOAT)
    number = convert.cast(cx, value, kinds.FLOAT if value.kind is kinds.SINGLE else value.kind)
    return mixed.make(number, [Maybe(widened(cx, option.value), option.assigned) for option in value.options])


def needs_double(cx: Context, value: Value) -> bool:
    """Whether it may be a Python complex, or a Python float that was computed from data."""
    return (
        cx.has_float64
        and not cx.frame.has_one_type
        and any(
            kind_of(option.value) is kinds.COMPLEX or _is_from_data(option.value)
            for option in mixed.options(value)
        )
    )


def _is_from_data(value: Value) -> bool:
    if not isinstance(value, Number) or value.kind is not kinds.FLOAT or constants_of(value):
        return False
    stack, seen = [value.value], {value.value}
    while stack:
        node = stack.pop()
        if not ir.is_leaf(node) and (node.type is ir.F32 or not isinstance(node, ir.Op)):
            return True
        stack += (fresh := {arg for arg in node.args if arg.type.is_float} - seen)
        seen |= fresh
    return False


def prepared(cx: Context, operands: Sequence[Value]) -> Sequence[Value]:
    """The operands of one operation, widened if one of them calls for it."""
    has_single = any(kinds.SINGLE in mixed.kinds_of(operand) for operand in operands)
    if has_single and any(needs_double(cx, operand) for operand in operands):
        return [widened(cx, operand) for operand in operands]
    return operands


def marked(value: Value) -> Value:
    """A float32 result that Python holds as a double."""
    if isinstance(value, Tuple):
        return Tuple(tuple(map(marked, value.items)))
    return (
        Number(kinds.SINGLE, value.parts)
        if isinstance(value, Number) and value.kind is kinds.FLOAT32
        else value
    )


def result(value: Value, found: Sequence[kinds.Kind], is_operator: bool) -> Value:
    """What NumPy's loop has given for operands of these kinds, in the type that Python has."""
    if kinds.SINGLE in found and not any(kind.rank > 1 and not kind.is_pythons for kind in found):
        value = marked(value)
    return arithmetic.weaken(value) if is_operator and all(kind.is_pythons for kind in found) else value


def compute(cx: Context, run: Callable[..., Value], is_operator: bool, *operands: Value) -> Value:
    """`run(*operands)`, none of which is `Mixed`."""
    found = [convert.require_kind(cx, operand) for operand in operands]
    if kinds.SINGLE not in found or cx.frame.has_one_type:
        return run(*operands)
    kind = kinds.FLOAT16 if kinds.FLOAT16 in found else kinds.FLOAT32
    given = [convert.cast(cx, x, kind) if own is kinds.SINGLE else x for x, own in zip(operands, found)]
    return result(run(*given), found, is_operator)
