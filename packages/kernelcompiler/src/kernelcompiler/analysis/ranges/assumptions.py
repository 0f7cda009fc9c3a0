"""What proofs need from the launch, and the guards that make the host check it."""

import functools
import math
import operator
from collections.abc import Iterable
from typing import TypeAlias

from ... import ir
from ...signature import Facts, Source, exact
from ..intervals import TRANSFER, UNBOUNDED, Interval, clamp, of_type
from ..polynomials import Atom, Polynomial

# Most needs only rule out overflow. One range per number covers them all, for any ordinary launch.
_MODEST = 1 << 29
_MAX_FACTOR = 1 << 32
_MAX_REFUSALS = 4
_MAX_COMPARED = 32


class Need:
    """That a uniform polynomial is not negative; or, with none, whatever a loop's invariant `rests_on`."""

    __slots__ = ("holds", "polynomial", "price", "rests_on")

    def __init__(self, polynomial: Polynomial | None = None, holds: bool = True) -> None:
        self.polynomial, self.holds = polynomial, holds
        self.price = int(polynomial is not None) if holds else 1000
        self.rests_on: Needs = NOTHING


Needs: TypeAlias = frozenset[Need]
Proof: TypeAlias = Needs | None
"""What a claim needs, which this launch may or may not meet. None if there is no proof at all."""

NOTHING: Needs = frozenset()
_is_met, _price = operator.attrgetter("holds"), operator.attrgetter("price")


def both(a: Proof, b: Proof) -> Proof:
    return None if a is None or b is None else a | b


def holds(proof: Proof) -> bool:
    """Whether the claim is proved for this launch."""
    return proof is not None and all(map(_is_met, proof))


def cost(needs: Needs) -> int:
    return sum(map(_price, needs))


def cheaper(a: Proof, b: Proof) -> Proof:
    return a if b is None or (a is not None and cost(a) <= cost(b)) else b


def source_of(polynomial: Polynomial) -> Source | int:
    """How the host computes a uniform polynomial."""
    sums: tuple[list[Source | int], list[Source | int]] = ([], [])
    for monomial in sorted(polynomial.terms, key=lambda monomial: [atom.rank for atom in monomial]):
        factor = polynomial.terms[monomial]
        parts: list[Source | int] = [atom.source for atom in monomial if atom.source]
        sums[factor < 0].append(
            _combine("mul", parts if parts and abs(factor) == 1 else [*parts, abs(factor)])
        )
    added = _combine("add", sums[0] or [0])
    return exact("sub", added, _combine("add", sums[1])) if sums[1] else added


def _combine(op: str, operands: list[Source | int]) -> Source | int:
    return functools.reduce(lambda a, b: exact(op, a, b), operands)


class Assumptions:
    """Offers needs to proofs, collects those of the proofs that get used, and makes guards of them."""

    def __init__(self, facts: Facts, allowed: bool) -> None:
        self.facts, self.allowed = facts, allowed
        self._atoms: dict[Source, Atom] = {}
        self._needs: dict[Polynomial, Need] = {}
        self._supposed: dict[Polynomial, Proof] = {}
        self._least: dict[Polynomial, int] = {}
        """For polynomials with no constant term, the least value that the guards will let through."""
        self._intervals: dict[Atom, Interval] = {}
        self._refusals = 0

    def atom(self, param: ir.Param) -> Atom:
        source = self.facts.as_int(param.source)
        if source not in self._atoms:
            interval = clamp(_of_source(source), *of_type(param.type))
            self._atoms[source] = Atom(*clamp(interval, *self.facts.bounds(source) or UNBOUNDED), source)
        return self._atoms[source]

    def is_param(self, atom: Atom) -> bool:
        return atom.source is not None and self._atoms.get(atom.source) is atom

    def derived(self, low: int, high: int, source: Source) -> Atom:
        """An atom that the host computes. Its interval need only be right where the kernel does too."""
        atom = Atom(low, high, source)
        self._intervals[atom] = UNBOUNDED
        return atom

    def _value(self, polynomial: Polynomial) -> int:
        return sum(
            factor * math.prod(self.facts.peek(atom.source) for atom in monomial if atom.source)
            for monomial, factor in polynomial.terms.items()
        )

    def suppose(self, claim: Polynomial) -> Proof:
        """What it takes for a uniform polynomial not to be negative."""
        if self.allowed and claim not in self._supposed:
            self._supposed[claim] = self._suppose(claim)
        return self._supposed.get(claim)

    def _suppose(self, claim: Polynomial) -> Proof:
        if claim.constant > 2 * _MODEST and (len(claim.terms) > 2 or len(claim.atoms) > 1):
            if (needs := self._modest(claim)) is not None:
                return needs
        # Hosts compute in int64. A huge factor comes from some type's range, and no sane launch needs it.
        terms = [Polynomial({monomial: factor}) for monomial, factor in claim.terms.items() if monomial]
        if sum(abs(self._value(term)) for term in terms) >= ir.I64.max:
            return None
        if any(monomial and abs(factor) > _MAX_FACTOR for monomial, factor in claim.terms.items()):
            return None
        return frozenset((self._need(claim),))

    def _modest(self, claim: Polynomial) -> Proof:
        box = {
            atom: (max(atom.interval[0], -_MODEST), min(atom.interval[1], _MODEST)) for atom in claim.atoms
        }
        if any(low > high for low, high in box.values()) or claim.interval(box)[0] < 0:
            return None
        sides = (Polynomial.of(atom) * sign + _MODEST for atom in box for sign in (1, -1))
        needs = frozenset(self._need(side) for side in sides if side.interval()[0] < 0)
        return needs if holds(needs) else None

    def _need(self, claim: Polynomial) -> Need:
        if claim not in self._needs:
            self._needs[claim] = Need(claim, self._value(claim) >= 0)
        return self._needs[claim]

    def accept(self, proof: Proof) -> bool:
        """Rely on a proof, if it holds for this launch. If not, later processes look for a better version."""
        return self.insist(proof, guard=False)

    def insist(self, proof: Proof, guard: bool = True) -> bool:
        """Like `accept`. If this launch falls short, keep this version from launches that would not.

        That takes a guard. Without, or after a few, only later processes look for a better version.
        """
        if proof is not None and holds(proof):
            for claim in _claims(proof):
                self._require(claim)
            return True
        unmet = [need.polynomial for need in proof or () if not need.holds and need.polynomial]
        opposite = -min(unmet, key=self._value) - 1 if unmet else None
        # A need for an immense array is no near miss.
        if opposite and opposite.constant <= _MODEST and not self._is_implied(opposite):
            if guard and self._refusals < _MAX_REFUSALS:
                self._refusals += 1
                self._require(opposite)
            else:
                self.facts.prefers(*_as_range(opposite))
        return False

    def implies(self, proof: Proof) -> bool:
        """Whether a proof needs no more than has been accepted."""
        return proof is not None and holds(proof) and all(map(self._is_implied, _claims(proof)))

    def interval(self, atom: Atom) -> Interval:
        """The range of a param's atom, given what has been accepted."""
        return self._intervals.get(atom, atom.interval)

    def _require(self, claim: Polynomial) -> None:
        varying, least = claim.varying, -claim.constant
        self._least[varying] = max(least, self._least.get(varying, least))
        if atom := _lone_atom(varying):
            low, high = self.interval(atom)
            rising = varying.terms[atom,] > 0
            self._intervals[atom] = (max(low, least), high) if rising else (low, min(high, -least))

    def _is_implied(self, claim: Polynomial) -> bool:
        least = self._least.get(claim.varying)
        return (least is not None and least >= -claim.constant) or claim.interval(self._intervals)[0] >= 0

    def _essential(self) -> list[Polynomial]:
        """The accepted claims, less those that follow from single atoms' ranges and one other claim."""
        lone, kept = [], list[Polynomial]()
        for varying, least in self._least.items():
            claim = varying - least
            if _lone_atom(varying):
                lone.append(claim)
            elif not any(self._follows(claim, other) for other in [Polynomial({}), *kept[-_MAX_COMPARED:]]):
                recent = kept[-_MAX_COMPARED:]
                kept[-_MAX_COMPARED:] = [
                    *(other for other in recent if not self._follows(other, claim)),
                    claim,
                ]
        return lone + kept

    def _follows(self, claim: Polynomial, other: Polynomial) -> bool:
        return (claim - other).interval(self._intervals)[0] >= 0

    def add_guards(self) -> None:
        for claim in self._essential():
            self.facts.require(*_as_range(claim))


def _as_range(claim: Polynomial) -> tuple[Source, int, int]:
    varying = claim.varying
    # One sign for a polynomial and its negation, so that both bounds share a guard.
    rising = varying.terms[max(varying.terms, key=lambda key: [atom.rank for atom in key])] > 0
    source = source_of(varying if rising else -varying)
    assert isinstance(source, Source)
    low, high = (-claim.constant, ir.I64.max) if rising else (ir.I64.min, claim.constant)
    return source, *clamp((low, high), *of_type(ir.I64))


def _of_source(source: Source) -> Interval:
    """For any launch."""
    if source.kind == "fixed":
        return (int(source.key.object),) * 2
    if source.kind == "exact" and source.key in ("min", "max"):
        return TRANSFER[source.key](*map(_of_source, source.parents))
    return (0, UNBOUNDED[1]) if source.kind == "extent" else UNBOUNDED


def _lone_atom(varying: Polynomial) -> Atom | None:
    (monomial, factor), *others = varying.terms.items()
    return monomial[0] if not others and len(monomial) == 1 and abs(factor) == 1 else None


def _claims(needs: Needs) -> Iterable[Polynomial]:
    seen, pending = set(needs), list(needs)
    while pending:
        further = pending.pop().rests_on - seen
        seen |= further
        pending += further
    return [need.polynomial for need in seen if need.polynomial]
