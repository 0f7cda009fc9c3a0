"""The algorithms under a derivative, as array expressions. Python may still find the positions of values."""

from typing import Any

import numpy as np

import kernelinterface as ki

__kernel_library__ = True


def taken(x: Any, positions: Any, axis: int) -> Any:
    return ki.each_array(lambda array: np.take_along_axis(array, positions, axis), x)


def _shape(x: Any) -> Any:
    return ki.elementwise(lambda _: False, x).shape


def _along_first(numbers: Any, ndim: int) -> Any:
    return numbers.reshape((len(numbers), *(1,) * (ndim - 1)))


def scan(op: Any, x: Any, axis: int, starts: Any = None) -> Any:
    """Each round doubles the run that a value stands for. `starts` has each position's segment's first."""
    x = ki.each_array(lambda array: np.moveaxis(array, axis, 0).copy(), x)
    shape, step = _shape(x), 1
    behind = np.arange(shape[0]) if starts is None else np.arange(shape[0]) - starts
    for _ in range(int(max(shape[0] - 1, 0) if starts is None else behind.max(initial=0)).bit_length()):
        earlier = ki.each_array(lambda array: np.roll(array, step, 0), x)  # noqa: B023
        has_earlier = _along_first(behind >= step, len(shape))
        x = ki.elementwise(
            lambda a, b, has: ki.rebuild(b, ki.leaves(op(a, b))) if has else b, earlier, x, has_earlier
        )
        step *= 2
    return ki.each_array(lambda array: np.moveaxis(array, 0, axis).copy(), x)


def reduce(op: Any, x: Any, axis: Any, init: Any) -> Any:
    """Each round combines neighbours."""
    ndim = len(_shape(x))
    axes = (
        tuple(range(ndim))
        if axis is None
        else tuple([k % ndim for k in (axis if isinstance(axis, tuple) else (axis,))])
    )

    def in_rows(array: Any) -> Any:
        moved = np.moveaxis(array, axes, range(len(axes))).copy()
        return moved.reshape((int(np.prod(moved.shape[: len(axes)])), *moved.shape[len(axes) :]))

    x = ki.each_array(in_rows, x)
    count, rank = _shape(x)[0], ndim - len(axes) + 1
    if count == 0 and init is None:
        raise ValueError("cannot reduce an empty array without init")
    length = count
    for _ in range(max(count - 1, 0).bit_length()):
        seconds = 2 * np.arange((length + 1) // 2) + 1
        evens = ki.each_array(lambda array: array[::2], x)
        odds = ki.each_array(lambda array: array[np.minimum(seconds, length - 1)], x)  # noqa: B023
        is_pair = _along_first(seconds < length, rank)
        x = ki.elementwise(
            lambda a, b, has: ki.rebuild(a, ki.leaves(op(a, b))) if has else a, evens, odds, is_pair
        )
        length = (length + 1) // 2
    first = ki.each_array(lambda array: array[:1].sum(0, array.dtype, keepdims=True), x)
    if init is not None:
        first = ki.elementwise(lambda a: ki.rebuild(a, ki.leaves(op(init, a) if count else init)), first)
    return ki.each_array(lambda array: array[0], first)


def segmented_reduce(op: Any, x: Any, offsets: Any, axis: int, init: Any, plain: Any) -> Any:
    """`plain` is the result with no derivative, which an empty segment keeps unless there is `init`."""
    shape = _shape(x)
    if shape[axis] == 0:
        x = plain
    else:
        segments = np.searchsorted(offsets, np.arange(shape[axis]), "right") - 1
        x = scan(
            op, x, axis, np.where(segments < 0, np.arange(shape[axis]), offsets[np.maximum(segments, 0)])
        )
        x = ki.each_array(lambda array: np.take(array, np.maximum(offsets[1:] - 1, 0), axis), x)
    is_full = np.moveaxis(_along_first(offsets[1:] > offsets[:-1], len(shape)), 0, axis)

    def total(last: Any, default: Any, has: Any) -> Any:
        if init is None:
            return ki.rebuild(default, ki.leaves(last)) if has else default
        return ki.rebuild(default, ki.leaves(op(init, last))) if has else ki.rebuild(default, ki.leaves(init))

    return ki.elementwise(total, x, plain, is_full)
