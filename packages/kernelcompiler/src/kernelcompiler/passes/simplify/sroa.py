"""Scalar replacement of aggregates (SROA): keeping small private buffers in variables."""

from collections import defaultdict

from ... import ir

MAX_PROMOTED = 256
_MAX_SELECTED = 8


def replace_aggregates(kernel: ir.Kernel) -> ir.Kernel:
    """One variable per element, if all offsets are constant or the buffer is short enough to select from."""
    accesses: dict[ir.Buffer, list[ir.Load | ir.Store]] = defaultdict(list)
    opaque: set[ir.Buffer] = set()
    for node in ir.walk(kernel.body):
        if isinstance(node, (ir.Load, ir.Store)):
            if node.buffer.space is ir.Space.PRIVATE:
                accesses[node.buffer].append(node)
        elif node.effects.accesses and not isinstance(node, ir.Renew):
            opaque.update(node.buffers_used)
    elements = {
        buffer: _elements(buffer, nodes) for buffer, nodes in accesses.items() if buffer not in opaque
    }
    return _AggregateReplacer(elements).kernel(kernel) if any(elements.values()) else kernel


def _elements(buffer: ir.Buffer, accesses: list[ir.Load | ir.Store]) -> dict[int, ir.Var]:
    """The variable at each offset, or none if the buffer must stay in memory."""
    places: set[tuple[int, ir.Type]] = set()
    for node in accesses:
        offset, type = node.args[0], node.type
        if isinstance(offset, ir.Const):
            places.add((offset.value, type))
        elif type is buffer.element and buffer.length <= _MAX_SELECTED:
            places.update((at, type) for at in range(buffer.length))
        else:
            return {}
    ordered = sorted(places, key=lambda place: place[0])
    overlaps = any(
        (b - a) * buffer.element.size < type.size for (a, type), (b, _) in zip(ordered, ordered[1:])
    )
    if overlaps or len(ordered) > MAX_PROMOTED:
        return {}
    return {at: ir.Var(type, f"{buffer.name}[{at}]") for at, type in ordered}


class _AggregateReplacer(ir.Rewriter):
    def __init__(self, elements: dict[ir.Buffer, dict[int, ir.Var]]) -> None:
        super().__init__()
        self.elements = elements

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Renew) and self.elements.get(node.buffer):
            for var in self.elements[node.buffer].values():
                self.builder.assign(var, 0)
            return None
        if not isinstance(node, (ir.Load, ir.Store)) or not self.elements.get(node.buffer):
            return self.copy(node)
        builder, elements, offset = self.builder, self.elements[node.buffer], self.value(node.args[0])
        if isinstance(offset, ir.Const) and offset.value in elements:
            places = [(ir.TRUE, elements[offset.value])]
        else:
            places = [(builder.op("eq", offset, at), elements[at]) for at in range(node.buffer.length)]  # type: ignore[misc]
        if isinstance(node, ir.Store):
            for is_here, var in places:
                builder.assign(var, builder.select(is_here, self.value(node.args[1]), builder.read(var)))
            return None
        result = builder.read(places[0][1])
        for is_here, var in places[1:]:
            result = builder.select(is_here, builder.read(var), result)
        return result
