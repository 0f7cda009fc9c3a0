"""Rewriting the accesses to contested buffers, so that no update is lost.

An update becomes an atomic operation, or a compare-and-swap loop. Any other store of an element that the
item has read is a compare-and-swap that raises `RaceError` if it fails.
"""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator

from kernelinterface import RaceError

from ... import ir
from ...analysis.uniformity import Level, analyse
from ...target import Target
from ..atomics import differ
from . import updates
from .elements import Slot, number_elements


def protect(
    kernel: ir.Kernel,
    contested: set[ir.Buffer],
    tolerant: set[ir.Buffer],
    aliases: set[ir.Buffer],
    target: Target,
) -> ir.Kernel:
    """A store to a `tolerant` buffer may find its own value there. `aliases` overlap other buffers.

    With `Target.trace`, stores that are no updates stay plain, as the backend watches them itself.
    """
    kernel = updates.tidy_updates(kernel, contested)
    return _Protector(kernel, contested, tolerant, aliases, target).kernel(kernel)


class _Protector(ir.Rewriter):
    def __init__(
        self,
        kernel: ir.Kernel,
        contested: set[ir.Buffer],
        tolerant: set[ir.Buffer],
        aliases: set[ir.Buffer],
        target: Target,
    ) -> None:
        super().__init__()
        self.contested, self.tolerant, self.aliases = contested, tolerant, aliases
        self.checks, self.short_sums = not target.trace, target.short_sums
        self.fastmath, self.uniformity = kernel.fastmath, analyse(kernel)
        self.elements = number_elements(kernel.body)
        self.plans = {
            node: plan
            for node in ir.walk(kernel.body)
            if isinstance(node, ir.Scope) and node.is_update and (plan := self._plan(node.blocks[0]))
        }
        self.atomic = {
            node for plan in self.plans.values() for nodes in plan for node in self._updated(nodes)
        }
        """The loads and stores of the updated elements."""
        marked = (
            n for n in ir.walk(kernel.body) if isinstance(n, ir.Scope) and n.is_update and n not in self.plans
        )
        self.entangled = {store for node in marked for store in updates.stores_in(node.blocks[0])}
        self.slots: defaultdict[ir.Buffer, dict[int, Slot]] = defaultdict(dict)
        """For the elements that are both stored and, outside their updates, loaded."""
        stored = {
            self.elements[store] for store in updates.stores_in(kernel.body) if store.buffer in contested
        }
        for node, element in self.elements.items():
            if isinstance(node, ir.Load) and element in stored and node not in self.atomic:
                self.slots[node.buffer].setdefault(element, Slot(self.builder, node.type))
        self.attempt: tuple[ir.Scope, dict[int, Slot]] | None = None
        """In a compare-and-swap loop: what to leave to try again, and what this try has loaded."""
        self._clear(self.slots)

    def _plan(self, block: ir.Block) -> list[ir.Block] | None:
        """The runs of nodes that are each one atomic step. With none, its stores are checked."""
        is_one_step = updates.most_stores(block) == 1 and self._updated(block)
        return updates.separate(block, self.contested) or ([block] if is_one_step else None)

    def _updated(self, nodes: ir.Block) -> list[ir.Load | ir.Store]:
        accesses = [
            n for n in ir.walk(nodes) if isinstance(n, ir.Load | ir.Store) and n.buffer in self.contested
        ]
        loaded, stored = (
            {self.elements[n] for n in accesses if isinstance(n, kind)} for kind in (ir.Load, ir.Store)
        )
        return [node for node in accesses if self.elements[node] in loaded & stored]

    def node(self, node: ir.Node) -> ir.Node | None:
        if node in self.plans:
            self._update(node.blocks[0], self.plans[node])
            return None
        if isinstance(node, ir.Load):
            return self._load(node)
        if isinstance(node, ir.Store):
            self._store(node)
            return None
        if node.effects.orders:  # Others may now have changed the elements in good order.
            self._clear(self.slots)
        elif node.effects.writes or node.effects.atomic:
            used = set(node.buffers_used)
            self._clear(used | self.aliases if used & self.aliases else used)
        return self.copy(node)

    def _clear(self, buffers: Container[ir.Buffer]) -> None:
        for buffer in [each for each in self.slots if each in buffers]:
            for slot in self.slots[buffer].values():
                slot.clear()

    # Updates

    def _update(self, block: ir.Block, plan: list[ir.Block]) -> None:
        planned = {node for nodes in plan for node in nodes}
        self.block([node for node in block if node not in planned])
        for nodes in plan:
            last = nodes[-1]
            if not isinstance(last, ir.Store):
                self._repeat(nodes)
                continue
            # The order of many additions to one element matters more than how each is rounded.
            may_round = self.fastmath or self.uniformity.is_uniform(last.args[0], Level.GROUP)
            if found := updates.as_operation(nodes, may_round):
                self._operate(nodes[0], nodes[1:-1], last, found)
            elif self.short_sums and (short := updates.as_short_sum(nodes, may_round)):
                self._operate(nodes[0], nodes[1:-1], last, short[1], short[0])
            else:
                self._repeat(nodes)

    def _operate(
        self,
        load: ir.Node,
        between: ir.Block,
        store: ir.Store,
        found: updates.Operation,
        short: ir.Type | None = None,
    ) -> None:
        """`short` is the float whose bits the element holds."""
        builder, offset = self.builder, self.value(store.args[0])
        builder.position = store.position
        op, operand = found.op, builder.cast(self.value(found.operand), ir.F32 if short else store.type)
        op, operand = ("add", builder.op("neg", operand)) if op == "sub" else (op, operand)
        if short:
            op, operand = short.add_bits, builder.op(short.to_bits, operand)
        old = self.mapped[load] = builder.emit(ir.Atomic(op, store.buffer, offset, [operand], store.type))
        for node in between:
            if isinstance(node, ir.Check):  # An item that fails leaves the element as it was.
                with builder.when(builder.op("not", self.value(node.args[0]))):
                    builder.emit(
                        ir.Atomic(op, store.buffer, offset, [builder.op("neg", operand)], store.type)
                    )
            self.block([node])
        self._updated_to(store, offset, old, self.value(store.args[1]))

    def _repeat(self, nodes: ir.Block) -> None:
        builder = self.builder
        loop = builder.emit(ir.Loop([]))
        with builder.inside(loop.blocks[0]):
            slots = {self.elements[node]: Slot(builder, node.type) for node in self._updated(nodes)}
            for slot in slots.values():
                slot.clear()
            self.attempt = builder.emit(ir.Scope([])), slots
            with builder.inside(self.attempt[0].blocks[0]):
                self.block(nodes)
                if not ir.ends(builder.block):
                    builder.emit(ir.Leave(loop))
        self.attempt = None

    def _updated_to(self, store: ir.Store, offset: ir.Value, old: ir.Value, new: ir.Value) -> None:
        builder = self.builder
        if self.checks and (slot := self._slot(store)):
            with builder.when(builder.op("and", slot.holds(offset), builder.read(slot.is_read))):
                self._require(store, builder.op("not", differ(builder, old, builder.read(slot.value))))
        self._stored(store, offset, new, is_known=True)

    # Accesses

    def _slot(self, node: ir.Load | ir.Store) -> Slot | None:
        return self.slots.get(node.buffer, {}).get(self.elements[node])

    def _load(self, node: ir.Load) -> ir.Value:
        builder, offset = self.builder, self.value(node.args[0])
        if self.attempt and node in self.atomic:
            fetch = ir.Atomic("load", node.buffer, offset, (), node.type)
            return self.attempt[1][self.elements[node]].load(offset, lambda: builder.emit(fetch))
        plain, slot = ir.clone(node, (offset,)), self._slot(node)
        return slot.load(offset, lambda: builder.emit(plain)) if slot else builder.emit(plain)

    def _store(self, node: ir.Store) -> None:
        builder, (offset, new) = self.builder, self.values(node.args)
        if self.attempt and node in self.atomic:
            with self._exchanging(node, self.attempt[1][self.elements[node]]) as (expected, found):
                with builder.when(differ(builder, found, expected)):
                    builder.emit(ir.Leave(self.attempt[0]))
                self._updated_to(node, offset, found, new)
        elif self.checks and (slot := self._slot(node)):
            with self._exchanging(node, slot) as (expected, found):
                is_lost = differ(builder, found, expected)
                if node.buffer in self.tolerant:
                    is_lost = builder.op("and", is_lost, differ(builder, found, new))
                self._require(node, builder.op("not", is_lost))
                self._stored(node, offset, new, is_known=True)
        else:
            self.copy(node)
            self._stored(node, offset, new, is_known=False)

    @contextlib.contextmanager
    def _exchanging(self, node: ir.Store, slot: Slot) -> Iterator[tuple[ir.Value, ir.Value]]:
        """If the slot holds the element, swap it. The body gets what the slot held, and what memory did."""
        builder, (offset, new) = self.builder, self.values(node.args)
        with builder.when(slot.holds(offset)) as branch:
            expected = builder.read(slot.value)
            found = ir.Var(node.type)
            builder.assign(found, expected)
            # Right after an atomic load, an update that changes nothing, as most maxima, is done.
            with builder.when(differ(builder, new, expected) if self.attempt else ir.TRUE):
                builder.assign(
                    found, builder.emit(ir.Atomic("cas", node.buffer, offset, (expected, new), node.type))
                )
            yield expected, builder.read(found)
        with builder.inside(branch.blocks[1]):
            self.copy(node)
            self._stored(node, offset, new, is_known=False)

    def _stored(self, node: ir.Store, offset: ir.Value, value: ir.Value, is_known: bool) -> None:
        """Bring the slots up to date. With `is_known`, the element's own slot takes it in."""
        own = self._slot(node) if is_known else None
        for slot in self.slots.get(node.buffer, {}).values():
            if slot is own:
                slot.hold(offset, value)
            elif slot.value.type is value.type:
                with self.builder.when(slot.holds(offset)):
                    slot.hold(offset, value)
        if node.buffer in self.aliases:
            self._clear(self.aliases - {node.buffer})

    def _require(self, store: ir.Store, condition: ir.Value) -> None:
        message = (
            f"another work-item changed an element of `{store.buffer.name}` after this one read it, so an "
            "update would be lost. Write it as one update, such as a[k] += v or a[k] = max(a[k], v), and "
            "read the element after that; or use the old value that atomic_add and its kin return"
        )
        if store in self.entangled:
            message = (
                f"work-items meet at an element of `{store.buffer.name}`, in an update that cannot be "
                "atomic: as in a complex product, one number's new value depends on another's old one. "
                "Give each item its own element, and combine those afterwards"
            )
        self.builder.emit(ir.Check(condition, ir.Site(RaceError, store.position, message), []))
