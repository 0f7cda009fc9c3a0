"""`searchsorted`."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np

import kernelinterface as ki

from .._kernel import kernel
from . import elementwise
from .columns import Column, allocate, as_dtype, prepare, scalar_of, stored_type
from .keys import ordered_bits, precedes
from .lines import Lines, lines_of

__kernel_library__ = "searchsorted"
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_GROUP, _SHARE = 512, 1 << 14
"""A group that caches the table's top levels seeks so many values."""
_CACHE_BYTES = 32 * 1024


@ki.algorithm
def searchsorted(sorted: Any, x: Any, side: Literal["left", "right"] = "left") -> Any:
    """Where each element of `x` would go in a sorted 1-D array, as int64. NaN sorts last."""
    if side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r}')
    backend, (table,), shape = prepare(sorted)
    if len(shape) != 1 or len({array.shape for array, _ in table.arrays()}) != 1:
        raise ValueError(f"the sorted array must have one axis, not shape {shape}")
    right, is_number = side == "right", isinstance(x, int | float | complex | np.generic)
    if is_number and np.dtype(np.float64) not in backend.capabilities.types:
        x, right = _nearest(x, table.example(), right)
    search: Any = _BinarySearch(table, shape[0], right)
    if is_number:
        found = ki.allocate(backend, (), np.int64)
        elementwise.write(backend, Column((found,)), search, [Column((backend.on_host(_scalar_of, x),))], ())
        return scalar_of(backend, found)
    ki.get_backend((sorted, x))
    _, columns, shape = prepare(x)
    if not (levels := _cached_levels(backend, table, math.prod(shape))):
        return elementwise.map(search, x)
    found, axes, like = (
        allocate(backend, shape, np.int64(0)),
        range(len(shape)),
        stored_type(columns[0].example()),
    )
    sizes = {"ndrange": -(-math.prod(shape) // _SHARE) * _GROUP, "workgroupsize": _GROUP}
    _search_together(backend)(
        found.parts[0].reshape(-1), lines_of(columns, shape, axes, like), search, levels, **sizes
    )
    return found.result()


def _scalar_of(x: Any) -> Any:
    """A Python number is not weak here: it is compared as NumPy's widest of its kind."""
    if (array := np.asarray(x)).dtype == object:
        raise OverflowError(f"{x} does not fit in 64 bits")
    return array[()]


def _cached_levels(backend: ki.Backend, table: Column, count: int) -> int:
    """How many steps of each search a GPU takes in local memory, where scattered loads cost less."""
    capabilities, length = backend.capabilities, len(table.arrays()[0][0])
    if capabilities.serial_groups or capabilities.max_group_size < _GROUP:
        return 0
    if count < _SHARE * capabilities.compute_units or length < 64:
        return 0
    entries = min(capabilities.max_local_memory // 2, _CACHE_BYTES) // max(table.value_bytes(), 4)
    return max(entries.bit_length() - 1, 0)


@kernel(padding="run")
def _search_together(found: Any, sought: Lines, search: "_BinarySearch", levels: ki.Static[int]) -> None:
    """The entries that the first steps can meet are kept as a heap, so those of one step are neighbours."""
    item, first = ki.get_local_id().x, ki.get_group_id().x * _SHARE
    heap, steps = search.table.local(1 << levels), min(levels, (search.length - 1).bit_length())
    for entry in range(item + 1, 1 << steps, _GROUP):
        low, span = search.whole()
        for bit in range(entry.bit_length() - 2, -1, -1):
            low, span = _halved(low, span, entry >> bit & 1 != 0)
        heap.put(entry, search.table.get(_middle(low, span)))
    ki.barrier()
    for at in range(first + item, min(first + _SHARE, len(found)), _GROUP):
        value, node, (low, span) = sought.get(0, at, 0), np.int32(1), search.whole()
        for _ in range(steps):
            is_after = search.goes_after(value, heap.get(node))
            node, (low, span) = 2 * node + is_after, _halved(low, span, is_after)
        found[at] = search.within(value, low, span)


def _nearest(x: Any, like: Any, right: bool) -> tuple[Any, bool]:
    """A number of the table's own type, and the side of it, that give the same place as `x`."""
    if not ki.is_number(like) or like.dtype.kind in "cm" or np.iscomplexobj(x):
        return x, right
    x = x.item() if isinstance(x, np.generic) else x
    nearest: Any
    if isinstance(like, np.integer):
        limits = np.iinfo(like.dtype)
        if x != x:
            return like.dtype.type(limits.max), True
        nearest = like.dtype.type(min(max(x, limits.min), limits.max))
    else:
        with np.errstate(over="ignore"):
            nearest = like.dtype.type(x)
    return nearest, nearest.item() < x or (right and not nearest.item() > x)


class _BinarySearch(NamedTuple):
    table: Any
    length: int
    right: bool

    def __call__(self, value: Any) -> Any:
        return self.within(value, *self.whole())

    def whole(self) -> tuple[Any, Any]:
        position = np.int32 if ki.static(self.length < 2**31) else np.int64
        return position(0), position(self.length)

    def within(self, value: Any, low: Any, span: Any) -> Any:
        # Every item takes the same number of steps, so vectors and warps stay together.
        while span > 1:
            low, span = _halved(low, span, self.goes_after(value, self.table.get(_middle(low, span))))
        return np.int64(low + (span > 0 and self.goes_after(value, self.table.get(low))))

    def goes_after(self, value: Any, entry: Any) -> bool:
        entries, values = ki.leaves(entry), ki.leaves(value)
        if len(entries) != len(values):
            raise TypeError("searchsorted needs values with as many parts as the sorted array's")
        pairs = zip(entries, values)
        entry, sought = [ordered_bits(keys) for keys in zip(*[_comparable(a, b) for a, b in pairs])]
        return not precedes(sought, entry) if ki.static(self.right) else precedes(entry, sought)


def _middle(low: Any, span: Any) -> Any:
    return low + (span >> 1) - 1


def _halved(low: Any, span: Any, is_after: bool) -> tuple[Any, Any]:
    return low + (span >> 1) if is_after else low, span - (span >> 1)


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    common = np.result_type(a, b)
    if a.dtype.kind in "iu" and b.dtype.kind in "iu" and ki.dtype_kind(common) == "f":
        return (a >= 0, np.uint64(a)), (b >= 0, np.uint64(b))
    return as_dtype(common, a), as_dtype(common, b)
