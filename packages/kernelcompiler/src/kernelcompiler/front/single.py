"""The results of `math.f(float32)`, which are Python floats that are computed in float32: `kinds.SINGLE`.

Arithmetic on one stays float32 beside constants, arguments and ints. It is float64, if the device has that,
beside a Python float that was computed from data, and once a loop has *carried* an operand. So a total is a
float64, while a running maximum, which is only compared, loses nothing as a float32.
"""

from collections.abc import Callable, Sequence

from .. import ir
from . import arithmetic, convert, kinds, mixed
from .context import Context
from .literals import constants_of
from .values import Maybe, Mixed, Number, PyValue, Tuple, descendants, kind_of


def carry(cx: Context, value: PyValue) -> None:
    """Note that a loop has carried the Python floats in `value`."""
    for part in descendants(value):
        for option in mixed.options(part):
            if isinstance(number := option.value, Number) and number.kind in (kinds.FLOAT, kinds.SINGLE):
                cx.carried.add(number.value)


def is_carried(cx: Context, value: PyValue) -> bool:
    numbers = (option.value for option in mixed.options(value))
    return any(isinstance(x, Number) and x.kind.is_pythons and x.value in cx.carried for x in numbers)


def needs_double(cx: Context, value: PyValue, is_compared: bool = False) -> bool:
    """Whether an operation on it and on a `SINGLE` is float64."""
    if not cx.has_float64 or cx.frame.has_one_type:
        return False
    if kinds.COMPLEX in mixed.kinds_of(value) or not is_compared and is_carried(cx, value):
        return True
    return any(_is_from_data(option.value) for option in mixed.options(value))


def _is_from_data(value: PyValue) -> bool:
    if not isinstance(value, Number) or value.kind is not kinds.FLOAT or constants_of(value):
        return False
    stack, seen = [value.value], {value.value}
    while stack:
        node = stack.pop()
        if not ir.is_leaf(node) and (node.type.wide is ir.F32 or not isinstance(node, ir.Op)):
            return True
        stack += (fresh := {arg for arg in node.args if arg.type.is_float} - seen)
        seen |= fresh
    return False


def prepared(cx: Context, operands: Sequence[PyValue], compares: bool) -> Sequence[PyValue]:
    """The operands of one operation, in float64 if one of them calls for it."""
    if not any(kinds.SINGLE in mixed.kinds_of(operand) for operand in operands):
        return operands
    is_exact = compares and any(kind_of(x) is kinds.SINGLE and not is_carried(cx, x) for x in operands)
    if any(needs_double(cx, operand, is_exact) for operand in operands):
        return [_widened(cx, operand) for operand in operands]
    return operands


def _widened(cx: Context, value: PyValue) -> PyValue:
    if not isinstance(value, Number) or kinds.SINGLE not in mixed.kinds_of(value):
        return value
    number = convert.cast(cx, value, kinds.FLOAT if value.kind is kinds.SINGLE else value.kind)
    found = value.options if isinstance(value, Mixed) else ()
    return mixed.make(number, [Maybe(_widened(cx, option.value), option.assigned) for option in found])


def marked(value: PyValue) -> PyValue:
    """A float32 result that Python holds as a double."""
    if isinstance(value, Tuple):
        return Tuple(tuple(map(marked, value.items)))
    return (
        Number(kinds.SINGLE, value.parts)
        if isinstance(value, Number) and value.kind is kinds.FLOAT32
        else value
    )


def result(value: PyValue, found: Sequence[kinds.Kind], is_operator: bool) -> PyValue:
    """What NumPy's loop has given for operands of these kinds, in the type that Python has."""
    if kinds.SINGLE in found and not any(kind.rank > 1 and not kind.is_pythons for kind in found):
        value = marked(value)
    return arithmetic.weaken(value) if is_operator and all(kind.is_pythons for kind in found) else value


def compute(cx: Context, run: Callable[..., PyValue], is_operator: bool, *operands: PyValue) -> PyValue:
    """`run(*operands)`, none of which is `Mixed`."""
    found = [convert.require_kind(cx, operand) for operand in operands]
    if kinds.SINGLE not in found or cx.frame.has_one_type:
        return run(*operands)
    kind = next((own for own in found if own.type.is_short_float), kinds.FLOAT32)
    given = [convert.cast(cx, x, kind) if own is kinds.SINGLE else x for x, own in zip(operands, found)]
    return result(run(*given), found, is_operator)
