"""Arrays as lines of values along some axes, and the launch that gives each item a run of one line."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._indexing import index
from .._space import unravel
from .columns import Column, Shape, Template, allocate, arrange, convert, template_of
from .elementwise import identity

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_MIN_WIDTH = 16


class Lines(NamedTuple):
    """Value `k` of the line at `(outer, inner)`. Lines that differ in `inner` are the closer in memory."""

    columns: tuple[Column, ...]
    outer: Shape
    along: Shape
    inner: Shape
    f: Any
    template: Template
    """Values are converted to this type."""

    def _index(self, outer: int, k: int, inner: int) -> tuple[int, ...]:
        return (*unravel(outer, self.outer), *unravel(k, self.along), *unravel(inner, self.inner))

    def get(self, outer: int, k: int, inner: int) -> Any:
        at = self._index(outer, k, inner)
        return convert(self.template, self.f(*[column.get(at) for column in self.columns]))

    def put(self, outer: int, k: int, inner: int, value: Any) -> None:
        self.columns[0].put(self._index(outer, k, inner), value)

    def fold(self, op: Any, a: Any, b: Any) -> Any:
        return convert(self.template, op(a, b))

    def local(self, length: int) -> Column:
        """Room in local memory for such values."""
        return Column((), self.template).local(length)

    @property
    def length(self) -> int:
        return math.prod(self.along)

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.outer) * math.prod(self.inner)

    def widening(self) -> int:
        """How many times larger a value is than what it is made from."""
        read = sum(array.itemsize for column in self.columns for array, _ in column.arrays())
        return sum(part.nbytes for part in self.template()[1]) // max(read, 1)

    def scratch(self, backend: ki.Backend, length: int) -> "Lines":
        """New lines of the same type, with the same outer and inner positions."""
        outer, inner = ((math.prod(shape),) * bool(shape) for shape in (self.outer, self.inner))
        column = allocate(backend, (*outer, length, *inner), self.template()[0])
        return Lines((column,), outer, (length,), inner, identity, self.template)


def lines_of(
    columns: Sequence[Column], shape: Shape, axes: Sequence[int], like: Any, f: Any = identity
) -> Lines:
    """The other axes keep their order: those before the last of `axes` are outer."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    last = max(axes, default=len(shape))
    outer, inner = [axis for axis in others if axis < last], [axis for axis in others if axis > last]
    views, shapes = arrange(columns, shape, outer, axes, inner)
    return Lines(views, shapes[0], shapes[1], shapes[2], f, template_of(like))


class Runs(NamedTuple):
    """Each line is cut into `blocks`, and each block belongs to one item."""

    blocks: int
    size: int
    """The most values that an item takes."""

    def ndrange(self, lines: Lines) -> Shape:
        width, total = math.prod(lines.inner), lines.count * self.blocks
        return (total // width, width) if width >= _MIN_WIDTH else (total,)

    def locate(self, lines: Lines) -> tuple[int, int, int]:
        """This item's outer position, block and inner position."""
        at, inner = index(), 0
        if isinstance(at, tuple):
            at, inner = at
        elif lines.inner:
            at, inner = divmod(at, math.prod(lines.inner))
        outer, block = divmod(at, self.blocks) if lines.outer else (0, at)
        return outer, block, inner


def enough_items(backend: ki.Backend) -> int:
    """To fill a device. It ignores the number of cores, so that rounding does not depend on that."""
    return 1 << (12 if backend.capabilities.serial_groups else 18)


def index_type(count: int) -> type[np.signedinteger[Any]]:
    return np.int32 if count < 2**31 else np.int64
