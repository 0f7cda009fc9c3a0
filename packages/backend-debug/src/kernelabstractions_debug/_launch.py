"""Running a launch: group after group, and in each the items in turn, from barrier to barrier."""

import array
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NoReturn, TypeAlias

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.runtime import reports

from . import _arithmetic
from ._findings import Findings, UnwrittenReadError
from ._memory import Array, LaunchMemory, Outside, Unwritten, Usage
from ._ordering import Clock, Item, Team, meet
from ._shadow import Conflict
from ._source import Script

Step: TypeAlias = tuple[Item, ir.Trace | None, tuple[ir.Number, ...]]
"""An item starts a statement, with these numbers; or, with None, it has finished."""

_ALONE = ki.Dim3(1, 1, 1)
_PATIENCE = 1024
"""How many barriers a group passes after an item has failed. The others may be waiting for it to act."""


class _Exit(Exception):
    """The item stops being live."""


class _Abort(Exception):
    """The launch cannot go on."""


class _Runner:
    """A live item. `stop` is what it last yielded, or None at the end of the kernel."""

    __slots__ = ("generator", "item", "reply", "stop")

    def __init__(self, item: Item, generator: Generator[Any, Any, None]) -> None:
        self.item, self.generator = item, generator
        self.stop: Any = None
        self.reply: Any = None


class Execution:
    """One run of a kernel, which goes on as `steps` is consumed. It leaves its first fault in `error`."""

    def __init__(
        self,
        kernel: ir.Kernel,
        script: Script,
        usage: Usage,
        arguments: Mapping[Any, Any],
        geometry: ki.Geometry,
        capabilities: ki.Capabilities,
        output: Callable[[ir.Site, Any], None],
    ) -> None:
        self.kernel, self.geometry, self.capabilities, self.output = kernel, geometry, capabilities, output
        self.arguments, self.traced, self.fenced = arguments, script.stops, usage.fenced
        self.error: BaseException | None = None
        self._has_failed = False
        """Whether an item of the running group has."""
        self.clock = Clock()
        self.memory = LaunchMemory(usage, arguments, self.clock)
        self.findings = Findings(geometry, self.memory)
        self.run_item = script.bind(array.array("f", [0]), *map(self._input, script.inputs))

    def view(self, item: Item) -> Callable[..., Array]:
        return functools.partial(self.memory.view, item)

    def _number(self, value: ir.Value) -> Any:
        if isinstance(value, ir.Const):
            return value.value
        return _arithmetic.convert(self.arguments[value], value.type)

    def _input(self, node: ir.Node) -> Any:
        match node:
            case ir.Param():
                return self._number(node)
            case ir.Check() | ir.Index():
                return functools.partial(self._fail, node.site)
            case ir.Report():
                return functools.partial(self._report, node.site)
            case ir.Fence():
                return lambda item: item.fence(self.clock)
            case ir.Renew():
                return functools.partial(self.memory.renew, node.buffer)
            case ir.Allocate():
                return functools.partial(self._allocate, node)
            case ir.Return():
                return _exit
            case ir.Load() | ir.Store() | ir.Atomic():
                return self.memory.accessor(node)
        ir.refuse(node, "the interpreter")

    def _allocate(self, node: ir.Allocate, item: Item, count: int) -> None:
        if count * node.buffer.element.size > ir.MAX_TRACED_BYTES:
            self._fail(node.no_room(), item, count)
        self.memory.allocate(node.buffer, item, count)

    def _report(self, site: ir.Site, item: Item, *numbers: ir.Number) -> None:
        if site.error is None:
            self.output(site, numbers)
        elif self.error is None:
            self.error = reports.failure(site, numbers, ki.Dim3(*item.id), self.geometry)

    def _fail(self, site: ir.Site, item: Item, *numbers: ir.Number) -> NoReturn:
        self._report(site, item, *numbers)
        self._has_failed = True
        raise _Exit

    def _found(self, error: BaseException) -> None:
        self._has_failed = True
        if self.error is None:
            self.error = error

    def steps(self) -> Iterator[Step]:
        """Only a kernel with a breakpoint has any."""
        extents = (*map(self._number, self.kernel.extents), 1, 1)[:3]
        size = self.kernel.group or _ALONE
        places = _places(size, self.capabilities)
        counts = [-(-extent // length) for extent, length in zip(extents, size)]
        try:
            for id in _ids(*counts):
                yield from self._run_group(_members(id, size, extents, places))
        except _Abort:
            pass

    def _run_group(self, members: list[Item]) -> Iterator[Step]:
        self.memory.start_group()
        live = ready = [_Runner(item, self.run_item(item)) for item in members]
        self._has_failed, patience = False, _PATIENCE
        while ready:
            patience -= self._has_failed
            if not patience:
                raise _Abort
            dead = set()
            for runner in ready:
                while (alive := self._advance(runner)) and runner.stop and type(runner.stop[0]) is ir.Trace:
                    yield runner.item, runner.stop[0], runner.stop[2]
                if not alive:
                    dead.add(runner)
                if self.traced and not (alive and runner.stop):
                    yield runner.item, None, ()
            if dead:
                live = [runner for runner in live if runner not in dead]
            ready = self._release(live, members) if any(runner.stop for runner in live) else []
        for item in members:
            item.retire()

    def _advance(self, runner: _Runner) -> bool:
        """Run an item up to its next stop, and give whether it is still live."""
        reply, runner.reply = runner.reply, None
        try:
            runner.stop = runner.generator.send(reply)
            return True
        except StopIteration:
            runner.stop = None
            return True
        except _Exit:
            pass
        except Outside as fault:
            self._found(self.findings.outside(runner.item, *fault.args))
        except Unwritten as fault:
            self._found(self.findings.unwritten(runner.item, *fault.args))
        except Conflict as fault:
            # A read that came too early is better explained by the write that it should have waited for.
            if self.error is None or isinstance(self.error, UnwrittenReadError):
                self.error = self.findings.race(*fault.args)
                raise _Abort from None
            self._has_failed = True
        return False

    def _release(self, live: list[_Runner], members: list[Item]) -> list[_Runner]:
        """Carry out what the items wait for, and give those that can go on."""
        sub_groups: dict[Team, list[_Runner]] = {
            runner.item.sub_group: []
            for runner in live
            if runner.stop and runner.stop[0].effects.waits_for_sub_group
        }
        if not sub_groups:
            return self._collective(live, live[0].item.group, members)
        for runner in live:
            sub_groups.get(runner.item.sub_group, []).append(runner)
        return [
            runner for team, lanes in sub_groups.items() for runner in self._collective(lanes, team, members)
        ]

    def _collective(self, runners: list[_Runner], team: Team, members: list[Item]) -> list[_Runner]:
        first = next(runner for runner in runners if runner.stop)
        node, iteration, args = first.stop
        for other in runners:
            if not other.stop or other.stop[0] is not node or other.stop[1] != iteration:
                self._found(self.findings.divergence((first.item, first.stop), (other.item, other.stop)))
                return []
        if node.effects.orders:
            meet(team, (m for m in members if team in (m.group, m.sub_group)), self.clock, self.fenced)
        if isinstance(node, ir.Fill):
            self.memory.fill(node, args)
        if isinstance(node, ir.Value):
            _reply(node, runners)
        return runners


def _exit(item: Item) -> NoReturn:
    raise _Exit


def _reply(node: ir.Value, runners: list[_Runner]) -> None:
    if isinstance(node, ir.Shuffle):
        values = {runner.item.lane: runner.stop[2][0] for runner in runners}
        for runner in runners:
            runner.reply = values.get(runner.stop[2][1], _arithmetic.junk(node.type))
        return
    lanes = [runner.item.lane for runner in runners if runner.stop[2][0]]
    result = len(lanes) if isinstance(node, ir.Count) else sum(1 << lane for lane in lanes)
    for runner in runners:
        runner.reply = result


def _ids(width: int, height: int, depth: int) -> Iterator[tuple[int, int, int]]:
    return ((x, y, z) for z in range(depth) for y in range(height) for x in range(width))


def _places(size: ki.Dim3, capabilities: ki.Capabilities) -> list[tuple[Any, int, int]]:
    """The local id, sub-group and lane of each item of a group."""
    ids = list(_ids(*size))
    order = ids if capabilities.ordered_sub_groups else itertools.chain(ids[1::2], ids[::2])
    slots = {id: slot for slot, id in enumerate(order)}
    return [(id, *divmod(slots[id], capabilities.sub_group_size or 1)) for id in ids]


def _members(id: Any, size: ki.Dim3, extents: Any, places: list[tuple[Any, int, int]]) -> list[Item]:
    group, sub_groups, members = Team(id), dict[int, Team](), []
    left, top, front = id[0] * size[0], id[1] * size[1], id[2] * size[2]
    for local, number, lane in places:
        at = left + local[0], top + local[1], front + local[2]
        if at[0] < extents[0] and at[1] < extents[1] and at[2] < extents[2]:
            if number not in sub_groups:
                sub_groups[number] = Team(number)
            members.append(Item(at, local, group, sub_groups[number], lane))
    return members
