"""From an offset into a temporary back to the trip of the loops that stored there."""

from collections.abc import Iterator, Sequence

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial


class Solver:
    def __init__(self) -> None:
        self.offsets = Offsets()
        self.equal: set[frozenset[Polynomial]] = set()
        """Pairs of lengths that a check has found equal."""

    def solve(
        self, builder: ir.Builder, nest: Sequence[ir.Each], stored: ir.Value, loaded: ir.Value
    ) -> list[ir.Value] | None:
        """The counters at which `stored` is `loaded`, an offset of some element of the array.

        The array is dense, so there is one such trip: any that has its inner counters in range.
        """
        offsets, found = self.offsets, []
        strides, rest = [], offsets[stored]
        for loop in nest:
            stride, rest = rest.split(offsets[loop].first_atom)
            strides.append(stride)
        rest = offsets[loaded] - rest
        for loop, stride in zip(nest[:0:-1], strides[:0:-1]):
            fitting = (part for part in _parts(loaded) if self._is_below(part, loop.args[1]))
            index = next((part for part in fitting if _has(rest, offsets[part] * stride)), loop.args[0])
            found.append(index)
            rest -= offsets[index] * stride
        outermost = _quotient(rest, strides[0])
        if outermost is None:
            return None
        whole = (part for part in _parts(loaded) if offsets[part] == outermost)
        return [next(whole, None) or self.offsets.emit(builder, outermost), *reversed(found)]

    def sweeps(self, index: ir.Value, length: ir.Value) -> ir.For | None:
        """The loop in which an index takes every value below a length, if there is one."""
        match index:
            case ir.Each() if self._are_equal(index.args[1], length):
                return index
            case ir.Op(op="within", args=(inner, _, _)):
                return self.sweeps(inner, length)
            case ir.Op(op="mul", args=(ir.Each() as loop, ir.Op(op="cast", args=(test,)))):  # It broadcasts.
                is_own = isinstance(test, ir.Op) and test.op == "ne" and self._are_equal(test.args[0], length)
                return loop if is_own and self.offsets[test.args[1]] == Polynomial.of(1) else None
        return None

    def _is_below(self, index: ir.Value, length: ir.Value) -> bool:
        if isinstance(index, ir.Index):
            return self._are_equal(index.args[1], length)
        if (
            isinstance(index, ir.Op)
            and index.op == "within"
            and self.offsets[index.args[1]] == Polynomial.of(0)
        ):
            if self.offsets[index.args[2]] == self.offsets[length] - 1:
                return True
        return self.sweeps(index, length) is not None

    def _are_equal(self, a: ir.Value, b: ir.Value) -> bool:
        pair = frozenset((self.offsets[a], self.offsets[b]))
        return len(pair) == 1 or pair in self.equal


def _parts(offset: ir.Value) -> Iterator[ir.Value]:
    yield offset
    if isinstance(offset, ir.Op) and offset.op in ("add", "mul"):
        for arg in offset.args:
            yield from _parts(arg)


def _has(whole: Polynomial, part: Polynomial) -> bool:
    return all(whole.terms.get(monomial) == factor for monomial, factor in part.varying.terms.items())


def _quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """If it is exact. Lengths such as `n - 1` make a divisor of several terms."""
    result = Polynomial.of(0)
    lead, scale = max(divisor.terms.items(), key=lambda term: len(term[0]), default=((), 0))
    for _ in range(4 * len(dividend.terms)):
        for monomial, factor in sorted(dividend.terms.items(), key=lambda term: -len(term[0])):
            atoms = list(monomial)
            if scale and factor % scale == 0 and all(atoms.count(a) >= lead.count(a) for a in lead):
                for atom in lead:
                    atoms.remove(atom)
                term = Polynomial({tuple(atoms): factor // scale})
                result, dividend = result + term, dividend - term * divisor
                break
    return None if dividend.terms else result
