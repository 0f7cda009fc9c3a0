"""Complex functions at infinities and NaN, where a kernel may give NaN for a part that C and NumPy define.

Such a value follows from the *class* of each part, so a table that NumPy fills in has them all.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

__kernel_library__ = True

_CLASSES = -np.inf, -1.0, -0.0, 0.0, 1.0, np.inf, np.nan
_FUNCTIONS = np.exp, np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh


@functools.cache
def with_limits(function: np.ufunc, dtype: Any) -> Callable[..., Any]:
    if dtype.kind != "c" or function not in _FUNCTIONS:
        return function
    with np.errstate(all="ignore"):
        table = function(np.array([[complex(x, y) for y in _CLASSES] for x in _CLASSES], dtype))

    def limited(z: Any) -> Any:
        value = function(z)
        finite_parts = int(np.isfinite(z.real)) + int(np.isfinite(z.imag))
        is_limit = finite_parts == 0 or (finite_parts == 1 and np.isnan(value))
        return table[_class_of(z.real), _class_of(z.imag)] if is_limit else value

    return limited


def _class_of(x: Any) -> int:
    size = 2 if np.isinf(x) else int(x != 0)
    return 6 if x != x else 2 - size if np.signbit(x) else 3 + size
