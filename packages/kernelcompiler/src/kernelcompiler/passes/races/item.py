"""Running one item on the host with no memory, to see which accesses it is sure to make."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from kernelinterface import Dim3

from ... import ir
from .accesses import is_own_access
from .unknowns import ANYTHING, Number, Unknown, operate, totals_in, unknown

_MAX_TRIPS = 3
_MAX_STEPS = 2000

Address: TypeAlias = tuple[object, int]
"""Some memory, and a byte in it."""


class SureAccess(NamedTuple):
    node: ir.Access
    offset: int
    address: Address
    barriers: int
    """How many the item has passed."""
    step: int


class _Stop(Exception):
    """Nothing more is sure."""


class _Left(Exception):
    """Carries the target of a `Leave`."""


class ItemRun:
    """`reads` are the loads that its writes depend on; `changes`, the writes that cannot be mere copies.

    Checks of what it loads are taken to pass. Long loops are cut short.
    """

    def __init__(
        self,
        kernel: ir.Kernel,
        id: Dim3,
        params: Mapping[ir.Value, ir.Const],
        starts: Mapping[ir.Buffer, Address],
    ) -> None:
        size = kernel.group or Dim3(1, 1, 1)
        self.id, self.group = id, Dim3(*(at // length for at, length in zip(id, size)))
        self.ids = {
            ir.IdKind.GLOBAL: id,
            ir.IdKind.GROUP: self.group,
            ir.IdKind.LOCAL: Dim3(*(at % length for at, length in zip(id, size))),
        }
        self.reads: set[SureAccess] = set()
        self.changes: list[SureAccess] = []
        self.gaps: list[int] = []
        """Between the integers that it has compared."""
        self._starts = starts
        self._values: dict[ir.Value | ir.Var, Number] = dict(params.items())
        self._written: set[object] = set()
        """Addresses, and the memories in which it may have written anywhere."""
        self._staged: dict[tuple[ir.Buffer, Number], Unknown] = {}
        self._barriers = self.steps = 0
        with contextlib.suppress(_Stop):
            self._block(kernel.body)

    def _value(self, value: ir.Value | ir.Var) -> Number:
        if isinstance(value, ir.Id) and value.kind in self.ids:
            return ir.const(value.type, self.ids[value.kind][value.axis])
        return value if isinstance(value, ir.Const) else self._values.get(value, Unknown())

    def _block(self, block: ir.Block) -> None:
        for node in block:
            self.steps += 1
            if self.steps > _MAX_STEPS:
                raise _Stop
            args = [*map(self._value, node.args)]
            if node.blocks:
                self._construct(node, args)
            elif (result := self._statement(node, args)) is not None and isinstance(node, ir.Value):
                self._values[node] = result

    def _statement(self, node: ir.Node, args: list[Number]) -> Number | None:
        match node, args:
            case ir.Op(op="lt" | "le" | "eq"), [ir.Const() as a, ir.Const() as b] if a.type.is_int:
                self.gaps.append(abs(a.value - b.value))
                return operate(node, args)
            case ir.Op(), _:
                return operate(node, args)
            case ir.Read(), _:
                return self._value(node.var)
            case ir.Assign(), [value]:
                self._values[node.var] = value
            case ir.Index(), [ir.Const(value=index), ir.Const(value=length), *_]:
                if not -length <= index < length:
                    raise _Stop
                return ir.const(node.type, index % length)
            case ir.Index(), _:
                pass
            case ir.Load() | ir.Store() | ir.Atomic(), _:
                return self._access(node, args)
            case ir.Leave(), _:
                raise _Left(node.target)
            case ir.Check(), [holds, *_] if not isinstance(holds, ir.Const) or holds.value:
                pass
            case _:
                self._pass_over(node)
                self._barriers += node.effects.waits_for_group
        return ANYTHING

    def _pass_over(self, node: ir.Node) -> None:
        """Allow for a node that is not run."""
        effects = node.effects
        if effects.stops or (effects.orders and not effects.waits_for_group):
            raise _Stop
        for buffer in node.buffers_written if is_own_access(node) else ():
            self._written.add(self._memory(buffer)[0])
            self._staged = {place: value for place, value in self._staged.items() if place[0] is not buffer}

    def _memory(self, buffer: ir.Buffer) -> Address:
        is_global = buffer.space is ir.Space.GLOBAL
        return self._starts.get(buffer, (buffer, 0)) if is_global else ((buffer, self.group), 0)

    def _access(self, node: ir.Access, args: list[Number]) -> Number:
        offset, (memory, start) = args[0], self._memory(node.buffer)
        if node.buffer.space is ir.Space.PRIVATE:  # Overlapping copies are staged there.
            if isinstance(node, ir.Store) and isinstance(offset, ir.Const):
                self._staged[node.buffer, offset] = unknown(args[1])
            return self._staged.get((node.buffer, offset), ANYTHING)
        if not isinstance(node, ir.Load):
            self.reads.update(load for arg in args if isinstance(arg, Unknown) for load in arg.loads)
        if isinstance(offset, Unknown):
            self._written.update([memory] * (not isinstance(node, ir.Load)))
            return Unknown(offset.loads, None)
        address = memory, start + offset.value * node.buffer.element.size
        event = SureAccess(node, offset.value, address, self._barriers, self.steps)
        if isinstance(node, ir.Load):
            # What it has written itself, others may write too.
            is_own = not self._written.isdisjoint((memory, event.address)) or not node.buffer.may_race
            return Unknown(frozenset([] if is_own else [event]), frozenset([address]), node.type.size == 1)
        self._written.add(event.address)
        value = unknown(args[-1])
        if isinstance(node, ir.Atomic):
            may_keep = node.op not in ("add", "xor", *ir.ops.SHORT_SUMS) or value.may_vanish
        else:
            may_keep = value.copies is None or address in value.copies
        if node.buffer.may_race and not may_keep:
            self.changes.append(event)
        return ANYTHING

    def _construct(self, node: ir.Node, args: list[Number]) -> None:
        known = [arg.value for arg in args if isinstance(arg, ir.Const)]
        try:
            if len(known) < len(args):
                return self._skip(node)
            if isinstance(node, ir.If | ir.Scope):
                return self._block(node.blocks[not all(known)])
            counts = range(*known) if known else range(_MAX_TRIPS + 1)
            for count in counts[:_MAX_TRIPS]:
                if isinstance(node, ir.For):
                    self._values[node] = ir.const(node.type, count)
                self._block(node.blocks[0])
            if counts[_MAX_TRIPS:]:
                staged = (
                    dict(self._staged) if isinstance(node, ir.Each) else {}
                )  # The others write elsewhere.
                self._skip(node)
                self._staged |= staged
        except _Left as left:
            if left.args[0] is not node:
                raise

    def _skip(self, construct: ir.Node) -> None:
        nodes = list(ir.walk([construct]))
        inside, totals = set(nodes), totals_in(nodes)
        for node in nodes:
            if node.effects.waits_for_group or (isinstance(node, ir.Leave) and node.target not in inside):
                raise _Stop
            if isinstance(node, ir.Assign):
                self._values[node.var] = unknown(self._value(node.var)) if node.var in totals else ANYTHING
            elif not isinstance(node, ir.Check | ir.Index):
                self._pass_over(node)
