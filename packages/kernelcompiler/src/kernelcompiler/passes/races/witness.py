"""Refusing a launch in which one item is sure to read what another changes, as an in-place stencil does.

The proof is a pair of such items. They are looked for by running a few on the host.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import kernelinterface as ki

from ... import ir
from ...diagnostics import element_name, race_text
from ...signature import Facts, fixed
from .conflicts import Conflicts
from .item import Address, ItemRun, SureAccess

_MAX_GUESSES = 6
_MAX_ROUNDS = 3
_MAX_REMEMBERED, _MAX_REVIVED = 1024, 256
# A search takes milliseconds. Launches whose numbers keep changing get this many, and then ever fewer.
_FREE_SEARCHES = 16
_REPAYING_ITEMS = 1 << 24

_SearchData: TypeAlias = tuple[str, tuple[int, ...], tuple[tuple[int, int], ...]]
"""A kernel's text, and positions among its params and among its buffers."""


def refuse_stale_reads(conflicts: Conflicts) -> None:
    """Raise `RaceError` for this launch. A guard sends other launches that have such a pair back here."""
    kernel, facts = conflicts.kernel, conflicts.facts
    nodes = [node for nodes in conflicts.nodes.values() for node in nodes if isinstance(node, ir.Access)]
    fences = (node for node in ir.walk(kernel.body) if node.effects.orders and not node.effects.convergent)
    if not conflicts.written or any(fences):
        return
    inputs = _Inputs(kernel)
    loads = [node for node in nodes if isinstance(node, ir.Load) and inputs.is_plain(node)]
    stores = [node for node in nodes if node.effects.writes and inputs.is_plain(node)]
    if not conflicts.stale_reads(loads, stores):
        return
    search = _Search(kernel, inputs.params([*loads, *stores]), [*conflicts.distances])
    sources = [*(param.source for param in search.params), *conflicts.distances.values()]
    numbers = tuple(int(facts.peek(source)) for source in sources)
    if race := search.find(*numbers):
        raise ki.RaceError(_message(race, facts))
    if sources:
        facts.require(fixed(search.as_data()).through(has_race, fixed(numbers), *sources), 0, 0)


def has_race(search: _SearchData, known: tuple[int, ...], *numbers: Any) -> int:
    """For a guard: 1 if the search finds a race with these numbers. It has found none with the `known`."""
    return 0 if numbers == known else _revived(search, known)(*numbers)


@functools.lru_cache(maxsize=_MAX_REVIVED)
def _revived(search: _SearchData, known: tuple[int, ...]) -> "_Search":
    """`known` keeps the searches of a kernel's versions apart."""
    text, used, pairs = search
    kernel = ir.parse(text)
    params, buffers = ir.params(kernel), ir.buffers(kernel)
    return _Search(kernel, [params[k] for k in used], [(buffers[a], buffers[b]) for a, b in pairs])


class _Inputs:
    """What decides where an access goes, and whether it is made."""

    def __init__(self, kernel: ir.Kernel) -> None:
        self.kernel = kernel
        self.around: dict[ir.Node, ir.Node] = {}
        self.assigned: defaultdict[ir.Var, list[ir.Node]] = defaultdict(list)
        self.loaded: set[ir.Node] = set()
        for node in ir.walk(kernel.body):
            self.around.update((inner, node) for block in node.blocks for inner in block)
            if isinstance(node, ir.Assign):
                self.assigned[node.var].append(node)
            if node.effects.reads or not self.loaded.isdisjoint(node.args):
                self.loaded.add(node)

    def is_plain(self, access: ir.Access) -> bool:
        """False if memory has a say."""
        node: ir.Node | None = access.args[0]
        if node not in self.loaded:
            node = self.around.get(access)
            while node and node not in self.loaded:
                node = self.around.get(node)
        return node is None

    def params(self, accesses: list[ir.Access]) -> list[ir.Param]:
        tests = (node for node in ir.walk(self.kernel.body) if node.blocks and node not in self.loaded)
        pending: list[ir.Node] = [*self.kernel.extents, *(access.args[0] for access in accesses), *tests]
        seen: dict[ir.Node, None] = {}
        while pending:
            if (node := pending.pop()) not in seen and node not in self.loaded:
                seen[node] = None
                pending += self.assigned[node.var] if isinstance(node, ir.Read) else node.args
        return [node for node in seen if isinstance(node, ir.Param) and node.type.is_int]


class _Race(NamedTuple):
    reader: ki.Dim3
    read: SureAccess
    writer: ki.Dim3
    write: SureAccess

    def moment(self) -> tuple[tuple[int, ...], int]:
        return max((self.reader[::-1], self.read.step), (self.writer[::-1], self.write.step))


class _Search:
    """Called with a number for each of `params`, and then the distance of each of the `pairs` of buffers."""

    def __init__(
        self, kernel: ir.Kernel, params: list[ir.Param], pairs: list[tuple[ir.Buffer, ir.Buffer]]
    ) -> None:
        self.kernel, self.params, self.pairs = kernel, params, pairs
        self._verdicts: dict[tuple[Any, ...], int] = {}
        self._misses = 0

    def as_data(self) -> _SearchData:
        params, buffers = ir.params(self.kernel), ir.buffers(self.kernel)
        pairs = tuple((buffers.index(a), buffers.index(b)) for a, b in self.pairs)
        return ir.to_text(self.kernel, bare=True), tuple(map(params.index, self.params)), pairs

    def __call__(self, *numbers: Any) -> int:
        """1 if there is a race."""
        if (verdict := self._verdicts.get(numbers)) is not None:
            return verdict
        self._misses += 1
        is_due = self._misses <= _FREE_SEARCHES or self._misses.bit_count() == 1
        if not is_due and math.prod(self._extents(dict(zip(self.params, numbers)))) < _REPAYING_ITEMS:
            return 0
        if len(self._verdicts) >= _MAX_REMEMBERED:
            self._verdicts.clear()
        verdict = self._verdicts[numbers] = int(self.find(*numbers) is not None)
        return verdict

    def find(self, *numbers: Any) -> _Race | None:
        values = {param: ir.const(param.type, number) for param, number in zip(self.params, numbers)}
        extents = self._extents(dict(zip(self.params, numbers)))
        starts = _starts(zip(self.pairs, numbers[len(self.params) :]))
        runs: dict[ki.Dim3, ItemRun] = {}

        def run(ids: Iterable[ki.Dim3]) -> _Race | None:
            for id in ids:
                if id not in runs and all(0 <= at < extent for at, extent in zip(id, extents)):
                    runs[id] = ItemRun(self.kernel, id, values, starts)  # type: ignore[arg-type]
            return _first_race([*runs.values()])

        first, middle = ki.Dim3(0, 0, 0), ki.Dim3(*((extent - 1) // 2 for extent in extents))
        race = run([*_neighbours(first), *_neighbours(middle), ki.Dim3(*(n - 1 for n in extents))])
        for _ in range(_MAX_ROUNDS if runs else 0):  # To get behind a guard such as `if 50 < i < 60`.
            if any(each.changes for each in runs.values()):
                break
            run(_past_guards(max(runs.values(), key=_progress)))
            first = max(runs.values(), key=_progress).id
            race = run(_neighbours(first))
        if race is None:
            guesses = (id for base in (middle, first) for id in _writers(base, runs) if id not in runs)
            race = run([*itertools.islice(guesses, _MAX_GUESSES)])
        return race

    def _extents(self, numbers: dict[Any, Any]) -> ki.Dim3:
        extents = [
            int(each.value if isinstance(each, ir.Const) else numbers[each]) for each in self.kernel.extents
        ]
        return ki.Dim3(*(*extents, 1, 1)[:3])


def _starts(distances: Iterable[tuple[tuple[ir.Buffer, ir.Buffer], int]]) -> dict[ir.Buffer, Address]:
    """Buffers that overlap lie in one memory."""
    starts: dict[ir.Buffer, Address] = {}
    for (a, b), distance in distances:
        (memory, start), (other, other_start) = starts.setdefault(a, (a, 0)), starts.setdefault(b, (b, 0))
        moved = {buffer: at for buffer, (where, at) in starts.items() if where is other}
        starts.update((buffer, (memory, at - other_start + start + distance)) for buffer, at in moved.items())
    return starts


def _neighbours(id: ki.Dim3) -> list[ki.Dim3]:
    return [id, *(_moved(id, axis, 1) for axis in range(3))]


def _moved(id: ki.Dim3, axis: int, steps: int) -> ki.Dim3:
    return ki.Dim3(*(at + steps * (k == axis) for k, at in enumerate(id)))


def _progress(run: ItemRun) -> int:
    return run.steps


def _past_guards(run: ItemRun) -> list[ki.Dim3]:
    """The items for which one of this one's comparisons may turn out otherwise."""
    steps = (sign * (gap + extra) for gap in run.gaps[-_MAX_GUESSES:] for extra in (1, 0) for sign in (1, -1))
    return [_moved(run.id, axis, count) for count in steps for axis in range(3)]


def _writers(base: ki.Dim3, runs: dict[ki.Dim3, ItemRun]) -> Iterator[ki.Dim3]:
    """The items that would write what the known ones read, if addresses go on as they do next to `base`."""
    neighbours = [runs.get(id) for id in _neighbours(base)]
    places = [
        {write.node: write.address[1] for write in reversed(run.changes)} if run else {} for run in neighbours
    ]
    reads = sorted(
        {read.address for run in runs.values() for read in run.reads}, key=lambda address: address[1]
    )
    for write in (
        {write.node: write for write in reversed(runs[base].changes)}.values() if base in runs else ()
    ):
        memory, start = write.address
        steps = [(other.get(write.node, start) - start, axis) for axis, other in enumerate(places[1:])]
        for gap in (at - start for where, at in reads if where == memory):
            id = base
            for step, axis in sorted((each for each in steps if each[0]), key=lambda each: -abs(each[0])):
                count = round(gap / step)
                id, gap = _moved(id, axis, count), gap - count * step
            if not gap and min(id) >= 0:
                yield id


def _first_race(runs: list[ItemRun]) -> _Race | None:
    """The one that running the items in order would meet first."""
    changes = defaultdict(list)
    for run in runs:
        for write in run.changes:
            changes[write.address].append((run, write))
    races = (
        _Race(run.id, read, other.id, write)
        for run in runs
        for read in sorted(run.reads, key=lambda read: read.step)
        for other, write in changes.get(read.address, ())
        if other is not run and (other.group != run.group or write.barriers == read.barriers)
    )
    return min(races, key=_Race.moment, default=None)


def _message(race: _Race, facts: Facts) -> str:
    accesses = []
    for id, (node, offset, *_) in sorted((race[:2], race[2:]), key=lambda access: access[0][::-1]):
        array = node.buffer.source and facts.peek_array(node.buffer.source)
        element = element_name(node.buffer, array, offset * node.buffer.element.size)
        accesses.append((facts.item_name(id), node, element))
    if isinstance(race.write.node, ir.Atomic):
        return race_text(accesses, "Read it in a later launch, or with atomic_load.")
    if race.write.node.buffer.space is ir.Space.LOCAL:
        return race_text(accesses, "Put a barrier() between the two accesses.")
    return race_text(accesses, "Write to another array, or read from a copy.")
