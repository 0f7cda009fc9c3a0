"""Making the regions, which are the unit of vectorisation, and getting at them one by one."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ... import ir
from ..fission import split
from .schedule import Schedule, VectorLayout


def split_at_barriers(kernel: ir.Kernel, schedule: Schedule) -> ir.Kernel:
    """Loop fission. Each region starts out scalar."""
    declaration, *body = kernel.body
    schedule.has_barriers = any(node.effects.waits_for_group for node in ir.walk(body))
    kernel = replace(kernel, body=[declaration, *split(replace(kernel, body=body))])
    schedule.layouts = [VectorLayout() for _ in regions(kernel)]
    return kernel


def regions(kernel: ir.Kernel) -> list[ir.Region]:
    return [node for node in ir.walk(kernel.body, closed=ir.Region) if isinstance(node, ir.Region)]


def laid_out(kernel: ir.Kernel, schedule: Schedule) -> Iterator[tuple[ir.Region, VectorLayout]]:
    return zip(regions(kernel), schedule.layouts, strict=True)


def numbers(kernel: ir.Kernel) -> dict[ir.Node, int]:
    """How a `Schedule` names nodes."""
    return {node: number for number, node in enumerate(ir.walk(kernel.body))}


def rewrite_regions(
    kernel: ir.Kernel, schedule: Schedule, change: Callable[[ir.Kernel, VectorLayout, bool], ir.Kernel]
) -> ir.Kernel:
    """Apply `change(body, layout, is_speculative)` to each body of each region that is no sub-group."""
    changed: dict[ir.Node, tuple[ir.Block, ...]] = {}
    for region, layout in laid_out(kernel, schedule):
        layouts = VectorLayout() if schedule.remainder == VectorLayout() else layout, layout
        blocks = tuple(
            change(replace(kernel, body=block), layouts[place], bool(place)).body if block else block
            for place, block in enumerate(() if layout.is_sub_group else region.blocks)
        )
        if any(new is not old for new, old in zip(blocks, region.blocks)):
            changed[region] = blocks
    return with_blocks(kernel, changed) if changed else kernel


def with_blocks(kernel: ir.Kernel, changed: Mapping[ir.Node, tuple[ir.Block, ...]]) -> ir.Kernel:
    """The kernel, with other blocks in some of its regions."""

    def replaced(top: ir.Node) -> ir.Node:
        if top not in changed:
            is_kept = changed.keys().isdisjoint(ir.walk([top], closed=ir.Region))
            return top if is_kept else copied([top], changed, {})[0]
        region = ir.clone(top, top.args)
        region.blocks = changed[top]
        return region

    return replace(kernel, body=list(map(replaced, kernel.body)))


def copied(
    block: ir.Block, changed: Mapping[ir.Node, tuple[ir.Block, ...]], copies: dict[ir.Node, Any]
) -> ir.Block:
    """Node for node. An `ir.Rewriter` would share operations between a region and the code around it."""
    for node in block:
        copy = copies[node] = ir.clone(node, tuple([copies.get(arg, arg) for arg in node.args]))
        if isinstance(copy, ir.Leave):
            copy.target = copies[copy.target]
        copy.blocks = tuple([copied(nested, changed, copies) for nested in changed.get(node, node.blocks)])
    return [copies[node] for node in block]
