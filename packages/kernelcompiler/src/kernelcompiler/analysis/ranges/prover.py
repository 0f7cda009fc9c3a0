"""Proving that a polynomial is not negative, by replacing one atom after another by its bounds."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..polynomials import Atom, Polynomial
from .assumptions import NOTHING, Assumptions, Needs, Proof, both, cheaper, cost, holds

ONE = Polynomial.of(1)

# These keep each proof's time constant. Running out only ever loses a proof.
_MAX_STEPS = 120
_FEW_STEPS, _SHORT_SEARCH, _MANY_STEPS = 10, 30, 60
_MAX_DEPTH = 14
_MAX_BOUNDS = 6
MAX_CASE_FACTS = 24
_REMOTE, _OVERFLOW = 1 << 30, 1 << 62


class Bound(NamedTuple):
    """`rest + scale * atom >= 0` for a lower bound, and `rest - scale * atom >= 0` for an upper one."""

    atom: Atom
    upper: bool
    scale: Polynomial
    """At least 1."""
    rest: Polynomial
    fact: "Fact"


class Fact:
    """That `claim` is not negative, given `needs`.

    A fact that defines an atom only bounds that one, whose factor must be `scale` or its negation.
    """

    __slots__ = ("bounds", "claim", "needs")

    def __init__(
        self, claim: Polynomial, needs: Needs = NOTHING, defines: Atom | None = None, scale: Polynomial = ONE
    ) -> None:
        self.claim, self.needs = claim, needs
        self.bounds: list[Bound] = []
        uniform = claim.is_uniform
        for atom in (defines,) if defines else claim.atoms:
            factor, rest = claim.split(atom)
            if defines and not factor.is_constant:
                self.bounds.append(Bound(atom, factor != scale, scale, rest, self))
            elif factor.is_constant and factor.constant and (uniform or not atom.source):
                self.bounds.append(
                    Bound(atom, factor.constant < 0, Polynomial.of(abs(factor.constant)), rest, self)
                )


class Case(NamedTuple):
    """One of the values that an atom can have, and what is known when it does."""

    value: Polynomial
    needs: Needs
    facts: Sequence[Fact]


class _Context:
    """One list of facts, with what has been proved from just those.

    Whoever changes an atom's bounds or cases by hand must learn a fact for that time, if only 0 >= 0.
    """

    def __init__(self) -> None:
        self.proofs: dict[tuple[Polynomial, int], Proof] = {}
        self.further: defaultdict[Fact, _Context] = defaultdict(_Context)


class Prover:
    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.facts: list[Fact] = []
        """What holds at the current point, oldest first."""
        self._effort, self._steps, self._patience = _MAX_STEPS, 0, 0
        self._contexts = [_Context()]
        """One for each number of `facts`, as far as `prove` has needed them."""
        self._hard: dict[Polynomial, tuple[Needs, int, _Context]] = {}
        """The proofs that took long, each with its number of facts and its context."""

    def learn(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self.facts.append(fact)
            for bound in fact.bounds:
                bound.atom.bounds[bound.upper].append(bound)

    def forget(self, count: int) -> None:
        """Keep only the first `count` facts."""
        del self._contexts[count + 1 :]
        while len(self.facts) > count:
            for bound in self.facts.pop().bounds:
                bound.atom.bounds[bound.upper].pop()

    def prove(self, claim: Polynomial) -> Proof:
        """The cheapest proof found that `claim` is not negative."""
        if claim.interval()[0] >= 0:
            return NOTHING
        contexts = self._contexts
        for fact in self.facts[len(contexts) - 1 :]:
            contexts.append(contexts[-1].further[fact])
        if (key := (claim, self._effort)) not in (known := contexts[-1].proofs):
            needs, count, context = self._hard.get(claim, (NOTHING, 0, None))
            if context in contexts[count : count + 1]:
                return needs
            self._steps = self._effort
            # Once a short search has found no free proof against overflow, any will do.
            self._patience = self._effort - _SHORT_SEARCH if claim.constant > _OVERFLOW else 0
            known[key] = proof = self._prove(claim, (), 0)
            if proof is not None and self._steps < self._effort - _MANY_STEPS and holds(proof):
                self._hard[claim] = proof, len(self.facts), contexts[-1]
            elif self._steps <= 0 and not holds(proof) and (coarse := _without_cases(claim)) != claim:
                known[key] = cheaper(proof, self.prove(coarse))
        return known[key]

    @contextlib.contextmanager
    def briefly(self) -> Iterator[None]:
        """For claims that are mostly false, and matter little."""
        self._effort = _FEW_STEPS
        yield
        self._effort = _MAX_STEPS

    def between(self, value: Polynomial, low: int, high: int) -> Proof:
        least, most = value.interval()
        below = NOTHING if most <= high else self.prove(-value + high)
        return below if below is None or least >= low else both(below, self.prove(value - low))

    def _prove(self, claim: Polynomial, used: tuple[Bound, ...], depth: int) -> Proof:
        low, high = claim.interval()
        if low >= 0:
            return NOTHING
        if high < 0 or depth > _MAX_DEPTH:
            return None
        self._steps -= 1
        best, least = None, math.inf
        for proof in self._attempts(claim.reduced(), used, depth + 1):
            if proof is not None and (price := cost(proof) if proof else 0) < least:
                best, least = proof, price
            if self._steps <= 0 or not least or (self._steps < self._patience and holds(best)):
                break
        return best

    def _attempts(self, claim: Polynomial, used: tuple[Bound, ...], depth: int) -> Iterator[Proof]:
        if (first := claim.first_atom).source:
            return self._about_the_launch(claim, used, depth)
        return self._eliminate(claim, first, used, depth) if self._steps > 0 else iter(())

    def _about_the_launch(self, claim: Polynomial, used: tuple[Bound, ...], depth: int) -> Iterator[Proof]:
        yield self.assumptions.suppose(claim)
        for atom in claim.atoms:
            if atom.bounds[0] or atom.bounds[1]:
                yield from self._eliminate(claim, atom, used, depth)

    def _eliminate(
        self, claim: Polynomial, atom: Atom, used: tuple[Bound, ...], depth: int
    ) -> Iterator[Proof]:
        factor, rest = claim.split(atom)
        upper, sign = self._sign(factor, used, depth)
        if sign is not None and atom.bounds[upper]:
            size = -factor if upper else factor
            for bound in _shortlist(atom.bounds[upper]):
                if _is_fresh(bound, used):
                    proof = self._prove(_combine(size, rest, bound), (*used, bound), depth)
                    yield None if proof is None else proof | (sign | bound.fact.needs)
        if atom.cases:
            yield self._by_cases(atom, factor, rest, used, depth)
        if sign is not None and not atom.source:
            yield both(self._prove(rest.plus(factor, atom.interval[upper]), used, depth), sign)

    def _sign(self, factor: Polynomial, used: tuple[Bound, ...], depth: int) -> tuple[bool, Proof]:
        """Whether `factor` is taken to be at most 0, rather than at least 0, and the proof of that."""
        if not any(factor.terms):
            return factor.terms.get((), 0) < 0, NOTHING
        positive = self._prove(factor, used, depth)
        if positive == NOTHING:
            return False, positive
        best = cheaper(positive, self._prove(-factor, used, depth))
        return best is not positive, best

    def _by_cases(
        self, atom: Atom, factor: Polynomial, rest: Polynomial, used: tuple[Bound, ...], depth: int
    ) -> Proof:
        total: Proof = NOTHING
        for case in atom.cases:
            count = len(self.facts)
            self.learn(case.facts)
            proof = both(self._prove(rest.plus_product(factor, case.value), used, depth), case.needs)
            self.forget(count)
            # The case may not arise. That is worth asking of the launch, or where it alone would overflow.
            is_remote = min(abs(case.value.constant), rest.constant) > _REMOTE and not holds(proof)
            if proof != NOTHING and case.facts and ((first := case.facts[0]).claim.is_uniform or is_remote):
                proof = cheaper(proof, both(self._prove(-first.claim - 1, used, depth), first.needs))
            if (total := both(total, proof)) is None:
                break
        return total


def _without_cases(claim: Polynomial) -> Polynomial:
    """A claim that implies this one. Each `abs` in a sum doubles a search, where its interval may do."""
    for monomial, factor in claim.terms.items():
        if len(monomial) == 1 and (atom := monomial[0]).cases:
            claim = claim.plus(Polynomial.of(atom) - atom.interval[factor < 0], -factor)
    return claim


def _shortlist(bounds: list[Bound]) -> list[Bound]:
    """The newest, which the code nearby tested for a reason, and the two that came with the atom."""
    return (bounds if len(bounds) <= _MAX_BOUNDS else bounds[:2] + bounds[2 - _MAX_BOUNDS :])[::-1]


def _is_fresh(bound: Bound, used: tuple[Bound, ...]) -> bool:
    """An atom can come back through another's bound. Using a fact the other way round only undoes a step."""
    fact, is_used = bound.fact, False
    for each in used:
        if each.fact is fact:
            if is_used or each is not bound:
                return False
            is_used = True
    return True


def _combine(size: Polynomial, rest: Polynomial, bound: Bound) -> Polynomial:
    """Without the bound's atom, a claim that implies `rest +- size * atom >= 0`."""
    if size.terms == bound.scale.terms:
        return rest.plus(bound.rest, -1)
    # An integer that is above -1 is not negative, which is worth scale - 1.
    if bound.scale.terms == ONE.terms:
        return rest.plus_product(size, bound.rest, -1)
    return bound.scale * (rest + 1) - size * bound.rest - 1
