"""Random numbers that depend only on the seed, the item's linear index and how many it has drawn.

Philox4x32-10 (Salmon et al., 2011) turns the seed and the index into two 64-bit keys. Draw `n` is
SplitMix64's mixer (Steele et al., 2014) applied to the first key plus `n` steps, with the second mixed in.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from ._indexing import Global, Linear, index

__kernel_library__ = True

_LOW = 0xFFFFFFFF


class Generator(NamedTuple):
    """One item's stream of random numbers. The parameters are those of NumPy's `Generator`.

    An array, from `size` or from parameters that are arrays, holds what single calls would give, in C order.
    """

    state: Any
    key: Any

    def bits(self, size: Any = None) -> Any:
        """A uniform uint64."""
        return _draws(self, _bits, size, np.uint64)

    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """Uniform in [0, 1). A dtype alone may go by position."""
        if _is_dtype(size):
            return self.random(None, size)
        return _draws(self, _random, size, _float_type(dtype))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Any:
        """Uniform from `low` to `high`, which only rounding can reach."""
        return _draws(self, _uniform, size, _float_type(dtype), low, high)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """With mean 0 and standard deviation 1."""
        return _draws(self, _standard_normal, size, _float_type(dtype))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Any:
        """With mean `loc` and standard deviation `scale`. A dtype alone may go by position."""
        if _is_dtype(loc):
            return self.normal(0.0, scale, size, loc)
        return _draws(self, _normal, size, _float_type(dtype), loc, scale)

    def standard_exponential(self, size: Any = None, dtype: Any = np.float64) -> Any:
        """With mean 1."""
        return self.exponential(1.0, size, dtype)

    def exponential(self, scale: Any = 1.0, size: Any = None, dtype: Any = np.float64) -> Any:
        """With mean `scale`."""
        return _draws(self, _exponential, size, _float_type(dtype), scale)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        """Uniform from `low` up to `high`, which only `endpoint` includes. With one bound, from 0."""
        if np.dtype(dtype).kind not in "iu":
            raise TypeError("integers() takes an integer dtype")
        if high is None:
            return self.integers(0, low, size, dtype, endpoint)
        return _draws(self, _integer, size, np.dtype(dtype).type, low, high, endpoint)


def rng(seed: int) -> Generator:
    """This item's stream for a seed. It is the same on every backend and for every group size."""
    if isinstance(seed, np.ndarray) and not seed.ndim:
        return rng(seed[()])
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


def _draws(stream: Generator, draw: Any, size: Any, dtype: Any, *parameters: Any) -> Any:
    """`draw(stream, dtype, *parameters)`, once or for each element."""
    if size is None and not any(map(_is_array, parameters)):
        return draw(stream, dtype, *parameters)
    out = np.empty(_shape_of(*parameters) if size is None else size, dtype)
    spread = [_spread(np.asarray(p), out.shape) if _is_array(p) else p for p in parameters]
    for k in range(out.size):
        out.flat[k] = draw(stream, dtype, *[p.flat[k] if _is_array(p) else p for p in spread])
    return out if size is not None or out.ndim else out[()]


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray | tuple | list)


def _shape_of(*parameters: Any) -> Any:
    """That which they broadcast to, if they do."""
    shape: Any = ()
    for p in parameters:
        own = np.asarray(p).shape if _is_array(p) else ()
        rank = max(len(shape), len(own))
        pairs = zip((1,) * (rank - len(shape)) + shape, (1,) * (rank - len(own)) + own)
        shape = tuple(b if a == 1 else a for a, b in pairs)
    return shape


def _spread(array: Any, shape: Any) -> Any:
    spread = np.empty(shape, array.dtype)
    spread[...] = array
    return spread


def _bits(stream: Generator, _dtype: Any = None) -> Any:
    stream.state[0] += 0x9E3779B97F4A7C15
    x = stream.state[0]
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 ^ stream.key
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def _random(stream: Generator, real: Any) -> Any:
    return _unit_interval(_bits(stream), real)


def _uniform(stream: Generator, real: Any, low: Any, high: Any) -> Any:
    width = real(high) - real(low)
    if not np.isfinite(width):
        raise OverflowError(f"uniform() needs a finite range, not {low} to {high}")
    if width < 0:
        raise ValueError(f"uniform() needs low <= high, not {low} and {high}")
    return real(low) + width * _random(stream, real)


def _standard_normal(stream: Generator, real: Any) -> Any:
    """By Box and Muller's method."""
    first = _bits(stream)
    if real is np.float64:
        u, v = 1 - _unit_interval(first, real), _random(stream, real)
    else:  # 32 bits for the radius reach 6.7 deviations.
        u, v = (np.float32(np.uint32(first)) + 0.5) * 2.0**-32, _unit_interval(first, np.float32)
    return real(np.sqrt(-2 * np.log(u)) * np.cos(2 * math.pi * v))


def _normal(stream: Generator, real: Any, loc: Any, scale: Any) -> Any:
    return real(loc) + _scale(scale, real) * _standard_normal(stream, real)


def _exponential(stream: Generator, real: Any, scale: Any) -> Any:
    wide = np.float64 if real is np.float64 else np.float32  # float16's own bits would end the tail at 7.6.
    return _scale(scale, real) * real(-np.log1p(-_random(stream, wide)))


def _scale(scale: Any, real: Any) -> Any:
    if real(scale) < 0:
        raise ValueError(f"the scale must not be negative, but is {scale}")
    return real(scale)


def _integer(stream: Generator, dtype: Any, low: Any, high: Any, endpoint: bool) -> Any:
    """By Lemire's method."""
    if low > high if endpoint else low >= high:
        raise ValueError(f"integers() needs low < high, not {low} and {high}")
    info = np.iinfo(dtype)
    if low < info.min or (high > info.max if endpoint else high > info.max + 1):
        raise ValueError(f"the bounds of integers() must fit in {np.dtype(dtype).name}")
    span = np.uint64(high) - np.uint64(low) + np.uint64(endpoint)
    x = _bits(stream)
    if span == 0:  # All 2**64 of them.
        return dtype(x)
    while x * span < span and x * span < (0 - span) % span:
        x = _bits(stream)
    return dtype(np.uint64(low) + _high_product(x, span))


def _is_dtype(x: Any) -> bool:
    return isinstance(x, type | np.dtype | str)


def _float_type(dtype: Any) -> Any:
    if ki.dtype_kind(np.dtype(dtype)) != "f":
        raise TypeError("the dtype must be a real float; use integers() for integers")
    return np.dtype(dtype).type


def _unit_interval(bits: Any, real: Any) -> Any:
    precision = np.finfo(real).nmant + 1
    top = bits >> 64 - precision
    return real(np.int64(top) if precision > 31 else np.int32(top)) * 2.0**-precision


def _high_product(a: Any, b: Any) -> Any:
    middle = (a >> 32) * (b & _LOW) + ((a & _LOW) * (b & _LOW) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & _LOW) * (b >> 32) + (middle & _LOW) >> 32)
