"""What an item remembers of an element between its accesses to it."""

from collections import Counter, defaultdict
from collections.abc import Callable

from ... import ir


def number_elements(body: ir.Block) -> dict[ir.Node, int]:
    """Value numbering for loads and stores: those whose offsets are computed alike get one number.

    It takes no notice of stores or conditions, so only a `Slot` can tell that they are the same element.
    """
    numbers: dict[object, int] = {}
    values: dict[ir.Value, int] = {}
    elements: dict[ir.Node, int] = {}
    assigned: defaultdict[ir.Var, list[int]] = defaultdict(list)
    counts = Counter(node.var for node in ir.walk(body) if isinstance(node, ir.Assign))

    def number(key: object) -> int:
        return numbers.setdefault(key, len(numbers))

    def of(value: ir.Value) -> int:
        if isinstance(value, ir.Id):
            return number((value.kind, value.axis))
        return values[value] if value in values else number(value)

    for node in ir.walk(body):
        if isinstance(node, ir.Op):
            args = [*map(of, node.args)]
            values[node] = number(
                (node.op, node.type, *(sorted(args) if node.op in ir.ops.COMMUTATIVE else args))
            )
        elif isinstance(node, ir.Index):
            values[node] = of(node.args[0])
        elif isinstance(node, ir.Assign):
            assigned[node.var].append(of(node.args[0]))
        elif isinstance(node, ir.Read):
            is_settled = len(known := assigned[node.var]) == counts[node.var]
            values[node] = (
                (known[0] if len(known) == 1 else number((*known,))) if is_settled else number(node.var)
            )
        elif isinstance(node, ir.Load | ir.Store):
            elements[node] = number((node.buffer, node.type, of(node.args[0])))
            if isinstance(node, ir.Load):
                values[node] = elements[node]
    return elements


class Slot:
    """Variables that hold one element of a buffer as the item last saw it, or left it."""

    def __init__(self, builder: ir.Builder, type: ir.Type) -> None:
        self.builder = builder
        self.is_held, self.is_read = ir.Var(ir.BOOL), ir.Var(ir.BOOL)
        """`is_read`: the item has loaded it, and not yet changed it."""
        self.offset, self.value = ir.Var(ir.I64), ir.Var(type)

    def clear(self) -> None:
        self.hold(ir.const(ir.I64, 0), ir.const(self.value.type, 0), is_held=False)

    def hold(self, offset: ir.Value, value: ir.Value, is_held: bool = True, is_read: bool = False) -> None:
        self.builder.assign(self.offset, offset)
        self.builder.assign(self.value, value)
        self.builder.assign(self.is_held, is_held)
        self.builder.assign(self.is_read, is_read)

    def holds(self, offset: ir.Value) -> ir.Value:
        builder = self.builder
        return builder.op(
            "and", builder.read(self.is_held), builder.op("eq", builder.read(self.offset), offset)
        )

    def load(self, offset: ir.Value, fetch: Callable[[], ir.Value]) -> ir.Value:
        with self.builder.when(self.builder.op("not", self.holds(offset))):
            self.hold(offset, fetch(), is_read=True)
        return self.builder.read(self.value)
