"""How `lockstep` words a missed collective."""

from collections.abc import Sequence

from kernelinterface import BarrierError

from ... import ir
from ...analysis.uniformity import Level

_RULES = {
    Level.GROUP: "all live items of a group must reach the same barrier or group operation",
    Level.SUB_GROUP: "all live items of a sub-group must reach the same sub-group operation",
}


def missed_here(level: Level, missed: ir.Node) -> ir.Site:
    """For an item that missed a collective and ran to the end of the kernel."""
    message = f"{_RULES[level]} in the same iteration, but an item missed this one"
    return ir.Site(BarrierError, missed.position, message)


def missed_earlier(level: Level, reached: ir.Node, missable: Sequence[ir.Node]) -> ir.Site:
    """For an item that missed a collective and came to another. Its value counts `missable` from 1."""
    places = (f" at {at.file}, line {at.line}," if (at := node.position) else "" for node in missable)
    where = "item", ("tuple", *places), ("add", ("slot", 0), -1)
    rule = f"{_RULES[level]} in the same iteration, but an item missed the one"
    return ir.Site(BarrierError, reached.position, ("text", rule, where, " and came here"), (ir.I32,))
