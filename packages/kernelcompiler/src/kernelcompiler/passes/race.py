"""The one race that every backend refuses: items that all update one global element, as in `out[0] += x`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kernelinterface import RaceError

from .. import ir
from .reach import Reach, raising_returns
from .uniformity import Level, analyse


def refuse_races(kernel: ir.Kernel) -> ir.Kernel:
    """Before each store that updates the same element in every item, check that no other item gets to it.

    That is exact for an unconditional store. Behind guards on the ids, as in `if i < n` or
    `for k in range(i, n, step)`, each item looks at a few others. Behind a condition on memory, the store
    is left alone. So it is behind any guard if only a row or a group of items shares the element.
    """
    loaded: set[ir.Buffer] = set()
    stored: set[ir.Buffer] = set()
    for node in ir.walk(kernel.body):
        if isinstance(node, (ir.Load, ir.Store)) and node.buffer.space is ir.Space.GLOBAL:
            (loaded if isinstance(node, ir.Load) else stored).add(node.buffer)
    if loaded.isdisjoint(stored):
        return kernel
    races = _Finder(kernel).races()
    return _Guard(kernel, races).kernel(kernel) if races else kernel


class _Update(NamedTuple):
    """A store to an element that was loaded before."""

    store: ir.Store
    loads: set[ir.Node]
    axes: list[int]
    """Those along which the first two items have the same element."""
    is_for_launch: bool
    """Whether all items have."""


class _Race(NamedTuple):
    axes: list[int]
    """As in `_Update`. They matter only with no `reach`."""
    reach: Reach | None
    """Which items get to the store. None stands for all."""


class _Finder:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel, self.uniformity, self.raising = kernel, analyse(kernel), raising_returns(kernel)
        self.numbers: dict[object, ir.Value] = {}
        """Gives one object to values that are plainly equal, and to a variable that of its present value."""
        self.loads: dict[object, set[ir.Node]] = defaultdict(set)
        self.writers: dict[object, list[ir.Node]] = defaultdict(list)
        self.updates: list[_Update] = []
        self.conditional: set[ir.Node] = set()
        self.thinned: set[ir.Node | None] = set()
        """The constructs that only some of the items have left. None stands for the kernel."""
        self._block(kernel.body, True)

    def races(self) -> dict[ir.Node, _Race]:
        """By the store to check."""
        updates = [update for update in self.updates if self._depends(update.store.args[1], update.loads)]
        races: dict[ir.Node, _Race] = {
            update.store: _Race(update.axes, None)
            for update in updates
            if update.store not in self.conditional
        }
        guarded = {update.store for update in updates if update.is_for_launch} & self.conditional
        body = self.kernel.body
        for block in (body, *(block for node in ir.walk(body) for block in node.blocks)) if guarded else ():
            # Items that get to a later store of the block have got to the first.
            if first := next((node for node in block if node in guarded), None):
                reach = Reach(self.kernel, self.uniformity, first)
                races |= {} if reach.condition is ir.FALSE else {first: _Race([], reach)}
        return races

    def _block(self, block: ir.Block, is_for_all: bool) -> None:
        for node in block:
            if isinstance(node, ir.Op | ir.Index):
                operands = map(self._number, node.args if isinstance(node, ir.Op) else node.args[:2])
                key = (getattr(node, "op", None), node.type, *operands)
                self.numbers[node] = self.numbers.setdefault(key, node)
            elif isinstance(node, ir.Read):
                self.numbers[node] = self.numbers.setdefault(node.var, node)
            elif isinstance(node, ir.Assign):
                self.numbers[node.var] = self._number(node.args[0])
                self.writers[node.var].append(node)
            elif isinstance(node, ir.Load | ir.Store):
                self._access(node, is_for_all and not self.thinned)
            elif isinstance(node, ir.Leave) and self.uniformity.diverges(node, Level.LAUNCH):
                self.thinned.add(node.target)
            elif (
                isinstance(node, ir.Return) and node not in self.raising and (self.thinned or not is_for_all)
            ):
                self.thinned.add(None)
            elif node.blocks:
                self._construct(node, is_for_all)

    def _construct(self, node: ir.Node, is_for_all: bool) -> None:
        liveness, earlier = self.uniformity.liveness, len(self.updates)
        is_for_all &= isinstance(node, ir.Scope) or not self.uniformity.diverges(node, Level.LAUNCH)
        for block, assigned in zip(node.blocks, liveness.assigned[node]):
            changed = list(liveness.variables(assigned))
            for var in changed if isinstance(node, ir.Loop | ir.For) else ():
                self.numbers.pop(var, None)
            self._block(block, is_for_all)
            for var in changed:
                self.numbers.pop(var, None)
        if self.thinned and isinstance(node, ir.Loop | ir.For):
            # Later trips may have a single item.
            self.conditional.update(update.store for update in self.updates[earlier:])
        self.thinned.discard(node)

    def _access(self, node: ir.Load | ir.Store, is_for_all: bool) -> None:
        if node.buffer.space is ir.Space.PRIVATE and isinstance(node, ir.Store):
            self.writers[node.buffer].append(node)
        if node.buffer.space is not ir.Space.GLOBAL:
            return
        element = (node.buffer, self._number(node.args[0]))
        if isinstance(node, ir.Load):
            self.numbers[node] = self.numbers.setdefault(element, node)
            self.loads[element].add(node)
        elif element in self.loads and (axes := self._shared_axes(node.args[0])):
            is_for_launch = self.uniformity.is_uniform(node.args[0], Level.LAUNCH)
            self.updates.append(_Update(node, set(self.loads[element]), axes, is_for_launch))
            if not is_for_all:
                self.conditional.add(node)

    def _number(self, value: ir.Value) -> ir.Value:
        return self.numbers.get(value, value)

    def _shared_axes(self, offset: ir.Value) -> list[int]:
        """The axes along which neighbours in a group plainly compute the same offset."""
        axes, group = set(range(len(self.kernel.extents))), self.kernel.group
        pending, seen = [offset], set[ir.Value]()
        while pending and axes:
            value = pending.pop()
            if self.uniformity.is_uniform(value, Level.LAUNCH) or (value := self._number(value)) in seen:
                continue
            seen.add(value)
            match value:
                case ir.Id(kind=ir.IdKind.GROUP) if group and group[value.axis] > 1:
                    pass
                case ir.Id(kind=ir.IdKind.GLOBAL | ir.IdKind.LOCAL | ir.IdKind.GROUP):
                    axes.discard(value.axis)
                case ir.Index():
                    pending += value.args[:2]
                case ir.Op() | ir.Load(buffer=ir.Buffer(space=ir.Space.GLOBAL)):
                    pending += value.args
                case _:
                    return []
        return sorted(axes)

    def _depends(self, value: ir.Value, loads: set[ir.Node]) -> bool:
        pending: list[ir.Node] = [value]
        seen: set[ir.Node] = set()
        while pending:
            node = pending.pop()
            if node in loads:
                return True
            if node not in seen:
                seen.add(node)
                pending += node.args
                if isinstance(node, ir.Read | ir.Load):
                    pending += self.writers.get(node.var if isinstance(node, ir.Read) else node.buffer, ())
        return False


class _Guard(ir.Rewriter):
    def __init__(self, source: ir.Kernel, races: dict[ir.Node, _Race]) -> None:
        super().__init__()
        self.extents, self.group, self.races = source.extents, source.group, races

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.races and isinstance(node, ir.Store):
            builder, race = self.builder, self.races[node]
            is_alone: ir.Value = ir.TRUE
            for condition in self._solitude(*race):
                is_alone = builder.op("and", is_alone, condition)
            message = (
                f"several work-items update the same element of {node.buffer.name}, so updates would be "
                "lost; use atomic_add, another atomic operation, or a reduction"
            )
            builder.emit(ir.Check(is_alone, ir.Site(RaceError, node.position, lambda _: message, ()), []))
        return self.copy(node)

    def _solitude(self, axes: list[int], reach: Reach | None) -> Iterator[ir.Value]:
        """Conditions that all hold if this is the only item here."""
        builder = self.builder
        if reach is None:
            yield from (builder.op("eq", self.extents[axis], 1) for axis in axes)
            return
        ids: list[ir.Value] = [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(len(self.extents))]
        has_come = reach.emit(self, ids) if reach.is_first_trip else ir.TRUE
        for exists, other in self._others(ids):
            meets = builder.op("and", has_come, builder.op("and", exists, reach.emit(self, other)))
            yield builder.op("not", meets)

    def _others(self, ids: list[ir.Value]) -> Iterator[tuple[ir.Value, list[ir.Value]]]:
        """The launch's first item, the next along each axis, and this one's like in the next groups.

        Each comes with whether there is such another item, and its global id.
        """
        builder = self.builder
        is_later: ir.Value = ir.FALSE
        for axis, extent in enumerate(self.extents):
            is_later = builder.op("or", is_later, builder.op("ne", ids[axis], 0))
            for step in sorted({1, self.group[axis] if self.group else 1}):
                at = builder.op("add", ids[axis], step)
                yield builder.op("lt", at, extent), [*ids[:axis], at, *ids[axis + 1 :]]
        yield is_later, [ir.const(ir.I64, 0)] * len(ids)
