"""The findings for what `passes.simt` has lowered."""

import math
import re
from collections import Counter
from collections.abc import Iterator

from ... import ir
from ...lowered import Lowered
from ...lowered.arguments import REPORTS, TICKET
from ...passes.remarks import Remark
from . import findings
from .findings import Survey
from .places import Place, places
from .text import counted

_SECTOR = 32
"""The bytes that a GPU fetches at once."""
_UNCOALESCED = "Lay the array out so that the range's last axis runs along its last, as a[k, i] for a[i, k]."
_SPILLS = "Split the kernel, or use smaller groups, whose threads may each have more registers."
_FEW_GROUPS = "Launch more items, as by giving each a part of what is now one item's loop."


def find(
    survey: Survey, lowered: Lowered, ptx: str | None = None, registers: int = 0, memory: int | None = None
) -> Iterator[Remark]:
    """The driver may tell a thread's `registers`, and its bytes of `memory`: private arrays and spills."""
    kernel = lowered.kernel
    yield from _mapping(survey, lowered)
    arrays = None if ptx is None else sum(map(int, re.findall(r"\.local .*__local_depot\d+\[(\d+)\]", ptx)))
    if registers:
        yield Remark(None, "registers", f"each thread has {registers}")
    if memory and arrays is not None and memory > arrays + 8:  # The driver rounds up.
        yield Remark(None, "spills", f"each thread spills {memory - arrays:,} bytes to memory", _SPILLS)
    if 0 not in (arrays, memory):
        yield from findings.private_arrays(survey, kernel)
    yield from findings.checks(survey, _failures(lowered))
    yield from findings.atomics(survey, kernel)
    yield from findings.doubles(survey)
    if kernel.team > 1:  # Its threads are not neighbouring items.
        return
    axis = next((axis for axis, extent in enumerate(survey.geometry.extents) if extent > 1), 0)
    yield from findings.irregular_accesses(survey, axis)
    if lowered.device.gpu:
        yield from _uncoalesced(survey, axis)


def _mapping(survey: Survey, lowered: Lowered) -> Iterator[Remark]:
    launches, items = lowered.launches(survey.geometry), math.prod(lowered.tiling.items)
    groups = sum(math.prod(launch.groups) for launch in launches)
    text = f"each thread runs {'a whole group' if lowered.serial else counted(items, 'item')}"
    if (team := lowered.kernel.team) > 1:
        text = f"{team} threads run each item together"
    if lowered.device.gpu and launches:
        text += f", in {counted(groups, 'group')} of {counted(math.prod(launches[0].group), 'thread')}"
    yield Remark(None, "mapping", text)
    if lowered.device.gpu and 0 < groups < (units := survey.backend.capabilities.compute_units):
        text = f"{counted(groups, 'group')} cannot fill the device's {units} multiprocessors"
        yield Remark(None, "occupancy", text, _FEW_GROUPS)


def _failures(lowered: Lowered) -> Iterator[tuple[Place, ir.Site]]:
    """A report has become stores: of its site's number, then of the ticket."""
    stores = [
        p for p in places(lowered.kernel.body) if isinstance(p.node, ir.Store) and p.node.buffer is REPORTS
    ]
    for place, following in zip(stores, stores[1:]):
        if following.node.args[1] is TICKET and isinstance(number := place.node.args[1], ir.Const):
            if (site := lowered.sites[number.value]).raises and site.position:
                yield place, site


def _uncoalesced(survey: Survey, axis: int) -> Iterator[Remark]:
    accesses = [each for each in survey.accesses(ir.Space.GLOBAL) if not isinstance(each[1], ir.Atomic)]
    used: Counter[tuple[ir.Buffer, type]] = Counter()
    for place, node in accesses:
        used[node.buffer, type(node)] += _SECTOR if place.loops else node.type.size
    for place, node in accesses:
        # An item's other accesses may fill the gaps, as for the fields of a small struct.
        is_near = survey.patterns.bytes_apart(node, axis) <= min(used[node.buffer, type(node)], _SECTOR)
        if not is_near and not survey.patterns.depends_on_data(node, axis):
            text = f"in {{}}, neighbouring items' elements lie apart{place.in_loop()}"
            yield Remark(node.position, "uncoalesced", text, _UNCOALESCED)
