"""Facts about a launch that change which vector code is best. They become guards."""

import functools
from typing import NamedTuple

from ... import ir
from ...passes.collectives import lower_counts, lower_fills
from ...passes.lockstep import lockstep
from ...passes.narrow import narrow
from ...passes.simplify import simplify
from ...signature import Facts, Source, exact, geometry_field
from .geometries import with_geometries
from .joins import join_stores
from .survey import NEAR, SHORT, Survey, is_near

_MANY_ITEMS = 1024
"""Smaller launches share one version, since nothing would repay compiling another."""
_LONG = 16
"""The least extent of an axis that lanes are turned to run along."""


class Prepared(NamedTuple):
    """What `write` takes."""

    kernel: ir.Kernel
    order: tuple[int, ...]
    """The kernel's axes, the one that lanes run along first."""

    @property
    def key(self) -> list[object]:
        """What the code depends on that `ir.to_text` does not show."""
        kinds = [param.source.kind for param in ir.params(self.kernel)]
        return [self.order, kinds, [len(buffer.geometry) for buffer in ir.buffers(self.kernel)]]


def prepare(kernel: ir.Kernel, facts: Facts) -> Prepared:
    """The passes between `passes.shared` and `write`."""
    extents = [geometry_field("extents").item(axis) for axis in range(len(kernel.extents))]
    small = _small_params(kernel, facts)
    plain = order = tuple(range(len(extents)))
    pinned = _pinned(kernel, {param: facts.peek(param.source) for param in small})
    if kernel.group is None and len(extents) > 1:
        order = _best_order(pinned, [facts.peek(extent) for extent in extents])
    if small or order != plain:
        items = functools.reduce(functools.partial(exact, "mul"), extents)
        if facts.peek(items) < _MANY_ITEMS:
            facts.require(items, 0, _MANY_ITEMS - 1)
            order = plain
        else:
            kernel = pinned
            _guard(facts, [param.source for param in small], extents, order)
    kernel = lockstep(join_stores(narrow(kernel, facts)), facts, sub_groups=False)
    return Prepared(with_geometries(lower_counts(lower_fills(kernel))), order)


def _guard(facts: Facts, pinned: list[Source], extents: list[Source], order: tuple[int, ...]) -> None:
    for source in pinned:
        facts.fix(source)
    for place, axis in enumerate(order[:2]):
        if axis != place and facts.peek(extents[axis]) >= _LONG:
            facts.require(extents[axis], _LONG, ir.I64.max)


def _small_params(kernel: ir.Kernel, facts: Facts) -> list[ir.Param]:
    """The strides that make shuffles of gathers if they are constants, and the extents of short rows."""
    rows = kernel.extents[:-1] if kernel.group is None else ()
    return [
        param
        for param in ir.params(kernel)
        if param.source.kind == "stride" or param in rows
        if abs(facts.peek(param.source)) <= (SHORT if param in rows else NEAR)
    ]


def _pinned(kernel: ir.Kernel, values: dict[ir.Param, int]) -> ir.Kernel:
    if not values:
        return kernel
    rewriter = ir.Rewriter()
    rewriter.mapped.update({param: ir.const(param.type, value) for param, value in values.items()})
    return simplify(rewriter.kernel(kernel))


def _best_order(kernel: ir.Kernel, extents: list[int]) -> tuple[int, ...]:
    axes, uses = list(range(len(extents))), Survey(kernel.body).uses
    long = [axis for axis in axes if extents[axis] >= _LONG]
    if extents[0] <= SHORT:  # Lanes run on into the next axis.
        return (0, 2, 1) if long == [2] else tuple(axes)

    def cost(axis: int) -> float:
        return sum(
            use.weight * (1 + isinstance(use.node, ir.Store)) * (1 if is_near(use.slopes[axis]) else 8)
            for use in uses
            if abs(use.slopes[axis]) not in (0, 1)
        )

    best = min([0, *long], key=cost)
    return (best, *sorted((axis for axis in axes if axis != best), key=cost if best else None))
