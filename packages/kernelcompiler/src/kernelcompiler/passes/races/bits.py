"""Masks and shifts as the arithmetic that they stand for, since butterflies compute their indices so."""

from collections import Counter

from ... import ir
from ...analysis.ranges import NOTHING, Polynomial, Proof, both, holds, source_of
from ...analysis.ranges.values import Form, Values
from ...signature import exact

_MAX_COUNT = 40


def as_arithmetic(values: Values, node: ir.Op) -> Form | None:
    """For a mask, or a count of bits, that the launch decides."""
    if node.op == "and":
        forms = (_masked(values, node.type, *pair) for pair in (node.args, node.args[::-1]))
        return next(filter(None, forms), None)
    if node.op in ("shl", "shr") and not isinstance(node.args[1], ir.Const):
        power = _power(values, values.form(node.args[1]))
        return power and _apply(values, "mul" if node.op == "shl" else "floordiv", node.args[0], power)
    if node.op == "or":
        forms = (_joined(values, *map(values.exact, pair)) for pair in (node.args, node.args[::-1]))
        return next(filter(None, forms), None)
    return None


def _apply(values: Values, op: str, value: ir.Value, operand: Form) -> Form:
    stand_in = ir.Value(value.type)
    values.forms[stand_in] = operand
    Values.define(values, node := ir.Op(op, value.type, (value, stand_in)))
    return values.forms[node]._replace(needs=values.forms[node].needs | operand.needs)


def _masked(values: Values, type: ir.Type, value: ir.Value, mask: ir.Value) -> Form | None:
    if not values.form(mask).polynomial.is_uniform:
        return None
    ones, needs, _ = values.exact(mask)
    proof = both(_is_power(values, ones + 1), values.prove(-ones + type.max - 1))
    if proof is None or not holds(proof):
        return None
    form = values.form(value)
    if (
        form.polynomial.is_uniform
        and ones.is_constant
        and holds(fits := values.fits(value, 0, ones.constant))
    ):
        return Form(form.polynomial, needs | proof | (fits or NOTHING))  # As the count of a shift does.
    return _apply(values, "mod", value, Form(ones + 1, needs | proof))


def _joined(values: Values, high: Form, other: Form) -> Form | None:
    """`high | other` is their sum, if `high` is a multiple of a power of two that `other` is below.

    If `high` is that power itself, `other` may also hold multiples of twice as much.
    """
    if len(high.polynomial.terms) != 1:
        return None
    ((key, factor),) = high.polynomial.terms.items()
    power, lowest = tuple(atom for atom in key if atom.source), factor & -factor
    unit, low = Polynomial({power: lowest}), other.polynomial
    if unit == high.polynomial:
        above = {
            k: n for k, n in low.terms.items() if not n % (2 * lowest) and not Counter(power) - Counter(k)
        }
        low -= Polynomial(above)
    proof = both(both(_is_power(values, unit), values.prove(low)), values.prove(unit - 1 - low))
    if proof is None or not holds(proof):
        return None
    return Form(high.polynomial + other.polynomial, high.needs | other.needs | proof)


def _is_power(values: Values, value: Polynomial) -> Proof:
    if value.is_constant:
        return NOTHING if value.constant > 0 and value.constant.bit_count() == 1 else None
    if not value.is_uniform:
        return None
    stray = values.assumptions.derived(0, ir.I64.max, exact("and", source_of(value), source_of(value - 1)))
    return both(values.prove(value - 1), values.prove(-Polynomial.of(stray)))


def _power(values: Values, count: Form) -> Form | None:
    varying, extra = count.polynomial.varying, count.polynomial.constant
    proof = values.between(varying, 0, _MAX_COUNT) if varying.is_uniform and varying.terms else None
    if proof is None or not holds(proof) or not 0 <= extra < 8:
        return None
    # Clamped, because the host also computes it for launches that fail the guard on the count.
    source = exact("shl", 1, exact("min", exact("max", source_of(varying), 0), _MAX_COUNT))
    atom = values.assumptions.atom(ir.Param(ir.I64, source))
    return Form(Polynomial.of(atom) * (1 << extra), count.needs | proof)
