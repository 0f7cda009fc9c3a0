"""Rules for `primitives.with_tangent`, by the names of `library.floats`.

`t` has the tangents, and `r` the result.
"""

from typing import Any

import numpy as np

from ..primitives import op

__kernel_library__ = True


def minimum(t: Any, r: Any, a: Any, b: Any) -> Any:
    """In a tie the value may be either zero, but the derivative is the first's."""
    return op("select", (a <= b) | (a != a), *t)


def maximum(t: Any, r: Any, a: Any, b: Any) -> Any:
    return op("select", (a >= b) | (a != a), *t)


def fmin(t: Any, r: Any, a: Any, b: Any) -> Any:
    return op("select", (a <= b) | (b != b), *t)


def fmax(t: Any, r: Any, a: Any, b: Any) -> Any:
    return op("select", (a >= b) | (b != b), *t)


def remainder(t: Any, r: Any, a: Any, b: Any) -> Any:
    return t[0] - t[1] * np.rint((a - r) / b)


def divmod(t: Any, r: Any, a: Any, b: Any) -> Any:
    return 0, t[0] - t[1] * r[0]


def modf(t: Any, r: Any, x: Any) -> Any:
    return t[0], 0


def frexp(t: Any, r: Any, x: Any) -> Any:
    return np.ldexp(t[0], -r[1])


def nextafter(t: Any, r: Any, x: Any, toward: Any) -> Any:
    return t[0]


def spacing(t: Any, r: Any, x: Any) -> Any:
    return 0


def logaddexp(t: Any, r: Any, a: Any, b: Any) -> Any:
    return t[0] * np.exp(a - r) + t[1] * np.exp(b - r)


def logaddexp2(t: Any, r: Any, a: Any, b: Any) -> Any:
    return t[0] * np.exp2(a - r) + t[1] * np.exp2(b - r)
