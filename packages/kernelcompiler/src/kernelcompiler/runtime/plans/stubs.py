"""Launch stubs: plans that do all of a launch on a queued backend, for one geometry and set of shapes.

Device arrays and geometries never change. So once a plan has tested which geometry it has, and the arrays'
shapes and strides, most of its other tests and of its numbers are constants.
"""

import functools
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import kernelinterface as ki
from kernelinterface import is_plain

from ...signature import overlap
from .. import tensors
from ..dispatch import Dispatcher, Version
from ..program import QueuedProgram
from .executor import MISSES, Match, generate, interpret
from .plan import ARGS, FUNCTION, GEOMETRY, ROOTS, LaunchPlan, PlanBuilder, Register

_FIRST_AFTER = 8
_MAX_STUBS = 4
_FEW_PAIRS = 48


class StubDispatcher(Dispatcher[QueuedProgram]):
    """Launches that no stub takes are counted, and ever more seldom one of them gets a stub."""

    _stubs: tuple[Match, ...] = ()
    _latest: Match | None = None
    _misses, _next = 0, _FIRST_AFTER

    def dispatch(self, function: Any, args: tuple[Any, ...], geometry: ki.Geometry) -> None:
        for stub in self._stubs:
            if stub(function, args, geometry):
                self._latest = stub
                return
        self._latest = None
        Dispatcher.dispatch(self, function, args, geometry)

    def launched(self, version: Version[QueuedProgram], *roots: Any) -> None:
        self._misses += 1
        if self._misses >= self._next:
            self._next = 2 * self._misses + 1
            if plan := self.stub_plan(version, *roots, if_ready=True):
                stub = generate(plan, (*MISSES, struct.error, TypeError))
                self._stubs = stub, *self._stubs[: _MAX_STUBS - 1]

    def stub_plan(
        self, version: Version[QueuedProgram], *roots: Any, if_ready: bool = False
    ) -> LaunchPlan | None:
        """Only where `run` would do no more than pack one block and queue it, once its arrays are ready."""
        values, program = interpret(version.plan, *roots), version.program
        if values and program.is_routine([values[array] for array in version.plan.arrays if if_ready]):
            return _Specialiser(program, version.plan, values).finish()
        return None

    def shortcut(
        self, fallback: Callable[..., Any], names: Any, known: Any, function: Any = None
    ) -> Callable[..., Any] | None:
        """For the latest launch alone. It missed the last shortcut, so it is of the kind that is made now."""
        stub, own_run, interceptors = self._latest, self.own_run, self.interceptors
        if stub is None or names != ("ndrange", "workgroupsize"):
            return None
        size, group, geometry = known[0]

        def launch(*args: Any, ndrange: Any = None, workgroupsize: Any = None, **options: Any) -> None:
            if not (
                (ndrange is size or ((type(ndrange) is int or is_plain(ndrange)) and ndrange == size))
                and (workgroupsize is group or (is_plain(workgroupsize) and workgroupsize == group))
                and not interceptors
                and self.run is own_run
                # No stub expects a launch option among the kernel's keywords.
                and stub(function, ki.KeywordNames.pack(args, options) if options else args, geometry)
            ):
                fallback(*args, ndrange=ndrange, workgroupsize=workgroupsize, **options)

        return ki.untraced(launch)


def _meet(count: int, spans: list[tuple[int, int]], serials: tuple[int, ...], *places: int) -> bool:
    """Whether one of the first `count` arrays meets another. Memories with other serials lie far apart."""
    starts = [place + (serial << 64) for place, serial in itertools.zip_longest(places, serials, fillvalue=0)]
    intervals = [(at + low, at + high, k < count) for k, (at, (low, high)) in enumerate(zip(starts, spans))]
    reach = reach_of_first = 0
    for start, end, is_first in sorted(intervals):
        if start < end:
            if start < (reach if is_first else reach_of_first):
                return True
            reach, reach_of_first = max(reach, end), max(reach_of_first, end * is_first)
    return False


class _Specialiser(PlanBuilder):
    """Copies a plan, with tests that a launch is like the example, whose registers held `values`."""

    def __init__(self, program: QueuedProgram, plan: LaunchPlan, values: list[Any]) -> None:
        super().__init__()
        self._program, self._geometry = program, values[GEOMETRY]
        self._distances: dict[int, tuple[int, int]] = {}
        """For arrays at a fixed distance from another: that one, and the distance."""
        self._tensors: dict[int, tuple[Register, Register]] = {}
        """For the arrays that are never made: the tensor, and what `Reader.read` gave for it."""
        self.test("is", GEOMETRY, self._geometry)
        new = [*map(self.register, plan.registers((FUNCTION, ARGS, self._geometry)))]
        self._examples = {new[array]: values[array] for array in plan.arrays if array < 0}
        """The arrays that the kernel is given."""
        for register, (op, old, expects) in enumerate(plan.steps, len(ROOTS)):
            operands, given = [new[each] for each in old], [values[each] for each in old]
            are_arrays = [each in self._examples for each in operands]
            result: Any
            if op == "has_type" and are_arrays[0] and given[1] is ki.DeviceArray:
                result = True  # Nothing else has its `kind`.
            elif op == "attribute" and operands[0] in self._tensors:
                result = getattr(self.constants[operands[0]], given[1])
            elif op == "call" and given[0] is program.backend.converter.adopt:
                result = self._adopt(operands, given[1], values[register])
            elif op == "attribute" and are_arrays[0] and given[1] in ("shape", "strides"):
                result = self._fix(operands[0], given[1])
            elif op == "call" and given[0] is ki.layouts.byte_distance and all(are_arrays[1:]):
                result = self._distance(*operands[1:])
            elif op == "call" and given[0] is overlap and all(are_arrays[2:]):
                result = self._overlap(given[1], operands[2:], bool(values[register]))
            else:
                result = self.step(op, *operands, expects=expects)
            new[register] = self.register(result)
            if register in plan.arrays:
                self._examples[new[register]] = values[register]
        self._arrays = [new[array] for array in plan.arrays]
        self._numbers = [new[number] for number in plan.numbers]

    def _adopt(self, operands: list[Register], foreign: Any, array: Any) -> Register:
        """A tensor of the example's form differs only in its address, so a constant stands for its array."""
        reader = array is not None and array.memory.visit and tensors.reader()
        if not (reader and (example := reader.read(foreign))):
            return self.step("call", *operands)
        found = self.test("call", reader.read, operands[1])
        self.test("equal", self.step("element", found, 2), example[2])
        like = self.register(array.moved(ki.Allocation(None), array.offset))
        self._tensors[like], self._examples[like] = (operands[1], found), array
        return like

    def finish(self) -> LaunchPlan:
        """Add what `QueuedProgram.run` does."""
        program, prepared = self._program, self._program.prepared(self._geometry)
        if visit := next(filter(None, (array.memory.visit for array in self._examples.values())), None):
            queue = self.test("call", visit, program.backend)
        else:
            queue = self.attribute(program.backend, "threads", "queue")
        reports = self.attribute(queue, "reports")
        self.test("item", self.attribute(reports, "alarm"), 0, expects=False)
        afterwards = self._enter(queue)
        memories, head = [*map(self._memory, self._arrays)], [self.register(0)] * 2
        written = [*itertools.compress(self._arrays, program.writes)]
        if visit:
            identities = self.step("tuple", *map(self._identity, filter(self._is_tensor, self._arrays)))
            others = self.attribute(program.backend, "report_buffers")
            self.test("call", self.attribute(reports, "passes"), identities, others)
        if prepared.sites:
            sender = self.step("tuple", prepared, *map(self._identity, written))
            tickets, expect = (self.attribute(reports, name) for name in ("tickets", "expect"))
            ticket = self.test("memo", tickets, sender, expect)
            memories.insert(0, self.attribute(reports, "memory"))
            head = [self.attribute(memories[0], "address"), ticket]
        fields = [*head, *map(self._place, self._arrays), *self._numbers]
        _, launch, sampler = prepared.launches[0]
        self._enter_sampler = sampler.enter, queue
        self._stop_timer = self.register(None)
        program.plan_enqueue(self, queue, launch, memories, fields)
        self.step("call_if", self._stop_timer, self._stop_timer)
        if changed := [*map(self._tensor, filter(self._is_tensor, written))]:
            self.step("call", tensors.write_noter(), self.step("tuple", *changed))
        for action in afterwards:
            self.step("call", *action)
        return self.plan()

    def commit(self) -> None:
        """The driver's call comes next."""
        super().commit()
        self._stop_timer = self.step("call_if", ki.Observer.active, *self._enter_sampler)

    def _enter(self, queue: Register) -> list[tuple[Register, Register]]:
        """Test that the memory is ready for the queue. Gives what to call afterwards, and with what."""
        shared: dict[Any, list[tuple[Register, bool]]] = {}
        peer = self.attribute(queue, "peer")
        for array, written in zip(self._arrays, self._program.writes):
            memory, kind = self._memory(array), type(self._examples[array].memory)
            if array not in self._tensors and (kind.resume or kind.visit):
                self.test("has_type", memory, kind)
            if kind.resume:
                shared.setdefault(kind.resume, []).append((memory, written))
            if not kind.visit:
                self.test("is", self.attribute(memory, "sharer" if kind.resume else "queue"), peer)
        if self._program.intervenes and not (shared or any(map(self._is_tensor, self._examples))):
            self.test("call", self._program.intervenes, expects=False)
        return [
            (self.test("call", resume, peer, *(self.step("tuple", *column) for column in zip(*uses))), peer)
            for resume, uses in shared.items()
        ]

    # Where arrays lie

    def _fix(self, array: Register, name: str) -> tuple[int, ...]:
        value = getattr(self._examples[array], name)
        if array not in self._tensors:
            self.test("equal", self.attribute(array, name), value)
        return value

    def _is_tensor(self, array: Register) -> bool:
        return self._examples[array].memory.visit is not None

    def _tensor(self, array: Register) -> Register:
        return (
            self._tensors[array][0]
            if array in self._tensors
            else self.attribute(self._memory(array), "tensor")
        )

    def _identity(self, array: Register) -> Register:
        if array in self._tensors:
            return self.step("element", self._tensors[array][1], 1)
        return self.attribute(self._memory(array), "identity")

    def _memory(self, array: Register) -> Register:
        return self.attribute(array, "allocation", "memory")

    def _place(self, array: Register) -> Register:
        if array in self._tensors:
            return self.step("element", self._tensors[array][1], 0)
        address = self.attribute(self._memory(array), "address")
        return self.step("add", address, self.attribute(array, "offset"))

    def _is_own(self, array: Register) -> bool:
        """Whether no other memory overlaps its own. If another does, addresses tell."""
        return not (self._examples[array].memory.resume or self._is_tensor(array))

    def _span(self, array: Register) -> tuple[int, int]:
        shape, strides = self._fix(array, "shape"), self._fix(array, "strides")
        return ki.layouts.byte_span(shape, strides, self._examples[array].itemsize) if all(shape) else (0, 0)

    def _distance(self, a: Register, b: Register) -> Any:
        (a_anchor, a_at), (b_anchor, b_at) = (self._distances.get(each, (each, 0)) for each in (a, b))
        if a_anchor == b_anchor:
            return b_at - a_at
        if not (self._is_own(a) and self._is_own(b)):
            return self.step("sub", self._place(b), self._place(a))
        self.test("is", self._memory(a), self._memory(b))
        return self.step("sub", self.attribute(b, "offset"), self.attribute(a, "offset"))

    def _overlap(self, count: int, arrays: Sequence[Register], holds: bool) -> int:
        """Test that `overlap` gives what it gave for the example. Other launches get a stub of their own."""
        pairs = [(a, b) for position, a in enumerate(arrays[:count]) for b in arrays[position + 1 :]]
        examples = self._examples
        if holds:
            if len(pairs) > _FEW_PAIRS:  # Each pair has guards too, which then fold.
                self._fix_distances(arrays)
            a, b = next((a, b) for a, b in pairs if ki.layouts.may_overlap(examples[a], examples[b]))
            self._test_pair(a, b, True)
        elif len(pairs) <= _FEW_PAIRS:
            for a, b in pairs:
                self._test_pair(a, b, False)
        else:
            self._test_all_apart(count, arrays)
        return int(holds)

    def _test_pair(self, a: Register, b: Register, overlaps: bool) -> None:
        first, second = self._examples[a], self._examples[b]
        if self._is_own(a) and self._is_own(b) and first.memory is not second.memory:
            self.test("is", self._memory(a), self._memory(b), expects=False)
            return
        (a_low, a_high), (b_low, b_high) = self._span(a), self._span(b)
        if first.size and second.size:
            low, high = a_low - b_high + 1, a_high - b_low - 1
            self.test("between", self._distance(a, b), low, high, expects=overlaps)

    def _test_all_apart(self, count: int, arrays: Sequence[Register]) -> None:
        are_own, memories = all(map(self._is_own, arrays)), [*map(self._memory, arrays)]
        examples = [self._examples[array].memory for array in arrays]
        if are_own and all(examples.count(memory) == 1 for memory in examples[:count]):
            written = self.step("set", *memories[:count])
            self.test("eq", self.step("length", written), count)
            if others := memories[count:]:
                self.test("call", self.attribute(written, "isdisjoint"), self.step("tuple", *others))
            return
        # The addresses of a backend's own memories may all be 0.
        serials = self.step("tuple", *(self.attribute(memory, "serial") for memory in memories if are_own))
        meet = functools.lru_cache(functools.partial(_meet, count, [*map(self._span, arrays)]))
        self.test("call", meet, serials, *map(self._place, arrays), expects=False)

    def _fix_distances(self, arrays: Sequence[Register]) -> None:
        anchors: dict[int, Register] = {}
        for array in arrays:
            anchor = anchors.setdefault(self._examples[array].memory.identity, array)
            first, second = (self._examples[each] for each in (anchor, array))
            distance = second.memory.address + second.offset - first.memory.address - first.offset
            self.test("eq", self._distance(anchor, array), distance)
            self._distances[array] = anchor, distance
