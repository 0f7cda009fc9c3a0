"""Folds down columns, as in `a.sum(axis=0)` and `x @ a`, in two stages over blocks of rows.

As written, each item would walk one column: a CPU's caches cannot follow that, and a GPU has too few items.
On a GPU an item now takes one column of one block. On a CPU it takes a block, and adds each row to a row of
totals.
"""

from collections.abc import Callable, Sequence

from kernelinterface import Capabilities

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts, Source, exact, fixed
from ..arrays.accumulators import find_steps, operations
from .nests import fold_totals, stored
from .sizes import Sizes, bound_of, most_trips

_LEAST_ROWS, _LEAST_COLUMNS = 64, 4
_ROWS = 16
"""The least in a block."""
_GPU_ITEMS = 1 << 18
_CPU_BLOCKS, _CPU_TOTALS = 32, 1 << 16
"""A CPU has at most so many blocks, and so many totals unless there is but one."""
_WIDE, _CHUNK = 1 << 13, 1 << 12
"""Rows of more columns than the first are cut into pieces of the second."""


def split_columns(kernel: ir.Kernel, facts: Facts, capabilities: Capabilities) -> ir.Kernel:
    splitter = _Splitter(Sizes(kernel.body, facts, capabilities))
    result = splitter.kernel(kernel)
    return result if splitter.has_split else kernel


class _Splitter(ir.Rewriter):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.facts, self.has_split = sizes, sizes.facts, False
        self._folds: dict[ir.Node, tuple[ir.Value, Source, Sequence[ir.Each], dict[ir.Var, ir.Buffer]]] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Each) and node in self._folds:
            self._second_stage(node)
            return None
        if isinstance(node, ir.Each) and node in self.sizes.large:
            nest = [node]
            while len(inner := [n for n in nest[-1].blocks[0] if not n.effects.pure]) == 1 and isinstance(
                inner[0], ir.Each
            ):
                nest.append(inner[0])
            for fold in inner if not any(map(find_steps, nest)) else ():
                if isinstance(fold, ir.Each) and (needs := self._needs(nest, fold)) is not None:
                    self._first_stage(nest, fold, needs)
        return self.copy(node)

    def _needs(self, nest: Sequence[ir.Each], fold: ir.Each) -> ir.Block | None:
        """The nodes of the nest that the fold's terms need, if it is worth splitting and can go first."""
        inside, own, steps = set(ir.walk([nest[0]])), ir.summarise(fold.blocks[0]), find_steps(fold)
        if not steps or any(loop.args[1] in inside or not bound_of(loop) for loop in (*nest, fold)):
            return None
        if (
            own.effects.observable
            or own.effects.exits
            or own.effects.repeats
            or len(own.assigned) > len({n.var for n in steps})
        ):
            return None
        wanted, needs = set[ir.Node](ir.free_values([fold])), list[ir.Node]()
        for node in reversed([*ir.walk([nest[0]], ir.If)]):
            if node in wanted and node not in nest:
                wanted.update(node.args)
                needs.insert(0, node)
        reads = ir.summarise([*needs, fold])
        effects = ir.summarise([nest[0]]).effects
        if not all(isinstance(node, ir.Op | ir.Load) for node in needs) or effects.fails:
            return None
        if reads.used - own.assigned.keys() or not is_by_columns(nest[-1], fold):
            return None
        is_long = self.facts.at_least(most_trips(fold), _LEAST_ROWS)
        return needs if is_long and self.facts.at_least(most_trips(nest[-1]), _LEAST_COLUMNS) else None

    def _first_stage(self, nest: Sequence[ir.Each], fold: ir.Each, needs: ir.Block) -> None:
        builder, rows, self.has_split = self.builder, self.value(fold.args[1]), True
        width = most_trips(*nest)
        share = exact("floordiv", _GPU_ITEMS if self.sizes.is_gpu else _CPU_TOTALS, exact("max", width, 1))
        share = share if self.sizes.is_gpu else exact("min", share, _CPU_BLOCKS)
        most = exact("max", exact("min", share, exact("floordiv", most_trips(fold), _ROWS)), 1)
        blocks, ops = ir.Param(ir.I64, most), operations(fold)
        totals = {var: ir.Buffer(ir.TOTALS, ir.Space.PRIVATE, stored(var.type), ir.UNSIZED) for var in ops}
        room = exact("mul", most, width)
        for buffer in totals.values():
            builder.emit(ir.Allocate(buffer, ir.Param(ir.I64, room), room, True))
        self._folds[fold] = blocks, most, nest, totals
        height = builder.op("floordiv", builder.op("add", rows, builder.op("sub", blocks, 1)), blocks)
        block = builder.emit(ir.Each(blocks, [], most))
        with builder.inside(block.blocks[0]):
            stage = _FirstStage(self, nest, fold, needs, totals, block)
            first = builder.op("mul", block, height)
            count = builder.op("max", builder.op("min", builder.op("sub", rows, first), height), 0)
            if self.sizes.is_gpu:
                stage.by_columns(first, count, exact("add", exact("floordiv", most_trips(fold), most), 1))
            else:
                stage.by_rows(first, count, self.facts.at_least(width, _WIDE))

    def _second_stage(self, fold: ir.Each) -> None:
        builder, (blocks, most, nest, totals) = self.builder, self._folds[fold]
        loop = builder.emit(ir.Each(blocks, [], most))
        with builder.inside(loop.blocks[0]):
            fold_totals(builder, totals, operations(fold), _offset(self, loop, nest))


def _offset(copier: ir.Rewriter, block: ir.Value, nest: Sequence[ir.Each]) -> ir.Value:
    for loop in nest:
        block = copier.builder.op(
            "add", copier.builder.op("mul", block, copier.value(loop.args[1])), copier.value(loop)
        )
    return block


class _FirstStage(ir.Rewriter):
    def __init__(
        self,
        outer: ir.Rewriter,
        nest: Sequence[ir.Each],
        fold: ir.Each,
        needs: ir.Block,
        totals: dict[ir.Var, ir.Buffer],
        block: ir.Value,
    ) -> None:
        super().__init__(outer.builder)
        self.nest, self.fold, self.needs, self.totals, self.number = nest, fold, needs, totals, block
        self.mapped = outer.mapped | {var: ir.Var(var.type, var.name) for var in totals}
        self.ops = operations(fold)

    def by_columns(self, first: ir.Value, count: ir.Value, most: Source) -> None:
        def column() -> None:
            self.block(self.needs)
            self._start()
            self._loop(self.fold, ir.Each(count, [], most), first, lambda: self.block(self.fold.blocks[0]))
            self._store()

        self._over(self.nest, column)

    def by_rows(self, first: ir.Value, count: ir.Value, is_wide: bool) -> None:
        builder, last = self.builder, self.nest[-1]
        if not is_wide:
            return self._rows(self.nest, first, count, None)
        columns = self.value(last.args[1])
        pieces = builder.op("floordiv", builder.op("add", columns, _CHUNK - 1), _CHUNK)

        def piece() -> None:
            most = exact("add", exact("floordiv", most_trips(last), _CHUNK), 1)
            loop = builder.emit(ir.Each(pieces, [], most))
            with builder.inside(loop.blocks[0]):
                start = builder.op("mul", loop, _CHUNK)
                self._rows(
                    [last],
                    first,
                    count,
                    (start, builder.op("min", builder.op("sub", columns, start), _CHUNK)),
                )

        return self._over(self.nest[:-1], piece)

    def _rows(
        self,
        loops: Sequence[ir.Each],
        first: ir.Value,
        count: ir.Value,
        part: tuple[ir.Value, ir.Value] | None,
    ) -> None:
        """What is the same along a row is worked out ahead of it, where fusion can bring its producer too."""
        moving, steady = set[ir.Node](loops), list[ir.Node]()
        for node in (*self.needs, *self.fold.blocks[0]):
            is_steady = isinstance(node, ir.Op | ir.Load) and moving.isdisjoint(node.args)
            steady.append(node) if is_steady else moving.add(node)

        def over(body: Callable[[], object]) -> None:
            if part is None:
                return self._over(loops, body)
            return self._loop(loops[0], ir.Each(part[1], [], fixed(_CHUNK)), part[0], body)

        def add() -> None:
            at = _offset(self, self.number, self.nest)
            for var, buffer in self.totals.items():
                old = self.builder.emit(ir.Load(buffer, at, buffer.element))
                self.builder.assign(self.mapped[var], self.builder.cast(old, var.type))
            self.block([node for node in (*self.needs, *self.fold.blocks[0]) if node in moving])
            self._store()

        def clear() -> None:
            self._start()
            self._store()

        def row() -> None:
            self.block(steady)
            over(add)

        over(clear)
        self._loop(self.fold, ir.For(self.fold.args[0], count, []), first, row)

    def _over(self, loops: Sequence[ir.Each], body: Callable[[], object]) -> None:
        if not loops:
            body()
            return
        new = ir.Each(self.value(loops[0].args[1]), [], loops[0].most)
        self._loop(loops[0], new, loops[0].args[0], lambda: self._over(loops[1:], body))

    def _loop(self, old: ir.Node, new: ir.For, first: ir.Value, body: Callable[[], object]) -> None:
        with self.builder.inside(self.builder.emit(new).blocks[0]):
            self.mapped[old] = self.builder.op("add", new, first)
            body()

    def _start(self) -> None:
        for var, op in self.ops.items():
            self.builder.assign(self.mapped[var], ir.identity(op, var.type))

    def _store(self) -> None:
        builder, at = self.builder, _offset(self, self.number, self.nest)
        for var, buffer in self.totals.items():
            builder.emit(ir.Store(buffer, at, builder.cast(builder.read(self.mapped[var]), buffer.element)))


def is_by_columns(across: ir.Each, fold: ir.Each) -> bool:
    """Whether what it loads lies side by side across the items, and not along the fold."""
    offsets, votes = Offsets(), 0
    for node in (node for node in ir.walk([fold]) if isinstance(node, ir.Load)):
        used = {offsets.values[atom] for atom in offsets[node.args[0]].atoms}
        if across in used and fold in used:
            steps = offsets.coefficients(node.args[0])
            votes += (abs(steps.get(across, 3)) <= 2) - (abs(steps.get(fold, 3)) <= 2)
    return votes > 0
