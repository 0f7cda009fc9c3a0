"""A nest that fills a temporary with what an earlier one holds is dropped. `a.std(0)` repeats `a.mean(0)`."""

from collections import Counter
from typing import Any

from ... import ir
from ...analysis.liveness import Liveness


def drop_repeats(kernel: ir.Kernel) -> ir.Kernel:
    copy = ir.Rewriter().kernel(kernel)
    finder = _Finder(copy)
    finder.block(copy.body)
    return ir.Renamer(finder.twins).kernel(copy) if finder.twins else kernel


class _Finder:
    """It takes the repeats out of its kernel."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.liveness, self.twins = Liveness(kernel.body), dict[ir.Buffer, ir.Buffer]()
        nodes = [*ir.walk(kernel.body)]
        self.writes = Counter(b for n in nodes if not isinstance(n, ir.Allocate) for b in n.buffers_written)
        self.starts = [node for node in nodes if isinstance(node, ir.Allocate)]
        self.firsts = {b: n for n in nodes[::-1] if not isinstance(n, ir.Allocate) for b in n.buffers_used}
        # Python may keep these, and the caller must get arrays that share no memory.
        self.shown = {b for n in nodes if isinstance(n, ir.Result | ir.HostCall) for b in n.buffers_used}

    def block(self, block: ir.Block) -> None:
        current: dict[ir.Node, ir.Buffer] = {}
        reads: dict[ir.Node, set[ir.Buffer]] = {}
        for node in list(block):
            for nested in node.blocks:
                self.block(nested)
            summary = ir.summarise([node])
            if summary.effects.orders or summary.left or any(buffer.source for buffer in summary.written):
                current.clear()  # Arguments may share memory, and a jump would part the two.
            current = {n: b for n, b in current.items() if summary.written.isdisjoint(reads[n])}
            if not (own := self._filled(node, block)):
                continue
            for old, held in current.items():
                if self._size(held) == self._size(own) and _are_alike(
                    [old], [node], self.twins | {own: held}
                ):
                    block[:] = [each for each in block if each not in (node, *self._allocations(own))]
                    self.twins[own] = held
                    break
            else:
                current[node], reads[node] = own, summary.read

    def _allocations(self, buffer: ir.Buffer) -> list[ir.Allocate]:
        return [node for node in self.starts if node.buffer is buffer]

    def _size(self, buffer: ir.Buffer) -> object:
        return buffer.element, buffer.length, [node.args for node in self._allocations(buffer)]

    def _filled(self, node: ir.Node, block: ir.Block) -> ir.Buffer | None:
        """The temporary that it alone writes, and is the first to use, if it does nothing else."""
        summary, inside = ir.summarise([node]), [*ir.walk([node])]
        if not isinstance(node, ir.Each) or len(summary.written) != 1 or summary.effects.reports:
            return None
        (buffer,), liveness = summary.written, self.liveness
        live = set(liveness.variables(liveness.entering[node][0] | liveness.after[node]))
        if (
            buffer.source
            or buffer in (*self.shown, *summary.read)
            or live & {*summary.used, *summary.assigned}
        ):
            return None
        is_alone = self.writes[buffer] == sum(buffer in each.buffers_written for each in inside)
        is_here = all(each in block[: block.index(node)] for each in self._allocations(buffer))
        return buffer if is_alone and is_here and self.firsts[buffer] in inside else None


def _are_alike(first: ir.Block, second: ir.Block, twins: dict[Any, Any]) -> bool:
    """`twins` has the first's thing for each of the second's, and learns of nodes and variables."""
    for a, b in zip(first, second):
        twins[b] = a
        if type(a) is not type(b) or getattr(a, "type", None) is not getattr(b, "type", None):
            return False
        if isinstance(a, ir.Read | ir.Assign) and isinstance(b, ir.Read | ir.Assign) and b.var not in twins:
            if a.var in twins.values():
                return False
            twins[b.var] = a.var
        mine, theirs = ([*node.args, *(getattr(node, name) for name in node.attributes)] for node in (a, b))
        if mine != [twins.get(thing, thing) for thing in theirs]:
            return False
        if not all(_are_alike(*pair, twins) for pair in zip(a.blocks, b.blocks)):
            return False
    return len(first) == len(second)
