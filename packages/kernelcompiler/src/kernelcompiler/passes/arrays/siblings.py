"""Sibling fusion: loops of one length that follow each other become one, so that memory is walked once."""

import functools
from collections.abc import Iterator

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts
from ..alias_versioning import require_distinct

_MAX_SIZE = 160
"""Of the loop that results, in nodes. More would not stay in registers."""


def fuse_siblings(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    if sum(isinstance(node, ir.Each) for node in ir.walk(kernel.body)) < 2:
        return kernel
    joiner = Joiner(ir.Rewriter().kernel(kernel), facts)
    joiner.block(joiner.kernel.body)
    return joiner.kernel if joiner.has_joined else kernel


def _adds_to(node: ir.Node) -> bool:
    terms = node.args[0].args if isinstance(node, ir.Assign) else ()
    return any(isinstance(term, ir.Read) and term.var is node.var for term in terms)  # type: ignore[attr-defined]


def _storage(nodes: ir.Block) -> set[object]:
    summary = ir.summarise(nodes)
    return {*summary.used, *summary.assigned}


class Joiner:
    """It changes its copy of the kernel in place."""

    max_size = _MAX_SIZE

    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        self.kernel, self.facts, self.has_joined = kernel, facts, False

    def block(self, block: ir.Block) -> None:
        first: ir.Node | None = None
        for node in list(block):
            for nested in node.blocks:
                self.block(nested)
            if self.is_candidate(node):
                first = first if first and self._join(block, first, node) else node
            elif not (node.effects.in_registers or isinstance(node, ir.Allocate)):
                first = None

    def is_candidate(self, node: ir.Node) -> bool:
        """An innermost loop that only computes, loads and stores."""
        if not isinstance(node, ir.Each):
            return False
        effects = ir.summarise(node.blocks[0]).effects
        return not (effects.repeats or effects.stops or effects.synchronises or effects.reports)

    def pays(self, first: ir.Node, second: ir.Node) -> bool:
        return True

    def _join(self, block: ir.Block, first: ir.Node, second: ir.Node) -> bool:
        """What stands between them goes ahead of both, unless it needs the first's results."""
        start, stop = block.index(first), block.index(second)
        if first.args != second.args or ir.summarise([first, second]).size > self.max_size:
            return False
        if not self.pays(first, second):
            return False
        touched = ir.summarise([first])
        late = {*_storage([first]), *touched.read, *touched.written}
        needs = {thing for node in ir.walk([second]) for thing in (*node.args, *node.buffers_used)}
        for node in reversed(block[start + 1 : stop]):  # An outer accumulator's `Read` stays by its `Assign`.
            needs.update(
                node.args if node in needs or not isinstance(node, ir.Value) and not _adds_to(node) else ()
            )
        before, after = list[ir.Node](), list[ir.Node]()
        for node in block[start + 1 : stop]:
            held = {*_storage([node]), *node.buffers_used}
            if late.isdisjoint((*node.args, *held)) and (node in needs or not isinstance(node, ir.Read)):
                before.append(node)
            else:
                after.append(node)
                late.update((node, *held))
        late -= touched.read | touched.written
        late.update(buffer for node in after for buffer in node.buffers_used)
        if not late.isdisjoint(needs | _storage([second])):
            return False
        copier = ir.Rewriter()
        copier.mapped[second] = first
        copier.block(second.blocks[0])
        if not self.may_join(first, copier.builder.block):
            return False
        first.blocks[0].extend(copier.builder.block)
        block[start : stop + 1] = [*before, first, *after]
        self.has_joined = True
        self.joined(first)
        return True

    def joined(self, loop: ir.Node) -> None:
        """For a subclass."""

    def may_differ(self, offsets: Offsets, a: ir.Value, b: ir.Value) -> bool:
        """Whether the loops may have these offsets into one buffer, which one of them writes."""
        return False

    def may_join(self, loop: ir.Node, second: ir.Block) -> bool:
        """Whether a trip of the one meets only the same trip of the other."""
        first, offsets, alike = loop.blocks[0], Offsets(), dict[object, ir.Value]()
        for inner, depth in _loops([*first, *second], 0):  # Those of one depth and length go over the same.
            offsets.identify(inner, alike.setdefault((depth, offsets[inner.args[1]]), inner))
        mine, theirs = ([n for n in ir.walk(body) if n.effects.accesses] for body in (first, second))
        for a, b in ((a, b) for a in mine for b in theirs if a.effects.writes or b.effects.writes):
            if not (isinstance(a, ir.Load | ir.Store) and isinstance(b, ir.Load | ir.Store)):
                return False
            if a.buffer is b.buffer:
                is_same = offsets[a.args[0]] == offsets[b.args[0]]
                if a.type is not b.type or not (is_same or self.may_differ(offsets, a.args[0], b.args[0])):
                    return False
            elif a.buffer.source and b.buffer.source:
                if not self._are_distinct:
                    return False
        return True

    @functools.cached_property
    def _are_distinct(self) -> bool:
        self.kernel = require_distinct(self.kernel, self.facts)
        return self.kernel.distinct


def _loops(block: ir.Block, depth: int) -> Iterator[tuple[ir.Each, int]]:
    for node in block:
        if isinstance(node, ir.Each):
            yield node, depth
        for nested in node.blocks:
            yield from _loops(nested, depth + isinstance(node, ir.Each))
