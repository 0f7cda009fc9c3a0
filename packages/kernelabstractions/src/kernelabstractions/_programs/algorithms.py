"""The algorithms in a program. Maps and NumPy's folds fuse with its expressions. Python calls the rest."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

import kernelinterface as ki
from kernelinterface import structures

from .. import _algorithms as real
from .._algorithms.columns import is_array
from .._algorithms.elementwise import identity
from .._algorithms.top import TopK
from . import differentiable

__kernel_library__ = True

_AS_UFUNCS = (operator.add, np.add), (operator.mul, np.multiply), (max, np.maximum), (min, np.minimum)
_FOLDS = (
    *(np.add, np.multiply, np.minimum, np.maximum, np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


def _map(f: Any, *arrays: Any, out: Any = None) -> Any:
    return _delivered(out, ki.elementwise(f, *arrays))


def _delivered(out: Any, result: Any) -> Any:
    if out is None:
        return result
    if isinstance(out, np.ndarray) and not isinstance(result, tuple):
        out[...] = result
    elif isinstance(out, tuple):
        for k in ki.unroll(range(len(out))):
            _delivered(out[k], result[k])
    else:
        ki.host_call(real.map, lambda: None, out, identity, result, out=out)
    return out


def _as_ufunc(op: Any, x: Any) -> Any:
    """The one whose own `reduce` gives what `reduce(op, x)` does, if it is told the type."""
    if isinstance(x, np.ndarray):
        for ufunc in _FOLDS:
            if op is ufunc:
                return ufunc
        for function, ufunc in _AS_UFUNCS:
            if op is function and ki.dtype_kind(x.dtype) in "iuf":
                return ufunc
    return None


def _reduce(op: Any, x: Any, axis: Any = None, init: Any = None, out: Any = None) -> Any:
    ufunc = _as_ufunc(op, x)
    if ufunc is not None:
        x = x if init is None else x.astype(np.result_type(x, init), copy=False)
        total = ufunc.reduce(x, axis, None if op is ufunc else x.dtype, initial=init)
        if op is not ufunc and init is None and x.size == 0 and np.size(total) != 0:
            raise ValueError("cannot reduce an empty array without init")
        return _delivered(out, total)

    if _is_differentiated(x):
        return _delivered(out, differentiable.reduce(op, _as_folded(op, x, init), axis, init))

    def like() -> Any:
        folded = ki.each_array(
            lambda array: array.sum(axis, array.dtype, keepdims=True), _folded(op, x, init)
        )
        return ki.each_array(
            lambda array: array.squeeze(axis if axis is not None else _all(array))[None], folded
        )

    return _delivered(
        out, ki.each_array(lambda a: a[0], ki.host_call(_reduce_in_a_row, like, (), op, x, axis, init))
    )


def _is_differentiated(x: Any) -> bool:
    return ki.derivative_order() > 0 and not (isinstance(x, np.ndarray) and x.dtype.kind in "biu")


def _as_folded(op: Any, x: Any, init: Any) -> Any:
    """`x`, in the type of `_folded`."""
    return ki.elementwise(
        lambda value: ki.rebuild(op(value if init is None else init, op(value, value)), ki.leaves(value)), x
    )


def _all(array: Any) -> tuple[int, ...]:
    return tuple(range(array.ndim))


def _folded(op: Any, x: Any, init: Any) -> Any:
    """Arrays like `x`, of the type that its values take as `op` folds them."""
    if isinstance(op, np.ufunc) and op.signature is None:
        return ki.each_array(lambda array: op.accumulate(array, -1), x)
    return ki.elementwise(lambda value: op(value if init is None else init, op(value, value)), x)


def _reduce_in_a_row(op: Any, x: Any, axis: Any, init: Any) -> Any:
    """With a first axis of length 1, so that no result is a number, for which the host would wait."""
    ndim = min(leaf.ndim for leaf in structures.walk(x) if is_array(leaf))
    axes = tuple(k + 1 for k in normalize_axis_tuple(range(ndim) if axis is None else axis, ndim))
    return real.reduce(op, structures.transform(x, lambda a: a[None] if is_array(a) else a), axes, init)


def _mapreduce(f: Any, op: Any, *arrays: Any, axis: Any = None, init: Any = None, out: Any = None) -> Any:
    return _reduce(op, ki.elementwise(f, *arrays), axis, init, out)


def _along(x: Any, axis: Any) -> Any:
    return x if axis is not None else ki.each_array(np.ravel, x)


def _positions(x: Any) -> Any:
    return ki.elementwise(lambda _: np.int64(0), x)


def _scan(op: Any, x: Any, axis: Any = -1) -> Any:
    if _is_differentiated(x) and _as_ufunc(op, x) is np.add:
        return np.cumsum(x, axis)
    if _is_differentiated(x):
        return differentiable.scan(op, _as_folded(op, _along(x, axis), None), axis or 0)
    return ki.host_call(real.scan, lambda: _folded(op, _along(x, axis), None), (), op, x, axis)


def _sort(x: Any, key: Any = None, axis: Any = -1) -> Any:
    if _is_differentiated(x):
        return differentiable.taken(_along(x, axis), _argsort(x, key, axis), axis or 0)
    return ki.host_call(real.sort, lambda: _along(x, axis), (), x, key, axis)


def _argsort(x: Any, key: Any = None, axis: Any = -1) -> Any:
    return ki.host_call(real.argsort, lambda: _positions(_along(x, axis)), (), x, key, axis)


def _resized(x: Any, axis: int, length: Any) -> Any:
    def resize(array: Any) -> Any:
        shape = [length if k == axis % array.ndim else array.shape[k] for k in range(array.ndim)]
        return np.empty(shape, array.dtype)

    return ki.each_array(resize, x)


def _topk(
    x: Any, k: int, axis: Any = -1, largest: bool = True, sorted: bool = True, *, key: Any = None
) -> Any:
    def like() -> TopK:
        values = _resized(_along(x, axis), 0 if axis is None else axis, k)
        return TopK(values, _positions(values))

    top = ki.host_call(real.topk, like, (), x, k, axis, largest, sorted, key=key)
    return (
        TopK(differentiable.taken(_along(x, axis), top[1], axis or 0), top[1])
        if _is_differentiated(x)
        else top
    )


def _some(x: Any) -> int:
    """A length that depends on the data."""
    return int(_positions(x).sum())


def _compress(mask: Any, x: Any) -> Any:
    like = lambda: ki.each_array(lambda a: a[mask != 0], x)  # noqa: E731
    return like() if _is_differentiated(x) else ki.host_call(real.compress, like, (), mask, x)


def _unique(x: Any, *flags: Any, **options: Any) -> Any:
    if not _is_differentiated(x):
        return _plain_unique(x, *flags, **options)

    def with_firsts(
        return_index: Any = False,
        return_inverse: Any = False,
        return_counts: Any = False,
        axis: Any = None,
        **rest: Any,
    ) -> Any:
        _, firsts, *others = _plain_unique(x, True, return_inverse, return_counts, axis, **rest)
        values = ki.each_array(lambda array: np.take(array, firsts, axis), x)
        extra = (*(firsts,) * ki.static(bool(return_index)), *others)
        return (values, *extra) if len(extra) else values

    return with_firsts(*flags, **options)


def _plain_unique(x: Any, *flags: Any, **options: Any) -> Any:
    def like(
        return_index: Any = False,
        return_inverse: Any = False,
        return_counts: Any = False,
        axis: Any = None,
        **_: Any,
    ) -> Any:
        values = _resized(_along(x, axis), 0 if axis is None else axis, _some(x))
        counts, places = np.empty(_some(x), np.int64), _positions(x)
        inverse = places if axis is None else np.empty(places.shape[axis], np.int64)
        wanted = ki.static((bool(return_index), bool(return_inverse), bool(return_counts)))
        others = (counts,) * wanted[0] + (inverse,) * wanted[1] + (counts,) * wanted[2]
        return (values, *others) if len(others) else values

    return ki.host_call(real.unique, lambda: like(*flags, **options), (), x, *flags, **options)


def _searchsorted(sorted: Any, x: Any, side: str = "left") -> Any:
    if isinstance(sorted, np.ndarray):
        return np.searchsorted(sorted, x, side)  # type: ignore[call-overload]
    return ki.host_call(real.searchsorted, lambda: _positions(x), (), sorted, x, side)


def _bincount(x: Any, minlength: int = 0) -> Any:
    return ki.host_call(real.bincount, lambda: np.empty(_some(x), np.int64), (), x, minlength)


def _segmented_reduce(op: Any, x: Any, offsets: Any, axis: int = 0, init: Any = None, out: Any = None) -> Any:
    like = lambda: _resized(_folded(op, x, init), axis, len(offsets) - 1)  # noqa: E731
    totals = ki.host_call(real.segmented_reduce, like, (), op, x, offsets, axis, init)
    if _is_differentiated(x):
        totals = differentiable.segmented_reduce(
            op, _as_folded(op, x, init), offsets, axis, init, ki.detach(totals)
        )
    return _delivered(out, totals)


for _name in real.__all__:
    ki.in_programs(getattr(real, _name))(globals()[f"_{_name}"])
