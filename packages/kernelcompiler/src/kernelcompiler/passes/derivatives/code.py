"""Small pieces of code that several of these passes emit or inspect."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from ... import ir
from ...ir.launch_bounds import Bound, as_source
from ..simplify.dce import remove_dead_code
from ..simplify.sroa import replace_aggregates
from ..simplify.store_forwarding import forward_stores

ZERO: ir.Value = ir.const(ir.I64, 0)
ONE: ir.Value = ir.const(ir.I64, 1)
NO_TERM = -0.0
"""What a sum starts from. Unlike 0.0, adding it can be left out."""
ACCESSES = ir.Load, ir.Store, ir.Atomic, ir.Accumulate, ir.Take
"""They touch the element at `args[0]`."""
_UNROLLED = 128


def accessed_type(node: Any) -> ir.Type:
    return node.args[1].type if isinstance(node, ir.Accumulate) else node.type


def temporary(name: str, element: ir.Type) -> ir.Buffer:
    return ir.Buffer(name, ir.Space.PRIVATE, element, ir.UNSIZED)


@contextlib.contextmanager
def each(builder: ir.Builder, count: ir.Value, most: Bound | None = None) -> Iterator[ir.Value]:
    with builder.inside((loop := builder.emit(ir.Each(count, [], as_source(most)))).blocks[0]):
        yield loop


@contextlib.contextmanager
def counting(builder: ir.Builder, start: ir.Value, stop: ir.Value) -> Iterator[ir.For]:
    with builder.inside((loop := builder.emit(ir.For(start, stop, []))).blocks[0]):
        yield loop


def fill_zeros(builder: ir.Builder, buffer: ir.Buffer, count: ir.Value, most: Bound | None) -> None:
    zero = ir.const(buffer.element, 0)
    if buffer.space is ir.Space.LOCAL:
        builder.emit(ir.Fill(buffer, [zero]))
    elif buffer.length <= _UNROLLED:
        for offset in range(buffer.length):
            builder.emit(ir.Store(buffer, ir.const(ir.I64, offset), zero))
    else:
        with each(builder, count, most) as at:
            builder.emit(ir.Store(buffer, at, zero))


def move(builder: ir.Builder, to: ir.Buffer, at: ir.Value, source: ir.Buffer, offset: ir.Value) -> None:
    load = builder.emit(ir.Load(source, offset, source.element))
    load.position = None  # It is no read of the user's, who may not have written it.
    builder.emit(ir.Store(to, at, load))


def add_to(builder: ir.Builder, var: ir.Var, term: ir.Value | int) -> None:
    builder.assign(var, builder.op("add", builder.read(var), term))


def fold(builder: ir.Builder, op: str, values: Sequence[ir.Value]) -> ir.Value:
    total = values[0]
    for value in values[1:]:
        total = builder.op(op, total, value)
    return total


def tidy(kernel: ir.Kernel) -> ir.Kernel:
    """Simplify code that may use values from around it, and so cannot be verified."""
    kernel = remove_dead_code(forward_stores(kernel))
    promoted = replace_aggregates(kernel)
    return kernel if promoted is kernel else remove_dead_code(forward_stores(promoted))


def rewritten(rewriter: ir.Rewriter, block: ir.Block) -> ir.Block:
    rewriter.block(block)
    return rewriter.builder.block


def substitute(block: ir.Block, values: dict[ir.Value, ir.Value]) -> None:
    """In place."""
    for node in ir.walk(block):
        if not values.keys().isdisjoint(node.args):
            node.args = tuple(values.get(arg, arg) for arg in node.args)


class Copier(ir.Renamer):
    """Each variable that the code assigns gets a new one, so that the copy shares nothing that changes."""

    def __init__(
        self, block: ir.Block, own: Collection[ir.Buffer], builder: ir.Builder | None = None
    ) -> None:
        super().__init__({buffer: dataclasses.replace(buffer) for buffer in own}, builder)
        self.mapped.update({var: dataclasses.replace(var) for var in ir.summarise(block).assigned})


def without(block: ir.Block, is_dropped: Callable[[ir.Node], object]) -> ir.Block:
    """A copy that lacks some nodes, whose results nothing uses."""

    class Dropper(ir.Rewriter):
        def node(self, node: ir.Node) -> ir.Node | None:
            return None if is_dropped(node) else self.copy(node)

    return rewritten(Dropper(), block)


def rule_of(node: ir.Node) -> ir.Rule | None:
    """If it is a `Rule`, or the branch on one."""
    test = node.args[0] if isinstance(node, ir.If) else node
    return test if isinstance(test, ir.Rule) else None


def is_deferred(node: ir.Node) -> bool:
    return isinstance(node, ir.If) and isinstance(node.args[0], ir.Deferred)


def in_order(rewriter: ir.Rewriter, loop: ir.Each) -> ir.For:
    """Copy it as a plain loop."""
    with counting(rewriter.builder, *rewriter.values(loop.args)) as copy:
        rewriter.mapped[loop] = copy
        rewriter.block(loop.blocks[0])
    return copy
