"""An item's sums into a whole row, made into expressions that `array-fusion` can put where they are used.

Each term of the row gets a temporary of its own, and a term of one element a pair of variables. The item's
own array then needs no memory, and one that items share gets a single sum for each element.
"""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...analysis.polynomials import Polynomial
from ...signature import Facts
from ..programs.memory import Path, paths
from ..programs.sizes import are_equal
from .code import NO_TERM, each, fold, substitute, temporary

_Term = Callable[[ir.Builder, ir.Value], ir.Value]
"""Emits what is added to the element at a place in the row."""
_MAX_TERMS = 12


class _Row(NamedTuple):
    start: Polynomial
    loop: ir.Each
    """One of those that go along it."""


def join_row_sums(body: ir.Block, facts: Facts, shared: Collection[ir.Buffer] = ()) -> set[ir.Buffer]:
    """In place. Items may meet in `shared`, and all other buffers are their own. Gives the new ones."""
    made = set[ir.Buffer]()
    uses = Counter(buffer for node in ir.walk(body) for buffer in node.buffers_used)
    targets = {node.buffer for node in ir.walk(body) if isinstance(node, ir.Accumulate)}
    for block in [body, *(block for node in ir.walk(body) for block in node.blocks)]:
        if not any(isinstance(node, ir.Each) for node in block):
            continue
        summary, nodes = ir.summarise(block), list(ir.walk(block))
        if summary.effects.returns or summary.left.difference(nodes):
            continue
        counts = Counter(buffer for node in nodes for buffer in node.buffers_used if buffer in targets)
        for buffer in [buffer for buffer, count in counts.items() if 1 < count == uses[buffer]]:
            if (joiner := _Joiner(block, buffer, facts)).join(buffer in shared):
                targets.remove(buffer)
                made.update(joiner.made)
    return made


class _Joiner:
    def __init__(self, block: ir.Block, buffer: ir.Buffer, facts: Facts) -> None:
        self.block, self.buffer, self.facts, self.offsets = block, buffer, facts, Offsets()
        self.touches = [path for path in paths(block) if buffer in path[-1][1].buffers_used]
        self.made: list[ir.Buffer] = []

    def join(self, is_shared: bool) -> bool:
        touches, nodes = self.touches, [path[-1][1] for path in self.touches]
        row = next(filter(None, map(self._row, touches)), None)
        if not row or sum(isinstance(node, ir.Accumulate) for node in nodes) > _MAX_TERMS:
            return False
        if is_shared:
            is_fit = all(isinstance(node, ir.Accumulate) for node in nodes)
        else:
            first, *touches = touches
            is_fit = len(first) == 1 and isinstance(nodes[0], ir.Allocate) and _clears(nodes[1])
            is_fit = is_fit and not row.start.terms and self._is_length(nodes[0].args[0], row)
        if not (is_fit and all(self._is_along(path, row) or self._is_point(path, row) for path in touches)):
            return False
        terms: list[_Term] = []
        for path in touches:
            node = path[-1][1]
            if isinstance(node, ir.Accumulate):
                terms.append(self._whole(path) if self._row(path) else self._point(path, row))
                continue
            builder, (block, _) = ir.Builder(), path[-1]
            builder.position = node.position
            if isinstance(node, ir.Value):
                substitute(block, {node: self._sum(builder, terms, path[0][1])})
            _replace(block, node, builder.block)
            terms = terms if isinstance(node, ir.Load) else []
        if is_shared:
            self._add_once(terms, row)
        else:
            self.block.remove(nodes[0])
        return True

    def _row(self, path: Path) -> _Row | None:
        loop, node = path[0][1], path[-1][1]
        is_access = isinstance(node, ir.Accumulate | ir.Load | ir.Take) or _clears(node)
        if not (len(path) == 2 and isinstance(loop, ir.Each) and is_access):
            return None
        start, inside = self.offsets[node.args[0]] - self.offsets[loop], set(ir.walk([loop]))
        is_steady = inside.isdisjoint(self.offsets.values[atom] for atom in start.atoms)
        return _Row(start, loop) if is_steady and not ir.summarise([loop]).left - (inside - {loop}) else None

    def _is_length(self, count: ir.Value, row: _Row) -> bool:
        return are_equal(self.offsets, self.offsets[count], self.offsets[row.loop.args[1]], self.facts)

    def _is_along(self, path: Path, row: _Row) -> bool:
        own = self._row(path)
        return own is not None and own.start == row.start and self._is_length(own.loop.args[1], row)

    def _is_point(self, path: Path, row: _Row) -> bool:
        """Whether it adds at most once, to an element that is sure to be in the row."""
        node = path[-1][1]
        if not isinstance(node, ir.Accumulate) or any(outer.effects.repeats for _, outer in path):
            return False
        place = self.offsets[node.args[0]] - row.start
        index = self.offsets.values[place.first_atom] if place.atoms else None
        return (
            isinstance(index, ir.Index)
            and place == self.offsets[index]
            and self._is_length(index.args[1], row)
        )

    def _whole(self, path: Path) -> _Term:
        """A loop of its own computes the terms, if it can. Fusion takes only such."""
        (_, loop), (block, node) = path
        assert isinstance(loop, ir.Each)
        terms, before = temporary("<terms>", node.args[1].type), ir.Builder()
        before.position = node.position
        self.made.append(terms)
        before.emit(ir.Allocate(terms, loop.args[1], loop.most))
        if (code := _slice(loop, node.args[1])) is None:
            _replace(block, node, [ir.Store(terms, loop, node.args[1])])
        else:
            copier = ir.Rewriter(before)
            with each(before, loop.args[1], loop.most) as copier.mapped[loop]:
                copier.block(code)
                before.emit(ir.Store(terms, copier.mapped[loop], copier.value(node.args[1])))
            block.remove(node)
        _replace(self.block, loop, [*before.block, loop])
        return lambda builder, at: builder.emit(ir.Load(terms, at, terms.element))

    def _point(self, path: Path, row: _Row) -> _Term:
        (_, top), (block, node) = path[0], path[-1]
        index = self.offsets.values[(self.offsets[node.args[0]] - row.start).first_atom]
        place, term, after = ir.Var(index.type, "place"), ir.Var(node.args[1].type, "term"), ir.Builder()
        start = [ir.Assign(place, ir.const(place.type, -1)), ir.Assign(term, ir.const(term.type, 0))]
        found = after.read(place), after.read(term)
        _replace(self.block, top, [*start, top, *after.block])
        _replace(block, node, [ir.Assign(place, index), ir.Assign(term, node.args[1])])
        self.end = after.block[-1]
        nothing = ir.const(term.type, NO_TERM)
        return lambda builder, at: builder.select(builder.op("eq", at, found[0]), found[1], nothing)

    def _sum(self, builder: ir.Builder, terms: list[_Term], at: Any) -> ir.Value:
        values = [term(builder, at) for term in terms]
        return fold(builder, "add", values) if values else ir.const(self.buffer.element, 0)

    def _add_once(self, terms: list[_Term], row: _Row) -> None:
        builder, last = ir.Builder(), self.touches[-1]
        builder.position = row.loop.position
        with each(builder, row.loop.args[1], row.loop.most) as at:
            offset = builder.op("add", self.offsets.emit(builder, row.start), at)
            builder.emit(ir.Accumulate(self.buffer, offset, self._sum(builder, terms, at)))
        end = last[0][1] if len(last) == 2 and isinstance(last[0][1], ir.Each) else self.end
        _replace(self.block, end, [end, *builder.block])


def _clears(node: ir.Node) -> bool:
    return isinstance(node, ir.Store) and isinstance(value := node.args[1], ir.Const) and value.value == 0


def _replace(block: ir.Block, node: ir.Node, code: ir.Block) -> None:
    position = block.index(node)
    block[position : position + 1] = code


def _slice(loop: ir.Each, value: ir.Value) -> ir.Block | None:
    """The nodes of a trip that give a value, if they would give the same ahead of the loop."""
    summary, wanted, found = ir.summarise([loop]), set[ir.Node]([value]), list[ir.Node]()
    for node in reversed(loop.blocks[0]):
        if node in wanted:
            is_stale = getattr(node, "var", None) in summary.assigned or summary.written & {
                *node.buffers_read
            }
            if is_stale or not node.effects.only_reads or (summary.effects.fails and node.effects.reads):
                return None
            wanted.update(node.args)
            found.append(node)
    return found[::-1]
