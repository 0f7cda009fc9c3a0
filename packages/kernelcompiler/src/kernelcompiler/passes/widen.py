"""64-bit offsets for consecutive accesses, which CPU drivers otherwise compile as gathers."""

from collections.abc import Set

from .. import ir


def widen_offsets(kernel: ir.Kernel, exact: Set[ir.Node]) -> tuple[ir.Kernel, set[ir.Node]]:
    """Undo `narrow` on the way from an x id to an offset.

    `exact`, and the set that is returned, hold each kernel's operations that never overflow.
    """
    rewriter = _Widen(exact)
    widened = rewriter.kernel(kernel)
    return widened, rewriter.made | {rewriter.mapped[node] for node in exact & rewriter.mapped.keys()}


class _Widen(ir.Rewriter):
    def __init__(self, exact: Set[ir.Node]) -> None:
        super().__init__()
        self.exact = exact
        self.affine: set[ir.Value] = set()
        self.made: set[ir.Node] = set()
        self.ids: dict[ir.IdKind, ir.Id] = {}

    def node(self, node: ir.Node) -> ir.Node | None:
        if isinstance(node, ir.Op) and any(map(self._is_affine, node.args)):
            if node in self.exact:
                self.affine.add(node)
            elif node.op == "cast" and node.type is ir.I64:
                return self._wide(node.args[0])
        if isinstance(node, ir.Load | ir.Store) and self._is_affine(node.args[0]):
            return self.copy(node, (self._wide(node.args[0]), *self.values(node.args[1:])))
        return self.copy(node)

    def _is_affine(self, value: ir.Value) -> bool:
        if isinstance(value, ir.Id):
            return value.type is ir.I32 and value.axis == 0 and value.kind is not ir.IdKind.GROUP
        return value in self.affine

    def _wide(self, value: ir.Value) -> ir.Value:
        if not self._is_affine(value):
            return self.builder.cast(self.value(value), ir.I64)
        if isinstance(value, ir.Id):
            return self.ids.setdefault(value.kind, ir.Id(value.kind))
        assert isinstance(value, ir.Op)
        self.made.add(result := self.builder.op(value.op, *map(self._wide, value.args)))
        return result
