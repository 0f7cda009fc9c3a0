"""Atomic privatisation, of arrays that a kernel only accumulates into. No item can tell where an update goes.

It goes to the first of these that there is, and in the first three it is a plain one:

1. A small array's copy in scratch memory, in a batch that makes many updates for each element. That is passed
   on at the batch's end, which keeps long sums of floats accurate.
2. The array itself, while no other thread makes atomic changes.
3. The page's place in the thread's copy (see `writers.chunks`), which it gets after its first few updates.
4. A short log, which is carried out atomically once its cache lines have had time to arrive.

An *entry* says which. An odd one is 1 more than the bytes from the element to where its update goes. In a
copy's table, an even one is twice the number of the page's updates so far.
"""

import contextlib
from collections.abc import Callable, Sequence

from ... import ir
from ...passes.simd import Schedule
from ...passes.simd.schedule import LINE
from ..chunks import PAGE
from ..llvm import Module, Operand, constant
from .atomics import bits_of, combine, identity, single
from .code import TRUE, StackSlot, VectorCode, int64
from .frame import EntryPoint, RunFunction
from .masks import any_lane, every_lane
from .shuffles import load_some, store_some

_MAX_SMALL = 1 << 18
_UPDATES_FOR_EACH_ELEMENT, _UPDATES_FOR_A_PAGE = 16, 16
_LOGGED = 32
_WORD, _PAGE_BITS = 8, PAGE.bit_length() - 1
_FREE_PAGE, _LAST_PAGE, _IN_ORDER, _TABLE = 0, 1, 2, 4
"""The words of a copy."""
_PAGE_0, _LOW, _HIGH, _COUNT, _LOG = range(5)
"""The words of what the functions out of line know about an array."""


class _Pages:
    """The memory that an array spans. The plan numbers its pages from `first` on."""

    def __init__(self, function: EntryPoint, buffer: ir.Buffer, op: str, first: Operand) -> None:
        code, pointer, self.buffer, self.op = function.code, function.pointers[buffer], buffer, op
        ends = (code.address(pointer, end, buffer.element.size) for end in function.span(buffer))
        self.low, self.high = map(code.position, ends)
        self.first = first
        self.page_0 = code.op("sub", first, _page_of(code, self.low))
        """The number that the page at address 0 would have."""
        self.stop = code.op("add", self.page_0, _page_of(code, code.op("add", self.high, PAGE - 1)))


def _all_pages(function: EntryPoint) -> list[_Pages]:
    found: list[_Pages] = []
    for number, op in function.schedule.privatised.items():
        found.append(_Pages(function, function.arrays[number], op, found[-1].stop if found else int64(0)))
    return found


def plan_copies(planner: EntryPoint) -> list[Operand]:
    """The last two words of the plan, if it has them."""
    if not (pages := _all_pages(planner)):
        return []
    _write_merge(planner.code.module, planner.kernel, planner.schedule)
    return [pages[-1].stop, planner.code.position("@merge")]


def start_copies(frame: RunFunction, items: Operand) -> None:
    """For a batch of so many items."""
    for (number, updates), pages in zip(frame.schedule.updates.items(), _all_pages(frame), strict=True):
        frame.privatised[pages.buffer] = Tally(
            frame, pages, f"tally{number}", frame.code.op("mul", items, updates)
        )


class Tally:
    """The updates of one array, in a batch that makes about so many."""

    def __init__(self, frame: RunFunction, pages: _Pages, name: str, updates: Operand) -> None:
        self.frame, self.code, self.pages, self.name = frame, frame.code, pages, name
        self.op, self.type, code = pages.op, pages.buffer.element, frame.code
        self._state = frame.scratch((name, "state"), _WORD * (_LOG + 2 * _LOGGED))
        for word, value in enumerate((pages.page_0, pages.low, pages.high, int64(0))):
            code.store(value, code.address(self._state, word, _WORD))
        # With no copy, a shift of 63 leads from any address to the word that says if the thread is alone.
        has_copy, table = code.op("ne", copy := _copy_of(code), 0), _entry_address(code, copy, pages.page_0)
        self._table = code.compute(f"select {has_copy}, ptr {table}, ptr %thread")
        self._shift = code.op("select", has_copy, constant(ir.U64, _PAGE_BITS), 63)
        self._lasting = code.either(has_copy, lambda: self._in_copy(copy), lambda: [int64(1), int64(0)])
        self._small = self._copy_if_small(updates)
        is_small, (usual, is_whole) = code.op("ne", self._small, 0), self._lasting
        self.usual = code.op("select", is_small, self._small, usual)
        """An odd entry. Updates that have it need not wait for the table: the processor predicts the test."""
        self._is_whole = code.op("or", self._small, is_whole)
        _write_flush(code.module, name, self.op, self.type)
        _write_miss(code.module, name, self.op, self.type, _lanes(frame.schedule, self.type))
        frame.at_exit.append(self._finish)

    def _in_copy(self, copy: Operand) -> list[Operand]:
        """The entry of pages that lie in order, and 1 if all the pages have it."""
        code, words = self.code, _pointer(self.code, copy)
        free, last, start = (_word(code, words, word) for word in (_FREE_PAGE, _LAST_PAGE, _IN_ORDER))
        is_whole = code.all_of(code.op("lt", last, free), code.op("ne", start, 0))
        distance = code.op("add", start, code.op("mul", self.pages.page_0, PAGE))
        return [code.op("add", distance, 1), code.cast(is_whole, ir.I64)]

    def _copy_if_small(self, updates: Operand) -> Operand:
        """The entry of the batch's own copy, or 0."""
        code, pages = self.code, self.pages
        most = code.quotient(code.op("mul", updates, self.type.size), _UPDATES_FOR_EACH_ELEMENT)
        is_used = code.op("le", code.op("sub", pages.high, pages.low), code.op("min", most, _MAX_SMALL))
        start = code.position(self.frame.scratch((self.name, "small"), _MAX_SMALL + 2 * LINE))
        distance = code.op("sub", start, code.op("and", pages.low, -LINE))
        with code.when(is_used):
            lanes = _lanes(self.frame.schedule, self.type)
            _fill(code, identity(self.op, self.type), lanes, pages.low, pages.high, distance)
        return code.op("select", is_used, code.op("add", distance, 1), 0)

    def _finish(self) -> None:
        code, pages, neutral = self.code, self.pages, identity(self.op, self.type)
        self.usual, self._is_whole = self._lasting
        with (
            code.when(code.op("ne", self._small, 0)),
            code.count(pages.low, pages.high, self.type.size) as at,
        ):
            total = code.load(self.type, 0, moved(code, at, self._small))
            with code.when(code.op("ne", bits_of(code, total), bits_of(code, neutral))):
                self.update(at, [(0, total)])
        code.emit(f"call void @{self.name}.flush(ptr {self._state})")

    def is_whole(self) -> Operand:
        """Whether all of the array has the usual entry."""
        return self.code.op("ne", self.code.op("or", self._is_whole, self.frame.alone.get()), 0)

    def entry(self, first: Operand, span: int, otherwise: Callable[[], None]) -> Operand:
        """The odd one of the elements from an address to so many bytes on. With none, `otherwise` jumps."""
        code, entry = self.code, StackSlot(self.code, self.usual)
        with code.when(code.op("not", self.is_whole()), likely=False):
            places = (code.cast(at, ir.U64) for at in dict.fromkeys((first, code.op("add", first, span))))
            slots = [code.address(self._table, code.op("shr", at, self._shift), _WORD) for at in places]
            ends = [code.load(ir.I64, 0, slot) for slot in slots]
            both = code.op("select", code.op("eq", ends[0], ends[-1]), ends[0], 0) if span else ends[0]
            with code.when(code.op("ne", both, self.usual), likely=False):
                with code.when(code.op("not", _is_plain(code, both))):
                    otherwise()
                entry.set(both)
        return entry.get()

    def update(self, position: Operand, operands: Sequence[tuple[int, Operand]]) -> None:
        """One item's updates, each with the bytes from `position` to its element. The least of those is 0."""
        code, done = self.code, self.code.new_label("updated")
        singly = [
            (gap + k * self.type.size, (run, k)) for gap, run in operands for k in range(run.lanes or 1)
        ]

        def miss() -> None:
            for gap, value in singly:
                args = (
                    f"{code.op('add', position, gap)}, {code.extract(*value)}, ptr {self._state}, ptr %thread"
                )
                code.emit(f"call void @{self.name}.miss({args})")
            code.jump(done)

        with code.scope():
            entry = self.entry(position, max(gap for gap, _ in singly), miss)
            self.update_at(moved(code, position, entry), operands)
        code.start(done)

    def update_at(self, place: str, operands: Sequence[tuple[int, Operand]]) -> None:
        """Plain updates. A vector is for neighbouring elements."""
        code, aligned = self.code, f", align {self.type.size}"
        for gap, value in operands:
            old = code.load(self.type, value.lanes, address := code.address(place, gap), aligned)
            code.store(combine(code, self.op, old, value), address, aligned)


def _is_plain(code: VectorCode, entry: Operand) -> Operand:
    return code.op("ne", code.op("and", entry, 1), 0)


def _write_miss(module: Module, name: str, op: str, type: ir.Type, lanes: int) -> None:
    """An update whose entry was even."""
    position, value = Operand(ir.I64, 0, "%position"), Operand(type, 0, "%value")
    head = f"internal void @{name}.miss({position}, {value}, ptr %state, ptr %thread) noinline nounwind"
    code = VectorCode(module, head)
    with code.when(code.op("ne", copy := _copy_of(code), 0)):
        page = code.op("add", _word(code, "%state", _PAGE_0), _page_of(code, position))
        slot = _entry_address(code, copy, page)
        with code.when(code.op("not", _is_plain(code, entry := code.load(ir.I64, 0, slot)))):
            code.store(code.op("add", entry, 2), slot)
            words = _pointer(code, copy)
            free = _word(code, words, _FREE_PAGE)
            has_room = code.op("le", free, _word(code, words, _LAST_PAGE))
            with code.when(code.all_of(code.op("le", 2 * _UPDATES_FOR_A_PAGE, entry), has_room)):
                code.store(code.op("add", free, PAGE), words)
                start, in_order = code.op("and", position, -PAGE), _word(code, words, _IN_ORDER)
                own = code.op("add", in_order, code.op("mul", page, PAGE))
                free = code.op("select", code.op("ne", in_order, 0), own, free)
                ends = _clipped(code, start, _word(code, "%state", _LOW), _word(code, "%state", _HIGH))
                _fill(code, identity(op, type), lanes, *ends, distance := code.op("sub", free, start))
                code.store(code.op("add", distance, 1), slot)
        with code.when(_is_plain(code, entry := code.load(ir.I64, 0, slot))):
            single(code, op, type, moved(code, position, entry), [value], is_alone=TRUE)
            code.terminate("ret void")
    code.prefetch(_pointer(code, position), 0, for_writing=True)
    count = _word(code, "%state", _COUNT)
    record = code.address(code.address("%state", _LOG, _WORD), count, 2 * _WORD)
    code.store(position, record)
    code.store(value, code.address(record, _WORD))
    code.store(code.op("add", count, 1), code.address("%state", _COUNT, _WORD))
    with code.when(code.op("eq", count, _LOGGED - 1)):
        code.emit(f"call void @{name}.flush(ptr %state)")
    code.terminate("ret void")


def _write_flush(module: Module, name: str, op: str, type: ir.Type) -> None:
    code = VectorCode(module, f"internal void @{name}.flush(ptr %state) noinline nounwind")
    count = _word(code, "%state", _COUNT)
    with code.when(code.op("lt", 0, count)), code.count(int64(0), count) as number:
        record = code.address(code.address("%state", _LOG, _WORD), number, 2 * _WORD)
        value = code.load(type, 0, code.address(record, _WORD))
        single(code, op, type, _pointer(code, _word(code, record, 0)), [value])
    code.store(int64(0), code.address("%state", _COUNT, _WORD))
    code.terminate("ret void")


def _write_merge(module: Module, kernel: ir.Kernel, schedule: Schedule) -> None:
    first, stop, alone = (Operand(ir.I64, 0, name) for name in ("%first", "%stop", "%alone"))
    head = f"internal void @merge(ptr %arguments, {first}, {stop}, ptr %copy, {alone}) nounwind"
    function = EntryPoint(module, head, kernel, schedule)
    code = function.code
    for pages in _all_pages(function):
        ends = code.op("max", first, pages.first), code.op("min", stop, pages.stop)
        with code.when(code.op("lt", *ends)), code.count(*ends) as page:
            entry = code.load(ir.I64, 0, _entry_address(code, code.position("%copy"), page))
            with code.when(_is_plain(code, entry)):
                start = code.op("mul", code.op("sub", page, pages.page_0), PAGE)
                lanes = _lanes(schedule, pages.buffer.element)
                with _vectors(
                    code, lanes * pages.buffer.element.size, *_clipped(code, start, pages.low, pages.high)
                ) as at:
                    total = code.load(pages.buffer.element, lanes, moved(code, at, entry))
                    _pass_on(code, pages.op, total, _pointer(code, at), code.op("ne", alone, 0))
    code.terminate("ret void")


def _pass_on(code: VectorCode, op: str, total: Operand, address: str, is_alone: Operand) -> None:
    """An element that no item updated may be another thread's, or no part of the array: it is not touched."""
    type, lanes = total.type, total.lanes
    changed = code.op("ne", bits_of(code, total), bits_of(code, identity(op, type)))

    def plain(active: Operand) -> None:
        old = load_some(code, type, address, type.size, active)
        store_some(code, combine(code, op, old, total), address, type.size, active)

    def together() -> None:
        code.either(every_lane(code, changed), lambda: plain(code.splat(TRUE, lanes)), lambda: plain(changed))

    def atomically() -> None:
        with code.count(int64(0), int64(lanes)) as lane, code.when(code.extract(changed, lane)):
            single(code, op, type, code.address(address, lane, type.size), [code.extract(total, lane)])

    with code.when(any_lane(code, changed)):
        code.either(is_alone, together, atomically, likely=True)


def _lanes(schedule: Schedule, type: ir.Type) -> int:
    """For filling and merging. Where stores have no masks, LLVM writes out each lane."""
    machine = schedule.machine
    return machine.register_bytes // type.size if machine.masks(type) else 4


def _vectors(
    code: VectorCode, size: int, low: Operand, high: Operand
) -> contextlib.AbstractContextManager[Operand]:
    """A loop over the addresses of the aligned vectors that cover some memory."""
    return code.count(code.op("and", low, -size), high, size)


def _fill(
    code: VectorCode, neutral: Operand, lanes: int, low: Operand, high: Operand, distance: Operand
) -> None:
    with _vectors(code, lanes * neutral.type.size, low, high) as at:
        code.store(code.splat(neutral, lanes), _pointer(code, code.op("add", at, distance)))


def _clipped(code: VectorCode, page: Operand, low: Operand, high: Operand) -> tuple[Operand, Operand]:
    return code.op("max", page, low), code.op("min", code.op("add", page, PAGE), high)


def _copy_of(code: VectorCode) -> Operand:
    return _word(code, "%thread", 1)


def _entry_address(code: VectorCode, copy: Operand, page: Operand) -> str:
    return code.address(_pointer(code, copy), code.op("add", page, _TABLE), _WORD)


def _page_of(code: VectorCode, position: Operand) -> Operand:
    return code.quotient(position, PAGE)


def moved(code: VectorCode, position: Operand, entry: Operand) -> str:
    """Where an odd entry sends the updates of an element."""
    return code.address(_pointer(code, code.op("add", position, entry)), -1)


def _pointer(code: VectorCode, position: Operand) -> str:
    return code.compute(f"inttoptr {position} to ptr")


def _word(code: VectorCode, address: str, number: int) -> Operand:
    return code.load(ir.I64, 0, code.address(address, number, _WORD))
