"""Copies and conversions of whole arrays, next to launches. The launch's own loads or stores do them.

So `kernel(y, x.astype(np.float32))` reads `x`, and a gradient that is summed in float32 is stored in its
argument's type.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts
from .nests import axes_of
from .sizes import are_equal


class _Copy(NamedTuple):
    """A nest that fills a temporary from the elements at the same offsets of another buffer."""

    nest: ir.Each
    source: ir.Buffer
    target: ir.Buffer
    types: Sequence[ir.Type]
    """Those that it casts to, in turn."""
    length: ir.Value


def fuse_copies(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    if not any(isinstance(node, ir.Launch) for node in ir.walk(kernel.body)):
        return kernel
    fuser = _Fuser(ir.Rewriter().kernel(kernel), facts)
    for block in [fuser.body, *(block for node in ir.walk(fuser.body, ir.Each) for block in node.blocks)]:
        nests = [node for node in block if isinstance(node, ir.Each)]
        for nest in (*nests, *reversed(nests)):  # A chain of copies goes from the launch outwards.
            if nest in block:
                fuser.fuse(block, nest)
    return dataclasses.replace(kernel, body=fuser.body) if fuser.has_fused else kernel


class _Fuser:
    def __init__(self, kernel: ir.Kernel, facts: Facts) -> None:
        self.body, self.facts, self.has_fused = kernel.body, facts, False

    def fuse(self, block: ir.Block, nest: ir.Each) -> None:
        """Guards are only added for a copy that could go."""
        nodes = [node for node in ir.walk([nest]) if not (node.effects.pure or isinstance(node, ir.Each))]
        if [*map(type, nodes)] != [ir.Load, ir.Store]:
            return
        load, store = nodes
        assert isinstance(load, ir.Load) and isinstance(store, ir.Store)
        types, value = list[ir.Type](), store.args[1]
        while isinstance(value, ir.Op) and value.op == "cast":
            types, value = [value.type, *types], value.args[0]
        is_plain = all(node.type is node.buffer.element and node.buffer.aligned for node in (load, store))
        if not (value is load and is_plain and (start := self._allocation(block, store.buffer))):
            return
        copy = _Copy(nest, load.buffer, store.buffer, types, start.args[0])
        change = self._into_loads(block, copy) or self._into_stores(block, copy)
        if change and self._is_whole(copy, load, store):
            block.remove(start)
            change()
            block.remove(nest)
            self.has_fused = True

    def _users(self, block: ir.Block, buffer: ir.Buffer) -> list[ir.Node]:
        return [node for node in ir.walk(block) if buffer in node.buffers_used]

    def _allocation(self, block: ir.Block, buffer: ir.Buffer) -> ir.Allocate | None:
        """If it is the first use, and the block has them all."""
        first, *others = users = self._users(self.body, buffer)
        is_own = isinstance(first, ir.Allocate) and first in block and users == self._users(block, buffer)
        return first if is_own and not any(isinstance(node, ir.Allocate) for node in others) else None  # type: ignore[return-value]

    def _is_whole(self, copy: _Copy, load: ir.Load, store: ir.Store) -> bool:
        offsets, loops = Offsets(), axes_of(copy.nest)
        place, size = offsets[ir.const(ir.I64, 0)], offsets[ir.const(ir.I64, 1)]
        for loop in loops:
            place, size = place * offsets[loop.args[1]] + offsets[loop], size * offsets[loop.args[1]]
        pairs = (size, offsets[copy.length]), (place, offsets[store.args[0]]), (place, offsets[load.args[0]])
        return store in loops[-1].blocks[0] and all(are_equal(offsets, *pair, self.facts) for pair in pairs)

    def _into_loads(self, block: ir.Block, copy: _Copy) -> Callable[[], None] | None:
        later = block[block.index(copy.nest) + 1 :]
        users = self._users(later, copy.target)
        if len(users) != len(self._users(block, copy.target)) - 2 or not _only(users, copy.target, ir.Load):
            return None
        last = next(k for k, node in enumerate(later) if users[-1] in ir.walk([node]))
        summary = ir.summarise(later[: last + 1])
        may_overlap = summary.effects.orders or any(buffer.source for buffer in summary.written)
        if copy.source in summary.written or (copy.source.source and may_overlap):
            return None
        return lambda: _redirect(block, copy.target, copy.source, copy.types)

    def _into_stores(self, block: ir.Block, copy: _Copy) -> Callable[[], None] | None:
        earlier, start = block[: block.index(copy.nest)], self._allocation(block, copy.source)
        users = self._users(earlier, copy.source)[1:]
        if not start or len(users) != len(self._users(block, copy.source)) - 2:
            return None
        if len(self._users(earlier, copy.target)) > 1 or not _only(users, copy.source, ir.Store):
            return None
        offsets = Offsets()
        if not are_equal(offsets, offsets[start.args[0]], offsets[copy.length], self.facts):
            return None

        def change() -> None:
            start.buffer = copy.target
            _redirect(block, copy.source, copy.target, copy.types)

        return change


def _only(users: Sequence[ir.Node], buffer: ir.Buffer, kind: type[ir.Load | ir.Store]) -> bool:
    """Whether some are launches, and all make only this kind of access to a buffer."""

    def is_plain(node: Any, buffer: ir.Buffer) -> bool:
        if not isinstance(node, ir.Launch):
            return isinstance(node, kind) and node.type is buffer.element
        own = node.step.buffers[node.buffers.index(buffer)]
        inner = (each for each in ir.walk(node.step.kernel.body) if own in each.buffers_used)
        return node.buffers.count(buffer) == 1 and all(is_plain(each, own) for each in inner)

    return any(isinstance(node, ir.Launch) for node in users) and all(is_plain(n, buffer) for n in users)


def _redirect(block: ir.Block, old: ir.Buffer, new: ir.Buffer, types: Sequence[ir.Type]) -> None:
    """In place, so that the nodes that are not changed stay the same."""
    for node in [*block]:
        for nested in node.blocks:
            _redirect(nested, old, new, types)
        if old not in node.buffers_used:
            continue
        if isinstance(node, ir.Launch):
            _redirect_launch(node, old, new, types)
            continue
        assert isinstance(node, ir.Load | ir.Store)
        builder, position = ir.Builder(), block.index(node)
        builder.position = node.position
        value = builder.emit(ir.Load(new, node.args[0], new.element)) if node.effects.reads else node.args[1]
        for type in types:
            value = builder.cast(value, type)
        if isinstance(node, ir.Store):
            builder.emit(ir.Store(new, node.args[0], value))
        for user in ir.walk(block[position:]):
            user.args = tuple(value if arg is node else arg for arg in user.args)
        block[position : position + 1] = builder.block


def _redirect_launch(launch: ir.Launch, old: ir.Buffer, new: ir.Buffer, types: Sequence[ir.Type]) -> None:
    names = dict(zip(launch.buffers, launch.step.buffers))
    kernel, own = ir.Rewriter().kernel(launch.step.kernel), names.pop(old)
    names.setdefault(new, dataclasses.replace(new, space=ir.Space.GLOBAL, may_race=own.may_race))
    _redirect(kernel.body, own, names[new], types)
    launch.step = dataclasses.replace(launch.step, kernel=kernel, buffers=tuple(names.values()))
    launch.buffers, launch.written = tuple(names), tuple(new if b is old else b for b in launch.written)
