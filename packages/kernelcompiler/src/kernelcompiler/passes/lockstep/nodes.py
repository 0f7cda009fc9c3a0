"""What the parts of `lockstep` add to the IR, and how they word a missed collective."""

from ... import ir
from ..uniformity import Level

_RULES = {
    Level.GROUP: "all live items of a group must reach the same barrier or group operation",
    Level.SUB_GROUP: "all live items of a sub-group must reach the same sub-group operation",
}


class Detour(ir.If):
    """Stands before a collective. If any item has reached that, the absent ones run the block, and die in it.

    The condition only tells analyses that the branch diverges.
    """

    __slots__ = ("collective",)

    def __init__(self, condition: ir.Value, block: ir.Block, collective: ir.Node) -> None:
        super().__init__(condition, block, [])
        self.collective = collective


def missed_here(level: Level) -> str:
    """For an item that missed a collective and ran to the end of the kernel."""
    return f"{_RULES[level]} in the same iteration, but an item missed this one"


def missed_earlier(level: Level, missed: ir.Position | None) -> str:
    """For an item that missed a collective and came to another."""
    where = f" at {missed.file}, line {missed.line}," if missed else ""
    return f"{_RULES[level]} in the same iteration, but an item missed the one{where} and came here"
