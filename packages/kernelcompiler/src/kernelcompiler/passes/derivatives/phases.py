"""Arrays that a loop swaps. Their selectors go round a cycle, which the backward sweep reverses."""

from typing import NamedTuple

from ... import ir
from ..programs.unswitching import SETTLED, evaluate
from .canonical import exit_of
from .code import fold

_MAX_PERIOD = 8
_Known = dict[ir.Var | ir.Node, ir.Const]


class Cycle(NamedTuple):
    variables: list[ir.Var]
    states: list[list[ir.Const]]
    """Their values at the start of each trip."""
    reads: set[ir.Read]
    """The `Read`s that give those."""

    def step_back(self, builder: ir.Builder, variables: list[ir.Var]) -> list[ir.Value]:
        """Give other variables the state before the one that they have."""
        now, earlier = [*map(builder.read, variables)], list[ir.Value](self.states[-1])
        for state, before in zip(self.states[1:], self.states):
            is_here = fold(builder, "and", [builder.op("eq", *pair) for pair in zip(now, state)])
            earlier = [builder.select(is_here, *pair) for pair in zip(before, earlier)]
        for var, value in zip(variables, earlier):
            builder.assign(var, value)
        return earlier


class _Irregular(Exception):
    pass


def cycles_in(block: ir.Block) -> dict[ir.Node, Cycle]:
    found: dict[ir.Node, Cycle] = {}
    known: _Known = {}
    for node in block:
        if isinstance(node, ir.For) and not exit_of(node) and (cycle := _cycle(node, known)):
            found[node] = cycle
        known = {var: value for var, value in known.items() if var not in ir.summarise([node]).assigned}
        if isinstance(node, ir.Assign) and node.var.name == SETTLED and isinstance(node.args[0], ir.Const):
            known[node.var] = node.args[0]
        for nested in node.blocks if not isinstance(node, ir.Each) else ():
            found |= cycles_in(nested)
    return found


def _cycle(loop: ir.For, known: _Known) -> Cycle | None:
    summary = ir.summarise([loop])
    variables = [var for var in summary.assigned if var in known and var in summary.used]
    states, strays = [[known[var] for var in variables]], set[ir.Node]()
    while variables and len(states) <= _MAX_PERIOD:
        state = _Known(zip(variables, states[-1]))
        try:
            _run(loop.blocks[0], state, dict(state), strays)
        except _Irregular:
            return None
        if (following := [state[var] for var in variables]) == states[0]:
            reads = {node for node in ir.walk([loop]) if isinstance(node, ir.Read) and node.var in variables}
            return Cycle(variables, states, reads - strays)
        states.append(following)
    return None


def _run(block: ir.Block, state: _Known, at_start: _Known, strays: set[ir.Node]) -> None:
    for node in block:
        if isinstance(node, ir.Read) and node.var in at_start:
            state[node] = state[node.var]
            strays.update([node] * (state[node] is not at_start[node.var]))
        elif isinstance(node, ir.Assign) and node.var in at_start:
            if not (value := evaluate(node.args[0], state)):
                raise _Irregular
            state[node.var] = value
        elif isinstance(node, ir.If) and (test := evaluate(node.args[0], state)):
            _run(node.blocks[0 if test.value else 1], state, at_start, strays)
        elif node.blocks:
            if not at_start.keys().isdisjoint(ir.summarise([node]).assigned):
                raise _Irregular
            for nested in node.blocks:
                _run(nested, state, at_start, strays)
