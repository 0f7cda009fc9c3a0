"""`compress` and `searchsorted`."""

import math
import operator
from typing import Any, Literal, NamedTuple

import numpy as np

import kernelinterface as ki

from .._kernel import kernel
from . import elementwise
from .columns import allocate, prepare, stored_type
from .keys import ordered_bits, precedes
from .lines import Lines, Runs, lines_of
from .prefix import scan_lines
from .reduction import first_runs, fold_runs

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True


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
    like, axes = stored_type(columns[0].example()), range(len(covered))
    if 0 in covered:
        return allocate(backend, (0, *shape[len(covered) :]), like).result()
    chosen = lines_of(flags, covered, axes, index_type(math.prod(covered))(0), bool)
    runs = first_runs(backend, chosen, False)
    ends = fold_runs(backend, operator.add, chosen, runs)
    scan_lines(backend, operator.add, ends, ends)
    new_shape = (int(ends.columns[0].parts[0].item(runs.blocks - 1)), *shape[len(covered) :])
    result = allocate(backend, new_shape, like)
    if 0 not in new_shape:
        lines = lines_of(columns, shape, axes, like)
        _pack(backend)(
            lines_of([result], new_shape, [0], like), lines, chosen, ends, runs, ndrange=runs.ndrange(lines)
        )
    return result.result()


def index_type(count: int) -> type[np.signedinteger[Any]]:
    return np.int32 if count < 2**31 else np.int64


@kernel
def _pack(target: Lines, lines: Lines, chosen: Lines, ends: Lines, runs: Runs) -> None:
    _, block, _, inner = runs.locate(lines)
    first = block * runs.size
    position = int(ends.get(0, block - 1, 0)) if block > 0 else 0
    for k in range(min(runs.size, lines.length - first)):
        if chosen.get(0, first + k, 0):
            target.put(0, position, inner, lines.get(0, first + k, inner))
            position += 1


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
        return ki.to_numpy(elementwise.map(search, ki.asarray(backend, x)))[()]
    ki.get_backend((sorted, x))
    return elementwise.map(search, x)


def _nearest(x: Any, like: Any, right: bool) -> tuple[Any, bool]:
    """A number of the table's own type, and the side of it, that give the same place as `x`."""
    if not isinstance(like, np.integer | np.floating) or np.iscomplexobj(x):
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
        # Every item takes the same number of steps, so vectors and warps stay together.
        low, span = 0, self.length
        while span > 1:
            half = span // 2
            low, span = low + half * self._goes_after(value, low + half - 1), span - half
        return np.int64(low + (span > 0 and self._goes_after(value, low)))

    def _goes_after(self, value: Any, position: int) -> bool:
        entries, values = ki.leaves(self.table.get(position)), ki.leaves(value)
        if len(entries) != len(values):
            raise TypeError("searchsorted needs values with as many parts as the sorted array's")
        pairs = zip(entries, values)
        entry, sought = [ordered_bits(keys) for keys in zip(*[_comparable(a, b) for a, b in pairs])]
        return not precedes(sought, entry) if ki.static(self.right) else precedes(entry, sought)


def _comparable(a: Any, b: Any) -> tuple[Any, Any]:
    common = np.result_type(a, b).type
    if a.dtype.kind in "iu" and b.dtype.kind in "iu" and common is np.float64:
        return (a >= 0, np.uint64(a)), (b >= 0, np.uint64(b))
    return common(a), common(b)
