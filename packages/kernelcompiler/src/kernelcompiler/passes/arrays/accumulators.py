"""The variables in which the trips of an `Each` combine their terms."""

from collections import Counter
from typing import NamedTuple

from ... import ir
from ...analysis.liveness import Liveness


class Step(NamedTuple):
    """What one `Assign` to an accumulator does."""

    op: str
    term: ir.Value
    nodes: tuple[ir.Node, ir.Node]
    """The `Read` and the operation, which nothing else uses."""


def find_steps(loop: ir.Each) -> dict[ir.Assign, Step]:
    """For the variables that the loop touches in no other way, and always with one operation."""
    body, nodes = loop.blocks[0], list(ir.walk(loop.blocks[0]))
    uses = Counter(arg for node in nodes for arg in node.args)
    steps: dict[ir.Assign, Step] = {}
    for node in body:
        if isinstance(node, ir.Assign) and isinstance(new := node.args[0], ir.Op | ir.Extreme):
            for old, term in (new.args, new.args[::-1]) if new.op in ir.ops.FOLDS else ():
                is_own = isinstance(old, ir.Read) and old.var is node.var and old in body and new in body
                if is_own and uses[old] == uses[new] == 1:
                    steps[node] = Step(new.op, term, (old, new))
    touches = Counter(node.var for node in nodes if isinstance(node, ir.Read | ir.Assign))
    counts = Counter((node.var, step.op) for node, step in steps.items())
    return {node: step for node, step in steps.items() if touches[node.var] == 2 * counts[node.var, step.op]}


def operations(loop: ir.Each) -> dict[ir.Var, str]:
    """That of each accumulator."""
    return {node.var: step.op for node, step in find_steps(loop).items()}


def carries_only_accumulators(loop: ir.Each, liveness: Liveness) -> bool:
    """Whether no other variable takes a value from one trip to the next, or out of the loop."""
    lasting = liveness.assigned[loop][0] & (liveness.entering[loop][0] | liveness.after[loop])
    return set(liveness.variables(lasting)) <= {node.var for node in find_steps(loop)}
