"""Conversions between numbers: those of promotion, of stores, and of explicit casts."""

import math
from typing import Any

import numpy as np

from .. import ir
from ..ir.fold import MAX_BITS, is_oversized, unbounded
from . import arrays, kinds, literals, mixed, times
from .context import Context
from .kinds import Kind
from .values import Array, Captured, Constant, Mixed, Number, PyValue, describe, kind_of


def require_kind(cx: Context, value: PyValue, what: str = "this") -> Kind:
    kind = kind_of(value)
    if kind is None:
        hint = "Take one element, or use NumPy's function, which works on each." * isinstance(value, Array)
        raise cx.error(f"{what} needs a number, not {describe(value)}", hint)
    return kind


def require_numeric(cx: Context, dtype: np.dtype[Any]) -> None:
    if not kinds.is_numeric(dtype):
        hint = "Use bool, an integer type, bfloat16, float16 to complex128, datetime64 or timedelta64."
        raise cx.error(f"kernels cannot use the dtype {dtype}", hint)


def make(cx: Context, kind: Kind, *parts: ir.Value) -> Number:
    # A float64 may yet prove unused, so a later pass refuses that.
    if kind.dtype not in cx.capabilities.types and kind.type is not ir.F64 and not kind.is_time:
        raise cx.error(f"this device has no {kind.dtype}", "Use one of backend.capabilities.types.")
    return Number(kind, parts)


def promote(cx: Context, value: PyValue, kind: Kind) -> Number:
    """As arithmetic converts an operand: a Python int must fit an integer type."""
    if isinstance(value, Mixed):
        return mixed.converted(cx, promote, value, kind)
    if isinstance(value, Number) and value.kind is kind:
        return value
    if kind.sort == "i" and not kind.weak and kind_of(value) is kinds.INT:
        _check_fits(cx, value, kind)
    return cast(cx, value, kind)


def for_store(cx: Context, value: PyValue, kind: Kind) -> Number:
    """As storing into an array converts: a float is truncated, and must fit, as must an integer."""
    if isinstance(value, Mixed):
        return mixed.converted(cx, for_store, value, kind)
    source = require_kind(cx, value, f"an element of {kind.dtype_name}")
    if source.is_time or kind.is_time:
        return times.for_store(cx, value, kind)
    if source.sort == "c" and kind.sort in "if":
        raise cx.error(f"cannot convert a complex number to {kind}", "Take its .real, or its abs().")
    if kind.sort != "i" or source.sort == "b":
        return cast(cx, value, kind)
    if source.sort == "i":
        if kind is not kinds.INT:
            _check_fits(cx, value, kind)
        return cast(cx, value, kind)
    real = cast(cx, value, source.wide).value
    if cx.checked or (cx.debugging and kind is kinds.INT):
        cx.check(cx.op("eq", real, real), ValueError, "cannot convert float NaN to integer")
        above, below = _range_tests(cx, real, kind.type)
        message = "cannot convert float ", real, f" to {kind.dtype_name}"
        cx.check(cx.op("and", above, below), OverflowError, *message)
    return make(cx, kind, cx.builder.cast(real, kind.type))


def cast(cx: Context, value: PyValue, kind: Kind) -> Number:
    """Integers wrap; floats truncate and saturate, and NaN gives 0. A Python int must fit in a word."""
    if isinstance(value, Mixed):
        return mixed.converted(cx, cast, value, kind)
    if isinstance(value, Number) and value.kind is kind:
        return value
    source = kind_of(value) or require_kind(cx, value, f"a conversion to {kind}")
    if source.is_time or kind.is_time:
        return times.cast(cx, value, kind)
    if isinstance(value, Captured):
        value = _pass_captured(cx, value, source)
    if isinstance(value, Constant):
        if source.sort == kind.sort == "i" and (kind.weak or not literals.fits(cx, value, ir.I64)):
            return cast(cx, Number(kinds.INT, (_exact_constant(cx, int(value.value)),)), kind)
        return make(cx, kind, *_constant_parts(cx, value.value, kind))
    assert isinstance(value, Number)
    if value.kind is kind:
        return value
    if kind.sort == "b":
        return make(cx, kind, is_nonzero(cx, value))
    if kind is kinds.INT and value.kind is kinds.UINT64:
        bits = cx.builder.cast(value.value, ir.I64)
        return Number(kind, (cx.op("int_unsigned", bits) if is_unbounded(cx) else bits,))
    if value.kind is kinds.INT and kind.sort == "i":
        value = _as_word(cx, "int_wrap" if kind is kinds.UINT64 else "int_fit", value)
    parts = [_cast_part(cx, part, value.kind, kind) for part in value.parts[: kind.width]]
    return make(cx, kind, *parts, *[ir.const(kind.type, 0)] * (kind.width - len(parts)))


def explicit(cx: Context, value: PyValue, kind: Kind) -> Number:
    """As `np.int64(x)` converts. It never fails."""
    if isinstance(value, Mixed):
        return mixed.converted(cx, explicit, value, kind)
    if times.among(value):
        return times.explicit(cx, value, kind)
    if kind_of(value) is kinds.INT and kind.sort == "i":
        value = _as_word(cx, "int_wrap", cast(cx, value, kinds.INT))
    return cast(cx, value, kind)


def to_python(cx: Context, value: PyValue) -> Number:
    """As `x.item()` converts."""
    if (kind := require_kind(cx, value)).is_time:
        raise cx.error(f"a kernel cannot make a Python item of {kind}", "Use .astype(np.int64).")
    return cast(cx, value, kinds.WEAK[kind.sort])


def is_unbounded(cx: Context) -> bool:
    """Whether Python ints can have any size. They wrap in `inline`, which comes after `passes.integers`."""
    return cx.backend is not None


def _exact_constant(cx: Context, number: int) -> ir.Value:
    if number.bit_length() <= MAX_BITS:
        return unbounded(number)
    high, low = divmod(number, 1 << MAX_BITS)
    return cx.op("int_add", cx.op("int_shl", _exact_constant(cx, high), MAX_BITS), unbounded(low))


def _as_word(cx: Context, op: str, number: Number) -> Number:
    """A Python int as an int64, by `int_wrap` or `int_fit` unless it plainly is one."""
    value = number.value
    if isinstance(value, ir.Op):
        may_exceed = value.op in ir.ops.UNBOUNDED or value.op in ("select", "min", "max")
    else:
        may_exceed = is_oversized(value) if isinstance(value, ir.Const) else isinstance(value, ir.Read)
    return Number(kinds.INT64, (cx.op(op, value) if may_exceed and is_unbounded(cx) else value,))


def is_nonzero(cx: Context, number: Number) -> ir.Value:
    tests = [cx.builder.cast(part, ir.BOOL) for part in number.parts]
    return tests[0] if len(tests) == 1 else cx.op("or", *tests)


def index(cx: Context, value: PyValue, what: str = "an index") -> ir.Value:
    """An integer as an I64. A constant or a uint64 that is too large saturates, out of any range."""
    if isinstance(value, Mixed):
        value = mixed.merged(value)
    if isinstance(value, Array) and not value.shape:
        value = arrays.load(cx, value, ())
    kind = _integer_kind(cx, value, what)
    if isinstance(value, Constant | Captured) and not literals.fits(cx, value, ir.I64):
        return ir.const(ir.I64, ir.I64.max if value.value > 0 else ir.I64.min)
    if kind is kinds.UINT64:
        return cx.builder.cast(cx.op("min", cast(cx, value, kinds.UINT64).value, ir.I64.max), ir.I64)
    return cast(cx, value, kinds.INT).value


def exact_int(cx: Context, value: PyValue, what: str) -> Number:
    """An integer as a Python int."""
    _integer_kind(cx, value, what)
    return cast(cx, value, kinds.INT)


def _integer_kind(cx: Context, value: PyValue, what: str) -> Kind:
    kind = kind_of(value)
    if kind is None or kind.sort != "i" and kind is not kinds.BOOL:
        hint = "Convert it with int(), or divide with //." if kind and kind.sort == "f" else ""
        raise cx.error(f"{what} must be an integer, not {describe(value)}", hint)
    return kind


def _cast_part(cx: Context, part: ir.Value, source: Kind, kind: Kind) -> ir.Value:
    if part.type.is_float and kind.sort == "i":
        return _saturate(cx, cx.builder.cast(part, part.type.wide), kind.type)
    if isinstance(part, ir.Param) and source.weak and (part.type, kind.type.wide) == (ir.F64, ir.F32):
        # The host rounds it, so the device needs no float64. One that has it spares a short float a rounding.
        part = part if kind.type.is_short_float and cx.has_float64 else cx.param(part.source, ir.F32)
    return cx.builder.cast(part, kind.type)


def _range_tests(cx: Context, real: ir.Value, type: ir.Type) -> tuple[ir.Value, ir.Value]:
    """Whether a float, once truncated, is not below the type's range, and not above it."""
    below = cx.op("lt", real, float(type.max + 1))
    if ir.const(real.type, type.min - 1).value == type.min - 1:
        return cx.op("lt", float(type.min - 1), real), below
    return cx.op("le", float(type.min), real), below


def _saturate(cx: Context, real: ir.Value, type: ir.Type) -> ir.Value:
    above, below = _range_tests(cx, real, type)
    select = cx.builder.select
    low = select(below, ir.const(type, type.min), ir.const(type, 0))  # A NaN fails both tests.
    return select(above, select(below, cx.builder.cast(real, type), ir.const(type, type.max)), low)


def _check_fits(cx: Context, value: PyValue, kind: Kind) -> None:
    type, source = kind.type, kind_of(value)
    assert source is not None
    noun = "Python integer" if source.weak else source.dtype_name
    if isinstance(value, Constant | Captured):
        if not literals.fits(cx, value, type):
            if isinstance(value, Captured):
                cx.example.pin(value.source)
            shown = value.value if abs(value.value) < 10**40 else "of many digits"
            cx.fail(OverflowError, f"{noun} {shown} out of bounds for {kind.dtype}")
    elif isinstance(value, Number) and cx.checked and not (source is kinds.INT and type is ir.I64):
        low = cx.op("le", type.min, value.value) if source.type.min < type.min else ir.TRUE
        if source is kinds.INT:
            high = cx.op("le", value.value, unbounded(type.max))
        else:
            high = cx.op("le", value.value, type.max) if source.type.max > type.max else ir.TRUE
        message = f"{noun} ", value.value, f" out of bounds for {kind.dtype_name}"
        cx.check(cx.op("and", low, high), OverflowError, *message)


def _pass_captured(cx: Context, value: Captured, source: Kind) -> PyValue:
    path = value.source
    if source is kinds.INT:
        for carrier in (kinds.INT, kinds.UINT64):
            if carrier.type.min <= value.value <= carrier.type.max and literals.fits(cx, value, carrier.type):
                return Number(carrier, (cx.param(path, carrier.type),))
        return Constant(cx.example.pin(path))
    paths = (path.attribute("real"), path.attribute("imag")) if source is kinds.COMPLEX else (path,)
    return Number(source, tuple(cx.param(part, ir.F64) for part in paths))


def _constant_parts(cx: Context, number: Any, kind: Kind) -> list[ir.Value]:
    if kind.sort == "b":
        return [ir.const(ir.BOOL, number)]
    if kind.sort == "i":
        number, type = number.real, kind.type
        if isinstance(number, float):
            number = 0 if math.isnan(number) else max(type.min, min(number, type.max))
        return [ir.const(type, number)]
    try:
        parts = [float(part) for part in (number.real, number.imag)[: kind.width]]
    except OverflowError:
        cx.fail(OverflowError, "int too large to convert to float")
    return [ir.const(kind.type, part) for part in parts]
