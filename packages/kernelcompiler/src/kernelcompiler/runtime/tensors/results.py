"""Calls that take tensors, and give tensors back."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

from ..programs.pullbacks import Pullback
from .loans import their_dtype

_modules = sys.modules
_PLAIN = frozenset((int, float, bool, str, type(None), np.ufunc, type(lambda: None)))
_ARRAYS = np.ndarray, ki.DeviceArray


def call(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    adopt: Callable[[Any], Any],
    as_tensor: Callable[[Any], Any],
) -> Any:
    """`Backend.call_on_tensors`. `adopt` makes an array of a tensor, and `as_tensor` does the reverse."""
    given: dict[int, tuple[Any, Any]] = {}
    ours = [value if type(value) in _PLAIN else _take(given, adopt, value) for value in args]
    if keywords:
        keywords = {name: _take(given, adopt, value) for name, value in keywords.items()}
    return _give(given, as_tensor, function(*ours, **keywords))


def _take(given: dict[int, tuple[Any, Any]], adopt: Callable[[Any], Any], value: Any) -> Any:
    """`given` gets, by the id of what the function has, that and what the caller has for it."""
    if isinstance(value, _modules["torch"].Tensor):
        try:
            ours = adopt(value)
        except (TypeError, BufferError):  # If the function uses it, that raises this again.
            return value
    elif structures.is_structure(value):
        ours = structures.transform(value, functools.partial(_take, given, adopt))
    else:
        ours = value
    given[id(ours)] = ours, value
    return ours


def _give(given: dict[int, tuple[Any, Any]], as_tensor: Callable[[Any], Any], value: Any) -> Any:
    if (key := id(value)) in given:
        return given[key][1]
    if isinstance(value, _ARRAYS):
        given[key] = value, (tensor := as_tensor(value))
        return tensor
    if type(value) in _PLAIN or isinstance(value, np.generic):
        return value
    if type(value) is Pullback:
        return value.on_tensors()
    give = functools.partial(_give, given, as_tensor)
    if type(value) is list:
        return [*map(give, value)]
    return structures.transform(value, give) if structures.is_structure(value) else value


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
