"""Sort keys as unsigned integers in the same order: NumPy's, with NaN and NaT last and -0.0 equal to 0.0."""

from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

__kernel_library__ = True
__kernel_inbounds__ = True


class KeyWords(NamedTuple):
    key: Any

    def __call__(self, value: Any) -> tuple[Any, ...]:
        return ordered_bits(self.key(value))


class ReversedWords(KeyWords):
    def __call__(self, value: Any) -> tuple[Any, ...]:
        return tuple(~word for word in ordered_bits(self.key(value)))


def ordered_bits(key: Any) -> tuple[Any, ...]:
    """The most significant first."""
    return tuple(word for leaf in ki.leaves(key) for word in _words(np.dtype(type(leaf)).type(leaf)))


def _words(x: Any) -> tuple[Any, ...]:
    if x.dtype.kind == "c":
        return np.uint8(2 * np.isnan(x.real) + np.isnan(x.imag)), *_words(x.real), *_words(x.imag)
    unsigned = np.dtype(f"u{x.itemsize}").type
    sign = unsigned(1 << 8 * x.itemsize - 1)
    if x.dtype.kind in "mM":  # NaT, the least count, turns round to the top.
        return ((unsigned(x) ^ sign) - unsigned(1),)
    if ki.dtype_kind(x.dtype) != "f":
        return (unsigned(x) ^ sign if x.dtype.kind == "i" else unsigned(x),)
    bits, margin = x.view(unsigned), unsigned(1 << np.finfo(x.dtype).nmant)
    # The magnitude is added to the middle of the range, or taken from it, so the zeros meet there. NaNs then
    # fill a margin at each end. The lower one is turned round to the top, and both become one value.
    return (np.minimum((-bits if bits >= sign else bits ^ sign) - margin, unsigned(1) - margin - margin),)


def precedes(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return bool(a < b)


def byte_of(words: tuple[Any, ...], number: int) -> Any:
    """Bytes are counted from the least significant."""
    word, size = words[-1], words[-1].itemsize
    if len(words) > 1 and number >= size:
        return byte_of(words[:-1], number - size)
    return np.int32(word >> word.dtype.type(8 * (number & size - 1)) & 255)
