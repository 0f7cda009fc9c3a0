"""Explicit atomics on several elements. Each element is atomic by itself."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import by_size

__kernel_library__ = True


def on_row(atomic: Any, row: Any, *operands: Any, is_wanted: bool, overlaps: bool) -> Any:
    """Gives the old values if they are wanted. Operands count as they were before any element changed."""
    arrays = [_as_array(x, row.dtype, overlaps) for x in operands]
    old = np.empty(row.shape, row.dtype) if is_wanted else None
    by_size(
        lambda *views: _visit(ki.unroll, atomic, old, *views),
        lambda *views: _visit(lambda indices: indices, atomic, old, *views),
        row,
        *arrays,
    )
    return old


def _as_array(x: Any, dtype: Any, overlaps: bool) -> Any:
    if not isinstance(x, np.ndarray):
        return np.array(x, dtype)
    return x.copy() if overlaps else x


def _visit(loop: Any, atomic: Any, old: Any, row: Any, *operands: Any) -> None:
    for x in operands:
        if x.ndim > row.ndim or any(n != 1 and n != size for n, size in _last_axes(x, row.shape)):
            raise ValueError(f"could not broadcast an operand from shape {x.shape} into shape {row.shape}")
    for index in loop(np.ndindex(row.shape)):
        values = [x[tuple(0 if n == 1 else k for n, k in _last_axes(x, index))] for x in operands]
        found = atomic(row, index, *values)
        if old is not None:
            old[index] = found


def _last_axes(x: Any, items: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    return tuple(zip(x.shape, items[len(items) - x.ndim :]))
