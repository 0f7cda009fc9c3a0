"""The second of two items, which has its own copy of each atom that the two do not share."""

import copy

from ...analysis.polynomials import Atom
from ...analysis.ranges import Polynomial
from ...analysis.ranges.prover import Case, Fact
from ...analysis.ranges.values import Form
from .accesses import Accesses, SharedBy

_LATER = 1 << 48  # Added to a copy's rank, so that copies keep their order.


class OtherItem:
    def __init__(self, accesses: Accesses, level: SharedBy) -> None:
        self.accesses, self.level = accesses, level
        self.originals: dict[Atom, Atom] = {}
        self.own_ranges = Fact(Polynomial.of(0))
        """It says nothing, but marks the proofs that were sought without the bounds between atoms."""
        self._atoms: dict[Atom, Atom] = {}
        self._facts: dict[Fact, Fact] = {}

    def is_shared(self, atom: Atom) -> bool:
        return atom.source is not None or self.accesses.sharing.get(atom, SharedBy.NONE) <= self.level

    def atom(self, atom: Atom) -> Atom:
        if self.is_shared(atom):
            return atom
        if atom not in self._atoms:
            twin = self._atoms[atom] = Atom(*atom.interval)
            twin.rank, self.originals[twin] = (True, atom.rank[1] + _LATER), atom
            twin.cases = tuple(map(self.case, atom.cases))
        return self._atoms[atom]

    def polynomial(self, polynomial: Polynomial) -> Polynomial:
        terms = polynomial.terms.items()
        return Polynomial({tuple(sorted(map(self.atom, key), key=rank)): factor for key, factor in terms})

    def form(self, form: Form) -> Form:
        return form._replace(polynomial=self.polynomial(form.polynomial))

    def case(self, case: Case) -> Case:
        return Case(self.polynomial(case.value), case.needs, [*map(self.fact, case.facts)])

    def fact(self, fact: Fact) -> Fact:
        if fact not in self._facts:
            twin = self._facts[fact] = copy.copy(fact)
            twin.claim = self.polynomial(fact.claim)
            twin.bounds = [
                bound._replace(
                    atom=self.atom(bound.atom),
                    scale=self.polynomial(bound.scale),
                    rest=self.polynomial(bound.rest),
                    fact=twin,
                )
                for bound in fact.bounds
            ]
        return self._facts[fact]


def rank(atom: Atom) -> tuple[bool, int]:
    return atom.rank
