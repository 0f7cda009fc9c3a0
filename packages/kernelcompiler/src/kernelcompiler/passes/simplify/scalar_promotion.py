"""Scalar promotion: carrying elements through a loop in variables, as `total[i] += x` wants.

For `out[i, k] = out[i, k - 1] + x`, a trip's store is forwarded to the next trip's load. In a loop that does
not synchronise, and has no aliases, only the item's own stores can change the elements.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ... import ir
from ...analysis.offsets import Offsets, at_trip
from ...analysis.polynomials import Polynomial
from ..alias_versioning import has_no_aliases
from .load_licm import EarlyLoader, load_if, sure_nodes

_MAX_ELEMENTS = 16
_MAX_FLUSHES = 48
_Plain = ir.Load | ir.Store


def promote_scalars(kernel: ir.Kernel) -> ir.Kernel:
    """Run it after `licm`, which puts the offsets outside their loops."""
    summaries = ir.Summaries()
    loops = {
        node: summary.opaque
        for node in ir.walk(kernel.body)
        if node.effects.repeats
        if not (summary := summaries.of(node)).effects.synchronises and any(b.source for b in summary.written)
        if has_no_aliases(kernel, node.blocks[0])
    }
    return _ScalarPromoter(loops).kernel(kernel) if loops else kernel


class _Promoted(NamedTuple):
    """One that every trip finds at the same offset. It is stored when the loop is left."""

    buffer: ir.Buffer
    offset: ir.Value
    value: ir.Var
    is_changed: ir.Var
    is_known: ir.Var | None
    """Whether `value` has been set, unless it is loaded ahead of the loop."""


class _ScalarPromoter(EarlyLoader):
    def __init__(self, loops: dict[ir.Node, set[ir.Buffer]]) -> None:
        super().__init__()
        self.offsets, self.loops = Offsets(), loops
        """Each loop, with the buffers that must stay in memory there."""
        self.elements: dict[ir.Node, _Promoted] = {}
        self.recurrences: dict[ir.Node, ir.Var] = {}
        """For a store and the next trip's load of the same element, the variable between them."""
        self.open: list[tuple[set[ir.Node], list[_Promoted]]] = []
        """The nodes and the elements of each loop around the current point."""

    def node(self, node: ir.Node) -> ir.Node | None:
        builder = self.builder
        if element := self.elements.get(node):
            return self._access(node, element)
        if var := self.recurrences.get(node):
            if isinstance(node, ir.Load):
                return builder.read(var)
            builder.assign(var, self.value(node.args[1]))
        elif node in self.loops:
            self._loop(node)
            return None
        elif abandoned := [
            each for inside, elements in self.open if _exits(node, inside) for each in elements
        ]:
            self._before_exit(node, abandoned)
        return self.copy(node)

    def _access(self, node: ir.Node, element: _Promoted) -> ir.Value | None:
        builder, known = self.builder, element.is_known
        if isinstance(node, ir.Store):
            builder.assign(element.value, self.value(node.args[1]))
            for flag in filter(None, (element.is_changed, known)):
                builder.assign(flag, True)
            return None
        if known:  # Loading it sooner could race with an item that does use it.
            with builder.when(builder.op("not", builder.read(known))):
                builder.assign(element.value, builder.emit(ir.clone(node, self.values(node.args))))  # type: ignore[arg-type]
                builder.assign(known, True)
        return builder.read(element.value)

    def _loop(self, loop: ir.Node) -> None:
        nodes = list(ir.walk(loop.blocks[0]))
        inside, sure, elements = {loop, *nodes}, sure_nodes(loop), list[_Promoted]()
        room = min(_MAX_FLUSHES // max(sum(_exits(node, inside) for node in nodes), 1), _MAX_ELEMENTS)
        for places in self._places(nodes, self.loops[loop]):
            if all(node.args[0] not in inside for accesses in places.values() for node in accesses):
                if len(elements) + len(places) <= room:
                    elements += self._hold(loop, list(places.values()), sure)
            elif isinstance(loop, ir.For):
                self._forward(loop, places, inside, sure)
        self.open.append((inside, elements))
        self.builder.position = loop.position
        self.copy(loop)
        self.open.pop()
        self._flush(elements)

    def _places(self, nodes: list[ir.Node], opaque: set[ir.Buffer]) -> list[dict[Polynomial, list[_Plain]]]:
        """The accesses by offset, for each written array in which all offsets differ only by constants."""
        found: defaultdict[ir.Buffer, defaultdict[Polynomial, list[_Plain]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for node in nodes:
            if isinstance(node, _Plain) and node.buffer.source and node not in self.elements:
                found[node.buffer][self.offsets[node.args[0]]].append(node)
        return [
            places
            for buffer, places in found.items()
            if buffer not in opaque and len({offset.varying for offset in places}) == 1
            if (accesses := [node for nodes in places.values() for node in nodes])
            if any(isinstance(node, ir.Store) for node in accesses)
            if all(node.type is buffer.element for node in accesses)
        ]

    def _hold(self, loop: ir.Node, places: list[list[_Plain]], sure: set[ir.Node]) -> Iterator[_Promoted]:
        """Elements that are always stored together share a flag, so that they are flushed together too."""
        runs = _runs(loop.blocks[0])
        flags: dict[frozenset[object], ir.Var] = {}
        for accesses in places:
            first, loads = accesses[0], [node for node in accesses if isinstance(node, ir.Load)]
            stored_in = frozenset(runs[node] for node in accesses if isinstance(node, ir.Store))
            flag = flags.setdefault(stored_in, ir.Var(ir.BOOL))
            is_early = bool(loads) and not sure.isdisjoint(accesses)
            known = ir.Var(ir.BOOL) if loads and not is_early else None
            element = _Promoted(first.buffer, first.args[0], ir.Var(first.buffer.element), flag, known)
            self.builder.assign(element.value, self.load_early(loop, loads[0], True) if is_early else 0)
            for each in filter(None, (flag, known)):
                self.builder.assign(each, False)
            self.elements.update(dict.fromkeys(accesses, element))
            yield element

    def _forward(
        self, loop: ir.For, places: dict[Polynomial, list[_Plain]], inside: set[ir.Node], sure: set[ir.Node]
    ) -> None:
        """Give a load the value that the trip before has stored."""
        body = loop.blocks[0]
        (offset, store), *others = (
            (offset, node) for offset, nodes in places.items() for node in nodes if isinstance(node, ir.Store)
        )
        step = self.offsets.step(store.args[0], loop, inside)
        if others or not step or store not in body:
            return
        for load in places.get(offset - step, ())[:1]:
            if isinstance(load, ir.Load) and load in sure and body.index(load) < body.index(store):
                var = self.recurrences[load] = self.recurrences[store] = ir.Var(load.type)
                first = at_trip(self, load.args[0], loop, inside, self.value(loop.args[0]))
                self.builder.assign(var, load_if(self.builder, self.runs(loop), load, first))

    def _before_exit(self, node: ir.Node, elements: list[_Promoted]) -> None:
        builder, args = self.builder, self.values(node.args)
        if isinstance(node, ir.Check):
            fails = builder.op("not", args[0])
        elif isinstance(node, ir.Index):
            index, length = args[:2]
            below, above = builder.op("lt", index, builder.op("neg", length)), builder.op("le", length, index)
            fails = builder.op("or", below, above)
        else:
            self._flush(elements)
            return
        with builder.when(fails):
            self._flush(elements)

    def _flush(self, elements: list[_Promoted]) -> None:
        builder, changes = self.builder, defaultdict(list)
        for element in elements:
            changes[element.is_changed].append(element)
        for is_changed, alike in changes.items():
            with builder.when(builder.read(is_changed)):
                for element in alike:
                    builder.emit(
                        ir.Store(element.buffer, self.value(element.offset), builder.read(element.value))
                    )


def _runs(block: ir.Block) -> dict[ir.Node, object]:
    """For each node, a token of the stretch with no branch or check that it stands in."""
    runs, run = dict[ir.Node, object](), object()
    for node in block:
        runs[node] = run = object() if node.blocks or node.effects.fails else run
        for nested in node.blocks:
            runs |= _runs(nested)
    return runs


def _exits(node: ir.Node, inside: set[ir.Node]) -> bool:
    """Whether an item can leave a loop here, and not by its end."""
    if isinstance(node, ir.Leave):
        return node.target not in inside
    return node.effects.stops
