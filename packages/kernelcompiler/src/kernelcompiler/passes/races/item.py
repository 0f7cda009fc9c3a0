"""Running one item on the host with no memory, to see which accesses it is sure to make."""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from kernelinterface import Dim3

from ... import ir
from ...ir.fold import fold

_MAX_TRIPS = 3
_MAX_STEPS = 2000
_KEEPING = ("min", "max", "and", "or", "cast")
"""Operations that often give an operand back."""

Address: TypeAlias = tuple[object, int]
"""Some memory, and a byte in it."""


class Event(NamedTuple):
    node: ir.Load | ir.Store | ir.Atomic
    offset: int
    address: Address
    barriers: int
    """How many the item has passed."""
    step: int


class _Unknown(NamedTuple):
    """A value that depends on memory."""

    loads: frozenset[Event] = frozenset()
    """Those that it is sure to depend on."""
    copies: frozenset[Address] | None = frozenset()
    """The elements that it may be a mere copy of. None stands for any."""


_Number: TypeAlias = ir.Const | _Unknown
_ANYTHING = _Unknown(copies=None)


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
        self.reads: set[Event] = set()
        self.changes: list[Event] = []
        self._starts = starts
        self._values: dict[ir.Value | ir.Var, _Number] = dict(params.items())
        self._written: set[object] = set()
        """Addresses, and the memories in which it may have written anywhere."""
        self._staged: dict[tuple[ir.Buffer, _Number], _Unknown] = {}
        self._barriers = self._steps = 0
        with contextlib.suppress(_Stop):
            self._block(kernel.body)

    def _value(self, value: ir.Value | ir.Var) -> _Number:
        if isinstance(value, ir.Id) and value.kind in self.ids:
            return ir.const(value.type, self.ids[value.kind][value.axis])
        return value if isinstance(value, ir.Const) else self._values.get(value, _Unknown())

    def _block(self, block: ir.Block) -> None:
        for node in block:
            self._steps += 1
            if self._steps > _MAX_STEPS:
                raise _Stop
            args = [*map(self._value, node.args)]
            if node.blocks:
                self._construct(node, args)
            elif (result := self._statement(node, args)) is not None and isinstance(node, ir.Value):
                self._values[node] = result

    def _statement(self, node: ir.Node, args: list[_Number]) -> _Number | None:
        match node, args:
            case ir.Op(), _:
                return _operate(node, args)
            case ir.Read(), _:
                return self._value(node.var)
            case ir.Assign(), [value]:
                self._values[node.var] = value
            case ir.Index(), [ir.Const(value=index), ir.Const(value=length), *_]:
                if not -length <= index < length:
                    raise _Stop
                return ir.const(node.type, index % length)
            case ir.Load() | ir.Store() | ir.Atomic(), _:
                return self._access(node, args)
            case ir.Leave(), _:
                raise _Left(node.target)
            case (ir.Check(), [ir.Const(value=False), *_]) | (ir.Return() | ir.SubGroupBarrier(), _):
                raise _Stop
            case ir.Collective(), _:
                self._barriers += 1
        return _ANYTHING

    def _memory(self, buffer: ir.Buffer) -> Address:
        return self._starts.get(buffer, (buffer, 0)) if buffer.source else ((buffer, self.group), 0)

    def _access(self, node: ir.Load | ir.Store | ir.Atomic, args: list[_Number]) -> _Number:
        offset, (memory, start) = args[0], self._memory(node.buffer)
        if (
            node.buffer.space is ir.Space.PRIVATE
        ):  # Loaded values are followed through it, as copies are staged.
            if isinstance(node, ir.Store) and isinstance(offset, ir.Const):
                self._staged[node.buffer, offset] = args[1] if isinstance(args[1], _Unknown) else _Unknown()
            return self._staged.get((node.buffer, offset), _ANYTHING)
        if not isinstance(node, ir.Load):
            self.reads.update(load for arg in args if isinstance(arg, _Unknown) for load in arg.loads)
        if isinstance(offset, _Unknown):
            self._written.update([memory] * (not isinstance(node, ir.Load)))
            return _Unknown(offset.loads, None)
        address = memory, start + offset.value * node.buffer.element.size
        event = Event(node, offset.value, address, self._barriers, self._steps)
        if isinstance(node, ir.Load):
            # What it has written itself, others may write too.
            is_own = not self._written.isdisjoint((memory, event.address)) or not node.buffer.may_race
            return _Unknown(frozenset([] if is_own else [event]), frozenset([event.address]))
        self._written.add(event.address)
        copies = args[-1].copies if isinstance(args[-1], _Unknown) else frozenset()
        may_keep = copies is None or event.address in copies
        if node.buffer.may_race and (
            node.op in ("add", "xor") if isinstance(node, ir.Atomic) else not may_keep
        ):
            self.changes.append(event)
        return _ANYTHING

    def _construct(self, node: ir.Node, args: list[_Number]) -> None:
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
                self._skip(node)
        except _Left as left:
            if left.args[0] is not node:
                raise

    def _skip(self, construct: ir.Node) -> None:
        nodes = set(ir.walk([construct]))
        for node in nodes:
            is_exit = isinstance(node, ir.Return) or (isinstance(node, ir.Leave) and node.target not in nodes)
            if is_exit or isinstance(node, ir.Collective | ir.SubGroupBarrier):
                raise _Stop
            if isinstance(node, ir.Assign):
                self._values[node.var] = _ANYTHING
            elif isinstance(node, ir.Store | ir.Atomic):
                self._written.add(self._memory(node.buffer)[0])


def _operate(node: ir.Op, args: list[_Number]) -> _Number:
    if node.op == "select" and isinstance(args[0], ir.Const):
        return args[1 if args[0].value else 2]
    unknown = [arg for arg in args if isinstance(arg, _Unknown)]
    if not unknown:
        return fold(node.op, node.type, args) or _Unknown()  # type: ignore[arg-type]
    if node.op == "within":
        return args[0]
    if node.op != "select":
        loads = frozenset[Event]().union(*(arg.loads for arg in unknown))
        return _Unknown(loads, _either(unknown) if node.op in _KEEPING else frozenset())
    assert isinstance(args[0], _Unknown)
    arms = [arg if isinstance(arg, _Unknown) else _Unknown() for arg in args[1:]]
    return _Unknown(args[0].loads | (arms[0].loads & arms[1].loads), _either(arms))


def _either(values: list[_Unknown]) -> frozenset[Address] | None:
    known = [value.copies for value in values if value.copies is not None]
    return frozenset[Address]().union(*known) if len(known) == len(values) else None
