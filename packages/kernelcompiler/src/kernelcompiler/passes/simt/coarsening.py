"""Thread coarsening: several items in each thread, side by side, so that their loads are in flight together.

A thread whose items all lie in the range takes the coarse path: each node for every item, then the next
node, with whatever the items have in common done once. Any other thread, and one whose speculation fails
(see `CoarseningPlan`), runs its items one at a time. So the coarse path holds no code that reports errors.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from ... import ir
from ...analysis.offsets import Offsets
from ...lowered.grid import ThreadTiling
from .coarsening_plan import CoarseningPlan
from .state import SimtState
from .threads import ItemCopier, thread_id
from .tuning import vector_length


def coarsen_threads(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    if state.device.gpu:
        tiling, vectors = state.tuner(kernel).for_gpu() if state.has_items(state.large) else (None, {})
    else:
        tiling, vectors = state.tuner(kernel).for_vectors() or state.tuner(kernel).for_caches(), {}
    if tiling is None:
        return kernel
    state.tiling = tiling
    builder = ir.Builder()
    done = builder.emit(ir.Scope([]))
    with builder.inside(done.blocks[0]):
        attempt = builder.emit(ir.Scope([]))
        with builder.inside(attempt.blocks[0]):
            _CoarseThread(builder, kernel, tiling, vectors, attempt, done).run(kernel)
        _one_at_a_time(builder, kernel, tiling)
    return dataclasses.replace(kernel, body=builder.block, threads=True)


def _position(
    builder: ir.Builder, tiling: ThreadTiling, within: Sequence[ir.Value], axis: int, type: ir.Type
) -> ir.Value:
    thread, count = thread_id(axis, type), tiling.items[axis]
    if count == 1:
        return thread
    spacing = tiling.spacing if axis == 0 else 1
    lane = builder.op("and", thread, spacing - 1)
    first = builder.op("add", builder.op("mul", builder.op("sub", thread, lane), count), lane)
    return builder.op("add", first, builder.op("mul", builder.cast(within[axis], type), spacing))


def _one_at_a_time(builder: ir.Builder, kernel: ir.Kernel, tiling: ThreadTiling) -> None:
    loop = builder.emit(ir.Rolled(ir.const(ir.I32, 0), ir.const(ir.I32, math.prod(tiling.items)), []))
    with builder.inside(loop.blocks[0]):
        within, shift = [], 0
        for count in tiling.items:
            within.append(builder.op("and", builder.op("shr", loop, shift), count - 1))
            shift += count.bit_length() - 1
        item = ItemCopier(builder, functools.partial(_position, builder, tiling, within))
        with builder.when(item.in_range(kernel.extents)):
            item.run(kernel.body)


class _ThreadItem(ItemCopier):
    """One of a thread's items, with its own variables and private arrays."""

    def __init__(self, thread: "_CoarseThread", at: tuple[int, ...]) -> None:
        within = [ir.const(ir.I32, step) for step in at]
        super().__init__(thread.builder, functools.partial(_position, thread.builder, thread.tiling, within))
        self.thread, self.at = thread, at

    def variable(self, var: ir.Var) -> ir.Var:
        """Items that agree on the axes which it depends on have the same one."""
        axes = self.thread.plan.strides[var].axes
        return self._own(var, tuple(step for axis, step in enumerate(self.at) if axes >> axis & 1))

    def _own(self, thing: Any, key: tuple[int, ...]) -> Any:
        if (thing, key) not in self.thread.copies:
            self.thread.copies[thing, key] = dataclasses.replace(thing)
        return self.thread.copies[thing, key]

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Leave) and node.target not in self.mapped:
            # After a split, nothing follows the constructs that the items entered together.
            return super().node(ir.Return())
        result = super().node(node)
        if isinstance(result, ir.Load | ir.Store) and result.buffer.space is ir.Space.PRIVATE:
            result.buffer = self._own(result.buffer, self.at)
        return result


class _CoarseThread:
    def __init__(
        self,
        builder: ir.Builder,
        kernel: ir.Kernel,
        tiling: ThreadTiling,
        vectors: dict[ir.Node, int],
        attempt: ir.Scope,
        done: ir.Scope,
    ) -> None:
        self.builder, self.tiling, self.attempt, self.done = builder, tiling, attempt, done
        self.vectors = vectors
        """The accesses that are adjacent and aligned, each with the axis along which."""
        self.plan = CoarseningPlan(kernel, tiling.axes)
        self.copies: dict[tuple[object, tuple[int, ...]], Any] = {}
        steps = itertools.product(*map(range, tiling.items[::-1]))
        self.items = [_ThreadItem(self, at[::-1]) for at in steps]
        self.targets: dict[ir.Node, Any] = {}
        self.offsets = Offsets()
        self.loaded: dict[Hashable, ir.Value] = {}
        """What has been loaded since the last write or branch, by address."""

    def run(self, kernel: ir.Kernel) -> None:
        self._give_up_if([self.builder.op("not", self.items[-1].in_range(kernel.extents))])
        self._block(kernel.body)
        if not ir.ends(self.builder.block):
            self.builder.emit(ir.Leave(self.done))

    def _block(self, block: ir.Block) -> None:
        self.loaded.clear()
        for position, node in enumerate(block):
            self.builder.position = node.position or self.builder.position
            if node in self.plan.splits:
                for item in self.items:
                    item.run(block[position:])
                break
            self._node(node)
        self.loaded.clear()

    def _node(self, node: ir.Node) -> None:
        if node in self.plan.serial:
            self._each(node)
            self.loaded.clear()
        elif node.blocks:
            self._together(node)
        elif isinstance(node, ir.Leave | ir.Return):
            self.builder.emit(
                ir.Leave(self.targets[node.target] if isinstance(node, ir.Leave) else self.done)
            )
        elif isinstance(node, ir.Read | ir.Assign):
            self._once_per(node, lambda item: item.variable(node.var))
        elif isinstance(node, ir.Load) and node.buffer.space is ir.Space.GLOBAL:
            self._load(node)
        elif node.effects.pure:
            self._each(node)
        else:
            self._store(node) if node in self.vectors else self._each(node)
            self.loaded.clear()

    def _each(self, node: ir.Node) -> None:
        for item in self.items:
            item.block([node])

    def _once_per(self, node: ir.Node, key: Callable[[_ThreadItem], Hashable]) -> None:
        results: dict[Hashable, ir.Node | None] = {}
        for item in self.items:
            if (same := key(item)) not in results:
                results[same] = item.node(node)
            item.mapped[node] = results[same]

    def _together(self, node: ir.Node) -> None:
        builder = self.builder
        if node in self.plan.speculated:
            conditions = [item.value(node.args[0]) for item in self.items]
            if isinstance(node, ir.Unlikely):
                return self._give_up_if(conditions)
            self._give_up_if(builder.op("ne", other, conditions[0]) for other in conditions[1:])
        shared = self.targets[node] = builder.emit(ir.clone(node, self.items[0].values(node.args)))
        for old, new in zip(node.blocks, shared.blocks):
            if isinstance(node, ir.For):
                for item in self.items:
                    item.mapped[node] = shared
            with builder.inside(new):
                self._block(old)

    def _give_up_if(self, conditions: Iterable[ir.Value]) -> None:
        lost = functools.reduce(functools.partial(self.builder.op, "or"), dict.fromkeys(conditions))
        with self.builder.when(lost, ir.Unlikely):
            self.builder.emit(ir.Leave(self.attempt))

    # Memory

    def _runs(self, node: ir.Node, type: ir.Type) -> list[list[_ThreadItem]]:
        """The items, in runs whose elements one access covers."""
        axis = self.vectors.get(node, 0)
        length = vector_length(self.tiling.items[axis], type) if node in self.vectors else 1
        step = math.prod(self.tiling.items[:axis])
        starts = (k for k, item in enumerate(self.items) if item.at[axis] % length == 0)
        return [self.items[start : start + length * step : step] for start in starts]

    def _load(self, node: ir.Load) -> None:
        builder = self.builder
        for run in self._runs(node, node.type):
            offset = run[0].value(node.args[0])
            address = node.buffer, node.type, len(run), offset.type, self.offsets[offset]
            if address not in self.loaded:
                whole = len(run) > 1
                load = ir.LoadVector(node.buffer, offset, len(run)) if whole else ir.clone(node, (offset,))
                self.loaded[address] = builder.emit(load)
            value = self.loaded[address]
            for position, item in enumerate(run):
                is_vector = isinstance(value, ir.LoadVector)
                item.mapped[node] = builder.emit(ir.Element(value, position)) if is_vector else value  # type: ignore[arg-type]

    def _store(self, node: ir.Node) -> None:
        assert isinstance(node, ir.Store)
        offset, value = node.args
        for run in self._runs(node, value.type):
            self.builder.emit(
                ir.StoreVector(node.buffer, run[0].value(offset), [i.value(value) for i in run])
            )
