"""Loop collapsing: a launch over contiguous arrays of any rank runs as one row, which has only two ends."""

import functools
import itertools
from dataclasses import replace

from ... import ir
from ...analysis.offsets import Offsets
from ...signature import Facts, Source, exact, fixed
from .versioning import repays_version


def collapse_axes(kernel: ir.Kernel, facts: Facts) -> ir.Kernel:
    """Where ids only make offsets, and each axis steps over exactly what the one before it covers."""
    if len(kernel.extents) == 1 or (found := _steps(kernel, facts)) is None:
        return kernel
    steps, varying = found
    extents, axes = [_source(extent) for extent in kernel.extents], range(len(kernel.extents))
    for order in axes, axes[::-1]:
        gaps = dict.fromkeys(
            exact("sub", step[outer], _product(step[inner], extents[inner]))
            for step in steps
            for inner, outer in itertools.pairwise(order)
        )
        if all(facts.prefers(gap, 0, 0) for gap in gaps) and repays_version(kernel, facts):
            for gap in gaps:
                facts.require(gap, 0, 0)
            items = ir.Param(ir.I64, _product(*extents))
            return replace(_Collapser(order[0], varying).kernel(kernel), extents=(items,))
    return kernel


def _product(*factors: Source) -> Source:
    """Each operation is made at each launch, so 1 is left out."""
    needed = [factor for factor in factors if factor != fixed(1)]
    return functools.reduce(functools.partial(exact, "mul"), needed or factors[:1])


def _source(leaf: ir.Value) -> Source:
    return leaf.source if isinstance(leaf, ir.Param) else fixed(leaf.value)  # type: ignore[attr-defined]


def _steps(kernel: ir.Kernel, facts: Facts) -> tuple[list[list[Source]], set[ir.Node]] | None:
    """What each axis adds to each offset, and the values made from ids. None if those have other uses."""
    offsets, steps = Offsets(), []
    varying: set[ir.Node] = set()
    for node in ir.walk(kernel.body):
        uses = [isinstance(arg, ir.Id) or arg in varying for arg in node.args]
        if node.effects.fails or node.effects.reports:  # The message would name the item.
            return None
        if isinstance(node, ir.Op) and any(uses):
            varying.add(node)
        elif any(uses[isinstance(node, ir.Access) :]):
            return None
        elif any(uses):
            step = [fixed(0)] * len(kernel.extents)
            for monomial, factor in offsets[node.args[0]].terms.items():
                values = [offsets.values[atom] for atom in monomial]
                ids = [value for value in values if isinstance(value, ir.Id)]
                others = [value for value in values if value not in ids]
                if not varying.isdisjoint(others) or len(ids) > 1:
                    return None
                for id in ids:
                    if id.axis >= len(step) or not all(isinstance(value, ir.Param) for value in others):
                        return None
                    term = _product(fixed(factor), *(facts.as_int(_source(value)) for value in others))
                    step[id.axis] = term if step[id.axis] == fixed(0) else exact("add", step[id.axis], term)
            steps.append(step)
    return steps, varying


class _Collapser(ir.Rewriter):
    def __init__(self, innermost: int, varying: set[ir.Node]) -> None:
        super().__init__()
        self.innermost, self.varying, self.id = innermost, varying, ir.Id(ir.IdKind.GLOBAL)

    def value(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.Id):
            return self.id if value.axis == self.innermost else ir.const(value.type, 0)
        return super().value(value)

    def node(self, node: ir.Node) -> ir.Node | None:
        is_promise = node in self.varying and isinstance(node, ir.Op) and node.op == "within"
        return self.value(node.args[0]) if is_promise else self.copy(node)
