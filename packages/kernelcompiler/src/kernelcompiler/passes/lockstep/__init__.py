"""Exact barrier semantics on hardware where every item must reach every barrier."""

import dataclasses
import functools

from ... import ir, signature
from ...analysis.uniformity import Level, analyse
from .. import simplify
from ..collectives import DROP_BARRIERS
from ..pipeline import Pass, run
from .arrange import Arranger
from .coalescing import coalesce
from .detours import add_detours
from .emit import Emitter
from .full_groups import assume_everyone, stops_as_one
from .plan import LockstepPlan, level_of

__all__ = ["lockstep"]


def lockstep(
    kernel: ir.Kernel,
    facts: signature.Facts | None = None,
    *,
    sub_groups: bool = True,
    gpu: bool = False,
    width: int | None = None,
) -> ir.Kernel:
    """Make every collective safe to run as the hardware's own. Run it after `narrow`.

    A kernel with no collectives is left as it is. In any other, afterwards:

    - Every item of every group runs the body: `padded` is off, and the extents are whole groups.
    - All items of a group take the same way through the control flow around a `Barrier`, `Count` or `Fill`,
      and all lanes of a sub-group through that around a sub-group's collective. Any item's values will do for
      a `Fill`. Without `sub_groups`, those collectives are left to a writer that has lane masks, unless
      the lanes of a sub-group might not reach one together.
    - `Check`, `Index` and `Return` stand only after the last collective. Before it, an item that stops being
      live clears a flag, which guards each stretch of loads and effects. `BarrierError` is a `Report`.

    Values and variables may still be used across a barrier. A vote, by `Count` or `Ballot`, is added only for
    a condition that depends on memory or on the item, and in a loop that might outlast the live items.
    A loop that might wait for a failed item is given up, some time after the failure.
    With `facts`, a loop that is short in that launch needs no vote, and this becomes a guard.
    Code is copied only for an item that may pass a collective by, and that the others must wait for.

    With `gpu`, a stop of the whole group may stay ahead of a collective. With `width`, the group is made of
    whole sub-groups of that many lanes.
    """
    if kernel.group is None or kernel.team > 1:  # A team's members keep together by themselves.
        return kernel
    sub_groups = sub_groups or _may_lanes_part(kernel)
    if not any(level_of(node, sub_groups) for node in ir.walk(kernel.body)):
        return kernel
    return run(PASSES, kernel, _State(facts, sub_groups, gpu, width))


@dataclasses.dataclass
class _State:
    facts: signature.Facts | None
    sub_groups: bool
    gpu: bool
    width: int | None
    is_full: bool = False
    """Whether all items are known to be active at every collective."""


def _let_groups_exit(kernel: ir.Kernel, state: _State) -> None:
    state.is_full = stops_as_one(kernel)


def _predicate(
    kernel: ir.Kernel, sub_groups: bool, facts: signature.Facts | None, state: _State
) -> ir.Kernel:
    arranger = Arranger(functools.partial(level_of, sub_groups=sub_groups))
    end = max((k + 1 for k, node in enumerate(kernel.body) if arranger.waits(node)), default=0)
    if not end:
        return kernel
    arranger.block(kernel.body[:end])
    head = list(arranger.builder.block)
    arranger.splits_indices = False
    arranger.block(kernel.body[end:])
    kernel = dataclasses.replace(kernel, body=arranger.builder.block)
    place = ir.Var(ir.I32, "place")
    plan = LockstepPlan(kernel, head, sub_groups, place)
    for level in (Level.GROUP, Level.SUB_GROUP):  # A group's detours may hold sub-group collectives.
        if add_detours(kernel.body, plan, level):
            plan = LockstepPlan(kernel, head, sub_groups, place)
    emitter = Emitter(kernel, plan, facts)
    body = emitter.body(head, kernel.body[len(head) :])
    state.is_full = emitter.is_full
    return dataclasses.replace(kernel, body=body, extents=_whole_groups(kernel), padded=False)


PASSES = [
    Pass("copy-coalescing", coalesce, optional=True, cleanup=simplify.PASSES),
    DROP_BARRIERS,
    Pass("group-exits", _let_groups_exit, when=lambda gpu: gpu, optional=True),
    Pass("predication", _predicate, when=lambda is_full: not is_full, cleanup=[simplify.DCE]),
    Pass(
        "full-groups",
        assume_everyone,
        when=lambda gpu, is_full: gpu and is_full,
        optional=True,
        cleanup=[simplify.DCE],
    ),
]


def _may_lanes_part(kernel: ir.Kernel) -> bool:
    """Whether only some lanes might reach a sub-group collective, or they might wait for one that failed."""
    nodes = list(ir.walk(kernel.body))
    if not any(node.effects.waits_for_sub_group for node in nodes):
        return False
    loops = [node for node in nodes if node.effects.may_hang and _holds_lanes_alone(node)]
    if loops and any(node.effects.fails for node in nodes):
        steady = analyse(kernel, trust_memory=False)
        for loop in loops:
            if steady.diverges(loop, Level.SUB_GROUP) or ir.summarise([loop]).effects.returns:
                return True
    uniformity = analyse(kernel)
    return any(uniformity.diverges(node, Level.SUB_GROUP) and _holds_lanes_alone(node) for node in nodes)


def _holds_lanes_alone(construct: ir.Node) -> bool:
    """Votes and shuffles beside a collective of the group do not count: absent lanes miss that one too."""
    kinds = {node.effects for node in ir.walk([construct])}
    is_alone = not any(kind.waits_for_group for kind in kinds)
    return any(kind.waits_for_sub_group and (kind.orders or is_alone) for kind in kinds)


def _whole_groups(kernel: ir.Kernel) -> tuple[ir.Value, ...]:
    assert kernel.group is not None
    return tuple(map(_round_up, kernel.extents, kernel.group)) if kernel.padded else kernel.extents


def _round_up(extent: ir.Value, size: int) -> ir.Value:
    if isinstance(extent, ir.Const):
        return ir.const(extent.type, -(-extent.value // size) * size)
    if size == 1:
        return extent
    assert isinstance(extent, ir.Param)
    groups = signature.exact("floordiv", signature.exact("add", extent.source, size - 1), size)
    return ir.Param(extent.type, signature.exact("mul", groups, size))
