"""Packing the chosen elements of a line together, for `compress` and `unique`. Each item has a run."""

import operator
from typing import Any, NamedTuple

import kernelinterface as ki

from .columns import Column
from .lines import Lines, Runs
from .prefix import scan_lines
from .reduction import first_runs, fold_runs

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP, _ONE_GROUP = 256, 4096
"""One group packs a line of up to this length, in one launch."""
_ROOM_FOR_ALL = 4 << 20
"""Results of up to so many bytes are packed before the host knows their length."""
_SLACK = 1 << 14


class Packing(NamedTuple):
    chosen: Lines
    """One line, of ones and zeros."""
    runs: Runs
    ends: Lines | None
    """The ones up to the end of each run. None if there is one group, which counts them itself."""
    total: Any
    """An array of one element: the ones in all."""

    # Host code

    def room(self, element_bytes: int) -> int:
        """The length to give a result. It may wait for the queue."""
        return (
            self.chosen.length if self.chosen.length * element_bytes <= _ROOM_FOR_ALL else self.total.item()
        )

    def sizes(self, lines: Lines) -> dict[str, Any]:
        group = self.runs.blocks if self.ends is None else None
        return {"ndrange": self.runs.ndrange(lines), "workgroupsize": group}

    # Device code

    def run(self, block: int) -> range:
        return range(block * self.runs.size, min((block + 1) * self.runs.size, self.chosen.length))

    def before(self, block: int) -> int:
        if self.ends is not None:
            return int(self.ends.get(0, block - 1, 0)) if block > 0 else 0
        own = self.total.dtype.type(0)
        for at in self.run(block):
            own += self.chosen.get(0, at, 0)
        end = ki.group_scan(operator.add, own) if ki.get_local_size().x > 1 else own
        if block == self.runs.blocks - 1:
            self.total[0] = end
        return int(end - own)


def packing_of(backend: ki.Backend, chosen: Lines, one_each: bool = True) -> Packing:
    """`one_each` says that each run will have just one item."""
    capabilities = backend.capabilities
    if one_each and chosen.length <= _ONE_GROUP:
        group = 1 if capabilities.serial_groups else min(_GROUP, capabilities.max_group_size)
        total = ki.allocate(backend, 1, chosen.template()[0].dtype)
        return Packing(chosen, Runs(group, -(-chosen.length // group)), None, total)
    runs = first_runs(backend, chosen)
    ends = fold_runs(backend, operator.add, chosen, runs)
    scan_lines(backend, operator.add, ends, ends)
    return Packing(chosen, runs, ends, ends.columns[0].parts[0][-1:])


def trimmed(array: Any, count: int) -> Any:
    """Its first rows. As a view, they would keep the rest alive."""
    if count == len(array):
        return array
    return array[:count] if 2 * count > len(array) or array.nbytes <= _SLACK else array[:count].copy()


def trimmed_column(column: Column, total: Any) -> Any:
    count = total.item()
    if column.template is None:
        return trimmed(column.parts[0], count)
    return column.view(lambda array, _: trimmed(array, count)).result()
