"""Waterfall loops, for neighbours that tend to walk the same data, as particles in one cell do.

A loop's *keys* are the values from before it that its addresses and trip counts differ by. The lanes whose
keys equal the first's run the loop together, with scalar addresses and no gather, and then the rest do so.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ... import ir
from ...analysis.uniformity import Uniformity, analyse
from .regions import rewrite_regions
from .schedule import Schedule, VectorLayout

_MAX_KEYS = 12
_MAX_DEPTH = 12


def find_keys(kernel: ir.Kernel, body: ir.Block) -> dict[ir.Node, list[ir.Value]]:
    """Of the outermost loops that have some, none of which is sure to differ from each item to the next."""
    uniformity = analyse(replace(kernel, body=body))
    found = {loop: _keys(loop, uniformity) for loop in _outer_loops(body)}
    return {loop: keys for loop, keys in found.items() if 0 < len(keys) <= _MAX_KEYS}


def _outer_loops(block: ir.Block) -> Iterator[ir.Node]:
    for node in block:
        if node.effects.repeats:
            yield node
        elif not isinstance(node, ir.Unlikely):
            for nested in node.blocks:
                yield from _outer_loops(nested)


def _keys(loop: ir.Node, uniformity: Uniformity) -> list[ir.Value]:
    nodes = list(ir.walk([loop]))
    assigned: defaultdict[ir.Var, list[ir.Value]] = defaultdict(list)
    pending: list[ir.Value] = []
    for node in nodes:
        if isinstance(node, ir.Assign):
            assigned[node.var].append(node.args[0])
        elif isinstance(node, ir.For):
            pending += node.args
        elif isinstance(node, ir.Load) and uniformity.stride(node.args[0]) is None:
            pending.append(node.args[0])
    inside, seen = set(nodes), dict[ir.Value, None]()
    while pending:
        if (value := pending.pop()) not in seen and not uniformity.is_uniform(value):
            seen[value] = None
            if value in inside:
                operands = value.args[:2] if isinstance(value, ir.Index) else value.args
                pending += assigned[value.var] if isinstance(value, ir.Read) else operands
    keys = [value for value in seen if value not in inside]
    is_own = any(uniformity.stride(key) is not None or key.type.is_float for key in keys)
    return [] if is_own else keys


def is_cell(key: ir.Value) -> bool:
    """Whether it comes of rounding something off, so that neighbours are likely to share it."""
    level = {key}
    for _ in range(_MAX_DEPTH):
        if any(
            isinstance(each, ir.Op) and each.op == "cast" and each.args[0].type.is_float for each in level
        ):
            return True
        level = {arg for each in level if each.type.is_int for arg in each.args}
    return False


def is_own(key: ir.Value, loop: ir.Node) -> bool:
    """Whether it is where an item's own stretch of an array starts, as in a sparse matrix's rows."""
    return key in loop.args[:1] and isinstance(key, ir.Load) and isinstance(key.args[0], ir.Id)


def with_waterfalls(kernel: ir.Kernel, body: ir.Block) -> ir.Kernel:
    return _Waterfalls(find_keys(kernel, body)).kernel(replace(kernel, body=body))


def make_waterfalls(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    def change(region: ir.Kernel, layout: VectorLayout, _: bool) -> ir.Kernel:
        return with_waterfalls(region, region.body) if layout.waterfall else region

    return rewrite_regions(kernel, schedule, change)


class _Waterfalls(ir.Rewriter):
    def __init__(self, keys: dict[ir.Node, list[ir.Value]]) -> None:
        super().__init__()
        self.keys = keys

    def node(self, node: ir.Node) -> ir.Node | None:
        if node not in self.keys:
            return self.copy(node)
        builder, own = self.builder, {key: self.value(key) for key in self.keys[node]}
        with builder.inside((turns := builder.emit(ir.Loop([]))).blocks[0]):
            agrees: ir.Value = ir.TRUE
            for key, value in own.items():
                self.mapped[key] = first = builder.emit(ir.Leader(value))
                agrees = builder.op("and", agrees, builder.op("eq", value, first))
            with builder.when(agrees):
                self.copy(node)
                builder.emit(ir.Leave(turns))
        self.mapped.update(own.items())
        return None
