"""Accesses of one item to elements that lie together, such as a struct's fields or a small matrix."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TypeAlias

from ... import ir
from ...analysis.offsets import Offsets
from .machine import Machine
from .rows import Transfer, can_transfer
from .survey import Survey, has_effect

_Access: TypeAlias = ir.Load | ir.Store
Bundle: TypeAlias = dict[_Access, int]
"""Accesses in program order, each with the constant by which its offset differs from the others'."""

_MAX_WAITING = 64
_LONGEST = 16
_MAX_SHUFFLED = 4
"""Up to this many elements from lane to lane, shuffling each field out beats a transposition."""


def sink_stores(kernel: ir.Kernel, may_restart: bool) -> ir.Kernel:
    """Bring each buffer's stores together. With `may_restart`, as for `Flow`, they can also pass checks."""
    stores = Counter(node.buffer for node in ir.walk(kernel.body) if isinstance(node, ir.Store))
    is_worth_it = stores.total() > 1 if may_restart else max(stores.values(), default=0) > 1
    return _Sinker(kernel, may_restart).kernel(kernel) if is_worth_it else kernel


class _Sinker(ir.Rewriter):
    def __init__(self, kernel: ir.Kernel, may_restart: bool) -> None:
        super().__init__()
        self.distinct, self.restartable = kernel.distinct, kernel.body if may_restart else None
        self.offsets = Offsets()

    def block(self, block: ir.Block) -> None:
        order: ir.Block = []
        waiting: list[ir.Store] = []
        passes_checks = block is self.restartable
        later = {node.buffer: node for node in block if isinstance(node, ir.Store)}
        for node in block:
            is_check = isinstance(node, ir.Check | ir.Index)
            if waiting and not (passes_checks if is_check else self._can_pass(waiting, node)):
                order += _by_buffer(waiting)
                waiting, passes_checks = [], False
            if isinstance(node, ir.Store) and node.buffer.space is not ir.Space.PRIVATE:
                waiting.append(node)
                if all(later[store.buffer] in waiting for store in waiting) and not passes_checks:
                    order += _by_buffer(waiting)
                    waiting = []
            else:
                order.append(node)
                passes_checks &= not any(map(has_effect, ir.walk([node])))
        super().block([*order, *_by_buffer(waiting)])

    def _can_pass(self, waiting: list[ir.Store], node: ir.Node) -> bool:
        if not isinstance(node, _Access):
            return isinstance(node, ir.Op | ir.Read | ir.Assign)
        return len(waiting) < _MAX_WAITING and not any(self._may_conflict(store, node) for store in waiting)

    def _may_conflict(self, store: ir.Store, other: _Access) -> bool:
        if store.buffer is not other.buffer:
            return not self.distinct and store.buffer.space is other.buffer.space is ir.Space.GLOBAL
        if isinstance(other, ir.Store):  # They keep their order.
            return False
        gap = self.offsets[store.args[0]] - self.offsets[other.args[0]]
        size = max(store.type.size, other.type.size)
        return not gap.is_constant or abs(gap.constant) * store.buffer.element.size < size


def _by_buffer(stores: list[ir.Store]) -> list[ir.Store]:
    buffers = list(dict.fromkeys(store.buffer for store in stores))
    return sorted(stores, key=lambda store: buffers.index(store.buffer))


def bundles(body: ir.Block) -> Iterator[Bundle]:
    """Loads that could all be made at the first of them, and stores that stand in a row."""
    offsets = Offsets()
    for block in (body, *(block for node in ir.walk(body) for block in node.blocks)):
        for _, run in itertools.groupby(block, _kind_of_run):
            found: defaultdict[object, Bundle] = defaultdict(dict)
            for node in run:
                if isinstance(node, _Access) and node.type is node.buffer.element:
                    offset = offsets[node.args[0]]
                    found[node.buffer, offset.varying][node] = offset.constant
            # Stores at unrelated offsets might be to one element, so they must keep their order.
            if len(found) == 1 or not isinstance(node, ir.Store):
                yield from found.values()


def _kind_of_run(node: ir.Node) -> object:
    if isinstance(node, ir.Store):
        return node.buffer, node.type
    return None if isinstance(node, ir.Op | ir.Read | ir.Assign | ir.Load) else node


def neighbourhoods(body: ir.Block) -> dict[ir.Node, tuple[int, int]]:
    """For some loads, how many elements before and after their own the item is sure to load too."""
    return {
        node: (at - min(bundle.values()), max(bundle.values()) - at)
        for bundle in bundles(body)
        for node, at in bundle.items()
        if isinstance(node, ir.Load) and len(bundle) > 1
    }


def in_bundles(kernel: ir.Kernel, machine: Machine, lanes: int) -> ir.Kernel:
    """Where items lie far apart, move each one's bundle as one vector, by way of a `Transfer`."""
    found = [bundle for bundle in bundles(kernel.body) if len(bundle) > 1 and lanes >= 4]
    survey, chosen = Survey(kernel.body if found else []), list[Bundle]()
    for bundle in found:
        first = next(iter(bundle))
        if can_transfer(first, machine) and not abs(survey.slopes(first.args[0])[0]) <= _MAX_SHUFFLED:
            chosen += _pieces(bundle, min(lanes, _LONGEST))
    return _Bundler(chosen).kernel(kernel) if chosen else kernel


def _pieces(bundle: Bundle, longest: int) -> Iterator[Bundle]:
    """Those parts of a bundle that fit a vector and fill enough of it. Stores must leave no gap."""
    is_store, places = isinstance(next(iter(bundle)), ir.Store), sorted(set(bundle.values()))
    while places:
        near = [
            at for k, at in enumerate(places[:longest]) if at - places[0] <= (k if is_store else longest - 1)
        ]
        places = places[len(near) :]
        if len(near) >= max(2 if is_store else 3, (near[-1] - near[0] + 1) / 3):
            yield {node: at - near[0] for node, at in bundle.items() if at in near}


class _Bundler(ir.Rewriter):
    def __init__(self, chosen: list[Bundle]) -> None:
        super().__init__()
        self.members: dict[ir.Node, tuple[Bundle, ir.Buffer]] = {}
        for bundle in chosen:
            length = 1 << max(bundle.values()).bit_length()
            copy = ir.Buffer("", ir.Space.PRIVATE, next(iter(bundle)).buffer.element, length)
            self.members.update(dict.fromkeys(bundle, (bundle, copy)))

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, _Access) or node not in self.members:
            return self.copy(node)
        builder, (bundle, copy) = self.builder, self.members[node]
        first, *_, last = bundle
        position, count = ir.const(ir.I32, bundle[node]), ir.const(ir.I32, max(bundle.values()) + 1)
        if isinstance(node, ir.Store):
            builder.emit(ir.Store(copy, position, self.value(node.args[1])))
        if node is (last if isinstance(node, ir.Store) else first):
            lowest = builder.op("add", self.value(node.args[0]), -bundle[node])
            builder.emit(Transfer(copy, node, lowest, count))
        return builder.emit(ir.Load(copy, position, node.type)) if isinstance(node, ir.Load) else None
