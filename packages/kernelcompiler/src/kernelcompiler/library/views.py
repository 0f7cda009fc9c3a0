"""NumPy's functions that show an array's elements in another shape or order."""

from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import axes_of, one_axis
from .primitives import on_host

__kernel_library__ = True


def flip(m: Any, axis: Any = None) -> Any:
    m = np.asarray(m)
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in axes else 1) for k in range(m.ndim))]


def flipud(m: Any) -> Any:
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    return flip(m, 1)


def expand_dims(a: Any, axis: Any) -> Any:
    a, axis = np.asarray(a), tuple(axis) if isinstance(axis, (tuple, list)) else (axis,)
    axes = axes_of(axis, a.ndim + len(axis))
    return a[*[None if k in axes else slice(None) for k in range(a.ndim + len(axis))], ...]


def squeeze(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    axes = [k for k in axes_of(axis, a.ndim) if axis is not None or ki.static(a.shape[k] == 1)]
    if any(a.shape[k] != 1 for k in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return a[*[0 if k in axes else slice(None) for k in range(a.ndim)], ...]


def _at_least(ndim: int, arrays: Any) -> Any:
    views = [expand_dims(a, tuple(range(ndim - np.ndim(a)))) for a in arrays]
    return views[0] if len(views) == 1 else tuple(views)


def atleast_1d(*arys: Any) -> Any:
    return _at_least(1, arys)


def atleast_2d(*arys: Any) -> Any:
    return _at_least(2, arys)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    i, j = one_axis(axis1, np.ndim(a)), one_axis(axis2, np.ndim(a))
    return np.transpose(a, [j if k == i else i if k == j else k for k in range(np.ndim(a))])


def _moved(ndim: int, source: Any, destination: Any) -> tuple[int, ...]:
    return np.moveaxis(np.broadcast_to(0, range(ndim)), source, destination).shape


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    return np.transpose(a, on_host(_moved, np.ndim(a), source, destination))


def oriented(vector: Any, axis: int, ndim: int) -> Any:
    """A vector that broadcasts along one axis."""
    return vector[:, *[None] * (ndim - 1 - axis)]
