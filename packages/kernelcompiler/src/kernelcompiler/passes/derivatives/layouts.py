"""Offsets as sums of counters times strides, and whether two trips can come to one element."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Atom, Polynomial
from ...ir.launch_bounds import LaunchBounds
from .spans import Ahead

NOTHING = Polynomial.of(0)


class Range(NamedTuple):
    low: Polynomial
    high: Polynomial


class Layout(NamedTuple):
    """An offset. `rest` and the strides are the same throughout a construct."""

    strides: dict[Atom, Polynomial]
    rest: Polynomial


class Layouts(Offsets):
    """For the nodes `inside` a nest, or in a launch with these `extents`. `ahead` stands before that.

    With `guesses`, an index that is wrapped or clamped is taken not to be, as it seldom is.
    """

    def __init__(
        self,
        inside: Container[ir.Node],
        extents: Sequence[ir.Value],
        bounds: LaunchBounds,
        guesses: bool = False,
    ) -> None:
        super().__init__()
        self.ahead, self.extents = Ahead(ir.Builder(), inside, extents), extents
        self.bounds, self.guesses = bounds, guesses
        self.guessed: set[ir.Value] = set()

    def is_steady(self, value: ir.Value) -> bool:
        return self.ahead.value(value) is not None

    def _expanded(self, value: ir.Value) -> Polynomial | None:
        if (steady := self.ahead.value(value)) is not None and steady is not value:
            return self[steady]
        if steady is None and isinstance(value, ir.Index) and self._is_natural(value.args[0]):
            inner = self[value.args[0]]
            return (
                inner
                if all(self.range_of(a) or self.is_steady(self.values[a]) for a in inner.atoms)
                else None
            )
        if steady is None and self.guesses and (guess := self._guess(value)):
            self.guessed.add(value)
            return guess
        return super()._expanded(value)

    def _is_natural(self, value: ir.Value) -> bool:
        found = self.bounds.of(value)
        return found is not None and self._is_at_least(found.low, 0)

    def _is_at_least(self, bound: object, least: int) -> bool:
        return bound >= least if isinstance(bound, int) else self.bounds.facts.at_least(bound, least)  # type: ignore[arg-type]

    def _guess(self, value: ir.Value) -> Polynomial | None:
        op = "index" if isinstance(value, ir.Index) else getattr(value, "op", "")
        if op not in ("index", "mod", "min", "max", "select") or value.type is not ir.I64:
            return None
        options = [
            arg for arg in (value.args[1:] if op == "select" else value.args[:2]) if not self.is_steady(arg)
        ]
        if not options:
            return None
        guess = min(
            (self[option] for option in options), key=lambda polynomial: len(polynomial.varying.terms)
        )
        if op == "mod":  # As in `(i + n - 1) % n`.
            period = self[value.args[1]]
            return min(
                (guess, guess - period), key=lambda each: (len(each.varying.terms), abs(each.constant))
            )
        return guess

    def range_of(self, atom: Atom) -> Range | None:
        value = self.values[atom]
        if isinstance(value, ir.Id) and value.kind is ir.IdKind.GLOBAL and self.extents:
            return Range(NOTHING, self[self.extents[value.axis]] - 1)
        if isinstance(value, ir.Index) and self.is_steady(value.args[1]):
            return Range(NOTHING, self[value.args[1]] - 1)
        if isinstance(value, ir.For) and all(map(self.is_steady, value.args)):
            return Range(self[value.args[0]], self[value.args[1]] - 1)
        return None

    def layout(self, offset: ir.Value) -> Layout | None:
        rest, strides = self[offset], dict[Atom, Polynomial]()
        for atom in [atom for atom in rest.atoms if not self.is_steady(self.values[atom])]:
            strides[atom], rest = rest.split(atom)
            if not (self.range_of(atom) and all(self.is_steady(self.values[a]) for a in strides[atom].atoms)):
                return None
        return Layout(strides, rest)

    def atom_of(self, value: ir.Value) -> Atom:
        return self[value].first_atom

    def holds(self, polynomial: Polynomial, least: int) -> bool:
        """Whether it is at least that, in this launch and so in every one."""
        if polynomial.is_constant:
            return polynomial.constant >= least
        found = self.bounds.of(self.emit(self.ahead.builder, polynomial))
        return found is not None and self._is_at_least(found.low, least)

    def size_of(self, stride: Polynomial) -> Polynomial:
        """Its absolute value, if `are_apart` then finds it positive."""
        return -stride if all(factor < 0 for factor in stride.terms.values()) else stride

    def rank(self, stride: Polynomial) -> tuple[float, int]:
        known = self.bounds.known(self.emit(self.ahead.builder, stride))
        number = known if known is None or isinstance(known, int) else self.bounds.facts.peek(known)
        return float("inf") if number is None else number, max(map(len, stride.terms), default=0)

    def are_apart(self, axes: Iterable[tuple[Polynomial, Polynomial]], strict: Container[Polynomial]) -> bool:
        """Whether a step along one of `strict` always shows. An axis is a stride and its index's reach.

        That holds as it does for the digits of a number: no smaller ones can make up for it.
        """
        reach, is_needed = NOTHING, False
        for stride, steps in sorted(axes, key=lambda axis: (self.rank(axis[0]), axis[0] in strict)):
            is_needed |= stride in strict
            if is_needed and not self.holds(stride - reach, 1):
                return False
            if not (is_needed or self.holds(stride, 0)):
                return False
            reach += stride * steps
        return True

    def are_own(self, nodes: Sequence[ir.Node], counters: Iterable[ir.Value]) -> bool:
        """Whether the accesses for different values of these counters never meet."""
        layouts = [layout for node in nodes if (layout := self.layout(node.args[0]))]
        if len(layouts) < len(nodes):
            return False
        atoms = [self.atom_of(counter) for counter in counters]
        atoms = [atom for atom in atoms if self.range_of(atom) != Range(NOTHING, NOTHING)]
        strict = {self.size_of(layouts[0].strides.get(atom, NOTHING)) for atom in atoms}
        is_alike = all(
            each.strides.get(atom) == layouts[0].strides.get(atom) for each in layouts for atom in atoms
        )
        if NOTHING in strict or len(strict) < len(atoms) or not is_alike:
            return False
        axes = [(self.size_of(layouts[0].strides[atom]), self._steps(atom)) for atom in atoms]
        inner: dict[tuple[tuple[Polynomial, Polynomial, Polynomial], ...], None] = {}
        for layout in layouts:
            others = ((s, *self.range_of(a)) for a, s in layout.strides.items() if a not in atoms)  # type: ignore[misc]
            inner[tuple(others)] = None  # type: ignore[arg-type]
        # Sibling loops over the same range count once. So do those that do not move the offset at all.
        axes += [
            (self.size_of(s), high - low) for s, low, high in dict.fromkeys(x for own in inner for x in own)
        ]
        gaps = [layout.rest - layouts[0].rest for layout in layouts]
        if not self._start_alike(inner):
            return False
        numbers = [gap.constant for gap in gaps]
        axes += [(Polynomial.of(1), Polynomial.of(max(numbers) - min(numbers)))] * (
            max(numbers) > min(numbers)
        )
        for gap in dict.fromkeys(gap.varying for gap in gaps if not gap.is_constant):
            axes.append((self.size_of(gap), Polynomial.of(1)))
        is_shared = any(stride in strict for stride, _ in axes[len(atoms) :])
        return not is_shared and self.are_apart(axes, strict)

    def _start_alike(self, inner: Iterable[tuple[tuple[Polynomial, Polynomial, Polynomial], ...]]) -> bool:
        """The accesses' other loops must span the same, or else all go up from 0."""
        spans = [*inner]
        return len(spans) == 1 or all(
            not low.terms and s == self.size_of(s) for own in spans for s, low, _ in own
        )

    def _steps(self, atom: Atom) -> Polynomial:
        found = self.range_of(atom)
        assert found
        return found.high - found.low
