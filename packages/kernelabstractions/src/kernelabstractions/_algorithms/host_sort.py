"""Sorting plain numbers in the host's memory. NumPy's vectorised quicksort does the pieces, on threads.

It is about twice as fast as a radix sort whose stores are scalar. It is not stable, which shows only in
zeros and NaNs, so those are put back in their order.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from . import elementwise, radix
from .columns import Column, column_of
from .keys import KeyWords

__kernel_library__ = "sort"
__kernel_inbounds__ = True

_BLOCK = 1 << 16
"""So many values stay in the cache from their copy to their sort."""
_SHARE = 1 << 17
"""So many repay a thread."""
_SAMPLES = 64
"""For each piece."""
_SIGNED = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}


def suits(backend: ki.Backend, source: Column, words_of: KeyWords) -> bool:
    array = source.parts[0]
    if not backend.capabilities.host_arrays or source.template or words_of.key is not elementwise.identity:
        return False
    return array.dtype.kind in "iuf" and array.itemsize >= 4 and array.shape[1] > 8 and array.size > 0


def sort_rows(backend: ki.Backend, result: Any, source: Any) -> None:
    if source.size <= _BLOCK:
        backend.on_host(_sort_at_once, backend, result, source)
    else:
        backend.on_host(_sort_on_threads, backend, result, source)


def _sort_at_once(backend: ki.Backend, result: Any, source: Any) -> None:
    if not ki.Observer.active:
        return _sort_copy(result, source)
    with _as_launch(backend):
        _sort_copy(result, source)


def _as_launch(backend: ki.Backend) -> Any:
    """Shows the block in profiles."""
    return ki.Measurement.launch(ki.KernelName("sort: numpy", backend))


def _sort_copy(result: Any, source: Any) -> None:
    result[...] = source
    _sort_in_place(result)


def _sort_on_threads(backend: ki.Backend, result: Any, source: Any) -> None:
    source, (rows, length) = np.asarray(source), source.shape
    threads = max(min(backend.capabilities.compute_units, source.size // _SHARE), 1)
    if 2 * rows <= threads and length >= 4 * _SHARE:
        for row in range(rows):
            pieces = _partition(backend, result[row : row + 1], source[row : row + 1], threads)
            _share_out(backend, _sort_in_place, sorted(pieces, key=np.size, reverse=True), threads)
        return

    def sort_block(first: int) -> None:
        _sort_copy(result[first : first + step], source[first : first + step])

    step = -(-_BLOCK // length)
    _share_out(backend, sort_block, range(0, rows, step), threads)


def _share_out(backend: ki.Backend, do: Callable[[Any], None], tasks: Sequence[Any], threads: int) -> None:
    numbers = itertools.count()

    def work() -> None:
        while (number := next(numbers)) < len(tasks):
            do(tasks[number])

    helpers: list[Any] = []
    with _as_launch(backend):
        try:
            with contextlib.suppress(RuntimeError):  # No thread starts at a limit, or as Python exits.
                while len(helpers) < min(threads, len(tasks)) - 1:
                    helpers.append(ki.spawn(backend, work))
            work()
        finally:
            numbers = itertools.count(len(tasks))  # After Ctrl-C, the helpers take no more.
        for helper in helpers:
            helper.result()


def _sort_in_place(block: Any) -> None:
    kinds = _kinds_to_restore(block) if block.dtype.kind == "f" and block.size else ()
    kept = kinds and [block[is_such(block)] for is_such in kinds]
    block.sort()
    for is_such, values in zip(kinds, kept):
        block[is_such(block)] = values


def _kinds_to_restore(block: Any) -> tuple[Any, ...]:
    bits = block.view(_SIGNED[block.itemsize])
    has_negative_zero = bits.item(bits.argmin()) == -1 << 8 * block.itemsize - 1
    return (_is_zero,) * has_negative_zero + (np.isnan,) * math.isnan(block.item(block.argmax()))


def _is_zero(block: Any) -> Any:
    with np.errstate(invalid="ignore"):  # Of a signalling NaN
        return block == 0


def _partition(backend: ki.Backend, result: Any, source: Any, threads: int) -> list[Any]:
    """Moves one row into `result`, stably, in pieces of about equal size that need no merging."""
    pieces = min(max(4 * threads, 16), 128)
    # The step is no fraction of the length, so that the samples do not fall in with a pattern.
    positions = (np.arange(_SAMPLES * pieces) * 0.6180339887498949 % 1 * source.size).astype(np.intp)
    splitters = np.sort(source[0, positions])[_SAMPLES::_SAMPLES]
    piece_of: Any = _Piece(splitters[splitters == splitters])  # NaNs go to the last piece.
    # The pieces are found ahead of the pass, whose loops are scalar. Its target has no place for them.
    pairs = column_of((source, elementwise.map(piece_of, source)))
    counts = radix.sort_rows(backend, pairs._replace(parts=(result,)), pairs, [_second]).totals()
    ends = np.cumsum(counts[:pieces]).tolist()
    return [result[:, start:stop] for start, stop in zip([0, *ends], ends)]


class _Piece(NamedTuple):
    splitters: Any
    """The least value of each piece but the first."""

    def __call__(self, value: Any) -> Any:
        piece = np.dtype(f"i{value.itemsize}").type(0)
        for splitter in self.splitters:
            piece += not value < splitter
        return np.uint8(piece)


def _second(pair: tuple[Any, Any]) -> Any:
    return np.int32(pair[1])
