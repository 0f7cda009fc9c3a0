"""Zeroing new local arrays, unless it is proved that nothing reads an element before it is written.

The proof runs the kernel for all of a group's items at once, and knows only constants and local ids. It need
not look at barriers: where one item loads what another has stored earlier in the code, a barrier stands
between them, or the kernel has a race.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import ir
from ..analysis.uniformity import Level, analyse
from .renewal import renews_local

_Items: TypeAlias = Any
"""An array with a number for each item."""
_Stores: TypeAlias = frozenset[tuple[ir.Buffer, int, bytes]]
"""Each has its buffer, that buffer's count of `Renew`s, and every item's offset, or -1 if it has none."""

_MAX_STEPS = 4000
"""Loops are followed trip by trip while this many nodes allow it."""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative},
    **{"floordiv": np.floor_divide, "mod": np.mod, "min": np.minimum, "max": np.maximum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift, "select": np.where},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **dict.fromkeys(("cast", "within"), lambda value, *bounds: value),
}


def zero_local_arrays(kernel: ir.Kernel) -> ir.Kernel:
    """Turn each `Renew` of a local buffer into a `Fill`, or drop it. Run it after `bounds_checks`."""
    if not renews_local(kernel):
        return kernel
    return _Zero(_Proof(kernel).needed).kernel(kernel)


class _Zero(ir.Rewriter):
    def __init__(self, needed: set[ir.Buffer]) -> None:
        super().__init__()
        self.needed = needed

    def node(self, node: ir.Node) -> ir.Node | None:
        if not isinstance(node, ir.Renew) or node.buffer.space is not ir.Space.LOCAL:
            return self.copy(node)
        if node.buffer in self.needed:
            self.builder.emit(ir.Fill(node.buffer, [ir.const(node.buffer.element, 0)]))
        return None


@dataclasses.dataclass
class _Point:
    """What is certain if the group gets to some point of the code."""

    items: _Items
    """Which items are there."""
    stores: _Stores
    before_parting: _Stores | None = None
    """In a branch that an unknown set of items takes, a load can rely only on these."""


class _Proof:
    def __init__(self, kernel: ir.Kernel) -> None:
        assert kernel.group is not None
        self.needed: set[ir.Buffer] = set()
        self._uniformity, self._steps = analyse(kernel), 0
        self._ids = np.indices(kernel.group[::-1]).reshape(3, -1)[::-1]
        self._nobody = np.zeros(math.prod(kernel.group), bool)
        self._known: dict[ir.Node, _Items] = {}
        self._renewals: dict[ir.Buffer, int] = {}
        self._written: dict[tuple[ir.Buffer, int, _Stores], Any] = {}
        self._stopping: set[ir.Node] = set()
        """The nodes that some of the items which enter them may not come out of, and others may."""
        self._left: set[ir.Node] = set()
        self._using: set[ir.Node] = set()
        """The nodes that touch local memory."""
        self._scan(kernel.body, [])
        self._block(kernel.body, _Point(self._nobody if kernel.padded else ~self._nobody, frozenset()))

    def _scan(self, block: ir.Block, around: list[ir.Node]) -> None:
        uniformity = self._uniformity
        for node in block:
            if isinstance(node, ir.Leave):
                self._left.add(node.target)
                if uniformity.diverges(node, Level.GROUP):
                    self._stopping.update([*around[around.index(node.target) + 1 :], node])
            elif node.effects.stops:
                deciding = node.args[: 1 + isinstance(node, ir.Index)]
                is_known = isinstance(node, ir.Return | ir.Check | ir.Index)
                is_uniform = is_known and all(uniformity.is_uniform(arg, Level.GROUP) for arg in deciding)
                if not is_uniform or any(map(self._parts, around)):
                    self._stopping.update([*around, node])
            if node.effects.accesses and any(buffer.space is ir.Space.LOCAL for buffer in node.buffers_used):
                self._using.update([*around, node])
            for nested in node.blocks:
                self._scan(nested, [*around, node])

    def _parts(self, construct: ir.Node) -> bool:
        return self._uniformity.diverges(construct, Level.GROUP)

    def _value(self, value: ir.Value) -> _Items:
        """None if it is not known."""
        if value.type.is_float:
            return None
        if isinstance(value, ir.Const):
            return np.full(len(self._nobody), value.value, value.type.dtype)
        if isinstance(value, ir.Id) and value.kind is ir.IdKind.LOCAL:
            return self._ids[value.axis].astype(value.type.dtype)
        return self._known.get(value)

    def _compute(self, node: ir.Op) -> _Items:
        if node.op not in _FUNCTIONS or node.type.is_float:
            return None
        if not all(ir.is_leaf(arg) or self._known.get(arg) is not None for arg in node.args):
            return None
        args = list(map(self._value, node.args))
        if any(arg is None for arg in args):
            return None
        with np.errstate(all="ignore"):
            return _FUNCTIONS[node.op](*args).astype(node.type.dtype)

    def _block(self, block: ir.Block, point: _Point) -> _Stores:
        self._steps += len(block)
        for node in block:
            if isinstance(node, ir.Op):
                self._known[node] = self._compute(node)
            elif node not in self._using:
                pass
            elif isinstance(node, ir.Renew):
                self._renewals[node.buffer] = self._renewals.get(node.buffer, 0) + 1
            elif isinstance(node, ir.Store):
                point.stores |= self._store(node, point.items)
            elif node.effects.reads:
                stores = point.stores if point.before_parting is None else point.before_parting
                for buffer in node.buffers_read:
                    self._load(buffer, self._offsets(node), stores)
            elif node.blocks:
                stores = self._if(node, point) if isinstance(node, ir.If) else self._region(node, point)
                # Items that pass a collective by may load before the others have got beyond it.
                if not (self._parts(node) and ir.summarise([node]).effects.convergent):
                    point.stores = stores
            if node in self._stopping:
                point.items = self._nobody
        return point.stores

    def _offsets(self, node: ir.Node) -> _Items:
        """None if it may touch any element."""
        is_plain = isinstance(node, ir.Access) and node.type.size == node.buffer.element.size
        return self._value(node.args[0]) if is_plain else None

    def _store(self, node: ir.Store, items: _Items) -> _Stores:
        buffer, offsets = node.buffer, self._offsets(node)
        if buffer not in self._renewals or offsets is None:
            return frozenset()
        offsets = np.where(items & (offsets >= 0) & (offsets < buffer.length), offsets, -1).astype(np.int64)
        return frozenset([(buffer, self._renewals[buffer], offsets.tobytes())])

    def _load(self, buffer: ir.Buffer, offsets: _Items, stores: _Stores) -> None:
        if buffer not in self._renewals or buffer in self.needed:
            return
        key = buffer, self._renewals[buffer], stores
        if key not in self._written:
            self._written[key] = written = np.zeros(buffer.length + 1, bool)
            for store in stores:
                if store[:2] == key[:2]:
                    written[np.frombuffer(store[2], np.int64)] = True
        read = slice(-1) if offsets is None else offsets[(offsets >= 0) & (offsets < buffer.length)]
        if not self._written[key][read].all():
            self.needed.add(buffer)

    def _if(self, node: ir.If, point: _Point) -> _Stores:
        if (condition := self._value(node.args[0])) is not None:
            then, otherwise = (
                self._block(block, dataclasses.replace(point, items=point.items & takers))
                for block, takers in zip(node.blocks, (condition, ~condition))
            )
            return then | otherwise
        then, otherwise = (self._block(block, self._entered(node, point)) for block in node.blocks)
        return then & otherwise

    def _entered(self, construct: ir.Node, point: _Point) -> _Point:
        if point.before_parting is None and self._parts(construct):
            return dataclasses.replace(point, before_parting=point.stores)
        return dataclasses.replace(point)

    def _region(self, node: ir.Node, point: _Point) -> _Stores:
        """A `Scope` or a loop. If it is not followed exactly, its first trip stands for all."""
        (body,), inside = node.blocks, self._entered(node, point)
        if node in self._stopping and not isinstance(node, ir.Scope):
            inside.items = self._nobody
        if node not in self._left and isinstance(node, ir.Scope):
            return self._block(body, inside)
        bounds = list(map(self._value, node.args))
        if node not in self._left and bounds and all(bound is not None for bound in bounds):
            start, stop = bounds
            trips = max(map(int.__sub__, stop.tolist(), start.tolist()))
            if self._steps + trips * sum(1 for _ in ir.walk(body)) <= _MAX_STEPS:
                items, inside.before_parting = inside.items, point.before_parting
                for trip in range(trips):
                    self._known[node] = start + np.array(trip).astype(start.dtype)
                    inside.items = items = items & (self._known[node] < stop)
                    self._block(body, inside)
                return inside.stores
        self._known[node] = None
        self._block(body, inside)
        return point.stores
