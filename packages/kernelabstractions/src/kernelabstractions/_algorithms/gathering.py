"""Reading through arrays of indices, and the description of such a choice that writing shares."""

import math
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._kernel import kernel
from .._space import unravel
from .columns import Column, Shape, arrange, prepare, restride, template_of
from .elementwise import identity
from .lines import Lines, Runs

__kernel_library__ = "gather"
__kernel_disjoint__ = True
__kernel_inbounds__ = True


class Choice(NamedTuple):
    """`array[indices]`, in which the indices' axes come after `before` of the array's other axes."""

    array: Any
    indices: tuple[Any, ...]
    """Arrays of integers that broadcast together, one for each of the array's leading axes."""
    before: int
    axes: tuple[int, ...]
    """What errors call those axes."""

    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """The result's axes: those before the indices', the indices' own, and those after."""
        try:
            chosen = np.broadcast_shapes(*(indices.shape for indices in self.indices))
        except ValueError:
            shapes = " ".join(str(indices.shape) for indices in self.indices)
            raise IndexError(f"shape mismatch: indices of shapes {shapes} do not broadcast") from None
        others = self.array.shape[len(self.indices) :]
        for axis, extent in zip(self.axes, self.array.shape):
            if not extent and 0 not in chosen:
                raise IndexError(f"every index is out of bounds for axis {axis} with size 0")
        return others[: self.before], chosen, others[self.before :]

    @property
    def shape(self) -> Shape:
        return sum(self.shapes(), ())

    def lines(self, values: Any) -> Lines:
        """An array that broadcasts to the result's shape, as lines with a value for each index."""
        shape, column = self.shape, Column((values,))
        axes, end = range(len(shape)), self.before + len(self.shapes()[1])
        views, shapes = arrange([column], shape, axes[: self.before], axes[self.before : end], axes[end:])
        return Lines(views, shapes[0], shapes[1], shapes[2], identity, template_of(column.example()))

    def places(self) -> "Places":
        array, rank = self.array, len(self.indices)
        outer, chosen, inner = self.shapes()
        steps = array.strides[rank:]
        outer, (outer_steps,) = ki.layouts.coalesce(outer, steps[: self.before])
        inner, (inner_steps,) = ki.layouts.coalesce(inner, steps[self.before :])
        view = restride(
            array, array.shape[:rank] + outer + inner, array.strides[:rank] + outer_steps + inner_steps
        )
        indices, (along,) = arrange(prepare(*self.indices)[1], chosen, range(len(chosen)))
        return Places(view, indices, outer, along, inner, self.axes)


class Places(NamedTuple):
    """A choice as kernels take it. It is indexed as `Lines` are."""

    array: Any
    indices: tuple[Column, ...]
    outer: Shape
    along: Shape
    inner: Shape
    axes: tuple[int, ...]

    @property
    def length(self) -> int:
        return math.prod(self.along)

    @property
    def extents(self) -> Shape:
        return self.array.shape[: len(self.indices)]

    def cell(self, k: int) -> tuple[int, ...]:
        """What the indices hold at `k`, checked and counted from the start."""
        at = unravel(k, self.along)
        return tuple(map(checked, [column.get(at) for column in self.indices], self.axes, self.extents))

    def element(self, outer: int, cell: tuple[int, ...], inner: int) -> tuple[int, ...]:
        return (*cell, *unravel(outer, self.outer), *unravel(inner, self.inner))


def checked(given: Any, axis: int, extent: int) -> int:
    position = int(np.int64(given))
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is out of bounds for axis {axis} with size {extent}")
    return position + extent if position < 0 else position


@ki.replayed
def gather(choice: Choice) -> Any:
    """A new array of what is chosen. An index out of range raises as in a kernel."""
    backend = prepare(choice.array)[0]
    ki.get_backend((choice.array, choice.indices))
    result = ki.allocate(backend, choice.shape, choice.array.dtype)
    if result.size:
        lines = choice.lines(result)
        _gather(backend)(lines, choice.places(), ndrange=each(lines).ndrange(lines))
    return result


def each(lines: Lines) -> Runs:
    """An item for each value."""
    return Runs(lines.length, 1)


@kernel
def _gather(result: Lines, places: Places) -> None:
    outer, k, inner = each(result).locate(result)
    result.put(outer, k, inner, places.array[places.element(outer, places.cell(k), inner)])
