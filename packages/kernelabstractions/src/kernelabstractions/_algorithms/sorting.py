"""`sort` and `argsort`. Long rows take a radix sort, a byte at a time; short ones count smaller elements."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import kernelinterface as ki

from .._indexing import index
from .._kernel import kernel
from . import radix
from .columns import Column, allocate, arrange, prepare, stored_type
from .elementwise import identity, result_type, write
from .keys import precedes
from .reduction import reduce_columns

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_SHORT = 256


def sort(x: Any, key: Callable[[Any], Any] | None = None, axis: int | None = -1) -> Any:
    """A stably sorted copy, with NaN last. `key` gives a number, or a tuple or struct of them."""
    return _sorted(x, key, axis, indices=False)


def argsort(x: Any, key: Callable[[Any], Any] | None = None, axis: int | None = -1) -> Any:
    """The int64 positions that `sort` takes its elements from."""
    return _sorted(x, key, axis, indices=True)


def _sorted(x: Any, key: Any, axis: int | None, indices: bool) -> Any:
    backend, (column,), shape = prepare(x)
    if not (key is None or callable(key)):
        raise TypeError(f"key must be a function, not {type(key).__name__}")
    along = list(range(len(shape))) if axis is None else [normalize_axis_index(axis, len(shape))]
    others = [k for k in range(len(shape)) if k not in along]
    rows, length = (math.prod(shape[k] for k in group) for group in (others, along))
    like, words_of = stored_type(column.example()), radix.KeyWords(key or identity)
    if key is not None:
        result_type(backend, key, [column])  # It names what the key gives, if that is no number.
    words = result_type(backend, words_of, [column])
    result = allocate(backend, (rows, length), np.int64(0) if indices else like)
    if rows and length:
        source, is_copy = _as_rows(backend, column, shape, others, along, like)
        if length <= _SHORT:
            _place(backend)(result, source, words_of, length, indices, ndrange=(rows, length))
        else:
            digits = _digits_that_differ(backend, source, words_of, words, (rows, length))
            radix.sort_rows(backend, result, source, words_of, digits, indices, is_copy)

    def restore(array: Any, ndim: int) -> Any:
        if axis is None:
            return array.reshape(length)
        order = [*others, *along]
        return array.reshape([shape[k] for k in order]).transpose([order.index(k) for k in range(len(shape))])

    return result.view(restore).result()


def _as_rows(
    backend: ki.Backend, column: Column, shape: Any, others: list[int], along: list[int], like: Any
) -> tuple[Column, bool]:
    """A view with two axes, or else a copy; and whether it is that."""
    (view,), groups = arrange([column], shape, others, along)
    rows, length = map(math.prod, groups)
    if is_copy := max(map(len, groups)) > 1:
        extents = (*groups[0], *groups[1])
        copy = allocate(backend, extents, like)
        write(backend, copy, identity, [view], extents)
        view = copy
    return view.view(lambda array, _: array.reshape(rows, length)), is_copy


def _digits_that_differ(
    backend: ki.Backend, source: Column, words_of: Any, words: Any, shape: Any
) -> list[tuple[int, int]]:
    """The word and shift of each byte that needs a pass, the least significant first."""
    digits = [(k, 8 * byte) for k in reversed(range(len(words))) for byte in range(words[k].itemsize)]
    if len(digits) <= 4:  # Not worth a pass and a wait.
        return digits
    found = reduce_columns(backend, _BothWays(words_of), _union, [source], shape, None, None)
    bits = [int(part.item()) for part in found.parts]
    varying = [ones & zeros for ones, zeros in zip(bits, bits[len(words) :])]
    # With equal keys, one pass still has to fill the result.
    return [(k, shift) for k, shift in digits if varying[k] >> shift & 255] or digits[:1]


class _BothWays(radix.KeyWords):
    """The words and their complements, whose union over all keys has the bits that are ever 1, and ever 0."""

    def __call__(self, value: Any) -> tuple[Any, ...]:
        words = self.key(value)
        return (*words, *[~word for word in words])


def _union(a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(map(operator.or_, a, b))


@kernel
def _place(result: Column, source: Column, words_of: Any, length: int, indices: ki.Static[bool]) -> None:
    row, own = index()
    value = source.get((row, own))
    words, rank = words_of(value), 0
    for k in range(length):
        other = words_of(source.get((row, k)))
        rank += precedes(other, words) | (other == words) & (k < own)
    result.put((row, rank), own if indices else value)
