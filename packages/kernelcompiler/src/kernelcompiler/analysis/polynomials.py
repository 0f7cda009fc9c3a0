"""The symbolic form of an integer: a polynomial, with unbounded coefficients.

An *atom* is an unknown, and a *monomial* a product of atoms. A polynomial of degree 1 is an *affine form*.
`offsets` takes the IR's values for atoms. `ranges` makes its own, and proves inequalities between them.
"""

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from .. import ir
from ..signature import Source
from .intervals import Interval, corners

if TYPE_CHECKING:
    from .ranges.prover import Bound, Case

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
    """It never changes. Proofs make them by the thousand, so the methods are written for speed."""

    __slots__ = ("_atoms", "_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None
        self._atoms: list[Atom] | None = None

    @staticmethod
    def of(thing: "Atom | int") -> "Polynomial":
        if isinstance(thing, Atom):
            return Polynomial({(thing,): 1})
        return Polynomial({(): thing} if thing else {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def plus(self, other: "Polynomial | int", times: int = 1) -> "Polynomial":
        if not (times and (added := other.terms if isinstance(other, Polynomial) else other and {(): other})):
            return self
        terms = self.terms.copy()
        for monomial, factor in added.items():
            if monomial not in terms:
                terms[monomial] = factor * times
            elif total := terms[monomial] + factor * times:
                terms[monomial] = total
            else:
                del terms[monomial]
        return Polynomial(terms)

    __add__ = plus

    def __sub__(self, other: "Polynomial | int") -> "Polynomial":
        return self.plus(other, -1)

    def __neg__(self) -> "Polynomial":
        return self * -1

    def __mul__(self, other: "Polynomial | int") -> "Polynomial":
        if not isinstance(other, int):
            if not any(other.terms):
                other = other.constant
            elif not any(self.terms):
                self, other = other, self.constant
            else:
                return self._times(other)
        if other == 1:
            return self
        return Polynomial({key: factor * other for key, factor in self.terms.items()} if other else {})

    def _times(self, other: "Polynomial") -> "Polynomial":
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_by_rank)) if left and right else left + right
                terms[monomial] = terms.get(monomial, 0) + a * b
        return Polynomial(terms if all(terms.values()) else {key: n for key, n in terms.items() if n})

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def varying(self) -> "Polynomial":
        """All but the constant term."""
        return self - self.constant

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    @property
    def is_uniform(self) -> bool:
        for monomial in self.terms:
            if monomial and not monomial[-1].source:
                return False
        return True

    @property
    def atoms(self) -> list[Atom]:
        """Highest rank first."""
        if self._atoms is None:
            self._atoms = sorted(set().union(*self.terms), key=_by_rank, reverse=True)
        return self._atoms

    @property
    def first_atom(self) -> Atom:
        """That of the highest rank. There must be one."""
        first: Any = None
        for monomial in self.terms:
            if monomial and (first is None or monomial[-1].rank > first.rank):
                first = monomial[-1]
        return first

    def plus_product(self, a: "Polynomial", b: "Polynomial", times: int = 1) -> "Polynomial":
        if len(a.terms) == 1 and () in a.terms:
            return self.plus(b, a.terms[()] * times)
        return self.plus(a * b, times)

    def is_small(self, terms: int, degree: int) -> bool:
        return len(self.terms) <= terms and max(map(len, self.terms), default=0) <= degree

    def wrapped(self, type: ir.Type) -> "Polynomial":
        """The congruent one with factors nearest 0: adding the greatest unsigned integer subtracts 1."""
        signed = type.signed
        if not self.terms or signed.min <= min(factors := self.terms.values()) and max(factors) <= signed.max:
            return self
        return Polynomial({key: part for key, factor in self.terms.items() if (part := signed.wrap(factor))})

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
        common = 0
        for monomial, factor in self.terms.items():
            if monomial and (common := math.gcd(common, factor)) == 1:
                break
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
                elif a >= 0:
                    low, high = low * (a if low > 0 else b), high * (b if high > 0 else a)
                else:
                    low, high = corners(operator.mul, (low, high), (a, b))
            total_low += low
            total_high += high
        return total_low, total_high


RING: dict[str, Callable[..., Polynomial]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")},
    "not": lambda a: -a - 1,
    "shl": lambda a, count: a * (1 << count.constant),
}
"""The operations whose results are polynomials in their operands, but for wrapping."""


def constant_count(shift: ir.Op) -> int | None:
    count = shift.args[1]
    return count.value if isinstance(count, ir.Const) and 0 <= count.value < shift.type.bits else None


def is_ring(node: ir.Op) -> bool:
    return node.op in RING and (node.op != "shl" or constant_count(node) is not None)
