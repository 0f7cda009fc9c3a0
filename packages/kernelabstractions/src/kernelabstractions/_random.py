"""Random numbers that depend only on the seed, the item's linear index and how many it has drawn.

Philox4x32-10 (Salmon et al., 2011) turns the seed and the index into two 64-bit keys. Draw `n` is
SplitMix64's mixer (Steele et al., 2014) applied to the first key plus `n` steps, with the second mixed in.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ._indexing import Global, Linear, index

__kernel_library__ = True

_LOW = 0xFFFFFFFF


class Generator(NamedTuple):
    """One item's stream of random numbers."""

    state: Any
    key: Any

    def bits(self) -> Any:
        """A uniform uint64."""
        self.state[0] += 0x9E3779B97F4A7C15
        x = self.state[0]
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 ^ self.key
        x = (x ^ x >> 27) * 0x94D049BB133111EB
        return x ^ x >> 31

    def random(self, dtype: Any = np.float64) -> Any:
        """Uniform in [0, 1)."""
        return _unit_interval(self.bits(), _float_type(dtype))

    def normal(self, dtype: Any = np.float64) -> Any:
        """With mean 0 and standard deviation 1, by Box and Muller's method."""
        real, first = _float_type(dtype), self.bits()
        if real is np.float64:
            u, v = 1 - _unit_interval(first, real), _unit_interval(self.bits(), real)
        else:  # 32 bits for the radius reach 6.7 deviations.
            u, v = (np.float32(np.uint32(first)) + 0.5) * 2.0**-32, _unit_interval(first, np.float32)
        return real(np.sqrt(-2 * np.log(u)) * np.cos(2 * math.pi * v))

    def integers(self, low: int, high: int | None = None) -> Any:
        """A uniform int64 from `low` up to `high` less 1, or with one argument from 0, by Lemire's method."""
        if high is None:
            low, high = 0, low
        if low >= high:
            raise ValueError(f"integers() needs low < high, not {low} and {high}")
        if low < -(2**63) or high > 2**63:
            raise ValueError("the bounds of integers() must fit in an int64")
        span = np.uint64(high) - np.uint64(low)
        x = self.bits()
        if span == 0:  # All 2**64 of them.
            return np.int64(x)
        while x * span < span and x * span < (0 - span) % span:
            x = self.bits()
        return np.int64(np.uint64(low) + _high_product(x, span))


def rng(seed: int) -> Generator:
    """This item's stream for a seed. It is the same on every backend and for every group size."""
    if not isinstance(seed, int | np.integer):
        raise TypeError("the seed of rng() must be an integer")
    item, key = np.uint64(index(Global, Linear)), np.uint64(seed)
    words = _philox((item & _LOW, item >> 32, np.uint64(0), np.uint64(0)), key & _LOW, key >> 32)
    return Generator(np.array([words[0] << 32 | words[1]]), words[2] << 32 | words[3])


def _philox(counter: tuple[Any, ...], first_key: Any, second_key: Any) -> tuple[Any, ...]:
    a, b, c, d = (np.uint32(word) for word in counter)
    first_key, second_key = np.uint32(first_key), np.uint32(second_key)
    for _ in range(10):
        p, q = np.uint64(a) * 0xD2511F53, np.uint64(c) * 0xCD9E8D57
        a, b, c, d = (
            np.uint32(q >> 32) ^ b ^ first_key,
            np.uint32(q),
            np.uint32(p >> 32) ^ d ^ second_key,
            np.uint32(p),
        )
        first_key, second_key = first_key + 0x9E3779B9, second_key + 0xBB67AE85
    return np.uint64(a), np.uint64(b), np.uint64(c), np.uint64(d)


def _float_type(dtype: Any) -> Any:
    if np.dtype(dtype).kind != "f":
        raise TypeError("random() and normal() take float16, float32 or float64; use integers() for integers")
    return np.dtype(dtype).type


def _unit_interval(bits: Any, real: Any) -> Any:
    precision = np.finfo(real).nmant + 1
    top = bits >> 64 - precision
    return real(np.int64(top) if precision > 31 else np.int32(top)) * 2.0**-precision


def _high_product(a: Any, b: Any) -> Any:
    middle = (a >> 32) * (b & _LOW) + ((a & _LOW) * (b & _LOW) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & _LOW) * (b >> 32) + (middle & _LOW) >> 32)
