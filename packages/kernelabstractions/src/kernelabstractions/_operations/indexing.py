"""Indexing by arrays of integers and by masks, and the functions that are spelled with it."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import kernelinterface as ki

from .._algorithms.elementwise import map
from .._algorithms.gathering import Choice, checked, gather
from .._algorithms.scattering import scatter, store_where, update
from .._algorithms.selection import compress, nonzero
from .._space import unravel
from .creation import arange
from .functions import implements, unsupported
from .ufuncs import Cast, into, operand, placed, weak_type
from .views import broadcast_to

__kernel_library__ = True

_KINDS_OF_SUMS = {"i"}, {"u"}, {"i", "u"}, {"f"}, {"c"}


class _Key(NamedTuple):
    """A key whose ints, slices and new axes have been applied."""

    view: Any
    """The axes that arrays index come first."""
    arrays: list[Any]
    """Integers and masks, of the host or the device."""
    before: int
    axes: tuple[int, ...]

    @property
    def mask(self) -> Any:
        """Its one array, if that is a mask on the device."""
        (first, *others) = self.arrays
        return first if not others and first.dtype == bool and isinstance(first, ki.DeviceArray) else None

    def choice(self) -> Choice:
        indices: list[Any] = []
        for array in self.arrays:
            if array.dtype == bool:
                indices += nonzero(array) if isinstance(array, ki.DeviceArray) else array.nonzero()
            else:
                indices.append(array)
        if all(each.size for each in indices):
            for each, axis, extent in zip(indices, self.axes, self.view.shape):
                if isinstance(each, np.ndarray):  # These errors need not wait for the device.
                    checked(each.max(), axis, extent), checked(each.min(), axis, extent)
        on_device = tuple(placed(self.view.backend, each) for each in indices)
        return Choice(self.view, on_device, self.before, self.axes)


def _entry(entry: Any) -> Any:
    """None, `...`, a slice, an int or an array."""
    if entry is None or entry is Ellipsis or isinstance(entry, slice):
        return entry
    if not isinstance(entry, ki.DeviceArray):
        if hasattr(entry, "__index__") and not isinstance(entry, bool | np.ndarray):
            return operator.index(entry)
        given, entry = entry, np.asarray(entry)
        if not entry.size and given is not entry:
            entry = entry.astype(np.int64)
        if not entry.ndim and entry.dtype.kind in "iu":
            return int(entry)
    if entry.dtype.kind not in "biu":
        raise IndexError("only ints, slices, ..., None and arrays of integers or bools are valid indices")
    return entry


def _width(entry: Any) -> int:
    """How many of the array's axes an entry indexes."""
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if _is_array(entry) and entry.dtype == bool else 1


def _is_array(entry: Any) -> bool:
    return isinstance(entry, ki.DeviceArray | np.ndarray)


def _parsed(array: Any, key: Any) -> _Key:
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    if (spare := array.ndim - sum(_width(entry) for entry in entries)) < 0:
        raise IndexError(
            f"too many indices: the array has {array.ndim} axes, but {array.ndim - spare} were indexed"
        )
    basic: list[Any] = []
    moved: list[int] = []
    names: list[int] = []
    arrays, axis, view_axis = [], 0, 0
    for entry in entries:
        width = spare if entry is Ellipsis else _width(entry)
        if _is_array(entry):
            if entry.dtype == bool:
                _check_mask(entry.shape, array.shape[axis:], axis)
            basic += [slice(None)] * width or [None]  # A 0-d mask chooses along a new axis.
            arrays.append(entry if width else entry[None])
            moved += range(view_axis, view_axis + max(width, 1))
            names += range(axis, axis + max(width, 1))
        else:
            basic.append(entry)
        axis += width
        view_axis += width if entry is Ellipsis else 0 if isinstance(entry, int) else max(width, 1)
    view = array[tuple(basic) if any(entry is Ellipsis for entry in entries) else (*basic, ...)]
    # The indices' axes stand where they do in the key if they are neighbours there, ints included.
    places = [k for k, entry in enumerate(entries) if _is_array(entry) or isinstance(entry, int)]
    before = moved[0] if moved and places[-1] - places[0] < len(places) else 0
    if moved != [*range(len(moved))]:
        view = view.transpose(*moved, *[k for k in range(view.ndim) if k not in moved])
    return _Key(view, arrays, before, tuple(names))


def _check_mask(shape: tuple[int, ...], extents: tuple[int, ...], first: int) -> None:
    for axis, (own, extent) in enumerate(zip(shape, extents), first):
        if own and own != extent:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; "
                f"size of axis is {extent} but size of corresponding boolean axis is {own}"
            )


def _as_basic(key: Any) -> tuple[Any, ...]:
    return tuple(_entry(entry) for entry in (key if isinstance(key, tuple) else (key,)))


def get(array: Any, key: Any) -> Any:
    parsed = _parsed(array, key)
    if not parsed.arrays:
        return array[_as_basic(key)]
    if parsed.mask is not None and parsed.mask.size and not parsed.before:
        return compress(parsed.mask, parsed.view)
    return gather(parsed.choice())


def put(array: Any, key: Any, value: Any) -> None:
    parsed = _parsed(array, key)
    if not parsed.arrays:
        array[_as_basic(key)] = value
        return
    if not array.writeable:
        raise ValueError("assignment destination is read-only")
    values, mask, view = _values(array, value, array.dtype), parsed.mask, parsed.view
    if mask is not None and mask.size:
        others = view.shape[mask.ndim :]
        one = (*others[: parsed.before], 1, *others[parsed.before :])
        if values.ndim < len(one) - parsed.before or values.shape[parsed.before - len(one)] == 1:
            # Each chosen place gets the same, so the host need not learn how many there are.
            return store_where(view, mask[(..., *[None] * len(others))], _fitted(values, one).reshape(others))
    choice = parsed.choice()
    scatter(choice, _fitted(values, choice.shape), all(each.dtype == bool for each in parsed.arrays))


def _values(array: Any, value: Any, dtype: Any) -> Any:
    if isinstance(value, ki.DeviceArray):
        return value if value.dtype == dtype else value.astype(dtype)
    if isinstance(value, int | float | complex | np.generic):
        one = ki.similar(array, (), dtype)
        one.fill(value)
        return one
    is_sequence = isinstance(value, np.ndarray | list | tuple | range)
    return placed(array.backend, value if is_sequence else operand(value), dtype)


def _fitted(values: Any, shape: tuple[int, ...]) -> Any:
    while values.ndim > len(shape) and len(values) == 1:
        values = values[0, ...]
    return values if values.shape == shape else broadcast_to(values, shape)


@implements(np.ufunc.at)
def _at(function: np.ufunc, a: Any, key: Any, *operands: Any) -> None:
    if not isinstance(a, ki.DeviceArray):
        raise TypeError(f"{function.__name__}.at cannot change a host array by device arrays: use asarray")
    operands = tuple(
        placed(a.backend, x) if isinstance(x, np.ndarray | list | tuple) else operand(x) for x in operands
    )
    if a.dtype.kind in "iu" and operands and operands[0].__class__ is int:
        limits = np.iinfo(a.dtype)  # Here NumPy lets an int that does not fit wrap the result.
        operands = operands if limits.min <= operands[0] <= limits.max else (np.int64(operands[0]),)
    loop = function.resolve_dtypes((a.dtype, *[weak_type(x) for x in operands], None), casting="unsafe")
    parsed = _parsed(a, key)
    if not parsed.arrays:
        parsed = _Key(parsed.view[None], [np.zeros((), np.int64)], 0, (0,))
    choice = parsed.choice()
    f: Any = Cast(function, loop[:-1], (a.dtype,))
    if not operands:
        return update(choice, _Unary(f), broadcast_to(ki.similar(a, (), bool), choice.shape))
    # Sums of integers wrap alike at any width, and those of floats are in any order anyway.
    is_sum = function in (np.add, np.subtract) and {loop[-1].kind, a.dtype.kind} in _KINDS_OF_SUMS
    is_own = is_sum or all(dtype == a.dtype for dtype in loop)
    values = _values(a, operands[0], loop[1])
    values = values.astype(a.dtype, copy=False) if is_own else values
    update(choice, function if is_own else f, _fitted(values, choice.shape))


class _Unary(NamedTuple):
    function: Any

    def __call__(self, x: Any, _: Any) -> Any:
        return self.function(x)


def _indices(a: Any, indices: Any, extent: int, mode: str) -> Any:
    if not isinstance(a, ki.DeviceArray):
        raise TypeError("a device array cannot index a host array: move one with asarray or to_numpy")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if isinstance(indices, list | tuple) and a.backend.is_recording:
        indices = placed(a.backend, indices)
    if not isinstance(indices, ki.DeviceArray):
        indices = np.asarray(indices, None if np.size(indices) else np.int64)
    if indices.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if indices.dtype == bool or mode != "raise":
        indices = indices.astype(np.int64, copy=False)
    if mode == "raise" or not extent:
        return indices
    return indices % extent if mode == "wrap" else np.clip(indices, 0, extent - 1)


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    indices = _indices(a, indices, a.shape[axis], mode)
    return into(out, get(a, (*[slice(None)] * axis, indices)))


@implements(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    indices, values = _indices(a, ind, a.size, mode).reshape(-1), _values(a, v, a.dtype).reshape(-1)
    if values.size > 1:
        values = np.tile(values, -(-len(indices) // len(values)))[: len(indices)]
    if values.size and a.is_contiguous:
        put(a.reshape(-1), indices, values)
    elif values.size:
        put(a, _unravel_index(map(_from_start, placed(a.backend, indices), a.size), a.shape), values)


def _from_start(position: Any, extent: int) -> int:
    return checked(position, 0, extent)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    spread: Any = _Unravel(ki.sizes(shape, "shape", 0))
    return map(spread, indices)


class _Unravel(NamedTuple):
    shape: tuple[int, ...]

    def __call__(self, position: Any) -> tuple[Any, ...]:
        if not 0 <= position < math.prod(self.shape):
            raise ValueError(
                f"index {position} is out of bounds for an array of size {math.prod(self.shape)}"
            )
        return unravel(int(position), self.shape)


def _along(arr: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key that takes `indices` along an axis, and each position along the others."""
    indices, axis = placed(ki.get_backend(arr), indices), normalize_axis_index(axis, arr.ndim)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise ValueError("indices and arr must have the same number of axes")
    return tuple(
        indices if k == axis else arange(arr.backend, extent)[(..., *[None] * (arr.ndim - 1 - k))]
        for k, extent in enumerate(arr.shape)
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr = arr.reshape(-1) if axis is None else arr
    return get(arr, _along(arr, indices, axis or 0))


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        raise unsupported("numpy.put_along_axis", " with axis=None")
    put(arr, _along(arr, indices, axis), values)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    condition = placed(ki.get_backend(a), condition)
    if condition.ndim != 1:
        raise ValueError("condition must have one axis")
    return _take(a, nonzero(condition)[0], axis, out)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(np.ravel(condition), arr)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, axis = (arr.reshape(-1), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    kept = ki.ones(ki.get_backend(arr), arr.shape[axis], bool)
    kept[obj, ...] = False
    return get(arr, (*[slice(None)] * axis, kept))


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    if any(np.ndim(each) != 1 for each in args):
        raise ValueError("each index must have one axis")
    lines = [np.nonzero(each)[0] if getattr(each, "dtype", None) == np.bool_ else each for each in args]
    return tuple(
        np.reshape(each, [-1 if j == k else 1 for j in range(len(args))]) for k, each in enumerate(lines)
    )
