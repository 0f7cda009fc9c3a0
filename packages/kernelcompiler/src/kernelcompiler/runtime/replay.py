"""A quicker launch for a kernel that keeps getting one geometry, and arrays of the same shapes.

Device arrays and geometries never change. So most of a version's guards, and most of its numbers, follow
from which geometry it is and from the arrays' shapes and strides. A replay is a generated function that
tests only those and whatever else is left, and then packs the arguments and queues the launch itself.
"""

import itertools
import struct
from collections.abc import Callable
from typing import Any

import kernelinterface as ki
from kernelinterface.shortcuts import KnownCalls, Shortcuts

from ..signature import GEOMETRY, Example, Guard, Source, overlap
from ..signature.pins import Watched
from .compiling import CompilingBackend
from .dispatch import Dispatcher, Version
from .matcher import MatchWriter
from .program import QueuedProgram

_FIRST_AFTER = 8
_MAX_REPLAYS = 4
_FEW_ARRAYS = 5
_MAX_PAIRS = 1200

_RUN = """
def make(fallback):
    def run(function, args, geometry):
        while geometry is GEOMETRY:
{body}
            HITS[0] += 1
            return
        return fallback(function, args, geometry)
    return run
"""
_SHORTCUT = """
def make(fallback, function, NDRANGE, WORKGROUPSIZE):
    def launch(*args, ndrange=None, workgroupsize=None, **options):
        while (
            (ndrange is NDRANGE or (ndrange == NDRANGE if type(ndrange) is int else fits(ndrange, NDRANGE)))
            and (workgroupsize is WORKGROUPSIZE or fits(workgroupsize, WORKGROUPSIZE))
            and not options
        ):
{body}
            return
        return fallback(*args, ndrange=ndrange, workgroupsize=workgroupsize, **options)
    return launch
"""


class ReplayingDispatcher(Dispatcher[QueuedProgram], Shortcuts):
    """Launches that no replay takes are counted, and ever more seldom one of them becomes a replay."""

    def __init__(self, backend: CompilingBackend[QueuedProgram], options: ki.Options) -> None:
        super().__init__(backend, options)
        self._replays: list[_Replay] = []
        self._misses, self._next = 0, _FIRST_AFTER

    def dispatch(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        Dispatcher.dispatch(self, function, args, geometry)
        self._misses += 1
        if self._misses >= self._next and geometry.items:
            self._next = 2 * self._misses + 1
            self._learn(function, args, geometry)

    def _learn(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        version, example = self.find(function, args, geometry), Example(function, args, geometry)
        if not version.program.can_replay([example[source] for source in version.arrays]):
            return
        self._replays = [*self._replays[1 - _MAX_REPLAYS :], _Replay(version, example)]
        run: Callable[..., None] = self.dispatch
        for replay in self._replays:
            run = replay.maker(_RUN)(run)
        self.run = run

    def lookup_shortcut(self, known: KnownCalls) -> None:
        return None

    def launch_shortcut(self, known: KnownCalls, function: Any) -> Callable[..., None] | None:
        *sizes, geometry = known.entries[0]
        fitting = [replay for replay in reversed(self._replays) if replay.geometry is geometry]
        if not fitting:
            return None
        # The launches that led here missed the last shortcut, so the replay that took most of them is best.
        best = max(fitting, key=lambda replay: replay.hits[0])
        for replay in fitting:
            replay.hits[0] = 0
        return best.maker(_SHORTCUT)(known.fallback, function, *sizes)


def _fits(given: Any, known: Any) -> bool:
    """Equal, and of the same types: 4.0 and True must not pass for ints."""
    if type(given) is not type(known):
        return False
    return (type(given) is not tuple or [*map(type, given)] == [*map(type, known)]) and given == known


class _Replay:
    """The code. In it, `break` gives up."""

    def __init__(self, version: Version[QueuedProgram], example: Example) -> None:
        self.geometry = example[GEOMETRY]
        self.hits = [0]
        writer = _Writer(example, version.arrays)
        for guard in version.guards:
            writer.test(guard)
        enqueue = writer.launch(version)
        lines = ["try:", *(f"    {line}" for line in writer.lines), "except MISSING:", "    break", *enqueue]
        self._body = "\n".join(12 * " " + line for line in lines)
        self._namespace: dict[str, Any] = writer.namespace | {
            "GEOMETRY": self.geometry,
            "HITS": self.hits,
            "fits": _fits,
        }
        self._namespace["MISSING"] += (struct.error, TypeError)
        self._makers: dict[str, Callable[..., Callable[..., None]]] = {}

    def maker(self, template: str) -> Callable[..., Callable[..., None]]:
        if template not in self._makers:
            defined: dict[str, Any] = {}
            exec(template.format(body=self._body), self._namespace, defined)
            self._makers[template] = defined["make"]
        return self._makers[template]


class _Writer(MatchWriter):
    def __init__(self, example: Example, arrays: list[Source]) -> None:
        super().__init__()
        self.example, self.arrays = example, arrays
        self.names[GEOMETRY] = "GEOMETRY"
        self._known = {GEOMETRY: True}
        self._memories: dict[Source, str] = {}
        self._tested: set[tuple[Source, str]] = set()

    def test(self, guard: Guard) -> None:
        value = self.example[guard.source]
        if guard.kind == "type" and type(value) is ki.DeviceArray and guard.source in self.arrays:
            return  # Nothing else has its `kind`, or its `allocation`.
        settled = guard.kind in ("is", "type") or isinstance(value, int | float | tuple)
        if not (self._is_known(guard.source) and settled):
            self.lines.append(f"if not ({self.condition(guard)}): break")

    def source(self, source: Source) -> str:
        if source not in self.names and self._is_known(source):
            self.names[source] = self.constant(self.example[source])
        return super().source(source)

    def _expression(self, source: Source, parents: list[str]) -> str:
        expression = super()._expression(source, parents)
        function = source.key.object if source.kind == "call" else None
        if function is ki.byte_distance:
            a, b = source.parents
            return f"{self._distance(a, b)} if {self._memory(a)} is {self._memory(b)} else {expression}"
        if function is overlap and (test := self._as_in_the_example(*source.parents)):
            self.lines.append(f"if not ({test}): break")  # Other arrays get a replay of their own.
            return str(self.example[source])
        return expression

    def _as_in_the_example(self, count: Source, *arrays: Source) -> str:
        """A quick test, which the example passes, that `overlap` gives the same."""
        written, read = arrays[: self.example[count]], arrays[self.example[count] :]
        if len(arrays) > _FEW_ARRAYS and all(map(self._is_own, arrays)):
            memories = {self.example[array].memory for array in written}
            if len(memories) == len(written) and all(self.example[a].memory not in memories for a in read):
                ours, others = ("".join(f"{self._memory(a)}, " for a in side) for side in (written, read))
                return f"len(written := {{{ours}}}) == {len(written)} and written.isdisjoint(({others}))"
        pairs = [(a, b) for k, a in enumerate(written) for b in arrays[k + 1 :]]
        for a, b in pairs:
            if ki.may_overlap(self.example[a], self.example[b]):
                return self._in_one_memory(a, b, "")
        tests = [self._apart(*pair) for pair in pairs[:_MAX_PAIRS]]
        return " and ".join(tests) if len(pairs) <= _MAX_PAIRS and all(tests) else ""

    def _apart(self, first: Source, second: Source) -> str:
        if test := self._in_one_memory(first, second, "not"):
            return test
        a, b = self._memory(first), self._memory(second)
        if self._is_own(first) and self._is_own(second):
            return f"{a} is not {b}"
        one, other = self.example[first].memory, self.example[second].memory
        if -other.size < other.address - one.address < one.size:
            return ""
        return f"({a}.address + {a}.size <= {b}.address or {b}.address + {b}.size <= {a}.address)"

    def _in_one_memory(self, a: Source, b: Source, negation: str) -> str:
        """For two views of one memory, a test that they are still that, and overlap or not."""
        views = self.example[a], self.example[b]
        if views[0].memory is not views[1].memory:
            return ""
        for array, name in itertools.product((a, b), ("shape", "strides")):
            self._fix(array, name)
        (a_low, a_high), (b_low, b_high) = (ki.byte_span(x.shape, x.strides, x.itemsize) for x in views)
        low, high = (a_low - b_high, a_high - b_low) if all(x.size for x in views) else (0, 0)
        return (
            f"{self._memory(a)} is {self._memory(b)} and {negation} {low} < {self._distance(a, b)} < {high}"
        )

    def _distance(self, a: Source, b: Source) -> str:
        return f"{self.source(b)}.offset - {self.source(a)}.offset"

    def _is_own(self, array: Source) -> bool:
        """Whether `launch` tests that its memory is the backend's own, which no other memory overlaps."""
        return array in self.arrays and self.example[array].memory.queue is not None

    def _fix(self, array: Source, name: str) -> None:
        if (array, name) not in self._tested:
            self._tested.add((array, name))
            self.lines.append(
                f"if {self.source(array)}.{name} != {getattr(self.example[array], name)}: break"
            )

    def _memory(self, array: Source) -> str:
        if array not in self._memories:
            self._memories[array] = name = f"m{len(self._memories)}"
            self.lines.append(f"{name} = {self.source(array)}.allocation.memory")
        return self._memories[array]

    def _is_known(self, source: Source) -> bool:
        if source not in self._known:
            self._known[source] = self._learn(source)
        return self._known[source]

    def _learn(self, source: Source) -> bool:
        if source.kind in ("fixed", "exact"):
            return not isinstance(source.key, Watched) and all(map(self._is_known, source.parents))
        parent = self.example[source.parents[0]] if source.parents else None
        if source.kind in ("extent", "stride") and type(parent) is ki.DeviceArray:
            self._fix(source.parents[0], "shape" if source.kind == "extent" else "strides")
            return True
        is_entry = source.kind == "item" and isinstance(parent, tuple)
        return is_entry and self._is_known(source.parents[0])

    def launch(self, version: Version[QueuedProgram]) -> list[str]:
        """Add what `QueuedProgram.run` does before it queues anything, and return the lines for the rest."""
        program, constant = version.program, self.constant
        plan, lines = program.plan(self.example[GEOMETRY]), self.lines
        arrays, numbers = ([*map(self.source, group)] for group in (version.arrays, version.numbers))
        lines += (f"queue = {constant(program.backend)}.threads.queue", "inbox = queue.inbox")
        if program.intervenes and not any(self.example[source].memory.resume for source in version.arrays):
            lines.append(f"if {constant(program.intervenes)}(): break")
        lines.append("if inbox.alarm[0]: break")
        memories = [*map(self._memory, version.arrays)]
        announcing: list[str] = []
        afterwards: dict[Callable[[Any], Any], str] = {}
        for memory, source, written in zip(memories, version.arrays, program.writes):
            if (kind := type(self.example[source].memory)).resume:
                afterwards.setdefault(kind.resume, f"afterwards{len(afterwards)}")
                lines.append(
                    f"if type({memory}) is not {constant(kind)} or {memory}.sharer is not queue: break"
                )
                announcing.append(f"{memory}.announce({written})")
            else:
                lines.append(f"if {memory}.queue is not queue: break")
        lines += (
            f"if not ({name} := {constant(resume)}(queue)): break" for resume, name in afterwards.items()
        )
        places = [f"{memory}.address + {array}.offset" for memory, array in zip(memories, arrays)]
        head = "0, 0"
        if plan.sites:
            identities = (
                f"{memory}.identity" for memory, written in zip(memories, program.writes) if written
            )
            lines.append(f"sender = {constant(plan)}, {', '.join(identities)}")
            lines.append("ticket = inbox.tickets.get(sender) or inbox.expect(sender)")
            lines.append("reports = inbox.memory")
            head, memories = "reports.address, ticket", ["reports", *memories]
        fields = ", ".join((head, *places, *numbers))
        packing, queueing = program.replay_code(plan.launches[0][1], fields, memories, constant)
        lines += packing
        return [*announcing, *queueing, *(f"{name}(queue)" for name in afterwards.values())]
