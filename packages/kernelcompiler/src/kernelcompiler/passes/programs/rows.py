"""Joining nests that follow each other, row by row, and contracting temporaries to one row."""

import dataclasses
import functools
from collections import Counter
from typing import Any

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts
from ..arrays.accumulators import find_steps
from ..arrays.siblings import Joiner
from .columns import is_by_columns
from .sizes import bound_of, most_trips

_MANY_ROWS = 64
_LONGEST_ROW = 1 << 12
_MAX_SIZE = 400


def join_rows(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    joiner = RowJoiner(ir.Rewriter().kernel(kernel), facts)
    joiner.block(joiner.kernel.body)
    return joiner.kernel if joiner.has_joined else kernel


def _inner(loop: ir.Node) -> list[ir.Each]:
    return [node for node in loop.blocks[0] if isinstance(node, ir.Each)]


class RowJoiner(Joiner):
    max_size = _MAX_SIZE

    _is_inside = False

    def joined(self, loop: ir.Node) -> None:
        was_inside, self._is_inside = self._is_inside, True
        self.block(loop.blocks[0])
        self._is_inside = was_inside

    def is_candidate(self, node: ir.Node) -> bool:
        if not isinstance(node, ir.Each):
            return False
        loops = [each for each in ir.walk([node]) if each.effects.repeats]
        effects = ir.summarise([node]).effects
        is_regular = all(
            isinstance(each, ir.Each) and not any(map(functools.partial(is_by_columns, each), _folds(each)))
            for each in loops
        )
        return is_regular and not (effects.stops or effects.synchronises or effects.reports)

    def pays(self, first: Any, second: ir.Node) -> bool:
        """Rows whose loops may stay apart become the items, so there must be many."""
        if self._is_inside or not (_inner(first) or _inner(second)):
            return self._is_inside
        common, is_same = [first], _shape(first) == _shape(second)
        while (
            len(mine := _inner(common[-1])) == len(theirs := _inner(second)) == 1
            and mine[0].args == theirs[0].args
        ):
            if not (_inner(mine[0]) and _inner(second := theirs[0])):
                break
            common.append(mine[0])
        return is_same or (
            all(map(bound_of, common)) and self.facts.at_least(most_trips(*common), _MANY_ROWS)
        )


def _folds(loop: ir.Node) -> list[ir.Each]:
    return [node for node in _inner(loop) if find_steps(node)]


def _shape(loop: ir.Node) -> object:
    return [(node.args, _shape(node)) for node in _inner(loop)]


def contract(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """A temporary of which each trip of a loop uses only its own row becomes a new one in each trip."""
    touches = Counter(buffer for node in ir.walk(kernel.body) for buffer in node.buffers_used)
    contractor = _Contractor(touches, facts)
    result = contractor.kernel(kernel)
    return result if contractor.has_contracted else kernel


class _Contractor(ir.Rewriter):
    def __init__(self, touches: Counter[ir.Buffer], facts: Facts) -> None:
        super().__init__()
        self.touches, self.facts, self.has_contracted = touches, facts, False
        self._rows: dict[ir.Buffer, tuple[ir.Buffer, ir.Each]] = {}
        self._starts: dict[ir.Node, list[tuple[ir.Buffer, list[ir.Each]]]] = {}

    def block(self, block: ir.Block) -> None:
        for position, node in enumerate(block):
            if isinstance(node, ir.Allocate):
                user = next(
                    (n for n in block[position + 1 :] if node.buffer in ir.summarise([n]).written), None
                )
                if isinstance(user, ir.Each) and (row := self._row(user, node.buffer)) is not None:
                    length = ir.UNSIZED if row else 1
                    self._rows[node.buffer] = dataclasses.replace(node.buffer, length=length), user
                    self._starts.setdefault(user.blocks[0][0], []).append((self._rows[node.buffer][0], row))
                    self.has_contracted = True
                    continue
            for buffer, row in self._starts.pop(node, ()):
                self._allocate(buffer, row)
            super().block([node])

    def _row(self, loop: ir.Each, buffer: ir.Buffer) -> list[ir.Each] | None:
        row = row_of(loop, buffer, self.touches)
        return None if row and self.facts.at_least(most_trips(*row), _LONGEST_ROW + 1) else row

    def _allocate(self, buffer: ir.Buffer, row: list[ir.Each]) -> None:
        if row:
            count = functools.reduce(
                functools.partial(self.builder.op, "mul"), self.values(tuple(n.args[1] for n in row))
            )
            self.builder.emit(ir.Allocate(buffer, count, most_trips(*row)))

    def node(self, node: ir.Node) -> ir.Node | None:
        if not (isinstance(node, ir.Load | ir.Store) and node.buffer in self._rows):
            return self.copy(node)
        buffer, loop = self._rows[node.buffer]
        result = self.copy(node, (in_first_trip(self, node.args[0], loop), *self.values(node.args[1:])))
        result.buffer = buffer  # type: ignore[union-attr]
        return result


def row_of(loop: Any, buffer: ir.Buffer, touches: Counter[ir.Buffer], is_strict: bool = False) -> Any:
    """The inner loops that fill a temporary which only this loop uses, with a dense row for each trip.

    `is_strict` is for trips that may not be independent: each access must then be like the first.
    """
    accesses = [node for node in ir.walk([loop]) if buffer in node.buffers_used]
    if len(accesses) + 1 != touches[buffer] or not isinstance(accesses[0], ir.Store):
        return None
    offsets, inside = Offsets(), set(ir.walk([loop]))
    steps = {offsets[node.args[0]].split(offsets[loop].first_atom)[0] for node in accesses}
    rows: list[list[Any]] = []
    for access in accesses if is_strict else accesses[:1]:
        rows.append(row := [n for n in ir.walk(loop.blocks[0]) if n.blocks and access in ir.walk([n])])
        if not all(isinstance(n, ir.Each) and n.args[1] not in inside and bound_of(n) for n in row):
            return None
        place, size = offsets[loop], offsets[ir.const(ir.I64, 1)]
        for each in rows[-1]:
            place, size = place * offsets[each.args[1]] + offsets[each], size * offsets[each.args[1]]
        if offsets[access.args[0]] != place or steps != {size}:
            return None
    return rows[0]


def in_first_trip(copier: ir.Rewriter, offset: ir.Value, loop: ir.Node) -> ir.Value:
    if offset is loop:
        return ir.const(ir.I64, 0)
    if isinstance(offset, ir.Op) and offset.op in ("add", "sub", "mul"):
        return copier.builder.op(offset.op, *(in_first_trip(copier, arg, loop) for arg in offset.args))
    if isinstance(offset, ir.Op) and offset.op == "within" and offset.args[0] is loop:
        return ir.const(ir.I64, 0)
    return copier.value(offset)
