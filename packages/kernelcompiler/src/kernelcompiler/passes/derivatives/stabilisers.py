"""A maximum that only guards against overflow, as in `exp(x - x.max())` over its sum, needs no derivative.

Let it grow by d. If each value then grows by a multiple of d, or by a factor that is a power of exp(d), and
all that outlasts the block stays the same, then its cotangent is 0.
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from ... import ir
from ...analysis.liveness import Liveness
from ..arrays.accumulators import find_steps
from ..programs.memory import paths


class _Change(NamedTuple):
    """A value v becomes v * exp(power * d) + shift * d. At most one of them is not 0."""

    shift: int = 0
    power: int = 0


_SAME = _Change()


class _Shows(Exception):
    """The result may depend on the maximum."""


def only_stabilises(
    loop: ir.Each, var: ir.Var, body: ir.Block, liveness: Liveness, kept: Collection[ir.Buffer]
) -> bool:
    """For the accumulator of a loop in `body`. The code around that uses the `kept` buffers."""
    block = next(path[-1][0] for path in paths(body) if path[-1][1] is loop)
    inside = set(ir.walk(rest := block[block.index(loop) + 1 :]))
    if ir.summarise(rest).left - inside:
        return False
    others = (buffer for node in ir.walk(body) if node not in inside for buffer in node.buffers_used)
    follower = _Follower(liveness, {*kept, *others})
    follower.changes[var] = _Change(shift=1)
    try:
        follower.block(rest)
    except _Shows:
        return False
    return all(follower.of(each) == _SAME for each in _live_after(block, liveness))


def _live_after(block: ir.Block, liveness: Liveness) -> Iterator[ir.Var]:
    return liveness.variables(liveness.leaving[id(block)])


class _Follower:
    def __init__(self, liveness: Liveness, kept: Collection[ir.Buffer]) -> None:
        self.liveness, self.kept = liveness, kept
        self.changes: dict[object, _Change] = {}
        self.own: set[ir.Buffer] = set()
        self.zeros: set[ir.Var] = set()

    def of(self, thing: object) -> _Change:
        return self.changes.get(thing, _SAME)

    def block(self, block: ir.Block, skipped: Collection[ir.Node] = ()) -> None:
        for node in (node for node in block if node not in skipped):
            changes = [*map(self.of, node.args)]
            if isinstance(node, ir.Read):
                self.changes[node] = self.of(node.var)
            elif isinstance(node, ir.Assign):
                self._assign(node, changes[0])
            elif isinstance(node, ir.Load):
                self.changes[node] = self.changes.setdefault(node.buffer, _SAME)
            elif isinstance(node, ir.Store) and node.buffer in self.own:
                _require(self.changes.setdefault(node.buffer, changes[1]) == changes[1])
            elif isinstance(node, ir.Op | ir.Scale) and {*changes} != {_SAME}:
                self.changes[node] = _applied(node, *changes)
            elif isinstance(node, ir.Allocate) and node.buffer not in self.kept:
                self.own.add(node.buffer)
            else:
                held = (self.changes.setdefault(buffer, _SAME) for buffer in node.buffers_used)
                _require({*changes, *held} <= {_SAME})
                self._construct(node) if node.blocks else None

    def _assign(self, node: ir.Assign, change: _Change) -> None:
        """One that seems dead may be for the code around the region."""
        _require(change == _SAME or self.liveness.after[node] & self.liveness.bits[node.var])
        self.changes[node.var], value = change, node.args[0]
        self.zeros.discard(node.var)
        self.zeros.update([node.var] * (isinstance(value, ir.Const) and value.value == 0))

    def _construct(self, node: ir.Node) -> None:
        """Only an `Each`'s sums from 0 may bring a change out of it."""
        assigned, own = ir.summarise([node]).assigned, set(self.own)
        steps = find_steps(node) if isinstance(node, ir.Each) else {}
        sums = {each: step for each, step in steps.items() if step.op == "add" and each.var in self.zeros}
        _require(all(self.of(var) == _SAME for var in assigned))
        for block in node.blocks:
            self.zeros.difference_update(assigned)
            self.block(block, {*sums, *(part for step in sums.values() for part in step.nodes)})
            changed = {var for var in assigned if self.changes.pop(var, _SAME) != _SAME}
            _require(not changed or not ir.summarise(block).effects.jumps)
            _require(not changed or changed.isdisjoint(_live_after(block, self.liveness)))
        self.zeros.difference_update(assigned)
        self.own = own
        for each, step in sums.items():
            change = self.of(step.term)
            _require(not change.shift and self.changes.setdefault(each.var, change) == change)


def _require(condition: object) -> None:
    if not condition:
        raise _Shows


def _applied(node: Any, a: _Change, b: _Change = _SAME, *others: _Change) -> _Change:
    op = "mul" if isinstance(node, ir.Scale) else node.op
    sign, shifts, scales = -1 if op in ("sub", "div") else 1, a.shift or b.shift, a.power or b.power
    if op == "cast" and node.type.is_float:
        return a
    if op == "neg":
        return _Change(-a.shift, a.power)
    if op in ("add", "sub") and a.power == b.power:
        return _Change(a.shift + sign * b.shift, a.power)
    if op in ("mul", "div") and not shifts:
        return _Change(power=a.power + sign * b.power)
    _require((op == "exp" and not scales) or (op == "log" and not shifts))
    return _Change(a.power, a.shift)
