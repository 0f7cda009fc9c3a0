"""Which arrays the derivatives of others can reach. It ignores order, so it may find too many."""

from collections.abc import Iterator

from ... import ir
from ...passes.derivatives.launches import open_launch

_Flow = tuple[set[object], set[object]]


def reached(body: ir.Block, start: set[object]) -> set[object]:
    """The body is all one derivative, so that `stop_gradient` has left its marks."""
    level = next(node.level for node in ir.walk(body) if isinstance(node, ir.Begin))
    found, flows = {*start}, [*_flows(body, level)]
    while fresh := {end for starts, ends in flows if not found.isdisjoint(starts) for end in ends} - found:
        found |= fresh
    return found


def _flows(block: ir.Block, level: int) -> Iterator[_Flow]:
    for node in ir.walk(block):
        if isinstance(node, ir.Launch):
            yield from _flows(open_launch(node).body, level)
        elif isinstance(node, ir.Follows):  # One of an inner derivative passes the value's on.
            yield {*node.args[node.level == level :][:1]}, {node}
        else:
            ends: set[object] = {*node.buffers_written}
            ends.update([node] * (isinstance(node, ir.Value) and node.type.is_float))
            ends.update([node.var] if isinstance(node, ir.Assign) else ())
            yield {*node.args, *node.buffers_read, *([node.var] if isinstance(node, ir.Read) else ())}, ends
