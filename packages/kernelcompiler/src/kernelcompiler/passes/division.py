"""Python's `//` and `%`, one at a time, in terms of operations that machines have.

All of it comes down to one unsigned division by a divisor that is never 0, so nothing traps, whatever
dead or masked-off items hold.
"""

from .. import ir
from ..analysis.intervals import least, widens
from ..signature import Source, exact


def at_least(builder: ir.Builder, value: ir.Value, low: int) -> ir.Value:
    """`value`, spelled so that `least` finds this bound."""
    return value if least(value) >= low else builder.op("within", value, low, value.type.max)


def _bare(value: ir.Value) -> ir.Value:
    while isinstance(value, ir.Op) and value.op == "within":
        value = value.args[0]
    return value


def exact_int(source: Source) -> Source:
    """An integer source as a Python int, whose arithmetic cannot wrap."""
    return source if source.kind in ("extent", "stride", "exact") else exact("int", source)


def host_value(value: ir.Value) -> Source | None:
    """The source of a value that is no more than a `Param`."""
    value = _bare(value)
    if widens(value):
        return host_value(value.args[0])
    return exact_int(value.source) if isinstance(value, ir.Param) else None


class Division:
    """Emits `floordiv` and `mod` into a builder. Use one for a whole kernel: it shares the multipliers.

    With `magic`, dividing by a `Param` multiplies by a new `Param` instead, which the host computes.
    Operands may be `within` operations: the result does not refer to them.
    """

    def __init__(self, builder: ir.Builder, *, magic: bool = True) -> None:
        self.builder, self.magic = builder, magic
        self._multipliers: dict[tuple[Source, ir.Type], ir.Param] = {}

    def emit(self, op: str, a: ir.Value, b: ir.Value, lows: tuple[int, int]) -> ir.Value:
        """`a // b` or `a % b`. `lows` are lower bounds on both."""
        builder, type = self.builder, a.type
        a, b = _bare(a), _bare(b)
        if isinstance(b, ir.Const) and b.value > 0 and b.value.bit_count() == 1:
            if op == "mod":
                return builder.op("and", a, b.value - 1)
            return builder.op("shr", a, b.value.bit_length() - 1)
        source = host_value(b) if self.magic and type is not ir.U64 else None
        if type.bits < 32:
            a, b = builder.cast(a, ir.I32), builder.cast(b, ir.I32)
        return builder.cast(self._divide(op, a, b, lows, source), type)

    def _divide(
        self, op: str, a: ir.Value, b: ir.Value, lows: tuple[int, int], source: Source | None
    ) -> ir.Value:
        builder, unsigned = self.builder, a.type.unsigned
        dividend, size = builder.cast(a, unsigned), builder.cast(b, unsigned)
        if lows[1] < 0:
            flips = builder.op("lt", b, 0)
            sign = builder.select(flips, builder.op("lt", 0, a), builder.op("lt", a, 0))
            mask = builder.op("neg", builder.cast(sign, unsigned))
            dividend = builder.select(flips, builder.op("neg", dividend), dividend)
            size = builder.select(flips, builder.op("neg", size), size)
            source = source and exact("max", source, exact("sub", 0, source))
        elif lows[0] < 0:
            mask = builder.cast(builder.op("shr", a, a.type.bits - 1), unsigned)
        else:
            return self._unsigned(op, dividend, size, source)
        # For a negative x and a positive d, x // d is ~(~x // d).
        quotient = self._unsigned("floordiv", builder.op("xor", dividend, mask), size, source)
        quotient = builder.cast(builder.op("xor", quotient, mask), a.type)
        return quotient if op == "floordiv" else builder.op("sub", a, builder.op("mul", quotient, b))

    def _unsigned(self, op: str, a: ir.Value, b: ir.Value, source: Source | None) -> ir.Value:
        builder = self.builder
        if source is None:
            return builder.op("rem" if op == "mod" else "quot", a, builder.op("max", b, 1))
        # The multiplier is rounded down, so the estimate is right or one short.
        estimate = builder.op("mulhi", a, self._multiplier(source, a.type))
        rest = builder.op("sub", a, builder.op("mul", estimate, b))
        if op == "mod":
            return builder.op("min", rest, builder.op("sub", rest, b))
        return builder.op("add", estimate, builder.cast(builder.op("le", b, rest), a.type))

    def _multiplier(self, divisor: Source, type: ir.Type) -> ir.Value:
        """About 2**bits / divisor. Hosts compute in int64, which is enough for dividends up to 2**63."""
        if (divisor, type) not in self._multipliers:
            source = exact("floordiv", min(type.max, ir.I64.max), exact("max", divisor, 1))
            self._multipliers[divisor, type] = ir.Param(type, source)
        param = self._multipliers[divisor, type]
        return self.builder.op("shl", param, 1) if type is ir.U64 else param
