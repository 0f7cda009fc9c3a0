"""What a Python int has beyond its low word, emitted where a use asks for it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ... import ir
from ...analysis.big_intervals import BigIntervals
from ...analysis.demanded_bits import WORD
from ...ir import I64, U64

_T = TypeVar("_T")
_Table: TypeAlias = dict[ir.Value, ir.Value]

_RING = ("int_add", "int_sub", "int_mul")
_BITWISE = ("int_and", "int_or", "int_xor")
_PAIR = 1 << 2 * WORD - 1
ZERO = ir.const(I64, 0)


class _Residue(NamedTuple):
    """A signed number of two words that is congruent to a value."""

    high: ir.Value
    low: ir.Value
    fits: ir.Value
    size: int
    """A bound on its magnitude."""


def _operands(value: ir.Value) -> Sequence[ir.Value]:
    """Those from whose low bits the low bits of the result follow."""
    op = value.op if isinstance(value, ir.Op) else None
    if op in (*_RING, *_BITWISE, "select", "int_vouch"):
        return value.args[-2:]
    return value.args[:1] if op == "int_shl" else ()


class Words:
    """Takes values of the old kernel, and gives those of the new. `low` maps one to its low word."""

    def __init__(
        self, builder: ir.Builder, bounds: BigIntervals, low: Callable[[ir.Value], ir.Value]
    ) -> None:
        self.builder, self.bounds, self.low = builder, bounds, low
        self.highs: _Table = {}
        """Bits 64 to 127. Whoever emits a value that has no `_operands` notes them, if it can have any."""
        self.flags: _Table = {}
        """Likewise, what `fits` gives, unless that is to be told from the high word."""
        self._trusting: _Table = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """For a block, outside which nothing emitted in it can be used."""
        sizes = [(table, len(table)) for table in (self.highs, self.flags, self._trusting)]
        yield
        for table, size in sizes:
            while len(table) > size:
                table.popitem()

    def _derive(
        self,
        value: ir.Value,
        table: dict[ir.Value, _T],
        direct: Callable[[ir.Value], _T | None],
        combine: Callable[..., _T],
    ) -> _T:
        """`direct`, or else `combine` of its operands' answers. With no recursion: sums can be long."""
        pending = [value]
        while pending:
            node = pending[-1]
            if node not in table:
                if (found := direct(node)) is None:
                    if missing := [arg for arg in _operands(node) if arg not in table]:
                        pending += missing
                        continue
                    found = combine(node, *(table[arg] for arg in _operands(node)))
                table[node] = found
            pending.pop()
        return table[value]

    def sign(self, word: ir.Value) -> ir.Value:
        return self.builder.op("shr", word, WORD - 1)

    def unsigned(self, value: ir.Value) -> ir.Value:
        return self.builder.cast(self.low(value), U64)

    # High words

    def high(self, value: ir.Value) -> ir.Value:
        return self._derive(value, self.highs, self._plain_high, self._high)

    def _plain_high(self, value: ir.Value) -> ir.Value | None:
        if isinstance(value, ir.Const):
            return ir.const(I64, value.value >> WORD)
        if self.bounds[value].is_unsigned:
            return ZERO
        return self.sign(self.low(value)) if self.bounds[value].fits else None

    def _high(self, node: ir.Op, *highs: ir.Value) -> ir.Value:
        builder, op = self.builder, node.op.removeprefix("int_")
        if op == "vouch":
            return highs[0]
        if op == "select":
            return builder.select(self.low(node.args[0]), *highs)
        if node.op in _BITWISE:
            return builder.op(op, *highs)
        a, b = node.args
        if op == "mul" and self.bounds[a].fits and self.bounds[b].fits:
            return builder.op("mulhi", self.low(a), self.low(b))
        if op != "shl":
            return self.high_of_ring(op, self.low(a), self.low(b), *highs)
        bits, count = self.unsigned(a), self.low(b)
        raised = builder.shift("shl", bits, builder.op("sub", count, WORD))
        crossing = builder.op("or", raised, builder.shift("shr", bits, builder.op("sub", WORD, count)))
        return builder.op("or", builder.shift("shl", highs[0], count), builder.cast(crossing, I64))

    def high_of_ring(self, op: str, a: ir.Value, b: ir.Value, a_high: ir.Value, b_high: ir.Value) -> ir.Value:
        builder = self.builder
        x, y = builder.cast(a, U64), builder.cast(b, U64)
        if op == "mul":
            across = builder.op("add", builder.op("mul", a_high, b), builder.op("mul", b_high, a))
            return builder.op("add", builder.cast(builder.op("mulhi", x, y), I64), across)
        carry = builder.op("lt", x, y) if op == "sub" else builder.op("lt", builder.op("add", x, y), x)
        return builder.op(op, builder.op(op, a_high, b_high), builder.cast(carry, I64))

    def is_negative(self, value: ir.Value) -> ir.Value:
        """Of one that two words hold."""
        bound = self.bounds[value]
        if bound.low >= 0:
            return ir.FALSE
        return self.builder.op("lt", self.low(value) if bound.fits else self.high(value), 0)

    # Overflow

    def fits(self, value: ir.Value, trusting: bool = False) -> ir.Value:
        """If it holds, the low word is the value. It may fail where only a step on the way overflowed.

        With `trusting`, what is vouched for is taken to fit.
        """

        def direct(node: ir.Value) -> ir.Value | None:
            bound, op = self.bounds[node], node.op if isinstance(node, ir.Op) else None
            if bound.fits or (trusting and op == "int_vouch"):
                return ir.TRUE
            if isinstance(node, ir.Const):
                return ir.FALSE
            if _operands(node) and not bound.large:
                return None
            return self.flags.get(node) or self._is_low_word(self.low(node), self.high(node), bound.low < 0)

        return self._derive(value, self._trusting if trusting else self.flags, direct, self._fits)

    def fits_masked(self, node: ir.Op) -> ir.Value:
        """What must hold of an `int_and` that `is_masking`, for its bounds to be right."""
        builder = self.builder
        for mask, other in (node.args, node.args[::-1]):
            if self.bounds[mask].large:
                self.highs[node] = builder.op("and", self.high(mask), self.sign(self.low(other)))
                return builder.op("or", builder.op("eq", self.high(mask), 0), self.fits(other, trusting=True))
        return self._fits(node, *(self.fits(arg, trusting=True) for arg in node.args))

    def _is_low_word(self, low: ir.Value, high: ir.Value, signed: bool) -> ir.Value:
        builder = self.builder
        if signed:
            return builder.op("eq", high, self.sign(low))
        return builder.op("and", builder.op("le", 0, low), builder.op("eq", high, 0))

    def _fits(self, node: ir.Op, *flags: ir.Value) -> ir.Value:
        builder, op = self.builder, node.op.removeprefix("int_")
        a, b = self.low(node.args[0]), self.low(node.args[-1])
        if op == "select":
            return builder.select(a, *flags)
        result = functools.reduce(functools.partial(builder.op, "and"), flags)
        if op == "and":
            for mask, flag in zip((a, b), flags):
                result = builder.op("or", builder.op("and", builder.op("le", 0, mask), flag), result)
        elif op == "shl" and isinstance(b, ir.Const) and 0 <= b.value < WORD - 1:
            result = builder.op("and", result, builder.op("mul_fits", a, 1 << b.value))
        elif op == "shl" and isinstance(a, ir.Const) and a.value > 0:
            result = builder.op("and", result, builder.op("le", b, WORD - 1 - a.value.bit_length()))
        elif op == "shl":
            result = builder.op("and", result, builder.op("eq", builder.shift("shr", self.low(node), b), a))
        elif node.op in _RING:
            result = builder.op("and", result, builder.op(f"{op}_fits", a, b))
        return result

    # Remainders

    def congruent(self, value: ir.Value, modulus: ir.Value, require: Callable[[ir.Value], None]) -> ir.Value:
        """Some I64 that is congruent to the value. What cannot be reduced is passed to `require`, to fit."""
        builder = self.builder

        def of_word(low: ir.Value) -> _Residue:
            return _Residue(self.sign(low), low, ir.TRUE, -I64.min)

        def reduced(x: _Residue) -> _Residue:
            if x.fits is ir.TRUE:
                return of_word(x.low)
            return of_word(builder.op("congruent", x.high, x.low, modulus, builder.cast(x.fits, I64)))

        def direct(node: ir.Value) -> _Residue | None:
            bound, low = self.bounds[node], self.low(node)
            if (
                isinstance(node, ir.Const)
                and isinstance(modulus, ir.Const)
                and modulus.value
                and not bound.fits
            ):
                size = U64.wrap(modulus.value)
                return of_word(ir.const(I64, (node.value + size // 2) % size - size // 2))
            if bound.is_signed_pair:
                return _Residue(self.high(node), low, self.fits(node), max(-bound.low, bound.high))
            if isinstance(node, ir.Op) and node.op in (*_RING, "int_vouch"):
                return None
            if bound.is_pair:  # The top bit of its high word is no sign.
                top = reduced(_Residue(ZERO, self.high(node), ir.FALSE, U64.max))
                return reduced(_Residue(top.low, low, ir.FALSE, _PAIR))
            require(node)
            return of_word(low)

        def combine(node: ir.Op, a: _Residue, b: _Residue | None = None) -> _Residue:
            if b is None:
                return a
            op = node.op.removeprefix("int_")
            while (size := a.size * b.size if op == "mul" else a.size + b.size) >= _PAIR:
                a, b = (reduced(a), b) if a.size > b.size else (a, reduced(b))
            fits = builder.op(
                "and", builder.op("and", a.fits, b.fits), builder.op(f"{op}_fits", a.low, b.low)
            )
            high = self.high_of_ring(op, a.low, b.low, a.high, b.high)
            return _Residue(high, builder.op(op, a.low, b.low), fits, size)

        return reduced(self._derive(value, {}, direct, combine)).low
