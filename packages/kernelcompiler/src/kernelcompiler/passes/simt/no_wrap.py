"""Telling a driver which offsets never overflow, so that it sees which accesses are consecutive."""

import dataclasses
from collections.abc import Set

from ... import ir
from ..narrow import exact_ops
from .state import SimtState


def infer_no_wrap(kernel: ir.Kernel, state: SimtState) -> None:
    """Later passes must say what these operations become, or they are forgotten."""
    threads = dataclasses.replace(
        kernel, extents=state.source.extents, group=state.source.group, padded=False
    )
    state.no_wrap = frozenset(exact_ops(threads, state.facts))


def widen_offsets(kernel: ir.Kernel, state: SimtState) -> ir.Kernel:
    """Undo `narrow` on the way from an x id to an offset. CPU drivers otherwise compile a gather."""
    rewriter = _Widen(state.no_wrap)
    kernel = rewriter.kernel(kernel)
    kept = (rewriter.mapped[node] for node in state.no_wrap if node in rewriter.mapped)
    state.no_wrap = frozenset((*rewriter.made, *kept))
    return kernel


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
