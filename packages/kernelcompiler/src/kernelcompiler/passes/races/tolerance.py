"""Where it does no harm that two items both pass a test such as `if depth[v] < 0: depth[v] = level`."""

from collections.abc import Iterator

from ... import ir
from .updates import stores_in


def tolerates_equal_stores(kernel: ir.Kernel, buffer: ir.Buffer) -> bool:
    """Whether what is read from the elements that are stored only decides about plain stores, to places that
    follow from the element. If two items both make those, it is as if one had. Run it on simplified code.
    """
    stored = {store.args[0] for store in stores_in(kernel.body) if store.buffer is buffer}
    loads = [node for node in ir.walk(kernel.body) if isinstance(node, ir.Load) and node.buffer is buffer]
    return all(_Influence(kernel, load).is_harmless for load in loads if load.args[0] in stored)


class _Influence:
    def __init__(self, kernel: ir.Kernel, load: ir.Load) -> None:
        self.tainted: set[object] = {load}
        self.left: set[ir.Node | None] = set()
        """The constructs that an item may have left because of the load. None stands for the kernel."""
        self.sources = set(_sources(load.args[0]))
        self.loaded = {
            (buffer, node.args[0] if isinstance(node, ir.Load) else None)
            for node in ir.walk(kernel.body)
            for buffer in (node.buffers_read if node.effects.reads and not node.effects.atomic else ())
        }
        """Each with its offset. None stands for any."""
        self.load, self.is_harmless, count = load, True, 0
        while self.is_harmless and count < len(self.tainted):
            count = len(self.tainted)
            self._block(kernel.body, False)
            self.left.clear()

    def _block(self, block: ir.Block, is_decided: bool) -> None:
        for node in block:
            storage = [node.var] if isinstance(node, ir.Read | ir.Assign) else node.buffers_used
            is_fed = not self.tainted.isdisjoint((*node.args, *storage))
            depends = is_fed or is_decided or bool(self.left)
            if node.blocks:
                self._construct(node, is_decided or is_fed)
            elif node.effects.only_reads or isinstance(node, ir.Index | ir.Check):
                self.tainted.update([node] * is_fed)
            elif not depends:
                continue
            elif node.effects.terminates:
                self.left.add(getattr(node, "target", None))
            elif isinstance(node, ir.Assign) or (
                isinstance(node, ir.Store) and node not in stores_in([node])
            ):
                self.tainted.update(storage)
            else:
                self.is_harmless &= isinstance(node, ir.Store) and not is_fed and self._is_repeatable(node)

    def _construct(self, node: ir.Node, is_decided: bool) -> None:
        for block in node.blocks:
            self._block(block, is_decided)
        if self.left and node.effects.repeats:  # The later trips depend on it too.
            self._block(node.blocks[0], True)
        self.left.discard(node)

    def _is_repeatable(self, store: ir.Store) -> bool:
        place = store.buffer, store.args[0]
        is_other_update = place in self.loaded and place != (self.load.buffer, self.load.args[0])
        is_other_update |= (store.buffer, None) in self.loaded
        return not is_other_update and self.sources.issuperset(_sources(store.args[0]))


def _sources(value: ir.Value) -> Iterator[ir.Value]:
    """What it is computed from that may differ between items."""
    pending, seen = [value], set[ir.Value]()
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if isinstance(value, ir.Op | ir.Index):
                pending += value.args[: 1 if isinstance(value, ir.Index) else None]
            elif not isinstance(value, ir.Const | ir.Param):
                yield value
