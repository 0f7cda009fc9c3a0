"""Builtins that iterate, and the arithmetic of slices."""

import operator
from typing import Any

__kernel_library__ = True


def total(iterable: Any, /, start: Any = 0) -> Any:
    return fold_from(operator.add, iterable, start)


def product(iterable: Any, /, *, start: Any = 1) -> Any:
    return fold_from(operator.mul, iterable, start)


def some(iterable: Any, /) -> bool:
    for item in iterable:
        if item:
            return True
    return False


def every(iterable: Any, /) -> bool:
    for item in iterable:
        if not item:
            return False
    return True


def fold_from(function: Any, iterable: Any, result: Any) -> Any:
    for item in iterable:
        result = function(result, item)
    return result


def fold(function: Any, iterable: Any, if_empty: str, *default: Any) -> Any:
    started = False
    for item in iterable:
        result = function(result, item) if started else item  # type: ignore[has-type]  # noqa: F821
        started = True
    if started:
        return result
    if default:
        return default[0]
    raise ValueError(if_empty)


def fold_keyed(function: Any, key: Any, iterable: Any, if_empty: str, *default: Any) -> Any:
    """Folds pairs of key and item, since `key` must be called once for each. Gives the item."""
    started = False
    for item in iterable:
        pair = key(item), item
        result = function(result, pair) if started else pair  # type: ignore[has-type]  # noqa: F821
        started = True
    return result[1] if started else fold(function, (), if_empty, *default)


def first(iterator: Any, /, *default: Any) -> Any:
    for item in iterator:
        return item
    if default:
        return default[0]
    raise StopIteration


def contains(iterable: Any, value: Any) -> bool:
    return any(item == value for item in iterable)


def dereference(referent: Any, /) -> Any:
    """What a `weakref.ref` does."""
    return referent


def get_items(keys: tuple[Any, ...], x: Any, /) -> Any:
    """What an `operator.itemgetter` does."""
    return x[keys[0]] if len(keys) == 1 else tuple(x[key] for key in keys)


def get_attributes(names: tuple[str, ...], x: Any, /) -> Any:
    """What an `operator.attrgetter` does."""
    return get_items(tuple(range(len(names))), [fold_from(getattr, name.split("."), x) for name in names])


def make(cls: Any, iterable: Any) -> Any:
    """A NamedTuple's `_make`."""
    return cls(*iterable)


def in_range(value: int, start: int, stop: int, step: int) -> bool:
    inside = (start <= value) & (value < stop) if step > 0 else (stop < value) & (value <= start)
    return inside & ((value - start) % step == 0)


def index(items: Any, value: Any, /) -> int:
    for position, item in enumerate(items):
        if item == value:
            return position
    raise ValueError("tuple.index(x): x not in tuple")


def count(items: Any, value: Any, /) -> int:
    return sum(int(item == value) for item in items)


def slice_indices(start: Any, stop: Any, step: Any, extent: int) -> tuple[int, int, int]:
    """The first index, the length and the step of a slice."""
    if step is None:
        step = 1
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if step > 0:
        first, last = _clamp(start, extent, 0, 0, extent), _clamp(stop, extent, extent, 0, extent)
        return first, (max(last - first, 0) - 1) // step + 1, step
    first, last = _clamp(start, extent, extent - 1, -1, extent - 1), _clamp(stop, extent, -1, -1, extent - 1)
    return first, (max(first - last, 0) - 1) // -step + 1, step


def range_slice(whole: range, key: slice) -> range:
    first, length, step = slice_indices(key.start, key.stop, key.step, len(whole))
    start, step = whole.start + first * whole.step, step * whole.step
    return range(start, start + length * step, step)


def _clamp(bound: Any, extent: int, default: int, low: int, high: int) -> int:
    if bound is None:
        return default
    return max(bound + extent, low) if bound < 0 else min(bound, high)
