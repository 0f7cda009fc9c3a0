"""Accesses that are contiguous within each item rather than across the lanes, by way of transposition."""

from collections.abc import Callable, Iterator

from ... import ir
from ..llvm import Operand, constant, vector_of
from .code import FALSE, VectorCode, int64
from .gathers import Gathers, VectorAccess
from .masks import Mask, is_full
from .shuffles import load_some, store_some
from .values import Value, is_uniform, operand

_PREFETCH_BYTES = 256
"""Processors follow fewer rows at once than a block walks along."""


def load_columns(memory: Gathers, access: VectorAccess) -> Value:
    """For a full block in which each part's elements directly follow those of the part before."""
    starts = memory.spill(0, access.offset[0].type).fill(access.offset[:1])
    addresses = [memory.address(access, starts.get(int64(lane))) for lane in range(memory.lanes)]
    code, rows, alignment = memory.code, len(access.offset), f", align {access.alignment}"
    return transposed(code, [code.load(access.type, rows, address, alignment) for address in addresses])


class Strip:
    """The `count` elements, at most `length`, from each active item's offset on, and a copy of them.

    The copy holds the first element of every item of the block, then the second, and so on.
    """

    def __init__(
        self, memory: Gathers, access: VectorAccess, count: Value, mask: Mask, length: int, copy: str
    ) -> None:
        self.memory, self.code, self.lanes = memory, memory.code, memory.lanes
        self.access, self.length, self.copy = access, length, copy
        self.prefetches = True
        code, none = self.code, constant(ir.I32, 0, self.lanes)
        counts = tuple(code.cast(operand(code, part), ir.I32) for part in count)
        self.mask, self.count = mask, counts[0] if is_uniform(counts) else None
        """That of all active items, if they have the same."""
        if not (is_uniform(counts) and is_full(mask)):
            counts = tuple(code.op("select", active, part, none) for part, active in zip(counts, mask))
        self.is_shared = len(set(zip(access.offset, counts))) == 1
        """Whether all parts have the same elements."""
        self.starts, self.counts = memory.spill_offsets(access), memory.spill(1, ir.I32).fill(counts)

    def load(self) -> None:
        code, type, items = self.code, self.access.type, self.memory.masks.layout.items
        with code.count(int64(0), int64(self.lanes if self.is_shared else items), self.lanes) as first:
            rows = [
                load_some(code, type, at, type.size, self._active(count)) for at, count in self._rows(first)
            ]
            columns = transposed(code, rows)
            for position in map(int64, range(0, items, self.lanes)) if self.is_shared else [first]:
                for column, address in zip(columns, self._columns(position)):
                    code.store(column, address, f", align {type.size}")

    def store(self) -> None:
        code, count = self.code, self.count
        if count and (fixed := count.number):
            self._store(lambda row, address, own: self._store_first(row, address, own, int(fixed)))
            return
        is_whole = FALSE
        if self.memory.machine.slow_masked_stores and count:
            is_whole = code.all_of(code.op("eq", count, self.length), self.memory.masks.all(self.mask))
        code.either(
            is_whole,
            lambda: self._store(lambda row, address, _: self._store_first(row, address, None, self.length)),
            lambda: self._store(self._store_masked),
        )

    def _store(self, store_row: Callable[[Operand, str, Operand], None]) -> None:
        code, type, length = self.code, self.access.type, self.length
        with code.count(int64(0), int64(self.memory.masks.layout.items), self.lanes) as first:
            rows = self._rows(first)
            for start in range(0, self.lanes, length):
                places = self._columns(code.op("add", first, start))
                columns = [code.load(type, length, address, f", align {type.size}") for address in places]
                for row, (address, count) in zip(transposed(code, columns), rows):
                    store_row(row, address, count)

    def _store_masked(self, row: Operand, address: str, count: Operand) -> None:
        store_some(self.code, row, address, row.type.size, self._active(count))

    def _store_first(self, row: Operand, address: str, own: Operand | None, count: int) -> None:
        """In pieces that need no mask. An idle item, whose `own` count is 0, stores to a spare place."""
        code, size = self.code, row.type.size
        if own is not None and own.number is None:
            spare = self.memory.frame.scratch("spare")
            address = code.compute(f"select {code.op('ne', own, 0)}, ptr {address}, ptr {spare}")
        start = 0
        while start < count:
            width = 1 << (count - start).bit_length() - 1
            piece = code.shuffle(row, None, range(start, start + width))
            code.store(piece, code.address(address, start, size), f", align {size}")
            start += width

    def _active(self, count: Operand) -> Operand:
        return self.code.op("lt", vector_of(ir.I32, range(self.length)), count)

    def _rows(self, first: Operand) -> Iterator[tuple[str, Operand]]:
        """The address and the count of each item of the part that starts at `first`."""
        code = self.code
        for position in (code.op("add", first, lane) for lane in range(self.lanes)):
            address = self.memory.address(self.access, self.starts.get(position))
            if self.prefetches:
                code.prefetch(address, _PREFETCH_BYTES)
            yield address, self.counts.get(position)

    def _columns(self, position: Operand) -> list[str]:
        size, items = self.access.type.size, self.memory.masks.layout.items
        start = self.code.address(self.copy, position, size)
        return [self.code.address(start, k * items, size) for k in range(self.length)]


def transposed(code: VectorCode, columns: list[Operand]) -> tuple[Operand, ...]:
    """A vector of the columns' first lanes, one of their second, and so on. Rows are the longer way."""
    count, vectors = columns[0].lanes, columns
    while len(vectors) > count:
        vectors = [code.shuffle(a, b, range(2 * a.lanes)) for a, b in zip(vectors[::2], vectors[1::2])]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2]))
        vectors = [code.shuffle(a, b, range(odd, 2 * a.lanes, 2)) for odd in (0, 1) for a, b in pairs]
    return tuple(vectors)
