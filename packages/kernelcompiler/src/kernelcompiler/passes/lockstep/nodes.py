"""What the parts of `lockstep` add to the IR, and how they word a missed collective."""

from collections.abc import Sequence

from kernelinterface import BarrierError

from ... import ir
from ...analysis.uniformity import Level
from ...ir import Detour as Detour

_RULES = {
    Level.GROUP: "all live items of a group must reach the same barrier or group operation",
    Level.SUB_GROUP: "all live items of a sub-group must reach the same sub-group operation",
}


def missed_here(level: Level, missed: ir.Node) -> ir.Site:
    """For an item that missed a collective and ran to the end of the kernel."""
    message = f"{_RULES[level]} in the same iteration, but an item missed this one"
    return ir.Site(BarrierError, missed.position, lambda _: message, ())


def missed_earlier(level: Level, reached: ir.Node, missable: Sequence[ir.Node]) -> ir.Site:
    """For an item that missed a collective and came to another. Its value counts `missable` from 1."""
    positions = [node.position for node in missable]

    def render(numbers: Sequence[ir.Number]) -> str:
        missed = positions[int(numbers[0]) - 1]
        where = f" at {missed.file}, line {missed.line}," if missed else ""
        return f"{_RULES[level]} in the same iteration, but an item missed the one{where} and came here"

    return ir.Site(BarrierError, reached.position, render, (ir.I32,))
