"""How a launch's items are spread over threads, and the threads over the driver's launches."""

import itertools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from kernelinterface import Dim3, Geometry

from .device import Device

WARP = 32
HEAP_UNIT = 256
"""In bytes."""
_START = Dim3(0, 0, 0)


class Launch(NamedTuple):
    """One of the driver's launches."""

    groups: Dim3
    group: Dim3
    threads: Dim3
    """Their product, which OpenCL calls the global size."""
    origin: Dim3
    """The threads that earlier launches covered. The kernel gets it from the block."""


@dataclass(frozen=True)
class ThreadTiling:
    """The items that one thread runs, and the groups that suit them."""

    items: Dim3 = Dim3(1, 1, 1)
    spacing: int = 1
    """Between a thread's items along x: 1, or `WARP`, so that adjacent threads have adjacent items."""
    group: Dim3 | None = None
    """The best group of threads for a large range, in powers of two. None: the geometry's."""
    rounds: Dim3 = Dim3(1, 1, 1)
    """For how many adjacent groups each one stands, in turn."""
    team: int | None = None
    """If set, each item has so many threads along x, and `group` is the only one that will do."""

    @property
    def axes(self) -> int:
        """A bit for each axis along which a thread has several items."""
        return sum(1 << axis for axis, count in enumerate(self.items) if count > 1)

    def threads(self, extents: Dim3) -> Dim3:
        x, y, z = self.items
        counts = (
            _cover(extents.x, x * self.spacing) * self.spacing * (self.team or 1),
            _cover(extents.y, y),
            _cover(extents.z, z),
        )
        axes = zip(counts, self.rounds, self.group or (1, 1, 1))
        return Dim3(*(n if rounds == 1 else _cover(n, rounds * size) * size for n, rounds, size in axes))


class Heap(NamedTuple):
    """The memory from which items take the temporaries that fit nowhere else. Each launch starts it afresh.

    Its first unit holds two U64: how many units have been taken, that one included, and how many there are.
    """

    per_item: int
    """In bytes, for those whose size the launch decides."""
    spare: int
    """Likewise, for all that only the data can size."""
    user: str
    """The largest temporary and its line, for a message."""


def plan(geometry: Geometry, tiling: ThreadTiling, device: Device, limits: Dim3) -> list[Launch]:
    """The launches that cover a geometry. `limits` bounds a group along each axis."""
    threads = tiling.threads(geometry.extents)
    group = _fit(tiling.group, threads, limits) if tiling.group and geometry.automatic else geometry.group
    group = tiling.group if tiling.group and tiling.team else group
    counts = Dim3(*map(_cover, threads, group))
    whole = Dim3(*map(operator.mul, counts, group))
    fits = max(whole) <= device.max_threads and all(map(operator.le, counts, device.max_groups))
    if fits and 0 < math.prod(whole) <= (device.max_launch or math.inf):  # Each new size pays for this.
        return [Launch(counts, group, whole, _START)]
    axes, most_groups = [], device.max_launch and device.max_launch // math.prod(group)
    for count, size, most in zip(threads, group, device.max_groups):
        most = min(most, device.max_threads // size, _cover(count, size) or 1)
        if most_groups:
            most = min(most, most_groups)
            most_groups //= most
        step = most * size
        axes.append([(_cover(min(step, count - start), size), start) for start in range(0, count, step)])
    launches = []
    for pieces in itertools.product(*axes):
        groups, origin = (Dim3(*column) for column in zip(*pieces))
        launches.append(Launch(groups, group, Dim3(*(n * size for n, size in zip(groups, group))), origin))
    return launches


def _cover(count: int, size: int) -> int:
    return -(-count // size)


def _fit(best: Dim3, threads: Dim3, limits: Dim3) -> Dim3:
    """Shrink `best` along the axes that are too short for it, and give their share to the others."""
    covering = [min(1 << (count - 1).bit_length(), limit) for count, limit in zip(threads, limits)]
    group = [min(size, most) for size, most in zip(best, covering)]
    while (
        group[0] > WARP
        and _cover(threads.x, group[0]) * group[0] > 1.1 * threads.x
        and threads.y * threads.z > 1
    ):
        group[0] //= 2
        covering[0] = group[0]
    room = math.prod(best) / math.prod(group)
    for axis in range(3):
        while room > 1 and group[axis] * 2 <= covering[axis]:
            group[axis], room = group[axis] * 2, room / 2
    return Dim3(*group)
