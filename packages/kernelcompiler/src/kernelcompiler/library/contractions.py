"""Sums of products: `np.einsum`, `np.inner` and convolution."""

import functools
import operator
import string
from typing import Any

import numpy as np

import kernelinterface as ki

from .axes import sized, vector
from .numpy_extras import summing_type
from .primitives import fold, on_host, tabulate

__kernel_library__ = True


def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[tuple[int, ...], ...], int, int]:
    """The loop that each axis of each operand follows, how many the result keeps, and how many there are."""
    if not isinstance(subscripts, str):
        raise TypeError("np.einsum takes its subscripts as one string in a kernel")
    np.einsum(subscripts, *(np.ones((1,) * rank) for rank in ranks))  # For its errors.
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    dots = "".join(map(chr, range(256, 256 + max(spare))))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, spare)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in string.ascii_letters if inputs.count(x) == 1))
    output = output.replace("...", dots)
    labels = [*dict.fromkeys(output + "".join(terms))]
    return tuple(tuple(map(labels.index, term)) for term in terms), len(output), len(labels)


def _lengths(operands: Any, loops: Any, count: int) -> list[int]:
    def length_of(loop: int) -> int:
        found = [x.shape[k] for x, mine in zip(operands, loops) for k in range(x.ndim) if mine[k] == loop]
        return np.broadcast_shapes(*found)[0]

    return [length_of(loop) for loop in range(count)]


def einsum(subscripts: str, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    arrays = [np.asarray(x) for x in operands]
    loops, kept, count = on_host(_parse, subscripts, tuple(x.ndim for x in arrays))
    dtype = np.result_type(*arrays) if dtype is None else np.dtype(dtype)
    if ki.dtype_kind(dtype) not in "biufc" or not all(np.can_cast(x.dtype, dtype) for x in arrays):
        raise TypeError(f"np.einsum cannot compute with these arrays as {dtype}")
    for x, mine in zip(arrays, loops):
        if any(x.shape[k] != x.shape[mine.index(loop)] for k, loop in enumerate(mine)):
            raise ValueError(f"np.einsum: a repeated subscript has two lengths in the shape {x.shape}")
    if len(arrays) == 1 and kept == count and dtype == arrays[0].dtype:
        return _view(arrays[0], loops[0], count)
    wide = summing_type(dtype)

    def run(*arrays: Any) -> Any:
        lengths = _lengths(arrays, loops, count)
        views = [np.broadcast_to(x, [lengths[loop] for loop in mine]) for x, mine in zip(arrays, loops)]

        def term(*at: int) -> Any:
            factors = [wide(x[tuple(at[loop] for loop in mine)]) for x, mine in zip(views, loops)]
            return functools.reduce(operator.mul, factors)

        return tabulate(
            lengths[:kept], lambda *at: fold(np.add, dtype, lengths[kept:], lambda *k: term(*at, *k))
        )

    return sized(run, *arrays)


def _view(a: Any, loops: tuple[int, ...], count: int) -> Any:
    """With nothing to sum, NumPy gives a view."""
    for k, loop in enumerate(loops):
        if (first := loops.index(loop)) < k:
            rest = loops[:first] + loops[first + 1 : k] + loops[k + 1 :]
            return _view(np.diagonal(a, 0, first, k), (*rest, loop), count)
    return np.transpose(a, [loops.index(loop) for loop in range(count)])[()]


def inner(a: Any, b: Any, /) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"shapes {a.shape} and {b.shape} not aligned")
    return einsum(on_host(_inner_subscripts, a.ndim, b.ndim), a, b)


def _inner_subscripts(left: int, right: int) -> str:
    return f"{string.ascii_uppercase[: left - 1]}z,{string.ascii_lowercase[: right - 1]}z"


def _slid(a: Any, v: Any, mode: str, leans_right: Any) -> Any:
    """The part of the convolution that `mode` asks for."""
    if mode not in ("full", "same", "valid"):
        raise TypeError('the mode is "full", "same" or "valid"')
    if len(a) == 0 or len(v) == 0:
        raise ValueError("a and v cannot be empty")
    dtype = np.result_type(a, v)
    if ki.dtype_kind(dtype) not in "biufc":
        raise TypeError(f"arrays of {dtype} cannot be convolved")
    wide, short, long = summing_type(dtype), min(len(a), len(v)), max(len(a), len(v))
    if mode == "same":
        first, count = (short - 1 + int(leans_right)) // 2, long
    else:
        first, count = (0, long + short - 1) if mode == "full" else (short - 1, long - short + 1)

    def element(k: int) -> Any:
        k += first
        low, high = max(k - len(v) + 1, 0), min(k + 1, len(a))
        return fold(np.add, dtype, high - low, lambda j: wide(a[low + j]) * wide(v[k - low - j]))

    return tabulate(count, element)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _slid(vector(np.atleast_1d(a), "convolve"), vector(np.atleast_1d(v), "convolve"), mode, False)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = vector(a, "correlate"), vector(v, "correlate")
    return _slid(a, (v.conj() if v.dtype.kind == "c" else v)[::-1], mode, len(v) > len(a))
