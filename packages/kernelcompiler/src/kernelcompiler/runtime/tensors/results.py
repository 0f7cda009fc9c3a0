"""Calls that take tensors, and give tensors back."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

from ..programs.pullbacks import Pullback
from .loans import their_dtype

_LEAVES = frozenset((int, float, bool, str, type(None), np.ufunc, type(lambda: None), np.ndarray))
_ARRAYS = np.ndarray, ki.DeviceArray


def call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    adopt: Callable[[Any], Any],
    as_tensor: Callable[[Any], Any],
) -> Any:
    """`Backend.call_on_tensors`. `adopt` makes an array of a tensor, and `as_tensor` does the reverse."""
    tensor_class = sys.modules["torch"].Tensor
    taken: dict[int, Any] = {}
    given: dict[int, Any] = {}  # By the id of what the function gets: what the caller passed.

    def take(value: Any) -> Any:
        if (key := id(value)) in taken:
            return taken[key]
        if type(value) in _LEAVES:
            ours = value
        elif isinstance(value, tensor_class):
            try:
                ours = adopt(value)
            except (TypeError, BufferError):  # If the function uses it, that raises this again.
                ours = value
        else:
            ours = _within(value, take)
        taken[key], given[id(ours)] = ours, value
        return ours

    def give(value: Any) -> Any:
        if (key := id(value)) not in given:
            if isinstance(value, _ARRAYS):
                given[key] = as_tensor(value)
            elif type(value) is Pullback:
                given[key] = value.on_tensors()
            else:
                return _within(value, give)
        return given[key]

    if keywords:
        keywords = {name: take(value) for name, value in keywords.items()}
    return give(function(*map(take, args), **keywords))


def _within(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value`, with `change` of the things that it holds. If none changes, it is not copied."""
    if type(value) is list:
        items = [*map(change, value)]
        return value if all(new is old for new, old in zip(items, value)) else items
    return structures.transform(value, change) if structures.is_structure(value) else value


def tensor_at(source: Any, address: int, array: Any, is_new: bool) -> Any:
    """A tensor for `array`, which starts at `address`, in the memory of `source`. None if none can be.

    If `source` `is_new` the result counts as no view, since autograd limits what may be done to one.
    """
    dtype, size = their_dtype(array.dtype), array.itemsize
    steps = tuple([stride // size for stride in array.strides])
    distance = address - source.data_ptr()
    if not distance and source.dtype is dtype and source.shape == array.shape and source.stride() == steps:
        return source
    offset = source.storage_offset() * source.element_size() + distance
    if dtype is None or offset % size or any(stride < 0 or stride % size for stride in array.strides):
        return None
    if source.dtype is not dtype:
        return source.new_empty(0, dtype=dtype).set_(
            source.untyped_storage(), offset // size, array.shape, steps
        )
    view = source.as_strided(array.shape, steps, offset // size)
    return view.detach() if is_new else view
