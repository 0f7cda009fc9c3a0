"""Integer arithmetic on ramps, which keeps addresses contiguous and lets one scalar test check a vector.

Wrap-around, clamps and the like are linear in nearly every vector but not in all. They give a guess, and a
scalar that says whether it holds.
"""

from collections.abc import Sequence
from dataclasses import replace

from ... import ir
from ..llvm import Operand, constant
from .code import FALSE, VectorCode
from .division import divide
from .values import MAX_OFFSET, Part, Ramp, fits

_SMALL = 1 << 10
"""Constants up to this go into the offsets, so that neighbouring accesses share a base."""


def as_ramp(part: Part, lanes: int) -> Ramp:
    return part if isinstance(part, Ramp) else Ramp(part, (0,) * lanes, 0, 0, steady=True)


def ends(code: VectorCode, ramp: Ramp) -> tuple[Operand, Operand]:
    """The least and the greatest lane, if none wraps."""
    return code.op("add", ramp.base, ramp.low), code.op("add", ramp.base, ramp.high)


def _and(code: VectorCode, ramp: Ramp, *conditions: Operand) -> Ramp:
    return replace(ramp, holds=code.all_of(ramp.holds, *conditions))


def _is_roomy(type: ir.Type) -> bool:
    """Whether all values of a narrower type are steady in this one."""
    return type.is_signed and type.size >= 4


def _flat(base: Operand, like: Ramp, holds: Operand) -> Ramp:
    return Ramp(base, (0,) * len(like.offsets), 0, 0, holds=holds)


def _shifted(ramp: Ramp, by: int) -> Ramp:
    offsets = tuple(offset + by for offset in ramp.offsets)
    return replace(ramp, offsets=offsets, low=ramp.low + by, high=ramp.high + by)


def _constant(ramp: Ramp) -> int | None:
    number = ramp.base.number
    return None if number is None or ramp.low or ramp.high else ramp.type.signed.wrap(int(number))


class Ramps:
    def __init__(self, code: VectorCode) -> None:
        self.code = code

    def apply(self, op: str, type: ir.Type, args: Sequence[Ramp], guess: bool) -> Ramp | None:
        """The result, if it is linear too. Its `holds` leaves out those of the operands."""
        args = [replace(arg, holds=constant(ir.BOOL, True)) if arg.exact else arg for arg in args]
        if not args[-1].type.is_int or type.is_float:
            return None
        result = self._exactly(op, type, args)
        if result is None and guess:
            result = self._guess(op, type, args)
        return result if result and fits(type, result.low, result.high) else None

    def _exactly(self, op: str, type: ir.Type, args: Sequence[Ramp]) -> Ramp | None:
        first, factor = args[0], _constant(args[-1])
        match op:
            case "add":
                return self._add(*args)
            case "sub":
                return self._add(first, self._scale(args[1], -1))
            case "neg":
                return self._scale(first, -1)
            case "not":
                return _shifted(self._scale(first, -1), -1)
            case "mul" if factor is not None:
                return self._scale(first, factor)
            case "mul" if (factor := _constant(first)) is not None:
                return self._scale(args[1], factor)
            case "shl" if factor is not None and 0 <= factor < type.bits:
                return self._scale(first, 1 << factor)
            case "cast" if type.bits <= first.type.bits or first.steady:
                steady = type.bits > first.type.bits and _is_roomy(type)
                return replace(first, base=self.code.cast(first.base, type), steady=steady)
            case "within":
                low, high = (bound.base.number for bound in args[1:])
                known = low is not None and high is not None
                roomy = known and type.min + 2 * MAX_OFFSET <= low and high <= type.max - 2 * MAX_OFFSET  # type: ignore[operator]
                return replace(first, steady=first.steady or roomy)
        return None

    def _add(self, a: Ramp, b: Ramp) -> Ramp:
        for ramp, other in ((a, b), (b, a)):
            if (number := _constant(other)) is not None and abs(number) <= _SMALL:
                return _shifted(ramp, number)
        offsets = tuple(map(int.__add__, a.offsets, b.offsets))
        return Ramp(self.code.op("add", a.base, b.base), offsets, a.low + b.low, a.high + b.high)

    def _scale(self, ramp: Ramp, factor: int) -> Ramp:
        low, high = sorted((ramp.low * factor, ramp.high * factor))
        base = self.code.op("mul", ramp.base, factor)
        return Ramp(base, tuple(offset * factor for offset in ramp.offsets), low, high)

    # Guesses

    def _guess(self, op: str, type: ir.Type, args: Sequence[Ramp]) -> Ramp | None:
        code, first, last = self.code, args[0], args[-1]
        if op in ir.ops.COMMUTATIVE and first.flat:
            first, last = last, first
        match op:
            case "cast":
                ramp = self._from_low(first)
                wide = replace(ramp, base=code.cast(ramp.base, type), steady=_is_roomy(type))
                return _and(code, wide, self._in_order(first))
            case "lt" | "le" | "eq" | "ne":
                return self._compare(op, first, last)
            case "min" | "max":
                below, above = (first, last) if op == "min" else (last, first)
                return _and(code, first, self._always("le", below, above))
            case "abs":
                return _and(code, first, self._always("le", as_ramp(constant(type, 0), 1), first))
            case "select":
                return self._select(first.base, args[1], last)
        if last.low or last.high or first.flat:
            return None
        count = _constant(last)
        match op:
            case "floordiv" | "mod":
                return self._divide(op, first, last.base)
            case "shr" if count is not None and 0 <= count < type.bits - 1:
                return self._divide("floordiv", first, constant(type, 1 << count))
            case "and" | "or" | "xor":
                return self._bitwise(op, first, last.base)
        return None

    def _from_low(self, ramp: Ramp) -> Ramp:
        """The same ramp, with its least lane as the base."""
        return replace(_shifted(ramp, -ramp.low), base=ends(self.code, ramp)[0], steady=False)

    def _in_order(self, ramp: Ramp) -> Operand:
        """Whether no lane wraps."""
        if ramp.steady or ramp.low == ramp.high:
            return constant(ir.BOOL, True)
        return self.code.op("le", *ends(self.code, ramp))

    def _always(self, op: str, a: Ramp, b: Ramp) -> Operand:
        test = self.code.op(op, ends(self.code, a)[1], ends(self.code, b)[0])
        return self.code.all_of(self._in_order(a), self._in_order(b), test)

    def _compare(self, op: str, a: Ramp, b: Ramp) -> Ramp:
        code = self.code
        if op in ("eq", "ne"):
            apart = code.op("or", self._always("lt", a, b), self._always("lt", b, a))
            return _flat(constant(ir.BOOL, op == "ne"), a, apart)
        always, never = self._always(op, a, b), self._always("le" if op == "lt" else "lt", b, a)
        return _flat(always, a, code.op("or", always, never))

    def _select(self, condition: Operand, a: Ramp, b: Ramp) -> Ramp:
        code = self.code
        gaps = set(map(int.__sub__, b.offsets, a.offsets))
        if len(gaps) == 1:
            base = code.op("select", condition, a.base, code.op("add", b.base, gaps.pop()))
            return replace(a, base=base, steady=False)
        # A constant or a mirrored arm is the special case at an edge.
        rise_a, rise_b = (ramp.offsets[-1] - ramp.offsets[0] for ramp in (a, b))
        if (rise_a != 0, rise_a) >= (rise_b != 0, rise_b):
            return _and(code, a, condition)
        return _and(code, b, code.op("not", condition))

    def _divide(self, op: str, ramp: Ramp, divisor: Operand) -> Ramp | None:
        code, number = self.code, divisor.number
        if number is not None and number <= 0:
            return None
        if number is not None and number < 8 * (ramp.high - ramp.low):
            ramp = replace(ramp, low=min(ramp.offsets), high=max(ramp.offsets))
        start, span = self._from_low(ramp), ramp.high - ramp.low
        quotient, rest = self._divmod(start.base, divisor)
        valid = code.all_of(self._in_order(ramp), code.op("lt", 0, divisor))
        if number is not None and number <= span:
            if len(ramp.offsets) % number:
                return None
            pattern = tuple(divmod(offset, int(number))[op == "mod"] for offset in start.offsets)
            base = quotient if op == "floordiv" else constant(ramp.type, 0)
            return Ramp(base, pattern, 0, max(pattern), holds=code.all_of(valid, code.op("eq", rest, 0)))
        holds = code.all_of(valid, code.op("lt", span, code.op("sub", divisor, rest)))
        return _flat(quotient, ramp, holds) if op == "floordiv" else replace(start, base=rest, holds=holds)

    def _divmod(self, a: Operand, b: Operand) -> Sequence[Operand]:
        """For a positive divisor."""
        code = self.code

        def divided() -> Sequence[Operand]:
            quotient = divide(code, "floordiv", a, b, (a.type.min, 0))
            return quotient, code.op("sub", a, code.op("mul", quotient, b))

        if (key := ("divmod", a, b)) not in code.known:
            below = FALSE if b.number else code.op("lt", *(code.cast(x, a.type.unsigned) for x in (a, b)))
            code.known[key] = code.either(below, lambda: (constant(a.type, 0), a), divided)
        return code.known[key]

    def _bitwise(self, op: str, ramp: Ramp, bits: Operand) -> Ramp | None:
        """Linear if the operation keeps all the bits in which the lanes differ."""
        code = self.code
        ramp = replace(ramp, low=min(ramp.offsets), high=max(ramp.offsets))
        (least, greatest), span = ends(code, ramp), ramp.high - ramp.low
        touched = code.op("not", bits) if op == "and" else bits
        if touched.number is not None and int(touched.number) & (1 << span.bit_length()) - 1:
            size = int(bits.number or 0) + 1
            is_modulo = op == "and" and size.bit_count() == 1 and size < ramp.type.max
            return self._divide("mod", ramp, constant(ramp.type, size)) if is_modulo else None
        lowest = code.cast(code.op("and", touched, code.op("neg", touched)), ramp.type.unsigned)
        differing = code.cast(code.op("xor", least, greatest), ramp.type.unsigned)
        holds = code.op("le", differing, code.op("sub", lowest, 1))
        return replace(
            self._from_low(ramp),
            base=code.op(op, least, bits),
            holds=code.all_of(holds, self._in_order(ramp)),
        )
