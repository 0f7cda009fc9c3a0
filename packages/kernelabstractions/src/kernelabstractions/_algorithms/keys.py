"""Sort keys as unsigned integers in the same order: NumPy's, with NaN last and -0.0 equal to 0.0."""

from typing import Any

import numpy as np

import kernelinterface as ki

__kernel_library__ = True


def ordered_bits(key: Any) -> tuple[Any, ...]:
    """The most significant first."""
    return tuple(word for leaf in ki.leaves(key) for word in _words(np.dtype(type(leaf)).type(leaf)))


def _words(x: Any) -> tuple[Any, ...]:
    if x.dtype.kind == "c":
        return np.uint8(2 * np.isnan(x.real) + np.isnan(x.imag)), *_words(x.real), *_words(x.imag)
    unsigned = np.dtype(f"u{x.itemsize}").type
    sign = unsigned(1 << 8 * x.itemsize - 1)
    if x.dtype.kind != "f":
        return (unsigned(x) ^ sign if x.dtype.kind == "i" else unsigned(x),)
    bits = x.view(unsigned)
    bits = unsigned(0) if bits == sign else bits  # Not by `x + 0`, which some drivers drop.
    flip = unsigned(bits.view(f"i{x.itemsize}") >> 8 * x.itemsize - 1) | sign
    return (bits ^ flip if x == x else ~unsigned(0),)


def precedes(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return bool(a < b)


def digit_of(words: tuple[Any, ...], word: int, shift: int) -> Any:
    """Eight bits of one word."""
    chosen = words[0] if len(words) == 1 else words[word]
    return np.int32(chosen >> chosen.dtype.type(shift & 8 * chosen.itemsize - 1) & 255)
