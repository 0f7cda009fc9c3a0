"""NumPy's ufuncs on complex numbers, by name. Branch cuts follow the sign of zero, as in C."""

import math
from typing import Any

import numpy as np

from .primitives import make_complex

__kernel_library__ = True


def add(a: Any, b: Any) -> Any:
    return make_complex(a.real + b.real, a.imag + b.imag)


def subtract(a: Any, b: Any) -> Any:
    return make_complex(a.real - b.real, a.imag - b.imag)


def multiply(a: Any, b: Any) -> Any:
    return make_complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a: Any, b: Any) -> Any:
    """Smith's method, which does not overflow on the way."""
    if abs(b.real) >= abs(b.imag):
        if b.real == 0:
            return make_complex(a.real / abs(b.real), a.imag / abs(b.real))
        ratio = b.imag / b.real
        size = b.real + b.imag * ratio
        return make_complex((a.real + a.imag * ratio) / size, (a.imag - a.real * ratio) / size)
    ratio = b.real / b.imag
    size = b.real * ratio + b.imag
    return make_complex((a.real * ratio + a.imag) / size, (a.imag * ratio - a.real) / size)


def negative(z: Any) -> Any:
    return make_complex(-z.real, -z.imag)


def conjugate(z: Any) -> Any:
    return make_complex(z.real, -z.imag)


def absolute(z: Any) -> Any:
    return np.hypot(z.real, z.imag)


def square(z: Any) -> Any:
    return z * z


def reciprocal(z: Any) -> Any:
    is_wide = abs(z.imag) <= abs(z.real)
    large, small = (z.real, z.imag) if is_wide else (z.imag, z.real)
    ratio = small / large
    size = large + small * ratio
    return make_complex(1 / size, -ratio / size) if is_wide else make_complex(ratio / size, -1 / size)


def sign(z: Any) -> Any:
    x, y, size = z.real, z.imag, abs(z)
    if np.isinf(x) != np.isinf(y):
        return make_complex(np.sign(x), 0) if np.isinf(x) else make_complex(0, np.sign(y))
    return make_complex(x / size, y / size) if size != 0 else z.dtype.type(0)


def rint(z: Any) -> Any:
    return make_complex(np.rint(z.real), np.rint(z.imag))


def isnan(z: Any) -> Any:
    return np.isnan(z.real) | np.isnan(z.imag)


def isinf(z: Any) -> Any:
    return np.isinf(z.real) | np.isinf(z.imag)


def isfinite(z: Any) -> Any:
    return np.isfinite(z.real) & np.isfinite(z.imag)


def _precedes(a: Any, b: Any) -> Any:
    return (a.real < b.real) | (a.real == b.real) & (a.imag <= b.imag)


def minimum(a: Any, b: Any) -> Any:
    return a if isnan(a) | _precedes(a, b) & ~isnan(b) else b


def maximum(a: Any, b: Any) -> Any:
    return a if isnan(a) | _precedes(b, a) & ~isnan(b) else b


def fmin(a: Any, b: Any) -> Any:
    return a if isnan(b) | _precedes(a, b) & ~isnan(a) else b


def fmax(a: Any, b: Any) -> Any:
    return a if isnan(b) | _precedes(b, a) & ~isnan(a) else b


def _scale(z: Any, factor: Any) -> Any:
    return make_complex(z.real * factor, z.imag * factor)


def _times_i(z: Any) -> Any:
    return make_complex(-z.imag, z.real)


def _over_i(z: Any) -> Any:
    return make_complex(z.imag, -z.real)


def _larger_part(z: Any) -> Any:
    return np.maximum(abs(z.real), abs(z.imag))


def sqrt(z: Any) -> Any:
    x, y, info = z.real, z.imag, np.finfo(z.dtype)
    if np.isinf(y):
        return make_complex(math.inf, y)
    if z == 0:
        return make_complex(0, y)
    # Scaled by an even power of two, so that the sum neither overflows nor loses bits.
    size, same = _larger_part(z), x.dtype.type
    root = same(0.5) if size > info.max / 4 else same(2.0**30) if size < 4 * info.tiny else same(1)
    a, b = abs(x) * (root * root), y * (root * root)
    large = np.sqrt((a + np.hypot(a, b)) / 2) / root
    small = abs(y) / (2 * large)
    return (
        make_complex(large, np.copysign(small, y)) if x >= 0 else make_complex(small, np.copysign(large, y))
    )


def exp(z: Any) -> Any:
    x, y = z.real, z.imag
    if y == 0:
        return make_complex(np.exp(x), y)
    if x == -math.inf and not np.isfinite(y):
        return z.dtype.type(0)
    split = x > 80  # exp(x) may overflow where its product with a cosine does not.
    size = np.exp(x / 2 if split else x)
    return _scale(make_complex(size * np.cos(y), size * np.sin(y)), size if split else 1)


def exp2(z: Any) -> Any:
    return exp(_scale(z, math.log(2)))


def expm1(z: Any) -> Any:
    half_sine = np.sin(z.imag / 2)
    return make_complex(
        np.expm1(z.real) * np.cos(z.imag) - 2 * half_sine * half_sine, np.exp(z.real) * np.sin(z.imag)
    )


def log(z: Any) -> Any:
    large, small = _larger_part(z), np.minimum(abs(z.real), abs(z.imag))
    if 0.7 < large < 1.3:
        size = np.log1p((large - 1) * (large + 1) + small * small) / 2
    else:
        info = np.finfo(z.dtype)
        shift = large.dtype.type(-2 if large > info.max / 4 else 60 if large < info.tiny else 0)
        size = np.log(abs(_scale(z, np.exp2(shift)))) - shift * math.log(2)
    return make_complex(size, np.arctan2(z.imag, z.real))


def log2(z: Any) -> Any:
    return _scale(log(z), math.log2(math.e))


def log10(z: Any) -> Any:
    return _scale(log(z), math.log10(math.e))


def log1p(z: Any) -> Any:
    return log(make_complex(z.real + 1, z.imag))


def power(base: Any, exponent: Any) -> Any:
    n = exponent.real
    if exponent.imag == 0 and n == np.trunc(n) and abs(n) < 100:
        result, count = base.dtype.type(1), int(abs(n))
        while count:
            if count & 1:
                result *= base
            base *= base
            count >>= 1
        return result if n >= 0 else 1 / result
    if base == 0:
        return base.dtype.type(0 if n > 0 else complex(math.nan, math.nan))
    return exp(exponent * log(base))


float_power = power


def _product(a: Any, b: Any) -> Any:
    """With 0 for zero times infinity."""
    return np.copysign(a.dtype.type(0), a) * b if b == 0 and np.isinf(a) else a * b


def sinh(z: Any) -> Any:
    return make_complex(np.sinh(z.real) * np.cos(z.imag), _product(np.cosh(z.real), np.sin(z.imag)))


def cosh(z: Any) -> Any:
    return make_complex(np.cosh(z.real) * np.cos(z.imag), _product(np.sinh(z.real), np.sin(z.imag)))


def tanh(z: Any) -> Any:
    x, y = z.real, z.imag
    if abs(x) > 20:
        return make_complex(np.copysign(1, x), 4 * np.sin(y) * np.cos(y) * np.exp(-2 * abs(x)))
    tangent, sine = np.tan(y), np.sinh(x)
    secant2 = 1 + tangent * tangent
    size = 1 + secant2 * sine * sine
    return make_complex(secant2 * np.sqrt(1 + sine * sine) * sine / size, tangent / size)


def sin(z: Any) -> Any:
    return _over_i(sinh(_times_i(z)))


def cos(z: Any) -> Any:
    return cosh(_times_i(z))


def tan(z: Any) -> Any:
    return _over_i(tanh(_times_i(z)))


# The inverse functions use Kahan's identities, from "Branch Cuts for Complex Elementary Functions".


def _roots(z: Any) -> tuple[Any, Any]:
    return sqrt(make_complex(1 - z.real, -z.imag)), sqrt(make_complex(1 + z.real, z.imag))


def _arcsinh_of_product(a: Any, b: Any, part: str) -> Any:
    """Of one part of `conjugate(a) * b`, which may overflow though its logarithm does not."""
    whole, quarter = (getattr(conjugate(a) * each, part) for each in (b, _scale(b, 0.25)))
    fits = np.isfinite(whole)
    size = np.arcsinh(whole if fits else quarter)
    return size if fits else size + np.copysign(size.dtype.type(math.log(4)), size)


def _limit(z: Any) -> tuple[bool, Any, Any]:
    """Whether the identities fail, as at infinity. Then the height for an angle, and the other part."""
    is_far, is_on_axis = np.isinf(z.real) or np.isinf(z.imag), z.real == 0 and z.imag != z.imag
    number = z.real.dtype.type
    height = number(1) if is_on_axis else abs(z.imag)
    return is_far or is_on_axis, height, np.copysign(number(math.inf if is_far else math.nan), z.imag)


def arcsin(z: Any) -> Any:
    is_limit, height, size = _limit(z)
    if is_limit:
        return make_complex(np.arctan2(z.real, height), size)
    a, b = _roots(z)
    return make_complex(np.arctan2(z.real, (a * b).real), _arcsinh_of_product(a, b, "imag"))


def arccos(z: Any) -> Any:
    is_limit, height, size = _limit(z)
    if is_limit:
        return make_complex(np.arctan2(height, z.real), -size)
    a, b = _roots(z)
    return make_complex(2 * np.arctan2(a.real, b.real), _arcsinh_of_product(b, a, "imag"))


def arccosh(z: Any) -> Any:
    is_limit, height, size = _limit(z)
    if is_limit:
        return make_complex(abs(size), np.copysign(np.arctan2(height, z.real), z.imag))
    a, b = sqrt(make_complex(z.real - 1, z.imag)), sqrt(make_complex(z.real + 1, z.imag))
    return make_complex(_arcsinh_of_product(a, b, "real"), 2 * np.arctan2(a.imag, b.real))


def arcsinh(z: Any) -> Any:
    return _over_i(arcsin(_times_i(z)))


def arctanh(z: Any) -> Any:
    x, y = abs(z.real), z.imag
    if _limit(z)[0]:
        real, imag = x.dtype.type(0), y if y != y else np.copysign(x.dtype.type(math.pi / 2), y)
    elif _larger_part(z) > np.sqrt(np.finfo(z.dtype).max) / 4:
        size = abs(z)
        real, imag = x / size / size, np.copysign(x.dtype.type(math.pi / 2), y)
    else:
        if x == 1 and abs(y) < np.finfo(z.dtype).eps:  # The square of `y` may vanish.
            real = (math.log(2) - np.log(abs(y))) / 2
        else:
            real = np.log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4
        imag = np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2
    return make_complex(np.copysign(real, z.real), imag)


def arctan(z: Any) -> Any:
    return _over_i(arctanh(_times_i(z)))
