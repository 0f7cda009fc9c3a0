"""Accesses that *sweep* a buffer: a launch makes them once for each element, or at most once."""

from collections.abc import Sequence

from ... import ir
from ...analysis.polynomials import Polynomial
from ...ir.launch_bounds import LaunchBounds
from ..programs.memory import Path, paths
from ..programs.sizes import are_equal
from .launches import Opened
from .layouts import Layouts


class Sweeps:
    def __init__(self, opened: Opened, bounds: LaunchBounds) -> None:
        self.opened, self.paths = opened, list(paths(opened.body))
        self.layouts = Layouts({path[-1][1] for path in self.paths}, opened.extents, bounds)
        self.ids = [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(len(opened.extents))]

    def touches(self, buffer: ir.Buffer) -> list[Path]:
        return [path for path in self.paths if buffer in path[-1][1].buffers_used]

    def _counters(self, found: Sequence[Path]) -> list[ir.Value] | None:
        """The ids and loops of some accesses, if they share them and lie side by side."""
        loops = {tuple(node for _, node in path if node.effects.repeats) for path in found}
        places = [self.layouts[path[-1][1].args[0]] for path in found]
        if len(loops) != 1 or len({place.varying for place in places}) > 1 or len({*places}) < len(places):
            return None
        counters: list[ir.Value] = [*self.ids, *loops.pop()]  # type: ignore[list-item]
        is_counted = all(isinstance(each, ir.Id | ir.For) for each in counters)
        return counters if is_counted and all(map(self._range, counters)) else None

    def _range(self, counter: ir.Value) -> tuple[Polynomial, Polynomial] | None:
        return self.layouts.range_of(self.layouts.atom_of(counter))

    def at_most_once(self, found: Sequence[Path]) -> bool:
        counters = self._counters(found)
        return counters is not None and self.layouts.are_own([path[-1][1] for path in found], counters)

    def once(self, found: Sequence[Path], count: ir.Value) -> bool:
        """For a buffer of so many elements, in a launch that does not fail."""
        layouts, counters = self.layouts, self._counters(found)
        layout = counters and layouts.layout(min(found, key=self._constant)[-1][1].args[0])
        around = [node for path in found for _, node in path[:-1]]
        is_sure = all(isinstance(node, ir.For) and not ir.summarise([node]).left for node in around)
        if not (counters and layout and is_sure) or ir.summarise(self.opened.body).effects.returns:
            return False
        constants, strides = [*map(self._constant, found)], dict(layout.strides)
        first, size = layout.rest, Polynomial.of(max(constants) - min(constants) + 1)
        pairs, axes = [(size, Polynomial.of(len(found)))], []
        for counter in counters:
            span = self._range(counter)
            assert span
            low, high = span
            if (stride := strides.pop(layouts.atom_of(counter), None)) is None:
                pairs.append((low, high))
                continue
            axes.append((step := layouts.size_of(stride), high - low + 1))
            first += stride * (low if step == stride else high)
        for step, length in sorted(axes, key=lambda axis: (layouts.rank(axis[0]), layouts.rank(axis[1]))):
            pairs.append((step, size))
            size *= length
        pairs += (first, Polynomial.of(0)), (size, layouts[count])
        if strides or not all(are_equal(layouts, *pair, layouts.bounds.facts) for pair in pairs):
            return False
        return all(layouts.holds(length, 0) for _, length in axes)

    def _constant(self, path: Path) -> int:
        return self.layouts[path[-1][1].args[0]].constant
