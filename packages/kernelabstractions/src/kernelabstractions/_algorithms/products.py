"""`matmul`. A product with a short side is a reduction; any other gives each item a block of the result.

Where the result has too few blocks to fill the device, the inner axis is cut into *spans*, whose products are
added up afterwards.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from .._space import unravel
from .columns import Column, Shape, broadcast_strides, prepare, restride
from .elementwise import delivered, identity, writable_arrays, write
from .folding import computed_in
from .lines import enough_items
from .reduction import reduce_columns

__kernel_library__ = "matmul"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_SIDE = 16
"""A GPU's group is a square of items with this side."""
_RUN = 4
"""The neighbouring rows or columns that one of those items takes, which it can load as one vector."""
_GROUPS = 256
"""So many fill a large GPU."""
_SHORTEST_SPAN = 256
_ROWS = 8
"""Where a core runs a group, an item has so many rows of one column, and vectors run across items."""
_STRETCH = 128
"""There, so many terms are added in a row before they join the total, which bounds the rounding error."""


@ki.replayed
def matmul(a: Any, b: Any, out: Any = None, as_dot: bool = False) -> Any:
    """`a @ b`, with NumPy's shapes and dtypes. It never waits: two vectors give a 0-d array.

    16-bit floats are added up in float32. `out` may overlap the operands. `as_dot` gives the dtype of
    `np.dot`, which keeps bfloat16, where `@` gives float32.
    """
    backend = ki.get_backend((a, b) if out is None else (a, b, out))
    a, b = (prepare(x)[1][0].parts[0] for x in (a, b))
    shape = _result_shape(a.shape, b.shape)
    dtype = np.matmul.resolve_dtypes((a.dtype, b.dtype, None if out is None else out.dtype))[2]
    if as_dot or (out is not None and a.dtype == b.dtype == out.dtype):
        dtype = np.result_type(a.dtype, b.dtype)
    if out is not None:
        (given,) = writable_arrays(backend, out)
        if given.shape != shape:
            raise ValueError(f"matmul: the result has shape {shape}, but out has {given.shape}")
    is_direct = out is not None and given.dtype == dtype
    is_direct = is_direct and not any(ki.layouts.may_overlap(given, x) for x in (a, b))
    result = given if is_direct else ki.allocate(backend, shape, dtype)
    if result.size:
        c = result[..., None] if b.ndim == 1 else result
        c = c[..., None, :] if a.ndim == 1 else c
        _multiply(backend, c, a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
    if out is not None and not is_direct:
        write(backend, Column((given,)), given.dtype.type, [Column((result,))], shape)
    return result if out is None else out


def _result_shape(a: Shape, b: Shape) -> Shape:
    if not (a and b):
        raise ValueError("matmul: an operand has no axes; to scale by a number, use *")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"matmul: mismatch in the core dimension of shapes {a} and {b}")
    return (*np.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


def _multiply(backend: ki.Backend, c: Any, a: Any, b: Any) -> None:
    zero = computed_in(c.dtype).type(0)
    c, a, b = _stacked(c, a, b)
    (m, n), depth, count = c.shape[-2:], a.shape[-1], math.prod(c.shape[:-2])
    if not depth:
        return c.fill(0)
    if depth > _SIDE and (min(m, n) == 1 or m * n <= _SIDE):
        factors = [Column((a[..., None],)), Column((b[..., None, :, :],))]
        return _add_up(backend, c, _Term(zero), factors, (*c.shape[:-1], depth, n), -2, zero)
    tiles = _tiles_for(backend, count, m, n, depth, zero.itemsize)
    if tiles:
        blocks = -(-m // tiles.size), -(-n // tiles.size)
        wanted = _GROUPS // (count * math.prod(blocks))
    else:
        rows = _ROWS if backend.capabilities.serial_groups and m >= _ROWS else 1
        blocks = -(-m // rows), n
        wanted = enough_items(backend) // (count * math.prod(blocks))
    span = max(-(-depth // max(wanted, 1) // _SIDE) * _SIDE, _SHORTEST_SPAN)
    spans = -(-depth // span)
    parts = c[None] if spans == 1 else ki.allocate(backend, (spans, *c.shape), zero.dtype)
    job = _Job(parts, a, b, span, zero)
    if tiles:
        sizes = {"ndrange": spans * count * math.prod(blocks) * _SIDE**2, "workgroupsize": _SIDE**2}
        _multiply_tiles(backend)(job, tiles, blocks, _is_by_rows(a), not _is_by_rows(b), **sizes)
    else:
        is_wide = n >= _SIDE
        ndrange = (spans * count * blocks[0], n) if is_wide else spans * count * blocks[0] * n
        _multiply_columns(backend)(job, rows, ndrange=ndrange)
    if spans > 1:
        _add_up(backend, c, identity, [Column((parts,))], parts.shape, 0, zero)


def _stacked(c: Any, a: Any, b: Any) -> list[Any]:
    """Views with the same, fewest, batch axes. Matrices that share `b` become one, if their strides allow."""
    batch = c.shape[:-2]
    steps = [broadcast_strides(x, x.ndim - 2, batch) for x in (c, a, b)]
    batch, steps = ki.layouts.coalesce(batch, *steps)
    c, a, b = (restride(x, batch + x.shape[-2:], own + x.strides[-2:]) for x, own in zip((c, a, b), steps))
    if batch and not b.strides[-3]:
        rows, steps = ki.layouts.coalesce(c.shape[-3:-1], c.strides[-3:-1], a.strides[-3:-1])
        if len(rows) == 1:
            c, a = (
                restride(x, x.shape[:-3] + rows + x.shape[-1:], x.strides[:-3] + own + x.strides[-1:])
                for x, own in zip((c, a), steps)
            )
            b = b[..., 0, :, :]
    return [c, a, b]


def _is_by_rows(x: Any) -> bool:
    return bool(abs(x.strides[-1]) <= abs(x.strides[-2]))


class _Term(NamedTuple):
    zero: Any

    def __call__(self, x: Any, y: Any) -> Any:
        return self.zero.dtype.type(x) * self.zero.dtype.type(y)


def _add_up(
    backend: ki.Backend, c: Any, f: Any, columns: list[Column], shape: Shape, axis: int, zero: Any
) -> None:
    delivered(backend, c, reduce_columns(backend, f, np.add, columns, shape, axis, None, zero, c))


class _Job(NamedTuple):
    parts: Any
    """The result, with a first axis for the spans."""
    a: Any
    b: Any
    span: int
    zero: Any
    """Of the type in which terms are multiplied and added."""

    def locate(self, number: int) -> tuple[Any, Any, Any, int, int]:
        """The three matrices of a span of a product, and where that starts and stops."""
        part, *batch = unravel(number, self.parts.shape[:-2])
        a, b, start = self.a[(*batch, ...)], self.b[(*batch, ...)], part * self.span
        return self.parts[(part, *batch)], a, b, start, min(start + self.span, a.shape[1])


def _plus_product(total: Any, x: Any, y: Any) -> Any:
    return ki.fma(x, y, total) if ki.dtype_kind(total.dtype) == "f" else total + x * y


@kernel
def _multiply_columns(job: _Job, rows: ki.Static[int]) -> None:
    (m, n), at, number = job.parts.shape[-2:], index(), job.zero.dtype.type
    block, j = at if isinstance(at, tuple) else divmod(at, n)
    product, block = divmod(block, (m + rows - 1) // rows)
    c, a, b, start, stop = job.locate(product)
    own = [min(block * rows + row, m - 1) for row in range(rows)]
    totals = (number(0),) * rows
    for first in range(start, stop, _STRETCH):
        sums = (number(0),) * rows
        for k in range(first, min(first + _STRETCH, stop)):
            y = number(b[k, j])
            sums = tuple(_plus_product(total, number(a[i, k]), y) for total, i in zip(sums, own))
        totals = tuple(total + more for total, more in zip(totals, sums))
    for row in ki.unroll(range(rows)):
        if block * rows + row < m:
            c[own[row], j] = c.dtype.type(totals[row])


class _Tiles(NamedTuple):
    """A group has a square of the result, and holds `depth` steps of its operands in local memory."""

    size: int
    depth: int


def _tiles_for(backend: ki.Backend, count: int, m: int, n: int, depth: int, itemsize: int) -> _Tiles | None:
    capabilities = backend.capabilities
    widest = (capabilities.max_group_shape or (capabilities.max_group_size,))[0]
    if capabilities.serial_groups or min(widest, capabilities.max_group_size) < _SIDE**2:
        return None
    if min(m, n) <= _RUN or m * n < _SIDE**2 or depth <= _RUN:  # Most of a tile would be padding.
        return None
    is_large = itemsize <= 4 and min(m, n) > 64 and count * m * n >= _GROUPS // 2 * 128**2
    tiles = _Tiles(128, 8) if is_large else _Tiles(64, 16 if itemsize <= 4 else 8 if itemsize == 8 else 4)
    return (
        tiles if 2 * tiles.depth * (tiles.size + _RUN) * itemsize <= capabilities.max_local_memory else None
    )


@kernel(padding="run")
def _multiply_tiles(
    job: _Job, tiles: _Tiles, blocks: Shape, a_by_depth: ki.Static[bool], b_by_depth: ki.Static[bool]
) -> None:
    """The next tiles are fetched into registers while the present ones are multiplied."""
    size, depth, number = ki.static(tiles.size), ki.static(tiles.depth), job.zero.dtype.type
    item, (product, row, column) = ki.get_local_id().x, unravel(ki.get_group_id().x, (0, *blocks))
    c, a, b, start, stop = job.locate(product)
    # The padding spreads a column over the banks, and keeps each run aligned.
    left = ki.localmem((depth, size + _RUN), job.zero.dtype)
    right = ki.localmem((depth, size + _RUN), job.zero.dtype)

    def slots(by_depth: bool) -> list[tuple[int, int]]:
        """Neighbouring items fetch neighbours in memory."""
        numbers = [item + k * _SIDE**2 for k in range(size * depth // _SIDE**2)]
        return [(at % depth, at // depth) if by_depth else (at // size, at % size) for at in numbers]

    def fetch(x: Any, by_depth: bool, first: int, offset: int) -> tuple[Any, ...]:
        last = x.shape[1] - 1  # Past the edge, any value will do, as those results are dropped.
        return tuple(
            number(x[first + k, min(offset + at, last)]) if first + k < stop else number(0)
            for k, at in slots(by_depth)
        )

    def own(position: int) -> list[int]:
        return [k // _RUN * _SIDE * _RUN + position * _RUN + k % _RUN for k in range(size // _SIDE)]

    rows, columns = own(item // _SIDE), own(item % _SIDE)
    totals = ((number(0),) * len(columns),) * len(rows)
    ahead = fetch(a.T, a_by_depth, start, row * size), fetch(b, b_by_depth, start, column * size)
    for first in range(start + depth, stop + depth, depth):
        for slot, value in ki.unroll(tuple(zip(slots(a_by_depth), ahead[0]))):
            left[slot] = value
        for slot, value in ki.unroll(tuple(zip(slots(b_by_depth), ahead[1]))):
            right[slot] = value
        ki.barrier()
        ahead = fetch(a.T, a_by_depth, first, row * size), fetch(b, b_by_depth, first, column * size)
        for k in ki.unroll(range(depth)):
            xs, ys = [left[k, i] for i in rows], [right[k, j] for j in columns]
            totals = tuple(
                tuple(_plus_product(total, x, y) for total, y in zip(sums, ys)) for sums, x in zip(totals, xs)
            )
        ki.barrier()
    for i, sums in ki.unroll(tuple(zip(rows, totals))):
        for j, total in ki.unroll(tuple(zip(columns, sums))):
            if row * size + i < c.shape[0] and column * size + j < c.shape[1]:
                c[row * size + i, column * size + j] = c.dtype.type(total)
