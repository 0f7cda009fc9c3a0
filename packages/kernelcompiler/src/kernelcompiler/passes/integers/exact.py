"""Rewriting `ir.ops.UNBOUNDED`, and whatever uses their results, into operations on words."""

import dataclasses
from collections import defaultdict
from typing import Any

from ... import ir
from ...analysis.big_intervals import BigIntervals
from ...analysis.demanded_bits import WORD, Demands, HighBits, is_shift, mask_width, shift_count, under_shift
from ...ir import BOOL, I64, U64, templates
from ...ir.fold import is_oversized
from .words import ZERO, Words

_MESSAGE = "a Python int does not fit in 64 bits. Keep its low bits with &, reduce it with %, or use floats"


def make_exact(kernel: ir.Kernel, checked: bool) -> ir.Kernel:
    """Unless it is `checked`, a value that does not fit where it must is arbitrary. Run it first."""
    nodes = list(ir.walk(kernel.body))
    if not any(map(_is_unbounded, nodes)):
        return kernel
    demands = Demands(nodes)
    return _Exact(demands, BigIntervals(nodes, demands), checked).kernel(kernel)


def _is_unbounded(node: ir.Node) -> bool:
    if isinstance(node, ir.Op) and node.op in ir.ops.UNBOUNDED:
        return True
    return any(isinstance(arg, ir.Const) and is_oversized(arg) for arg in node.args)


class _Exact(ir.Rewriter):
    def __init__(self, demands: Demands, bounds: BigIntervals, checked: bool) -> None:
        super().__init__()
        self.demands, self.bounds, self.checked = demands, bounds, checked
        self.words = Words(self.builder, bounds, self.value)
        self.passed: dict[ir.Value, None] = {}
        """The conditions that have been checked on the way here."""
        self.high_vars: defaultdict[ir.Var, ir.Var] = defaultdict(lambda: ir.Var(I64))
        self.flag_vars: defaultdict[ir.Var, ir.Var] = defaultdict(lambda: ir.Var(BOOL))

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Const) and is_oversized(value):
            return ir.const(I64, value.value)
        return self.mapped.get(value, value)

    def block(self, block: ir.Block) -> None:
        count = len(self.passed)
        with self.words.scope():
            super().block(block)
        while len(self.passed) > count:
            self.passed.popitem()

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Read | ir.Assign):
            return self._variable(node) if node.var.type is I64 else self.copy(node)
        if isinstance(node, ir.Op) and node.op in ir.ops.UNBOUNDED:
            return self._unbounded(node)
        unsure = [arg for arg in node.args if arg.type is I64 and not self.bounds[arg].fits]
        if not unsure or (isinstance(node, ir.Op) and (node.op == "select" or not self.demands[node].bits)):
            return self.copy(node)
        if isinstance(node, ir.Op) and node.op in ir.ops.COMPARISONS:
            if (truth := self.bounds.decide(node)) is not None:
                return ir.const(BOOL, truth)
        if isinstance(node, ir.Op) and any(self.bounds[v].large or isinstance(v, ir.Const) for v in unsure):
            if result := self._on_large(node):
                return result
        if isinstance(node, ir.Index):
            self._check(self.words.fits(node.args[0], trusting=True), ir.IndexOverflowError)
        if isinstance(node, ir.Trace) or hasattr(node, "site"):
            return self._report(node)
        self._require(*unsure)
        return self.copy(node)

    def _check(self, condition: ir.Value, error: type[Exception] = OverflowError) -> None:
        if self.checked and condition is not ir.TRUE and condition not in self.passed:
            self.passed[condition] = None
            site = ir.Site(error, self.builder.position, _MESSAGE)
            self.builder.emit(ir.Check(condition, site, ()))

    def _require(self, *values: ir.Value) -> None:
        for value in values if self.checked else ():
            self._check(self.words.fits(value, trusting=True))

    def _require_pairs(self, *values: ir.Value) -> None:
        """As `BigInterval.paired` supposes."""
        for value in values:
            if not self.bounds[value].is_pair:
                self._require(value)
                self.words.highs.setdefault(value, self.words.sign(self.value(value)))

    def _sign_of_word(self, value: ir.Value) -> ir.Value:
        """Whether a value is negative. It has to fit, or if it is large, to fit as unsigned."""
        bound, builder, words = self.bounds[value], self.builder, self.words
        if not bound.large:
            self._require(value)
            return builder.op("lt", self.value(value), 0) if bound.low < 0 else ir.FALSE
        if bound.low < I64.min or bound.high > U64.max:
            self._check(builder.op("or", words.fits(value, True), builder.op("eq", words.high(value), 0)))
        return words.is_negative(value)

    def _variable(self, node: ir.Read | ir.Assign) -> ir.Node | None:
        var, builder, words = node.var, self.builder, self.words
        bound, demand = self.bounds.assigned(var), self.demands[var]
        has_high = not (bound.fits or bound.is_unsigned) and (
            demand.bits > WORD or (demand.need and bound.is_pair)
        )
        has_flag = demand.need and not bound.is_pair
        if isinstance(node, ir.Read):
            if has_high:
                words.highs[node] = builder.read(self.high_vars[var])
            if has_flag:
                words.flags[node] = builder.read(self.flag_vars[var])
            return self.copy(node)
        (value,) = node.args
        if must_fit := self.bounds.must_fit(var, value):
            self._require(value)
        if has_high and (must_fit or self.bounds[value].fits):
            # Its sign, as a test that `bounds_checks` finds worth a guard: seeds are seldom negative.
            is_natural = builder.op("add_fits", self.value(value), I64.min)
            builder.assign(self.high_vars[var], builder.select(is_natural, ZERO, ir.const(I64, -1)))
        elif has_high:
            builder.assign(self.high_vars[var], words.high(value))
        if has_flag:
            builder.assign(self.flag_vars[var], ir.TRUE if must_fit else words.fits(value))
        return self.copy(node)

    def _report(self, node: Any) -> ir.Node | None:
        """The host gets both words of a large value."""
        is_trace = isinstance(node, ir.Trace)
        first = 0 if is_trace else len(node.args) - len(node.site.types)
        shown, bounds = node.args[first:], self.bounds
        unsure = {k: bounds[v] for k, v in enumerate(shown) if v.type is I64 and not bounds[v].fits}
        # A trace demands no high words.
        large = [k for k, bound in unsure.items() if bound.is_unsigned or (bound.large and not is_trace)]
        if not is_trace:
            del large[ir.MAX_SITE_VALUES - len(shown) :]
            self._require(*(v for k, v in enumerate(node.args, -first) if v.type is I64 and k not in large))
        highs = [self.words.high(shown[k]) for k in large]
        highs = [self.builder.cast(h, I64 if bounds[shown[k]].low < 0 else U64) for k, h in zip(large, highs)]
        result: Any = self.copy(node, (*self.values(node.args), *highs))
        slots: list[ir.Template] = [("slot", k) for k in range(len(shown))]
        for high, k in enumerate(large, len(shown)):
            slots[k] = "wide", ("slot", high), slots[k]
        if large and is_trace:
            result.variables = templates.fill(node.variables, slots)
        elif large:
            message = templates.fill(node.site.message, slots)
            types = (*node.site.types, *(high.type for high in highs))
            result.site = dataclasses.replace(node.site, message=message, types=types)
        return result

    # Plain operations with a large operand

    def _on_large(self, node: ir.Op) -> ir.Value | None:
        builder, words = self.builder, self.words
        a, b = node.args[0], node.args[-1]
        if node.op == "cast" and node.type.is_float:
            if isinstance(a, ir.Const) and a.value.bit_length() < 1024:
                return ir.const(node.type, float(a.value))
            negative = self._sign_of_word(a)
            return builder.select(
                negative, builder.cast(self.value(a), node.type), builder.cast(words.unsigned(a), node.type)
            )
        if node.op in ir.ops.COMPARISONS:
            return self._compare(node.op, a, b)
        if node.op in ("min", "max") and (self.bounds[a].large or self.bounds[b].large):
            self._require_pairs(a, b)
            first = self._compare("lt", a, b) if node.op == "min" else self._compare("lt", b, a)
            words.highs[node] = builder.select(first, words.high(a), words.high(b))
            return builder.select(first, self.value(a), self.value(b))
        return None

    def _compare(self, op: str, a: ir.Value, b: ir.Value) -> ir.Value:
        builder, words = self.builder, self.words
        beyond = [value for value in (a, b) if isinstance(value, ir.Const) and not self.bounds[value].is_pair]
        self._require_pairs(*(value for value in (a, b) if value not in beyond))
        if beyond:  # 0 stands for the other.
            return builder.op(op, *(value if value in beyond else ZERO for value in (a, b)))
        sides = []
        for value in (a, b):
            bound = self.bounds[value]
            low, high = self.value(value), words.high(value)
            if (
                bound.is_pair and not bound.is_word and not bound.large
            ):  # A later pass may prove that it fits.
                high = builder.select(words.fits(value), words.sign(low), high)
            negative = builder.op("lt", high, 0) if bound.low < 0 else ir.FALSE
            sides.append((negative, builder.cast(high, U64), builder.cast(low, U64)))
        (a_negative, a_high, a_low), (b_negative, b_high, b_low) = sides
        result = builder.op(op, a_low, b_low)
        if not (self.bounds[a].is_word and self.bounds[b].is_word):
            result = builder.select(builder.op("eq", a_high, b_high), result, builder.op(op, a_high, b_high))
        unlike = a_negative if op in ("lt", "le") else ir.const(BOOL, op == "ne")
        return builder.select(builder.op("xor", a_negative, b_negative), unlike, result)

    # The unbounded operations

    def _unbounded(self, node: ir.Op) -> ir.Value:
        builder, op, demand = self.builder, node.op.removeprefix("int_"), self.demands[node]
        a, b = self.value(node.args[0]), self.value(node.args[-1])
        if not demand.bits:
            return ZERO
        if op in ("unsigned", "wrap", "vouch", "fit"):
            self._require(*node.args[: op == "fit"])
            return a
        if op == "sub" and isinstance(a, ir.Const) and a.value in (0, -1):
            return builder.op("not" if a.value else "neg", b)
        if op == "and" and demand.need >= HighBits.WIDE and self.bounds.is_masking(node):
            self._check(self.words.fits_masked(node))
        if op in ("or", "xor") and demand.need >= HighBits.WIDE:
            self._require_pairs(*node.args)
        if op in ("add", "sub", "mul", "and", "or", "xor"):
            return builder.op(op, a, b)
        if op == "abs":
            return self._absolute(node)
        if op == "shl" or is_shift(node):
            self._require(node.args[1])
            return builder.shift(op, a, b) if op == "shl" else self._shift_right(node)
        return builder.op(op, a, b) if mask_width(node) is not None else self._divide(node)

    def _absolute(self, node: ir.Op) -> ir.Value:
        builder, words, (value,) = self.builder, self.words, node.args
        low = self.value(value)
        if not self.bounds[value].large:
            self._require(value)
            if not self.bounds[node].fits:
                words.flags[node] = builder.op("sub_fits", 0, low)
            return builder.op("abs", low)
        negative, high = words.is_negative(value), words.high(value)
        negated = builder.op("add", builder.op("not", high), builder.cast(builder.op("eq", low, 0), I64))
        words.highs[node] = builder.select(negative, negated, high)
        return builder.select(negative, builder.op("neg", low), low)

    def _shift_right(self, node: ir.Op) -> ir.Value:
        builder, words, value = self.builder, self.words, node.args[0]
        bound, demand = self.bounds[value], under_shift(node, self.demands[node])
        constant = shift_count(node)
        count = self.value(node.args[1]) if constant is None else ir.const(I64, constant)

        def plain(word: ir.Value) -> ir.Value:
            if node.op == "int_floordiv":
                return builder.op("floordiv", word, builder.cast(self.value(node.args[1]), word.type))
            return builder.shift("shr", word, count)

        def sign_of_product(high: ir.Value, signs: list[ir.Value]) -> tuple[ir.Value, ir.Value]:
            """Whether it is not 0, and whether it is negative."""
            is_nonzero = builder.op("ne", builder.op("or", high, self.value(value)), 0)
            return is_nonzero, builder.op("and", is_nonzero, builder.op("xor", *signs))

        if bound.is_word:
            return builder.cast(plain(self.value(value) if bound.fits else words.unsigned(value)), I64)
        if demand.need is HighBits.NOTHING and demand.bits <= WORD:
            return plain(self.value(value))
        short = self.bounds.short_factors(value) if demand.need is HighBits.FLAG else ()
        if short:
            high, signs = words.high(value), [*map(words.is_negative, short)]
            is_nonzero, negative = sign_of_product(high, signs)
            # Only the square of -2**64 is too large for two words and a sign.
            self._check(builder.op("or", is_nonzero, builder.op("not", builder.op("and", *signs))))
        elif demand.need < HighBits.WIDE or bound.is_pair:
            high, negative = words.high(value), words.is_negative(value)
        elif factors := self.bounds.factors(value):
            signs = [self._sign_of_word(factor) for factor in factors]
            (a, b), fills = self.values(factors), [builder.op("neg", builder.cast(s, I64)) for s in signs]
            high = words.high_of_ring("mul", a, b, *fills)
            _, negative = sign_of_product(high, signs)
        else:
            self._require(value)
            return plain(self.value(value))
        fill = builder.op("neg", builder.cast(negative, U64))  # For a negative x, x >> n is ~(~x >> n).
        top, bottom = (builder.op("xor", builder.cast(word, U64), fill) for word in (high, self.value(value)))
        crossing = builder.op(
            "or",
            builder.shift("shl", top, builder.op("sub", WORD, count)),
            builder.shift("shr", top, builder.op("sub", count, WORD)),
        )
        shifted = (
            builder.op("or", builder.shift("shr", bottom, count), crossing),
            builder.shift("shr", top, count),
        )
        low, words.highs[node] = (builder.cast(builder.op("xor", word, fill), I64) for word in shifted)
        result = self.bounds[node]
        if not demand.need or (result.is_pair and (bound.large or result.large)):
            return low
        fits = words.fits(value)
        if not result.fits:
            beyond = builder.op("or", shifted[1], builder.op("shr", shifted[0], WORD - 1))
            is_known = bound.is_pair or short or demand.need >= HighBits.WIDE
            words.flags[node] = builder.op("or", fits, builder.op("eq", beyond, 0)) if is_known else fits
        return builder.select(fits, plain(self.value(value)), low)  # A later pass may prove that it fits.

    def _divide(self, node: ir.Op) -> ir.Value:
        builder, words, bounds = self.builder, self.words, self.bounds
        op, (left, right) = node.op.removeprefix("int_"), node.args
        a, b = self.values(node.args)
        is_large = bounds[left].large or bounds[right].large
        reduces = op == "mod" and not bounds[left].is_word
        if not reduces and not is_large:
            self._require(left, right)
            if not bounds[node].fits:
                flag = words.flags[node] = builder.op(
                    "or", builder.op("ne", b, -1), builder.op("ne", a, I64.min)
                )
                words.highs[node] = builder.select(flag, words.sign(builder.op(op, a, b)), ZERO)
            return builder.op(op, a, b)
        b_negative = self._sign_of_word(right)
        size = builder.select(b_negative, builder.op("neg", b), b)
        if reduces:
            reduced = words.congruent(left, size, self._require)
            # A later pass may prove that it fits.
            a = reduced if bounds[left].large else builder.select(words.fits(left), a, reduced)
            if not bounds[right].large:
                return builder.op(op, a, b)
        a_negative = builder.op("lt", a, 0) if reduces else self._sign_of_word(left)
        # On magnitudes, rounding away from 0 where the signs differ.
        x, y = builder.cast(builder.select(a_negative, builder.op("neg", a), a), U64), builder.cast(size, U64)
        rest, unlike = builder.op("mod", x, y), builder.op("xor", a_negative, b_negative)
        rounds = builder.op("and", builder.op("ne", rest, 0), unlike)
        if op == "mod":
            negative, result = b_negative, builder.select(rounds, builder.op("sub", y, rest), rest)
        else:
            negative, result = unlike, builder.op("add", builder.op(op, x, y), builder.cast(rounds, U64))
        negative = builder.op("and", builder.op("ne", result, 0), negative)
        words.highs[node] = builder.op("neg", builder.cast(negative, I64))
        return builder.cast(builder.select(negative, builder.op("neg", result), result), I64)
