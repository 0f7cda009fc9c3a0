"""The findings for what `passes.simd` has scheduled."""

import re
from collections import Counter
from collections.abc import Iterator

from ... import ir
from ...passes.remarks import Remark
from ...passes.simd import Schedule, Scheduled, VectorLayout
from ...passes.simd.cost_model import SHORT, CostModel, is_near
from ...passes.simd.regions import laid_out
from . import findings
from .findings import Survey
from .places import places
from .text import counted

_STRIDED = "Lay the array out so that the range's last axis runs along its last, as a[k, i] for a[i, k]."
_SPILLS = "Split the loop or the kernel, so that fewer values are needed at once."
_FEW_SPILLS = 16
"""So many can come of running several vectors at once, which repays them."""
_BLOCK = re.compile(r"^(?=\.?LBB\w+:|(?:#|//|;) %bb\.)", re.MULTILINE)
_VECTOR_SPILL = re.compile(r"\b(?:16|32|64)-byte (?:Folded )?Spill")


def find(survey: Survey, scheduled: Scheduled, rivals: int = 0, assembly: str = "") -> Iterator[Remark]:
    """`rivals` counts the other forms. `assembly` has LLVM's comments."""
    kernel, schedule = scheduled.kernel, scheduled.schedule
    regions = list(laid_out(kernel, schedule))
    texts = [_mapping(region, layout, schedule) for region, layout in regions]
    for (region, _), text in zip(regions, texts):
        if len(set(texts)) == 1:
            yield Remark(None, "mapping", text)
        elif first := next((node.position for node in ir.walk(region.blocks[0]) if node.position), None):
            yield Remark(first, "mapping", f"from here to the next barrier, {text}")
    if rivals:
        text = f"it is timed against {counted(rivals, 'other form')} in long runs, so this may change"
        yield Remark(None, "mapping", text)
    if (spills := _spills(assembly)) > _FEW_SPILLS:
        text = f"an inner loop stores {spills} vector registers to the stack"
        yield Remark(None, "spills", text, _SPILLS)
    yield from findings.checks(survey, findings.failures_in(kernel))
    yield from findings.atomics(survey, kernel, has_local=False)
    yield from findings.doubles(survey)
    yield from findings.private_arrays(survey, kernel)
    if kernel.team > 1:  # Its lanes are not neighbouring items.
        return
    yield from findings.irregular_accesses(survey, schedule.axes[0])
    for region, layout in regions:
        yield from _strided(survey, region, layout, schedule)


def _mapping(region: ir.Region, layout: VectorLayout, schedule: Schedule) -> str:
    if not layout.lanes:
        has_loop = schedule.vectorises_loops and ir.summarise(region.blocks[0]).effects.repeats
        why = ", which seemed quicker" * bool(schedule.item_cycles)
        why += ". Their gathers are prefetched" * layout.looks_ahead
        return f"items run one at a time, as scalar code{why}" + ". LLVM may vectorise their loops" * has_loop
    vectors = f"{counted(layout.parts, 'vector')} of {layout.lanes} lanes"
    if schedule.team_lanes:
        return f"items run one at a time, with {vectors} along their arrays"
    text = f"items run {layout.items} at a time, in {vectors}"
    text += ". A lane takes another item as soon as its own is done" * layout.refills
    text += ". A lane starts an outer loop's next trip as soon as it leaves the inner one" * layout.flattens
    return text + ". Lanes that would walk the same data in a loop do so together" * layout.waterfall


def _strided(survey: Survey, region: ir.Region, layout: VectorLayout, schedule: Schedule) -> Iterator[Remark]:
    """Those that no pass has turned into whole rows, and whose lanes are too far apart to shuffle."""
    if layout.shape[0] <= SHORT and layout.shape[0] < layout.lanes or not layout.lanes:
        return
    body, axis = region.blocks[0], schedule.axes[0]
    is_transposed = schedule.transposes and layout.shape[1] > 1
    usual = {place.node for place in places(body) if not place.is_rare}
    left = {
        each.node.position
        for each in CostModel(body).accesses
        if each.node in usual and not is_near(each.strides[0]) and not (is_transposed and each.is_crossed)
    }
    for place, node in survey.accesses(ir.Space.GLOBAL):
        is_far = not is_near(survey.patterns.bytes_apart(node, axis) / node.type.size)
        if is_far and node.position in left and not survey.patterns.depends_on_data(node, axis):
            verb = "gathered" if isinstance(node, ir.Load) else "scattered"
            text = f"the lanes of {{}} lie far apart, and are {verb}{place.in_loop()}"
            yield Remark(node.position, "strided", text, _STRIDED)


def _spills(assembly: str) -> int:
    """Those of the worst inner loop. Registers are saved around calls too, but those are seldom made."""
    counts: Counter[str] = Counter()
    inner = set()
    for block in _BLOCK.split(assembly):
        header = re.search(r"in Loop: Header=(\w+)", block) or re.match(r"\.?L(BB\w+):", block)
        if header and "This Inner Loop Header" in block:
            inner.add(header[1])
        if header and not re.search(r"\t(call[lq]?|blr?)\t", block):
            counts[header[1]] += len(_VECTOR_SPILL.findall(block))
    return max(map(counts.__getitem__, inner), default=0)
