"""The shape of a nest, or of a launch's body, for the sums in it that are to become gathers."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...analysis.polynomials import Atom, Polynomial
from ...ir.launch_bounds import LaunchBounds
from ..programs.memory import Path, paths
from .layouts import Layout, Layouts, Range


class Sink(NamedTuple):
    """An `Accumulate`, among others whose offsets differ from its own by a few elements along each axis."""

    path: Path
    layout: Layout
    shifts: tuple[int, ...]
    """Along each axis, from the first sink."""
    lane: int
    """What is left of that distance, as between the components of a vector."""

    @property
    def node(self) -> Any:
        return self.path[-1][1]


class Axis(NamedTuple):
    atom: Atom
    stride: Polynomial
    box: Range
    """The elements along it that a gather covers, counted as the counter's trips are."""

    def taps(self, sink: Sink) -> Iterator[tuple[Atom, int]]:
        """The other counters that move a sink along it, each with its direction."""
        for atom, stride in sink.layout.strides.items():
            if atom is not self.atom and stride in (self.stride, -self.stride):
                yield atom, 1 if stride == self.stride else -1


class Nest:
    """`extents` are those of a launch."""

    def __init__(self, body: ir.Block, extents: Sequence[ir.Value], bounds: LaunchBounds) -> None:
        self.paths, self.bounds = {path[-1][1]: path for path in paths(body)}, bounds
        self.exact, self.layouts = (
            Layouts(self.paths, extents, bounds, guesses) for guesses in (False, True)
        )
        self.ids = [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(len(extents))]
        self.touches: dict[ir.Buffer, list[ir.Node]] = {}
        for node in self.paths:
            for buffer in node.buffers_used:
                self.touches.setdefault(buffer, []).append(node)

    def counters(self, node: ir.Node) -> list[Any]:
        """The ids and the loops around it, outermost first."""
        return [*self.ids[::-1], *(loop for _, loop in self.paths[node][:-1] if loop.effects.repeats)]

    def range_of(self, counter: Atom | ir.Value) -> Range:
        found = self.layouts.range_of(counter if isinstance(counter, Atom) else self.layouts.atom_of(counter))
        assert found
        return found

    def length(self, builder: ir.Builder, span: Range) -> ir.Value:
        return self.layouts.emit(builder, span.high - span.low + 1)

    def layout(self, node: ir.Node) -> Layout | None:
        """If its offset follows from the counters, and they and some conditions say when it runs."""
        path, layouts = self.paths[node], self.layouts
        for _, outer in path[:-1]:
            is_plain = isinstance(outer, ir.For) and all(map(layouts.is_steady, outer.args))
            if not isinstance(outer, ir.If) and (not is_plain or ir.summarise([outer]).left):
                return None
        earlier = [each for block, last in path for each in block[: block.index(last)] if each.blocks]
        if any(ir.summarise([each]).effects.returns and not _is_guard(each) for each in earlier):
            return None
        layout, atoms = layouts.layout(node.args[0]), {*map(layouts.atom_of, self.counters(node))}
        return layout if layout and layout.strides.keys() <= atoms else None

    def conditions(self, sink: Sink) -> dict[ir.Node, bool]:
        """The branches that lead to it, and the guards that it has passed."""
        found: dict[ir.Node, bool] = {}
        for depth, (block, node) in enumerate(sink.path):
            found |= {each: False for each in block[: block.index(node)] if _is_guard(each)}
            if isinstance(node, ir.If):
                found[node] = sink.path[depth + 1][0] is node.blocks[0]
        return found

    def is_guessed(self, sink: Sink) -> bool:
        found = self.exact.layout(sink.node.args[0])
        return found is None or any(isinstance(self.exact.values[atom], ir.Index) for atom in found.strides)

    def is_as_guessed(self, builder: ir.Builder, sink: Sink, value: Any = lambda value: value) -> ir.Value:
        if not self.is_guessed(sink):
            return ir.TRUE
        offset = sink.node.args[0]
        return builder.op("eq", value(offset), self.layouts.emit(builder, self.layouts[offset], value))


def _is_guard(node: ir.Node) -> bool:
    """Whether it is `if test: return`."""
    return isinstance(node, ir.If) and [*map(type, node.blocks[0])] == [ir.Return] and not node.blocks[1]
