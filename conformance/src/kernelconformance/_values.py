"""Types, and the operands that find mistakes."""

import itertools
from typing import Any

import numpy as np

import kernelinterface as ki

SIGNED = (np.int8, np.int16, np.int32, np.int64)
UNSIGNED = (np.uint8, np.uint16, np.uint32, np.uint64)
INTEGERS = SIGNED + UNSIGNED
bfloat16: Any = ki.as_dtype("bfloat16").type
SHORT_FLOATS = (np.float16, bfloat16)
FLOATS = (*SHORT_FLOATS, np.float32, np.float64)
COMPLEX = (np.complex64, np.complex128)
NUMBERS = (np.bool_, *INTEGERS, *FLOATS, *COMPLEX)


def edges(dtype: Any) -> Any:
    """About a dozen values of a real type: its limits, zeros, small numbers, and those that are special."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if ki.dtype_kind(dtype) == "f":
        info = np.finfo(dtype)
        values = [0.0, -0.0, 1.0, -1.0, 0.1, 2.5, -3.5, 7.0, info.max, info.tiny, np.inf, -np.inf, np.nan]
        return np.array(values, dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    others = (low, low + 1, -7, -2, -1) if low else (high // 2, high // 2 + 1, high - 6, high - 1, 100)
    return np.array([0, 1, 2, 5, 7, high, *others], dtype)


def pairs(first: Any, second: Any = None) -> tuple[Any, Any]:
    """Two columns with each value of `first` beside each of `second`, or of itself."""
    second = first if second is None else second
    left, right = zip(*itertools.product(first, second))
    return np.array(left, first.dtype), np.array(right, second.dtype)


def sample(shape: Any, dtype: Any, seed: int = 0) -> Any:
    """Arbitrary whole numbers below 100, on which floats are exact too."""
    real, imaginary = np.random.default_rng(seed).integers(0, 100, (2, *np.atleast_1d(shape).astype(int)))
    kind = np.dtype(dtype).kind
    return np.array(real % 2 if kind == "b" else real + 1j * imaginary if kind == "c" else real, dtype)
