"""`compress` and `nonzero`."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .._kernel import kernel
from .._space import unravel
from .columns import Column, Shape, allocate, parts_of, prepare, stored_type, template_of
from .lines import Lines, index_type, lines_of
from .packing import Packing, packing_of, trimmed_column

__kernel_library__ = "compress"
__kernel_disjoint__ = True
__kernel_inbounds__ = True


@ki.algorithm
def compress(mask: Any, x: Any) -> Any:
    """`x[mask]`: the elements, or rows, where `mask` is true, in order. It waits to learn how many."""
    backend = ki.get_backend((mask, x))
    (_, flags, covered), (_, columns, shape) = prepare(mask), prepare(x)
    if flags[0].template or flags[0].parts[0].dtype.names:
        raise TypeError("the mask must be one array of bools or numbers")
    if not covered:  # As in NumPy, it chooses the whole of `x`, along a new axis.
        return compress(flags[0].parts[0][None], columns[0].view(lambda array, _: array[None]).result())
    if shape[: len(covered)] != covered:
        raise ValueError(f"a mask of shape {covered} does not match the leading axes of shape {shape}")
    like = stored_type(columns[0].example())
    lines = None if 0 in shape else lines_of(columns, shape, range(len(covered)), like)
    return _packed(backend, flags, covered, lines, shape[len(covered) :], like)


@ki.replayed
def nonzero(x: Any) -> tuple[Any, ...]:
    """For each axis, the int64 positions of the elements that are not zero. It waits to learn how many."""
    backend, flags, shape = prepare(x)
    if not shape:
        raise ValueError("nonzero needs an array with at least one axis: use atleast_1d")
    like = (np.int64(0),) * len(shape)
    return _packed(backend, flags, shape, _Positions((), (), shape, (), None, template_of(like)), (), like)


class _Positions(Lines):
    def get(self, outer: int, k: int, inner: int) -> Any:
        return tuple(np.int64(at) for at in unravel(k, self.along))


def _packed(
    backend: ki.Backend, flags: list[Column], covered: Shape, lines: Any, row: Shape, like: Any
) -> Any:
    if 0 in covered:
        return allocate(backend, (0, *row), like).result()
    chosen = lines_of(flags, covered, range(len(covered)), index_type(math.prod(covered))(0), bool)
    packing = packing_of(backend, chosen, math.prod(row) == 1)
    new_shape = (packing.room(math.prod(row) * sum(part.nbytes for part in parts_of(like))), *row)
    result = allocate(backend, new_shape, like)
    if 0 not in new_shape:
        _pack(backend)(lines_of([result], new_shape, [0], like), lines, packing, **packing.sizes(lines))
    if new_shape[0] < chosen.length:
        return result.result()
    return backend.on_host(trimmed_column, result, packing.total)


@kernel(padding="skip")
def _pack(target: Lines, lines: Lines, packing: Packing) -> None:
    _, block, inner = packing.runs.locate(lines)
    position = packing.before(block)
    for at in packing.run(block):
        if packing.chosen.get(0, at, 0):
            target.put(0, position, inner, lines.get(0, at, inner))
            position += 1
