"""Polynomials over unbounded integers."""

import itertools
import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias

from ...signature import Source

if TYPE_CHECKING:
    from .prover import Bound, Case

Interval: TypeAlias = tuple[int, int]
Monomial: TypeAlias = tuple["Atom", ...]

_serial = itertools.count()
_by_rank = operator.attrgetter("rank")


class Atom:
    """An unknown integer. With a `source` it is the same for the whole launch, and the host can get it."""

    __slots__ = ("bounds", "cases", "interval", "rank", "source")

    def __init__(self, low: int, high: int, source: Source | None = None) -> None:
        self.interval, self.source = (low, high), source
        self.rank = (source is None, next(_serial))
        """Proofs eliminate the highest first."""
        self.bounds: tuple[list[Bound], list[Bound]] = ([], [])
        """The lower and upper bounds that hold at the current point."""
        self.cases: tuple[Case, ...] = ()
        """If there are any, one of them applies."""


class Polynomial:
    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(thing: "Atom | int") -> "Polynomial":
        if isinstance(thing, Atom):
            return Polynomial({(thing,): 1})
        return Polynomial({(): thing} if thing else {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def plus(self, other: "Polynomial | int", times: int = 1) -> "Polynomial":
        terms = self.terms.copy()
        for monomial, factor in other.terms.items() if isinstance(other, Polynomial) else (((), other),):
            if total := terms.get(monomial, 0) + factor * times:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    __add__ = plus

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self.plus(other, -1)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        if isinstance(other, int):
            return Polynomial({key: factor * other for key, factor in self.terms.items()} if other else {})
        terms: dict[Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), other.terms.items()):
            monomial = tuple(sorted(left + right, key=_by_rank)) if left and right else left + right
            terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial({monomial: factor for monomial, factor in terms.items() if factor})

    @property
    def offset(self) -> int:
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    @property
    def is_uniform(self) -> bool:
        return all(monomial[-1].source for monomial in self.terms if monomial)

    @property
    def atoms(self) -> list[Atom]:
        """Highest rank first."""
        return sorted({atom for monomial in self.terms for atom in monomial}, key=_by_rank, reverse=True)

    def split(self, atom: Atom) -> tuple["Polynomial", "Polynomial"]:
        """The c and r of `c * atom + r`, where r is free of `atom`."""
        factors, rest = {}, {}
        for monomial, factor in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                factors[monomial[:at] + monomial[at + 1 :]] = factor
            else:
                rest[monomial] = factor
        return Polynomial(factors), Polynomial(rest)

    def reduced(self) -> "Polynomial":
        """The one with the smallest factors that is negative for the same integers."""
        common = math.gcd(*(factor for monomial, factor in self.terms.items() if monomial))
        if common <= 1:
            return self
        return Polynomial({key: part for key, factor in self.terms.items() if (part := factor // common)})

    def interval(self, narrower: Mapping[Atom, Interval] | None = None) -> Interval:
        total_low = total_high = 0
        for monomial, factor in self.terms.items():
            low = high = factor
            for atom in monomial:
                a, b = narrower.get(atom, atom.interval) if narrower else atom.interval
                if low == high:
                    low, high = (low * a, low * b) if low > 0 else (low * b, low * a)
                else:
                    corners = low * a, low * b, high * a, high * b
                    low, high = min(corners), max(corners)
            total_low += low
            total_high += high
        return total_low, total_high
