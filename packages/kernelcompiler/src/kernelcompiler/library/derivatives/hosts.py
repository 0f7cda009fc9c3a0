"""What stands for NumPy's functions that a program would leave to Python, under a derivative."""

import functools
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import hosts
from ..axes import with_axis
from ..primitives import with_rules

__kernel_library__ = True


def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return np.take_along_axis(a, np.argsort(ki.detach(a), axis, kind="stable"), axis)


def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = with_axis(a, axis)
    return np.take_along_axis(a, np.argpartition(ki.detach(a), kth, axis), axis)


def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = with_axis(a, axis)

    def backward(k: int, c: Any, result: Any, a: Any) -> Any:
        return np.flip(np.cumsum(np.flip(c, axis), axis), axis)

    forward = lambda k, t, result, a: np.cumsum(t, axis)  # noqa: E731
    return with_rules(functools.partial(np.cumsum, axis=axis, dtype=dtype), forward, backward, a)


def _turned(a: Any) -> Any:
    return np.swapaxes(np.conjugate(a) if a.dtype.kind == "c" else a, -1, -2)


def _product_backward(k: int, c: Any, result: Any, a: Any, b: Any) -> Any:
    if k and b.ndim == 2 and a.ndim > 2:  # The stack adds up, so it is one product.
        a, c = a.reshape(-1, a.shape[-1]), c.reshape(-1, c.shape[-1])
    gradient, own = _turned(a) @ c if k else c @ _turned(b), b if k else a
    gradient = gradient.sum(tuple(range(gradient.ndim - own.ndim))) if gradient.ndim > own.ndim else gradient
    for axis in ki.unroll(range(own.ndim - 2)):
        if own.shape[axis] == 1:
            gradient = gradient.sum(axis, keepdims=True)
    return gradient if own.dtype.kind == "c" else gradient.real


def matmul(a: Any, b: Any, dtype: Any) -> Any:
    forward = lambda k, t, result, a, b: a @ t if k else t @ b  # noqa: E731
    return with_rules(functools.partial(hosts.matmul, dtype=dtype), forward, _product_backward, a, b)
