"""Dead code elimination (DCE), by mark and sweep: removing whatever no effect depends on."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping

from ... import ir
from ...analysis.liveness import Liveness


def remove_dead_code(kernel: ir.Kernel, waits: Mapping[ir.Node, Iterable[object]] = {}) -> ir.Kernel:
    """Checks, collectives and `Loop`s, which may never end, are effects. Writing a private buffer is not.

    An effect in `waits` counts only once one of its buffers is read, or one of its constructs is needed.
    """
    marker = _LiveMarker(kernel.body)
    for node, things in waits.items():
        for thing in things:
            marker.writers[thing].append(node)
    marker.pending = [node for node in marker.pending if node not in waits]
    return dataclasses.replace(kernel, body=_sweep(kernel.body, marker.needed(), {}))


class _LiveMarker:
    def __init__(self, body: ir.Block) -> None:
        self.liveness = Liveness(body)
        self.parent: dict[ir.Node, ir.Node | None] = {}
        self.writers: dict[object, list[ir.Node]] = defaultdict(list)
        """The nodes that are needed once this variable or private buffer is read, or this construct runs."""
        self.pending: list[ir.Node] = []
        self.scan(body, None)

    def scan(self, block: ir.Block, parent: ir.Node | None) -> None:
        liveness = self.liveness
        self.parent.update(dict.fromkeys(block, parent))
        for node in block:
            for nested in node.blocks:
                self.scan(nested, node)
            effects = node.effects
            if effects.only_reads or (effects.nests and not effects.may_hang):
                continue
            if isinstance(node, ir.Assign):
                if liveness.after[node] & liveness.bits[node.var]:
                    self.writers[node.var].append(node)
            elif isinstance(node, ir.Store) and node.buffer.space is ir.Space.PRIVATE:
                self.writers[node.buffer].append(node)
            elif isinstance(node, ir.Leave):
                self.writers[node.target].append(node)
            elif not (isinstance(node, ir.Check) and node.args[0] is ir.TRUE):
                self.pending.append(node)

    def needed(self) -> set[ir.Node]:
        needed: set[ir.Node] = set()
        pending, writers = self.pending, self.writers
        while pending:
            node = pending.pop()
            if node in needed:
                continue
            needed.add(node)
            pending += node.args
            if parent := self.parent.get(node):
                pending.append(parent)
            if isinstance(node, ir.Read):
                pending += writers.pop(node.var, ())
            elif node.effects.reads:
                for buffer in node.buffers_read:
                    pending += writers.pop(buffer, ())
            elif node.blocks:
                pending += writers.pop(node, ())
        return needed


def _sweep(block: ir.Block, needed: set[ir.Node], copies: dict[ir.Node, ir.Node]) -> ir.Block:
    """Nodes that refer to nothing new are shared with the input."""
    result: ir.Block = []
    for node in block:
        if node not in needed:
            continue
        if node.blocks or isinstance(node, ir.Leave) or not copies.keys().isdisjoint(node.args):
            old = node
            node = copies[old] = ir.clone(old, tuple(copies.get(arg, arg) for arg in old.args))  # type: ignore[misc]
            node.blocks = tuple(_sweep(nested, needed, copies) for nested in old.blocks)
            if isinstance(node, ir.Leave):
                node.target = copies[node.target]  # type: ignore[assignment]
        result.append(node)
    return result
