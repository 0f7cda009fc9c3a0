"""Solving the equation that two items' offsets are equal, until their ids come out equal or it cannot hold.

An equation is split like the digits of a number wherever the ranges allow it, and otherwise gives one atom
in terms of the others. What a step needs from the launch becomes part of the proof.
"""

import contextlib
import copy
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...analysis.polynomials import Atom, Monomial
from ...analysis.ranges import NOTHING, Polynomial, Proof, both, holds
from ...analysis.ranges.induction import ZERO
from ...analysis.ranges.prover import ONE, Fact
from ...analysis.ranges.values import Form
from .accesses import Accesses
from .other import OtherItem, rank

# These keep each test's time constant. Running out only ever loses a proof.
_MAX_CLAIMS = 200
_STEPS, _STEPS_FOR_DIGITS = 30, 120
_MAX_SPLITS = 6
_MAX_TERMS = 40
_RECENT_FACTS = 4
_SHORT = 3


class _System:
    """Equations, as polynomials that are 0."""

    def __init__(self) -> None:
        self.solved: dict[Atom, Form] = {}
        self.open: list[Form] = []
        self.seen: dict[Polynomial, Form] = {}
        """All that were ever derived."""
        self.given: set[Polynomial] = set()
        """Those that hold for one item, whatever the other does."""
        self.possible: set[Polynomial] = set()
        """Those that the bounds do not rule out."""
        self.whole: set[Polynomial] = set()
        """Those that have no digits."""
        self.atoms: dict[Atom, None] = {}
        """Those whose definitions have been taken in."""
        self.waiting: dict[Atom, Form] = {}
        """Equations that say nothing until their atom turns up in another."""
        self.split: frozenset[Atom] = frozenset()

    def fork(self) -> "_System":
        result = _System()
        vars(result).update({name: copy.copy(value) for name, value in vars(self).items()})
        return result

    def substitute(self, form: Form) -> Form:
        polynomial, needs = form.polynomial, form.needs
        for atom, value in self.solved.items():  # A value holds only atoms that were solved later.
            while len(polynomial.terms) <= _MAX_TERMS and any(atom in key for key in polynomial.terms):
                factor, rest = polynomial.split(atom)
                polynomial, needs = rest + factor * value.polynomial, needs | value.needs
        return Form(polynomial, needs)


class Solver:
    def __init__(
        self, accesses: Accesses, other: OtherItem, goals: list[list[Polynomial]], facts: list[Sequence[Fact]]
    ) -> None:
        self.accesses, self.other, self.goals = accesses, other, goals
        self.room = _MAX_CLAIMS
        self.near_misses: list[Proof] = []
        """Proofs of steps that another launch could take."""
        self._had_choice = self._keeps_latest = False
        self.recent = [fact for side in facts for fact in side[-_RECENT_FACTS:]]
        self.facts = [fact for side in facts for fact in side]

    def solve(self, equation: Form) -> Proof:
        proof = self._assuming(_System(), equation, self.facts)
        if proof is None and self._had_choice:  # Write ids in terms of their quotients and remainders.
            self._keeps_latest = True
            proof = self._assuming(_System(), equation, self.facts)
        return proof

    def _attempt(self, claim: Polynomial, steps: int) -> Proof:
        self.room -= 1
        return self.accesses.prove_in(steps, claim) if self.room > 0 else None

    def _bound(self, claim: Polynomial) -> Proof:
        """First from each atom's own range: bounds that name other atoms can use up the prover's steps."""
        is_shared = self.other.is_shared
        saved = {atom: atom.bounds for atom in claim.atoms if not is_shared(atom)}
        for atom, sides in saved.items():
            lower, upper = ([each for each in side if all(map(is_shared, each.rest.atoms))] for side in sides)
            atom.bounds = lower, upper
        with self._knowing([self.other.own_ranges]):
            proof = self.accesses.prove_in(_STEPS, claim)
        for atom, sides in saved.items():
            atom.bounds = sides
        return proof if holds(proof) else self._attempt(claim, _STEPS_FOR_DIGITS)

    def _prove(self, claim: Polynomial) -> Proof:
        """One that holds for this launch."""
        return proof if holds(proof := self._attempt(claim, _STEPS)) else None

    def _assuming(self, system: _System, equation: Form, facts: Sequence[Fact]) -> Proof:
        """A proof that a goal follows, or that no items get here."""
        with self._knowing(facts):
            self._start(system, equation, facts)
            return self._work(system)

    def _start(self, system: _System, equation: Form, facts: Sequence[Fact]) -> None:
        claims = {fact.claim: fact for fact in facts if not fact.claim.is_uniform}
        equalities = [
            Form(claim, fact.needs | opposite.needs)
            for claim, fact in list(claims.items())
            if claim in claims and (opposite := claims.pop(-claim, None))
        ]
        mentions = Counter(atom for each in equalities for atom in each.polynomial.atoms)
        mentions.update(atom for goal in self.goals for gap in goal for atom in gap.atoms)
        mentions.update(system.atoms.keys())
        for each in equalities:
            system.given.add(each.polynomial)
            if mentions[atom := each.polynomial.atoms[0]] == 1:
                system.waiting[atom] = each
        for each in (equation, *(each for each in equalities if mentions[each.polynomial.atoms[0]] > 1)):
            self._add(system, each)

    def _work(self, system: _System) -> Proof:
        while self.room > 0:
            if (proof := self._reached(system)) is not None:
                return proof
            if not (self._take_apart(system) or self._eliminate(system) or self._xors(system)):
                if (proof := self._contradiction(system)) is not None:
                    return proof
                if not self._pin(system):
                    return self._by_cases(system)
        return None

    def _add(self, system: _System, equation: Form) -> bool:
        """Whether it is news."""
        polynomial = equation.polynomial
        if (
            not polynomial.terms
            or not holds(equation.needs)
            or {polynomial, -polynomial} & system.seen.keys()
        ):
            return False
        system.seen[polynomial] = equation
        if (current := system.substitute(equation)).polynomial == polynomial:
            system.open.append(equation)
        else:
            self._add(system, current)
        for atom in polynomial.atoms:
            original = self.other.originals.get(atom, atom)
            if atom not in system.atoms:
                system.atoms[atom] = None
                if definition := self.accesses.definitions.get(original):
                    value, needs, facts = definition if atom is original else self.other.case(definition)
                    self.accesses.learn(facts)
                    system.given.add(value - Polynomial.of(atom))
                    self._add(system, Form(value - Polynomial.of(atom), needs))
                if atom in system.waiting:
                    self._add(system, system.waiting[atom])
        return True

    def _reached(self, system: _System) -> Proof:
        for equation in system.open:
            if _has_no_solution(equation.polynomial):
                return equation.needs
        for goal in self.goals:
            gaps = [system.substitute(Form(gap)) for gap in goal]
            if not any(gap.polynomial.terms for gap in gaps):
                return NOTHING.union(*(gap.needs for gap in gaps))
        return None

    # Steps

    def _take_apart(self, system: _System) -> bool:
        for equation in system.open:
            if equation.polynomial not in system.whole and (digits := self._digits(equation)):
                system.open.remove(equation)
                for digit in digits:
                    self._add(system, digit)
                return True
            system.whole.add(equation.polynomial)
        return False

    def _digits(self, equation: Form) -> list[Form] | None:
        """If it is `radix * high + low`, and `low` is nearer to 0 than `radix` is, then both are 0."""
        factors = self._factors(equation.polynomial)
        radices = dict.fromkeys(_signless(factor) for key, factor in factors.items() if key)
        for radix in radices:
            if (
                radix != ONE and (proof := self._is_zero(radix)) is not None
            ):  # As the stride of a new axis is.
                rest = (_times(key, factor) for key, factor in factors.items() if _signless(factor) != radix)
                return [Form(sum(rest, ZERO), equation.needs | proof)]
        for radix in sorted(radices.keys() - {ONE}, key=_size, reverse=True):
            high = ZERO
            for key, factor in factors.items():
                quotient = _quotient(factor, radix)
                high += _times(key, quotient) if not key or quotient * radix == factor else ZERO
            for carry in (0, 1) if factors.get(()) else (0,):
                low = equation.polynomial - (high + carry) * radix
                if (proof := self._is_within(low, radix)) is not None:
                    return [Form(part, equation.needs | proof) for part in (high + carry, low)]
        return None

    def _factors(self, polynomial: Polynomial) -> dict[Monomial, Polynomial]:
        """For each product of the items' own atoms, the shared polynomial that multiplies it."""
        factors: dict[Monomial, Polynomial] = {}
        for key, factor in polynomial.terms.items():
            own = tuple(atom for atom in key if not self.other.is_shared(atom))
            shared = Polynomial({tuple(atom for atom in key if atom not in own): factor})
            factors[own] = factors.get(own, ZERO) + shared
        return factors

    def _is_within(self, low: Polynomial, radix: Polynomial) -> Proof:
        for size in (radix, -radix):
            if (proof := self._bound(size - 1 - low)) is not None and low.terms:
                proof = both(proof, self._bound(size - 1 + low))
            if holds(proof):
                return proof
            if size is radix and proof is not None:
                self.near_misses.append(proof)
        return None

    def _is_zero(self, value: Polynomial) -> Proof:
        proof = self._prove(-value)
        return proof if proof is None else both(proof, self._prove(value))

    def _eliminate(self, system: _System) -> bool:
        for equation in sorted(system.open, key=lambda equation: len(equation.polynomial.terms)):
            for atom in equation.polynomial.atoms[:: -1 if self._keeps_latest else 1]:
                factor, rest = equation.polynomial.split(atom)
                if not atom.source and atom not in system.solved and _signless(factor) == ONE:
                    self._had_choice |= len(rest.terms) > 1
                    system.solved[atom] = Form(rest * -factor.constant, equation.needs)
                    stale = [each for each in system.open if atom in each.polynomial.atoms]
                    system.open = [each for each in system.open if each not in stale]
                    for each in stale:
                        self._add(system, system.substitute(each))
                    return True
        return False

    def _xors(self, system: _System) -> bool:
        """Where two xors agree in two of their operands and result, they agree in the third."""
        own = [xor for xor in self.accesses.xors if self._mentions(system, xor[0].polynomial.atoms[0])]
        xors = [[*map(system.substitute, xor)] for xor in (*own, *([*map(self.other.form, x)] for x in own))]
        for a, b in itertools.combinations(xors, 2):
            for order in itertools.permutations(b):
                gaps = [gap for x, y in zip(a, order) if (gap := x.polynomial - y.polynomial).terms]
                needs = NOTHING.union(*(form.needs for form in (*a, *b)))
                if len(gaps) == 1 and self._add(system, Form(gaps[0], needs)):
                    return True
        return False

    def _mentions(self, system: _System, atom: Atom) -> bool:
        return atom in system.atoms or self.other.atom(atom) in system.atoms

    def _contradiction(self, system: _System) -> Proof:
        equations = [each for each in system.seen.values() if each.polynomial not in system.given]
        untried = [each for each in equations if each.polynomial not in system.possible]
        system.possible.update(each.polynomial for each in untried)
        if (proof := self._rule_out(untried)) is not None:
            return proof
        # Equations as facts lead the prover round in circles, so only short ones are tried on each other.
        short = [each for each in equations if len(each.polynomial.terms) <= _SHORT]
        with self._knowing(Fact(each.polynomial * sign, each.needs) for each in short for sign in (1, -1)):
            if untried and len(short) > 1 and (proof := self._rule_out(short)) is not None:
                return proof
        return self._refute(self.recent) if system.split else None

    def _rule_out(self, equations: list[Form]) -> Proof:
        proofs = (
            both(self._prove(each.polynomial * sign - 1), each.needs)
            for each in equations
            for sign in (1, -1)
        )
        return next(filter(holds, proofs), None)

    def _pin(self, system: _System) -> bool:
        """Ids that the bounds leave no room to differ: behind `if i < 1`, or along an axis of one item."""
        for gap in self.goals[0]:
            if system.substitute(Form(gap)).polynomial.terms and (proof := self._is_zero(gap)) is not None:
                if self._add(system, Form(gap, proof)):
                    return True
        return False

    def _by_cases(self, system: _System) -> Proof:
        atom = next((atom for atom in system.atoms if atom.cases and atom not in system.split), None)
        if atom is None or len(system.split) >= _MAX_SPLITS:
            return None
        cases = atom.cases
        total: Proof = NOTHING
        for case in cases:
            proof = self._refute(case.facts[:1])
            if proof is None:
                fork = system.fork()
                fork.split, fork.possible, atom.cases = fork.split | {atom}, set(), (case,)
                with self._knowing([Fact(ZERO)]):  # What is proved now holds in this case alone.
                    equation = Form(Polynomial.of(atom) - case.value, case.needs)
                    proof = self._assuming(fork, equation, case.facts)
                atom.cases = cases
            if (total := both(total, proof)) is None:
                break
        return total

    def _refute(self, facts: Sequence[Fact]) -> Proof:
        proofs = (both(self._prove(-fact.claim - 1), fact.needs) for fact in facts)
        return next(filter(holds, proofs), None)

    @contextlib.contextmanager
    def _knowing(self, facts: Iterable[Fact]) -> Iterator[None]:
        count = len(self.accesses.facts)
        self.accesses.learn(facts)
        yield
        self.accesses.forget(count)


def _times(key: Monomial, factor: Polynomial) -> Polynomial:
    return Polynomial({key: 1}) * factor


def _leading(polynomial: Polynomial) -> Monomial:
    return max(polynomial.terms, key=lambda key: (len(key), [*map(rank, key)]))


def _signless(polynomial: Polynomial) -> Polynomial:
    return -polynomial if polynomial.terms[_leading(polynomial)] < 0 else polynomial


def _size(radix: Polynomial) -> tuple[int, int, list[tuple[bool, int]]]:
    key = _leading(radix)
    return len(key), radix.terms[key], [*map(rank, key)]


def _quotient(value: Polynomial, radix: Polynomial) -> Polynomial:
    """What the radix's leading term goes into `value`."""
    lead, terms = _leading(radix), {}
    for key, factor in value.terms.items():
        rest = list(key)
        if all(atom in rest and not rest.remove(atom) for atom in lead):  # type: ignore[func-returns-value]
            terms[tuple(rest)] = factor // radix.terms[lead]
    return Polynomial({key: factor for key, factor in terms.items() if factor})


def _has_no_solution(polynomial: Polynomial) -> bool:
    """The GCD test."""
    common = math.gcd(*(factor for key, factor in polynomial.terms.items() if key))
    return bool(polynomial.constant % common if common else polynomial.constant)
