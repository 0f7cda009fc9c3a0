"""Reading and rewriting whole blocks."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from . import ops
from .builder import Builder
from .core import Block, Buffer, Kernel, Node, Value, Var
from .nodes import Assign, Const, Id, If, Leave, Load, Op, Param, Read
from .simd import Declare
from .sites import Site

_N = TypeVar("_N", bound=Node)
_OWN_TYPE = {"cast", "bitcast", *ops.COMPARISONS, *ops.OVERFLOW_TESTS, *ops.CONVERSIONS}


def walk(block: Block, closed: type[Node] | None = None) -> Iterator[Node]:
    """Every node, outer ones first, in source order. It stays out of the blocks of a `closed` kind."""
    stack = [iter(block)]
    while stack:
        for node in stack[-1]:
            yield node
            if node.blocks and not (closed and isinstance(node, closed)):
                stack += map(iter, node.blocks[::-1])
                break
        else:
            stack.pop()


def is_leaf(value: Node) -> bool:
    return isinstance(value, (Const, Param, Id))


def ends(block: Block) -> bool:
    """Whether the last node is a terminator, so that nothing may be appended."""
    return bool(block) and block[-1].effects.terminates


def free_values(block: Block) -> tuple[Value, ...]:
    """The params that it uses, and the values that it uses and does not define."""
    inside = set(nodes := list(walk(block)))
    used = (arg for node in nodes for arg in node.args if arg not in inside)
    return tuple(dict.fromkeys(arg for arg in used if not isinstance(arg, Const | Id)))


def params(kernel: Kernel) -> list[Param]:
    """The parameters in use, those of the extents first, unless a `Declare` gives the order."""
    declared = (arg for node in kernel.body[:1] if isinstance(node, Declare) for arg in node.args)
    used = [*declared, *kernel.extents, *(arg for node in walk(kernel.body) for arg in node.args)]
    return list(dict.fromkeys(value for value in used if isinstance(value, Param)))


def buffers(kernel: Kernel) -> list[Buffer]:
    """The buffers in use, of every space."""
    declared = (buffer for node in kernel.body[:1] if isinstance(node, Declare) for buffer in node.buffers)
    used = [buffer for node in walk(kernel.body) if node.effects.accesses for buffer in node.buffers_used]
    return list(dict.fromkeys([*declared, *used]))


def written_buffers(kernel: Kernel) -> set[Buffer]:
    """Those with an atomic count too: even a load must see what other queues write."""
    accesses = (node for node in walk(kernel.body) if node.effects.accesses)
    return {b for n in accesses for b in (n.buffers_used if n.effects.atomic else n.buffers_written)}


def sites(kernel: Kernel) -> list[Site]:
    """The sites in use. A site's number is its position here."""
    return list(dict.fromkeys(node.site for node in walk(kernel.body) if hasattr(node, "site")))


def clone(node: _N, args: tuple[Value, ...]) -> _N:
    """A copy with other operands and empty blocks."""
    result = object.__new__(type(node))
    for name in node.attributes:
        setattr(result, name, getattr(node, name))
    result.args, result.position = args, node.position
    result.blocks = node.blocks and tuple([[] for _ in node.blocks])
    if isinstance(result, Value):
        result.type = node.type  # type: ignore[attr-defined]
    return result


class Rewriter:
    """Copies a kernel through a `Builder`, which folds as it goes. The original is never changed.

    A pass overrides `node`, and calls `copy` for whatever it leaves alone.
    """

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = builder or Builder()
        self.mapped: dict[Node | Var, Any] = {}
        """What each old value, or old target of a `Leave`, has become. Leaves and variables may be added."""

    def kernel(self, kernel: Kernel) -> Kernel:
        self.block(kernel.body)
        return dataclasses.replace(kernel, body=self.builder.block, extents=self.values(kernel.extents))

    def block(self, block: Block) -> None:
        """Append the rewritten nodes of `block` at the builder's current point."""
        builder = self.builder
        for node in block:
            if (written := builder.block) and written[-1].effects.terminates:
                break
            # A load with no position is the compiler's own, which the debug backend does not watch.
            builder.position = node.position or (None if type(node) is Load else builder.position)
            result = self.node(node)
            if result is not None:
                self.mapped[node] = result

    def value(self, value: Value) -> Value:
        return self.mapped.get(value, value)

    def values(self, values: tuple[Value, ...]) -> tuple[Value, ...]:
        if len(values) == 2:  # The usual cases, for speed.
            return self.value(values[0]), self.value(values[1])
        return (self.value(values[0]),) if len(values) == 1 else tuple(map(self.value, values))

    def variable(self, var: Var) -> Var:
        return self.mapped.get(var, var)

    def node(self, node: Node) -> Node | None:
        """Emit whatever replaces `node`, and return what its users should now refer to."""
        return self.copy(node)

    def copy(self, node: Node, args: tuple[Value, ...] | None = None) -> Node | None:
        args = self.values(node.args) if args is None else args
        if isinstance(node, Op):
            # A pass may have given the operands another type.
            op = node.op
            type = node.type if op in _OWN_TYPE else args[op == "select"].type
            return self.builder.apply(op, type, args)
        if isinstance(node, If) and isinstance(args[0], Const):
            self.block(node.blocks[0 if args[0].value else 1])
            return None
        result = self.builder.emit(clone(node, args))
        if isinstance(result, Leave):
            result.target = self.mapped.get(result.target, result.target)
        elif isinstance(result, (Read, Assign)):
            result.var = self.variable(result.var)
        self.mapped[node] = result
        if node.blocks:
            for old, new in zip(node.blocks, result.blocks):
                with self.builder.inside(new):
                    self.block(old)
        return result


class Renamer(Rewriter):
    """Copies code with other buffers."""

    def __init__(self, buffers: Mapping[Buffer, Buffer], builder: Builder | None = None) -> None:
        super().__init__(builder)
        self.buffers = dict(buffers)

    def buffer(self, buffer: Buffer) -> Buffer:
        return self.buffers.get(buffer, buffer)

    def node(self, node: Node) -> Node | None:
        result = self.copy(node)
        for name in node.effects.accesses:
            held = getattr(node, name)
            setattr(
                result, name, tuple(map(self.buffer, held)) if isinstance(held, tuple) else self.buffer(held)
            )
        return result
