"""The launches of `ki.repeatable`. Where the order of items could show in the result, they run in turn."""

from ... import ir
from ...signature import Facts
from ..marks import scatters
from ..races.conflicts import Conflicts
from . import orders, updates
from .code import tidy
from .launches import Opened, open_launch, standalone

_HINT = " If items never store to one element, say so with disjoint=True."


def fix_orders(block: ir.Block, facts: Facts) -> None:
    """In place."""
    for node in [*block]:
        for nested in node.blocks:
            fix_orders(nested, facts)
        if not (isinstance(node, ir.Launch) and node.step.kernel.is_repeatable):
            continue
        meetings, opened = updates.survey(node, facts), open_launch(node)
        suspects = meetings.ordered | meetings.watched | {atomic.buffer for atomic in meetings.results}
        hint = _HINT * (not suspects)
        if suspects := suspects or _overwritten(opened, facts):
            nodes = ir.walk(meetings.opened.body)
            reason = next(each for each in nodes if suspects & {*each.buffers_written})
            position = block.index(node)
            block[position : position + 1] = orders.in_turn(opened, reason.position, hint)


def _overwritten(opened: Opened, facts: Facts) -> set[ir.Buffer]:
    """The program's buffers in which a scatter may leave the value of whichever item comes last."""
    launch = opened.launch
    names = dict(zip(launch.step.buffers, launch.buffers))
    found = {names[node.buffer] for node in scatters(launch.step.kernel) if node.buffer in names}
    if not (found and (alone := standalone(opened, facts))):
        return found
    kernel, copies = alone
    for buffer in found:
        copies[buffer].may_race = True
    conflicts = Conflicts(tidy(kernel), facts)
    found = {buffer for buffer in names.values() if buffer in found and conflicts.overwrites(copies[buffer])}
    conflicts.add_guards()
    return found
