"""The rule for `library.powers`, whose corrections for rounding would only cost time."""

from typing import Any

__kernel_library__ = True


def constant_power(t: Any, r: Any, x: Any, n: float) -> Any:
    return t[0] * (n * x ** (n - 1))
