"""The kernel of a heavy nest. Its outer loops become the launch's axes, and a fold is made in two stages."""

import functools
from collections.abc import Sequence

from ... import ir
from ...analysis.liveness import Liveness
from ...signature import Source, exact, fixed
from ..arrays.accumulators import operations
from .sizes import Sizes, bound_of

_BLOCK = 4096
"""The terms that one item of a fold's first stage takes. It is fixed, so rounding ignores the threads."""
_SHORT_BLOCK, _GPU_BLOCKS = 256, 256
"""A GPU takes blocks of the first, where whole ones would be fewer than the second."""


def split_folds(program: ir.Kernel, sizes: Sizes) -> ir.Kernel:
    """Make each heavy fold a heavy loop that stores the totals of blocks, and a light one over those.

    It brings `sizes` up to date.
    """
    splitter = _Splitter(sizes)
    program, sizes.heavy = splitter.kernel(program), splitter.heavy
    return program


class _Splitter(ir.Rewriter):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.heavy: set[ir.Node] = set()

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.sizes.heavy:
            return self.copy(node)
        if isinstance(node, ir.Each) and (steps := self._lasting(node)):
            self._split(node, steps)
            return None
        self.heavy.add(result := self.copy(node))  # type: ignore[arg-type]
        return result

    def _lasting(self, loop: ir.Each) -> dict[ir.Var, str]:
        live = set(self.sizes.liveness.variables(self.sizes.liveness.after[loop]))
        return {var: op for var, op in operations(loop).items() if var in live}

    def _split(self, loop: ir.Each, ops: dict[ir.Var, str]) -> None:
        builder, count, most = self.builder, self.value(loop.args[1]), bound_of(loop)
        size = self._block_size(loop)
        length = ir.const(ir.I64, size.key.object) if size.kind == "fixed" else ir.Param(ir.I64, size)
        blocks = builder.op("floordiv", builder.op("add", count, builder.op("sub", length, 1)), length)
        most_blocks = most and exact("add", exact("floordiv", most, size), 1)
        totals = {var: ir.Buffer(ir.TOTALS, ir.Space.PRIVATE, stored(var.type), ir.UNSIZED) for var in ops}
        for buffer in totals.values():
            self.sizes.bounds[buffer] = most_blocks
            self.heavy.update([builder.emit(ir.Allocate(buffer, blocks, most_blocks))] * (most is None))
        self.heavy.add(outer := builder.emit(ir.Each(blocks, [], most_blocks)))
        with builder.inside(outer.blocks[0]):
            start_own_totals(self, ops)
            first = builder.op("mul", outer, length)
            inner = builder.emit(
                ir.Each(builder.op("min", builder.op("sub", count, first), length), [], size)
            )
            with builder.inside(inner.blocks[0]):
                self.mapped[loop] = builder.op("add", inner, first)
                self.block(loop.blocks[0])
            for var, buffer in totals.items():
                builder.emit(
                    ir.Store(buffer, outer, builder.cast(builder.read(self.mapped.pop(var)), buffer.element))
                )
        builder.position = loop.position
        last = builder.emit(ir.Each(blocks, [], most_blocks))
        with builder.inside(last.blocks[0]):
            fold_totals(builder, totals, ops, last)

    def _block_size(self, loop: ir.Each) -> Source:
        inner = [work for node in loop.blocks[0] if node.effects.repeats for work in self.sizes.work(node)]
        if None in inner:
            return fixed(1)
        work = functools.reduce(functools.partial(exact, "max"), filter(None, inner), fixed(1))
        most, facts = self.sizes.is_gpu and bound_of(loop), self.sizes.facts
        is_short = most and not facts.at_least(exact("mul", most, work), _BLOCK * _GPU_BLOCKS)
        terms = _SHORT_BLOCK if is_short else _BLOCK
        return exact("max", exact("floordiv", terms, work), 1) if inner else fixed(terms)


def start_own_totals(copier: ir.Rewriter, ops: dict[ir.Var, str]) -> None:
    """The code that is copied next folds into new accumulators."""
    for var, op in ops.items():
        copier.mapped[var] = ir.Var(var.type, var.name)
        copier.builder.assign(copier.mapped[var], ir.identity(op, var.type))


def fold_totals(
    builder: ir.Builder, totals: dict[ir.Var, ir.Buffer], ops: dict[ir.Var, str], at: ir.Value
) -> None:
    """A trip of a second stage."""
    for var, buffer in totals.items():
        term = builder.cast(builder.emit(ir.Load(buffer, at, buffer.element)), var.type)
        builder.assign(var, ir.folded(builder, ops[var], builder.read(var), term))


def stored(type: ir.Type) -> ir.Type:
    return ir.U8 if type is ir.BOOL else type


def axes_of(loop: ir.Each) -> list[ir.Each]:
    """The loops whose trips can be items: each holds the next, and else only what may be done again."""
    nest, inside = [loop], set(ir.walk([loop]))
    while True:
        before = [node for node in nest[-1].blocks[0] if not node.effects.pure]
        last = before.pop() if before else None
        if not isinstance(last, ir.Each) or ir.summarise([last]).assigned.keys() & _carried(last):
            return nest
        is_repeatable = all(
            node.effects.only_reads or isinstance(node, ir.Check | ir.Index) for node in before
        )
        written = ir.summarise([last]).written
        if last.args[1] in inside or not is_repeatable or any(set(n.buffers_read) & written for n in before):
            return nest
        nest.append(last)


def _carried(loop: ir.Each) -> set[ir.Var]:
    """The variables that a trip may read before it assigns them."""
    liveness = Liveness([loop])
    return set(liveness.variables(liveness.entering[loop][0]))


def body_of(nest: Sequence[ir.Each], extents: Sequence[ir.Value], masked: Sequence[bool]) -> ir.Block:
    """`extents` has an item count for each loop. Past three, the first loops share an axis."""
    copier = ir.Rewriter()
    builder, ids = copier.builder, [ir.Id(ir.IdKind.GLOBAL, axis) for axis in range(3)]
    builder.position = nest[0].position
    rest: ir.Value = ids[2]
    for depth, loop in reversed([*enumerate(nest)]):
        if (axis := len(nest) - 1 - depth) < 2 or not depth:
            copier.mapped[loop] = ids[axis] if axis < 2 else rest
        else:
            copier.mapped[loop] = builder.op("mod", rest, extents[depth])
            rest = builder.op("floordiv", rest, extents[depth])
    is_live: ir.Value = ir.TRUE
    for loop in (loop for loop, is_masked in zip(nest, masked) if is_masked):
        is_live = builder.op("and", is_live, builder.op("lt", copier.mapped[loop], loop.args[1]))
    with builder.when(is_live) if is_live is not ir.TRUE else builder.inside(builder.block):
        for loop in nest:
            copier.block([node for node in loop.blocks[0] if node not in nest])
    return builder.block
