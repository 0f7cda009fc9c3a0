"""The record of who touched each element, which finds races. Untouched memory costs nothing."""

from typing import Any

from ._ordering import Access, Item, News

_MAX_UNPRUNED = 8


class Conflict(Exception):
    """args: the earlier access, the later one, and the address."""


class _Cell:
    """The last plain write that changed it, and the accesses since. `echoes` stored the same value again."""

    __slots__ = ("atomic_reads", "atomic_writes", "echoes", "reads", "write")

    def __init__(self, write: Access | None = None) -> None:
        self.write = write
        self.reads: Any = ()
        self.echoes: Any = ()
        self.atomic_reads: Any = ()
        self.atomic_writes: Any = ()


class Shadow:
    """Watches a run of memory in cells of `grain` bytes, which no access splits."""

    def __init__(self, grain: int, fenced: bool) -> None:
        self.grain, self.fenced = grain, fenced
        self.cells: dict[int, _Cell] = {}
        self.news: dict[int, News | None] = {}
        """What reading an address atomically tells an item."""

    def clear(self) -> None:
        self.cells.clear()
        self.news.clear()

    def write(self, access: Access, address: int, size: int) -> None:
        cells, item = self.cells, access[0]
        for at in range(address, address + size, self.grain):
            if cell := cells.get(at):
                for earlier in (
                    cell.write,
                    *cell.echoes,
                    *cell.reads,
                    *cell.atomic_reads,
                    *cell.atomic_writes,
                ):
                    if earlier and not item.follows(earlier):
                        raise Conflict(earlier, access, at)
            cells[at] = _Cell(access)

    def echo(self, access: Access, address: int, size: int) -> None:
        """A write of what is there already. It races only with a later change, or with an update."""
        for at in range(address, address + size, self.grain):
            cell = self.cells.setdefault(at, _Cell())
            _require_order(cell.atomic_writes, access, at)
            cell.echoes = self._extended(cell.echoes, access)

    def is_written(self, address: int) -> bool:
        return bool((cell := self.cells.get(address)) and (cell.write or cell.atomic_writes))

    def read(self, access: Access, address: int, size: int) -> bool:
        """Gives whether all of it has been written."""
        written = True
        for at in range(address, address + size, self.grain):
            cell = self._after_write(access, at)
            if cell.atomic_writes:
                _require_order(cell.atomic_writes, access, at)
            elif not cell.write:
                written = False
            cell.reads = self._extended(cell.reads, access)
        return written

    def atomic(self, access: Access, address: int, size: int, writes: bool) -> bool:
        """Gives whether all of it had been written."""
        written = True
        for at in range(address, address + size, self.grain):
            cell = self._after_write(access, at)
            written &= bool(cell.write or cell.atomic_writes)
            if writes:
                _require_order([*cell.reads, *cell.echoes], access, at)
                cell.atomic_writes = self._extended(cell.atomic_writes, access)
            else:
                cell.atomic_reads = self._extended(cell.atomic_reads, access)
        return written

    def _after_write(self, access: Access, at: int) -> _Cell:
        cell = self.cells.get(at)
        if cell is None:
            cell = self.cells[at] = _Cell()
        elif cell.write and not any(map(access[0].follows, (cell.write, *cell.echoes))):
            raise Conflict(cell.write, access, at)
        return cell

    def _extended(self, accesses: Any, access: Access) -> list[Access]:
        if not accesses:
            return [access]
        item = access[0]
        if accesses[-1][0] is item:
            accesses.pop()
        elif len(accesses) > _MAX_UNPRUNED and not self.fenced:
            accesses = _witnesses(accesses, item)
        accesses.append(access)
        return accesses


def _require_order(accesses: list[Access], access: Access, at: int) -> None:
    for earlier in accesses:
        if not access[0].follows(earlier):
            raise Conflict(earlier, access, at)


def _witnesses(accesses: list[Access], item: Item) -> list[Access]:
    """One access from another group, one from another sub-group and one from the item's own.

    Groups run one after another. So where only barriers give order, whatever races with one of `accesses`
    also races with one of these, or with the item's new access.
    """
    kept = {
        (access[0].group is item.group, access[0].sub_group is item.sub_group): access
        for access in reversed(accesses)
        if not item.follows(access)
    }
    return list(kept.values())
