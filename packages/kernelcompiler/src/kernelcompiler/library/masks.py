"""Finding positions: those that a mask has set, and those where an index does not repeat."""

import math
from typing import Any

import numpy as np

import kernelinterface as ki

from .primitives import by_size

__kernel_library__ = True
__kernel_inbounds__ = True

_FEW = 16


def flatnonzero(a: Any) -> Any:
    a = np.asarray(a)
    found, count = np.empty(a.size, np.int64), 0
    for position, x in enumerate(a.flat):
        found[count] = position
        count += int(bool(x))
    return found[:count]


def nonzero(a: Any) -> tuple[Any, ...]:
    a = np.asarray(a)
    if a.ndim == 0:
        raise TypeError("np.nonzero needs an array that has an axis")
    return _unravelled(flatnonzero(a), a.shape)


def _unravelled(rest: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    positions: tuple[Any, ...] = ()
    for length in shape[:0:-1]:
        rest, positions = rest // max(length, 1), (rest % max(length, 1), *positions)
    return rest, *positions


def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    indices, shape = np.asarray(indices), tuple(map(int, shape if np.ndim(shape) else (shape,)))
    if indices.dtype.kind not in "iu" or not shape:
        raise TypeError("np.unravel_index needs integers, and a shape that has an axis")
    if min(shape) < 0 or np.any((indices < 0) | (indices >= math.prod(shape))):
        raise ValueError(f"an index is out of bounds for the shape {shape}")
    return _unravelled(indices[()].astype(np.int64), shape)


def argwhere(a: Any) -> Any:
    return np.stack(nonzero(a), 1)


def last_of_each(keys: Any) -> Any:
    """For each key, whether no later one equals it."""
    return by_size(_by_pairs, _by_sorting, keys.ravel()).reshape(keys.shape)


def _by_pairs(keys: Any) -> Any:
    count = ki.static(len(keys))
    if count > _FEW:
        return _by_sorting(keys)
    return np.array([(keys[k + 1 :] != keys[k]).all() for k in range(count)], np.bool_)


def _by_sorting(keys: Any) -> Any:
    order, is_last = np.argsort(keys, kind="stable"), np.ones(len(keys), np.bool_)
    for k in range(len(keys) - 1):
        is_last[order[k]] = keys[order[k]] != keys[order[k + 1]]
    return is_last
