"""Unswitching on *selectors*: the variables that say which buffer an array is in, after `u, v = v, u`.

They only take constants and each other's values. So the few *states* that they can be in together are found
by running them, and the code that reads them is copied for each. In a copy, `u` and `v` are known to differ.
"""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from ... import ir
from ...analysis.liveness import Liveness
from ...ir.fold import fold

_State: TypeAlias = frozenset[tuple[ir.Var | ir.Node, ir.Const]]
_Known: TypeAlias = dict[ir.Var | ir.Node, ir.Const]

SETTLED = "<settled>"
"""The name of a selector whose code has been copied already."""
_MAX_STATES = 8
_MAX_GROWTH = 8


class _TooMany(Exception):
    pass


def unswitch(kernel: ir.Kernel) -> ir.Kernel:
    if not (found := {var for var in selectors(kernel.body) if var.name != SETTLED}):
        return kernel
    try:
        states = _States(kernel.body, found)
        copier = _Copier(kernel.body, states, [_MAX_GROWTH * ir.summarise(kernel.body).size])
        return copier.kernel(kernel)
    except _TooMany:  # Each access then tests the selector.
        return kernel


def selectors(body: ir.Block) -> set[ir.Var]:
    """Those that something other than a launch or a loop over elements assigns."""
    assigns = [node for node in ir.walk(body, ir.Each) if isinstance(node, ir.Assign)]
    found = {node.var for node in assigns if node.var.type is ir.I32}
    found -= {node.var for node in ir.walk(body) if isinstance(node, ir.Assign) and node not in assigns}

    def is_simple(value: ir.Value) -> bool:
        if isinstance(value, ir.Op):
            return value.op in ("select", "eq", "and") and all(map(is_simple, value.args))
        return isinstance(value, ir.Const) or (isinstance(value, ir.Read) and value.var in found)

    while others := {n.var for n in assigns if n.var in found and not is_simple(n.args[0])}:
        found -= others
    return found


def evaluate(value: ir.Value, known: Mapping[ir.Var | ir.Node, ir.Const]) -> ir.Const | None:
    if isinstance(value, ir.Const) or not isinstance(value, ir.Op):
        return value if isinstance(value, ir.Const) else known.get(value)
    args = [evaluate(arg, known) for arg in value.args]
    if value.op == "select":
        return args[0] and args[1 if args[0].value else 2]
    return None if None in args else fold(value.op, value.type, args)  # type: ignore[arg-type]


class _States:
    """Finds the states at the head of each loop, and past each construct."""

    def __init__(self, body: ir.Block, selectors: set[ir.Var]) -> None:
        self.selectors, self.liveness = selectors, Liveness(body)
        self.heads: defaultdict[ir.Node, dict[_State, None]] = defaultdict(dict)
        self.ends: defaultdict[ir.Node, dict[_State, None]] = defaultdict(dict)
        self._leaving: defaultdict[ir.Node, dict[_State, None]] = defaultdict(dict)
        self.changes = {
            node for node in ir.walk(body) if node.blocks and selectors & {*ir.summarise([node]).assigned}
        }
        loops = (
            node for node in ir.walk(body, ir.Each) if node.effects.repeats and not isinstance(node, ir.Each)
        )
        self.carried = {
            var for node in loops for var in self.liveness.variables(self.liveness.entering[node][0])
        }
        self._block(body, [frozenset()])

    def live(self, node: ir.Node, at_head: bool) -> set[ir.Var]:
        bits = self.liveness.entering[node][0] if at_head else self.liveness.after[node]
        return self.selectors.intersection(self.liveness.variables(bits))

    def _block(self, block: ir.Block, states: Iterable[_State]) -> dict[_State, None]:
        current = dict.fromkeys(states)
        for node in block:
            if isinstance(node, ir.Read | ir.Assign) and node.var in self.selectors:
                current = dict.fromkeys(_after(node, state) for state in current)
            elif isinstance(node, ir.Leave):
                self._leaving[node.target] |= current
                return {}
            elif node.blocks:
                current = self._construct(node, current)
        inside = set(block)
        return dict.fromkeys(frozenset(pair for pair in state if pair[0] not in inside) for state in current)

    def _construct(self, node: ir.Node, states: dict[_State, None]) -> dict[_State, None]:
        if node.effects.repeats:
            seen, fresh = dict(states), states
            while fresh:
                fresh = {state: None for state in self._block(node.blocks[0], fresh) if state not in seen}
                seen |= fresh
                if len(seen) > _MAX_STATES**2:
                    raise _TooMany
            self.heads[node] |= seen
            result = seen if isinstance(node, ir.For) else {}
        else:
            result = {state: None for block in node.blocks for state in self._block(block, states)}
        outside = lambda pair: not isinstance(pair[0], ir.Node) or any(pair in s for s in states)  # noqa: E731
        result |= {frozenset(filter(outside, state)): None for state in self._leaving.pop(node, ())}
        self.ends[node] |= result
        return result


def _after(node: ir.Read | ir.Assign, state: _State) -> _State:
    known = dict(state)
    key, value = (
        (node, known.get(node.var))
        if isinstance(node, ir.Read)
        else (node.var, evaluate(node.args[0], known))
    )
    known.pop(key, None)
    return frozenset((known | {key: value} if value else known).items())


class _Copier(ir.Renamer):
    """Each copy of some code has temporaries and variables of its own, so that fusion sees one producer."""

    def __init__(self, body: ir.Block, states: _States, budget: list[int]) -> None:
        super().__init__({})
        self.states, self.budget, self.known = states, budget, _Known()
        self.touches = _touches(body)

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Read) and node.var in self.known:
            return self.known[node.var]
        if isinstance(node, ir.Assign) and node.var in self.states.selectors:
            self.known.pop(node.var, None)
            if isinstance(value := self.value(node.args[0]), ir.Const):
                self.known[node.var] = value
        self.budget[0] -= 1
        if self.budget[0] < 0:
            raise _TooMany
        return super().node(node)

    def block(self, block: ir.Block) -> None:
        for position, node in enumerate(block):
            if node not in self.states.changes or ir.ends(self.builder.block):
                super().block([node])
                continue
            self._construct(node)
            self._for_each(self.states.ends[node], self.states.live(node, False), block[position + 1 :])
            return

    def _construct(self, node: ir.Node) -> None:
        assigned, self.builder.position = ir.summarise([node]).assigned, node.position
        before, self.mapped[node] = (
            self.known,
            (new := self.builder.emit(ir.clone(node, self.values(node.args)))),
        )
        kept = {var: value for var, value in before.items() if var not in assigned}
        for old, block in zip(node.blocks, new.blocks):
            with self.builder.inside(block):
                self.known = dict(kept if node.effects.repeats else before)
                if node.effects.repeats:
                    self._for_each(self.states.heads[node], self.states.live(node, True), old)
                else:
                    self.block(old)
        self.known = kept

    def _for_each(self, states: Iterable[_State], live: set[ir.Var], code: ir.Block) -> None:
        """Emit the code once for each state of the selectors that it reads, unless they are known."""
        before, builder, stack = self.known, self.builder, contextlib.ExitStack()
        needed = [var for var in self.touches if var in live & ir.summarise(code).used and var not in before]
        possible = (dict(state) for state in states)
        fitting = [
            each for each in possible if all(each.get(var, value) is value for var, value in before.items())
        ]
        needed = [var for var in needed if all(var in each for each in fitting)]
        cases = sorted({tuple(each[var].value for var in needed) for each in fitting})
        if len(cases) > _MAX_STATES:
            raise _TooMany
        if len(cases) > 1 and not _branches_on(code, needed):
            cases = []
        for position, case in enumerate(cases):
            consts = {var: ir.const(var.type, number) for var, number in zip(needed, case)}
            is_here: ir.Value = ir.TRUE
            for var, value in consts.items() if position + 1 < len(cases) else ():
                is_here = builder.op("and", is_here, builder.op("eq", builder.read(var), value))
            self.known = before | consts
            if len(cases) == 1:
                return self.block(code)
            if is_here is not ir.TRUE:
                branch = builder.emit(ir.If(is_here, [], []))
            with builder.inside(branch.blocks[is_here is ir.TRUE]):
                self._copy(code)
            if position + 2 < len(cases):
                stack.enter_context(builder.inside(branch.blocks[1]))
        stack.close()
        self.known = {var: value for var, value in before.items() if var not in ir.summarise(code).assigned}
        if not cases:
            self.known = before
            self.block(code)

    def _copy(self, code: ir.Block) -> None:
        saved, inside = (dict(self.buffers), dict(self.mapped)), _touches(code)
        carried = self.states.carried
        firsts = {buffer: node for node in reversed([*ir.walk(code)]) for buffer in node.buffers_used}
        for thing in (thing for thing, count in inside.items() if count == self.touches[thing]):
            if isinstance(thing, ir.Var) and thing not in carried and thing not in self.states.selectors:
                self.mapped[thing] = dataclasses.replace(thing)
            elif isinstance(thing, ir.Buffer) and _starts(firsts[thing], thing):
                self.buffers[thing] = dataclasses.replace(thing)
        self.block(code)
        self.buffers, self.mapped = saved


def _starts(node: ir.Node, buffer: ir.Buffer) -> bool:
    return isinstance(node, ir.Allocate) or buffer in getattr(node, "made", ())


def _branches_on(code: ir.Block, selectors: Iterable[ir.Var]) -> bool:
    """Whether they decide more than what Python is given."""
    chosen, derived = set(selectors), set[ir.Node]()
    for node in ir.walk(code):
        if isinstance(node, ir.Read) and node.var in chosen:
            derived.add(node)
        elif not derived.isdisjoint(node.args):
            if isinstance(node, ir.If | ir.Launch):
                return True
            derived.add(node)
            chosen.update([node.var] if isinstance(node, ir.Assign) else [])
    return False


def _touches(block: ir.Block) -> Counter[ir.Var | ir.Buffer]:
    nodes = ir.walk(block)
    return Counter(
        x for n in nodes for x in ([n.var] if isinstance(n, ir.Read | ir.Assign) else n.buffers_used)
    )
