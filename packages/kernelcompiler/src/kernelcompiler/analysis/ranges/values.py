"""What integer and boolean values are, as polynomials and facts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ... import ir
from ...signature import exact
from ..intervals import TRANSFER, Interval, clamp, hull, of_node, of_type, operands_of
from ..polynomials import RING, Atom, Polynomial, constant_count
from .assumptions import NOTHING, Assumptions, Needs, Proof, both, cheaper, holds, source_of
from .prover import Case, Fact, Prover

_MAX_TERMS = 12
_MAX_DEGREE = 4
_MAX_LOGIC_DEPTH = 12
_TANGENT = 1 << 15


class Form(NamedTuple):
    """Given `needs`, a value is congruent to `polynomial` modulo its type's size; or, if `exact`, equal.

    So wrapping costs nothing until a value is compared, widened or divided.
    """

    polynomial: Polynomial
    needs: Needs = NOTHING
    exact: bool = True

    def interval(self, type: ir.Type) -> Interval:
        """One that holds with no needs."""
        is_sure = self.exact and not self.needs
        return clamp(self.polynomial.interval(), type.min, type.max) if is_sure else of_type(type)


class Merged(NamedTuple):
    """A bool that depends on the path taken: for each, the value if known, and the path's facts."""

    paths: "tuple[tuple[Flag | None, Sequence[Fact]], ...]"


Flag: TypeAlias = ir.Value | Merged


def unknown(type: ir.Type) -> Form:
    return Form(Polynomial.of(Atom(type.min, type.max)))


def bounded(node: ir.Value, operands: Sequence[Form]) -> Atom:
    """A new atom for a node, of which only the interval is known."""
    return Atom(*of_node(node, [form.interval(arg.type) for form, arg in zip(operands, node.args)]))


def one_of(cases: Sequence[Case], type: ir.Type) -> Form:
    """A new atom that equals the value of one of `cases`."""
    atom = Atom(*hull(*(Form(case.value, case.needs).interval(type) for case in cases)))
    atom.cases = tuple(cases)
    return Form(Polynomial.of(atom))


class Values(Prover):
    def __init__(self, assumptions: Assumptions) -> None:
        super().__init__(assumptions)
        self.forms: dict[ir.Value, Form] = {}
        self.flags: dict[ir.Value, Flag | None] = {}
        """What each read of a bool variable gave."""
        self.overflow_tests: dict[ir.Value, Proof] = {}
        """That these hold: the members of `ops.OVERFLOW_TESTS`, and bools that are made of them."""
        self.ids: dict[tuple[ir.IdKind, int], Polynomial] = {}
        self._quotients: dict[tuple[Polynomial, Polynomial, ir.Type], Atom] = {}

    def form(self, value: ir.Value) -> Form:
        if value not in self.forms:
            if isinstance(value, ir.Const):
                self.forms[value] = Form(Polynomial.of(value.value))
            elif isinstance(value, ir.Param):
                self.forms[value] = Form(Polynomial.of(self.assumptions.atom(value)))
            elif isinstance(value, ir.Id) and (value.kind, value.axis) in self.ids:
                self.forms[value] = Form(self.ids[value.kind, value.axis])
            else:
                self.forms[value] = unknown(value.type)
        return self.forms[value]

    def exact(self, value: ir.Value) -> Form:
        """A form that equals the value, here. One that may have wrapped is given up for a new atom."""
        form = self.form(value)
        if form.exact:
            return form
        proof = self.between(form.polynomial, value.type.min, value.type.max)
        if proof is not None and holds(proof):
            return Form(form.polynomial, form.needs | proof)
        self.forms[value] = unknown(value.type)
        return self.forms[value]

    def fits(self, value: ir.Value, low: int, high: int) -> Proof:
        """A proof that the value is in this range, which must be within its type's."""
        form = self.form(value)
        return both(self.between(form.polynomial, low, high), form.needs)

    def at_least(self, value: ir.Value, low: int) -> Form | None:
        """The exact form, with what it needs for that, of a value that is `low` or more."""
        form = self.exact(value)
        proof = self.prove(form.polynomial - low)
        return Form(form.polynomial, form.needs | proof) if proof is not None and holds(proof) else None

    # Conditions

    def _flag(self, flag: Flag | None) -> Flag | None:
        return self.flags.get(flag) if isinstance(flag, ir.Read) else flag

    def _difference(self, comparison: ir.Op) -> Form | None:
        """The right operand less the left."""
        if comparison.op not in ir.ops.COMPARISONS or not comparison.args[0].type.is_int:
            return None
        a, b = map(self.exact, comparison.args)
        return Form(b.polynomial - a.polynomial, a.needs | b.needs)

    def consequences(self, flag: Flag | None, truth: bool, depth: int = 0) -> list[Fact]:
        """What follows if a bool is `truth`."""
        flag = self._flag(flag) if depth < _MAX_LOGIC_DEPTH else None
        if isinstance(flag, Merged):
            paths = [path for path in flag.paths if not _is_constant(path[0], not truth)]
            return (
                [*paths[0][1], *self.consequences(paths[0][0], truth, depth + 1)] if len(paths) == 1 else []
            )
        if not isinstance(flag, ir.Op):
            return []
        if flag.op == "not":
            return self.consequences(flag.args[0], not truth, depth + 1)
        if flag.op == ("and" if truth else "or"):
            return [fact for arg in flag.args for fact in self.consequences(arg, truth, depth + 1)]
        if (difference := self._difference(flag)) is None:
            return []
        gap, needs, _ = difference
        if flag.op in ("lt", "le"):
            claim = _ordering(flag.op, gap, truth)
            return [Fact(each, needs) for each in (claim, *_without_a_square(claim))]
        if truth == (flag.op == "eq"):
            return [Fact(gap, needs), Fact(-gap, needs)]
        proofs = ((side, self.prove(side)) for side in (gap, -gap))
        return [Fact(side - 1, needs | proof) for side, proof in proofs if proof is not None and holds(proof)]

    def decide(self, flag: Flag | None, truth: bool, depth: int = 0) -> Proof:
        """A proof that a bool is `truth`."""
        flag = self._flag(flag) if depth < _MAX_LOGIC_DEPTH // 2 else None
        if not isinstance(flag, ir.Op):
            return NOTHING if _is_constant(flag, truth) else None
        if truth and holds(proof := self.overflow_tests.get(flag)):
            return proof
        if flag.op == "not":
            return self.decide(flag.args[0], not truth, depth + 1)
        if flag.op in ("and", "or"):
            a, b = (self.decide(arg, truth, depth + 1) for arg in flag.args)
            return both(a, b) if truth == (flag.op == "and") else cheaper(a, b)
        if (difference := self._difference(flag)) is None:
            return None
        gap, needs, _ = difference
        if flag.op in ("lt", "le"):
            proof = self.prove(_ordering(flag.op, gap, truth))
        elif truth == (flag.op == "eq"):
            proof = self.between(gap, 0, 0)
        else:
            proof = cheaper(self.prove(gap - 1), self.prove(-gap - 1))
        return both(proof, needs)

    # Operations

    def define(self, node: ir.Op) -> None:
        rule = _RULES.get(node.op)
        form = rule and rule(self, node)
        self.forms[node] = form or Form(Polynomial.of(bounded(node, [*map(self.form, operands_of(node))])))

    def define_test(self, node: ir.Op) -> None:
        tests = self.overflow_tests
        if node.op in ir.ops.OVERFLOW_TESTS:
            (a, a_needs, _), (b, b_needs, _) = map(self.exact, node.args)
            result = RING[node.op.removesuffix("_fits")](a, b)
            tests[node] = both(self.between(result, ir.I64.min, ir.I64.max), a_needs | b_needs)
        elif node.op in ("and", "or") and not tests.keys().isdisjoint(node.args):
            tests[node] = (both if node.op == "and" else cheaper)(*map(tests.get, node.args))

    def quotient(self, a: Polynomial, b: Polynomial, needs: Needs, type: ir.Type) -> Form:
        """a // b, where `needs` make b positive."""
        if (a, b, type) not in self._quotients:
            self._quotients[a, b, type] = self._new_quotient(a, b, type)
        atom = self._quotients[a, b, type]
        rest = a - b * Polynomial.of(atom)
        self.learn(Fact(claim, needs, atom, b) for claim in (rest, b - 1 - rest))
        return Form(Polynomial.of(atom), needs)

    def _new_quotient(self, a: Polynomial, b: Polynomial, type: ir.Type) -> Atom:
        interval = TRANSFER["floordiv"](a.interval(), clamp(b.interval(), 1, ir.U64.max))
        low, high = clamp(interval, type.min, type.max)
        if not (a.is_uniform and b.is_uniform):
            return Atom(low, high)
        divisor = b.constant if b.is_constant else exact("max", source_of(b), 1)
        return self.assumptions.derived(low, high, exact("floordiv", source_of(a), divisor or 1))

    def up_to(self, limits: Sequence[Form], type: ir.Type) -> Form | None:
        """A new atom that is neither negative nor above any limit, given the needs of that limit."""
        if not limits:
            return None
        sure = [limit.polynomial.interval()[1] for limit in limits if not limit.needs]
        atom = Atom(0, min(type.max, *sure)) if sure else Atom(type.min, type.max)
        value = Polynomial.of(atom)
        for limit, needs, _ in limits:
            self.learn([] if sure else [Fact(value, needs, atom)])
            self.learn([] if limit.is_constant and not needs else [Fact(limit - value, needs, atom)])
        return Form(value)


def _is_constant(flag: Flag | None, truth: bool) -> bool:
    return isinstance(flag, ir.Const) and bool(flag.value) == truth


def _ordering(op: str, gap: Polynomial, truth: bool) -> Polynomial:
    claim = gap - 1 if op == "lt" else gap
    return claim if truth else -claim - 1


def _without_a_square(claim: Polynomial) -> list[Polynomial]:
    """What follows from `n - d * d >= 0`, since a parabola lies above its tangents."""
    for monomial, factor in claim.terms.items():
        if len(monomial) == 2 and monomial[0] is monomial[1] and factor < 0:
            root = Polynomial.of(monomial[0])
            return [claim - (root - _TANGENT) * (root - _TANGENT) * factor]
    return []


def _wrapping(polynomial: Polynomial, needs: Needs, type: ir.Type) -> Form | None:
    if not polynomial.is_small(_MAX_TERMS, _MAX_DEGREE):
        return None
    polynomial = polynomial.wrapped(type)
    low, high = polynomial.interval()
    return Form(polynomial, needs, type.min <= low and high <= type.max)


def _ring(values: Values, node: ir.Op) -> Form | None:
    forms = [*map(values.form, node.args)]
    result = RING[node.op](*[form.polynomial for form in forms])
    return _wrapping(result, forms[0].needs | forms[-1].needs, node.type)


def _cast(values: Values, node: ir.Op) -> Form | None:
    (operand,) = node.args
    if not operand.type.is_int:
        return None
    form = values.exact(operand) if node.type.bits > operand.type.bits else values.form(operand)
    if form.exact and node.type.min <= operand.type.min and operand.type.max <= node.type.max:
        return form
    return _wrapping(form.polynomial, form.needs, node.type)


def _defined_count(values: Values, node: ir.Op) -> Needs | None:
    proof = values.fits(node.args[1], 0, node.type.bits - 1)
    return proof if holds(proof) else None


def _shl(values: Values, node: ir.Op) -> Form | None:
    if constant_count(node) is not None:
        return _ring(values, node)
    form, counts = map(values.form, node.args)
    least, most = counts.polynomial.interval()
    if least < 0 or most >= node.type.bits:
        return None
    power = Polynomial.of(Atom(1 << least, 1 << max(most, least)))
    return _wrapping(form.polynomial * power, form.needs | counts.needs, node.type)


def _shr(values: Values, node: ir.Op) -> Form | None:
    if (count := constant_count(node)) is not None:
        form = values.exact(node.args[0])
        return values.quotient(form.polynomial, Polynomial.of(1 << count), form.needs, node.type)
    limit, needs = values.at_least(node.args[0], 0), _defined_count(values, node)
    if limit is None or needs is None:
        return None
    return values.up_to([Form(limit.polynomial, limit.needs | needs)], node.type)


def _divide(values: Values, node: ir.Op) -> Form | None:
    b = values.at_least(node.args[1], 1)
    if b is None or (node.op in ("quot", "rem") and node.type.is_signed):
        return None
    a = values.exact(node.args[0])
    quotient = values.quotient(a.polynomial, b.polynomial, a.needs | b.needs, node.type)
    if node.op in ("floordiv", "quot"):
        return quotient
    rest = values.up_to([Form(b.polynomial - 1, b.needs)], node.type)
    assert rest is not None
    gap = rest.polynomial - (a.polynomial - b.polynomial * quotient.polynomial)
    values.learn(Fact(claim, quotient.needs, rest.polynomial.atoms[0]) for claim in (gap, -gap))
    return rest


def _and(values: Values, node: ir.Op) -> Form | None:
    mask = node.args[1]
    if isinstance(mask, ir.Const) and mask.value < 0:
        if (-mask.value).bit_count() != 1:
            return None
        form, unit = values.exact(node.args[0]), Polynomial.of(-mask.value)
        rounded = values.quotient(form.polynomial, unit, form.needs, node.type).polynomial * unit
        return Form(rounded, form.needs)
    operands = (mask,) if isinstance(mask, ir.Const) else node.args
    return values.up_to([limit for arg in operands if (limit := values.at_least(arg, 0))], node.type)


def _or(values: Values, node: ir.Op) -> Form | None:
    if not (a := values.at_least(node.args[0], 0)) or not (b := values.at_least(node.args[1], 0)):
        return None
    # Neither sets a bit above the operands' highest, and the operand with the lower ceiling may cover both.
    small, large = sorted((a.polynomial, b.polynomial), key=lambda operand: operand.interval()[1])
    low_ones, ones = (Polynomial.of((1 << max(x.interval()[1], 0).bit_length()) - 1) for x in (small, large))
    needs = a.needs | b.needs
    limits = [Form(ones, needs), Form(small + large, needs)]
    if low_ones != ones and (proof := values.prove(low_ones - large)) is not None and holds(proof):
        limits.append(Form(low_ones, needs | proof))
    return values.up_to(limits, node.type)


def _extreme(values: Values, node: ir.Op) -> Form | None:
    first, last = values.exact(node.args[0]), values.exact(node.args[-1])
    a, b = first.polynomial, -first.polynomial if node.op == "abs" else last.polynomial
    choice, sign = ("min", -1) if node.op == "min" else ("max", 1)
    low, high = TRANSFER[choice](a.interval(), b.interval())
    low, high = (max(low, 0), high) if node.op == "abs" else clamp((low, high), *of_type(node.type))
    if a.is_uniform and b.is_uniform:
        atom = values.assumptions.derived(low, high, exact(choice, source_of(a), source_of(b)))
    else:
        atom = Atom(low, high)
    atom.cases = tuple(Case(x, NOTHING, [Fact((x - y) * sign)]) for x, y in ((a, b), (b, a)))
    value = Polynomial.of(atom)
    values.learn(Fact((value - x) * sign, NOTHING, atom) for x in (a, b) if not x.is_constant)
    return Form(value, first.needs | last.needs, high <= node.type.max)


def _select(values: Values, node: ir.Op) -> Form | None:
    if (proof := values.overflow_tests.get(node.args[0])) is not None and holds(proof):
        form = values.form(node.args[1])
        return form._replace(needs=form.needs | proof)
    cases = []
    for arm, truth in zip(node.args[1:], (True, False)):
        facts, count = values.consequences(node.args[0], truth), len(values.facts)
        values.learn(facts)
        form = values.exact(arm)
        values.forget(count)
        cases.append(Case(form.polynomial, form.needs, facts))
    return one_of(cases, node.type)


def _within(values: Values, node: ir.Op) -> Form | None:
    # An atom of its own: the node may have been moved out of the branch where its promise is true.
    inner, low, high = map(values.exact, node.args)
    atom = bounded(node, (inner, low, high))
    value = Polynomial.of(atom)
    for limit, sign in ((inner, 1), (inner, -1), (low, 1), (high, -1)):  # Proofs try the newest first.
        if not limit.polynomial.is_constant or limit is inner:
            values.learn([Fact((value - limit.polynomial) * sign, limit.needs, atom)])
    return Form(value)


_RULES: dict[str, Callable[[Values, ir.Op], Form | None]] = {
    **dict.fromkeys(("add", "sub", "mul", "neg", "not"), _ring),
    **dict.fromkeys(("floordiv", "mod", "quot", "rem"), _divide),
    **dict.fromkeys(("min", "max", "abs"), _extreme),
    **dict.fromkeys(("or", "xor"), _or),
    "and": _and,
    "cast": _cast,
    "select": _select,
    "shl": _shl,
    "shr": _shr,
    "within": _within,
}
