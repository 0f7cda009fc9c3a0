"""Rules by the names of `library.complexes`, as in `floats`. Inverse functions go by the result's branch."""

import math
from typing import Any

import numpy as np

__kernel_library__ = True


def sqrt(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (0.5 / r)


def exp(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (r)


def exp2(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (r * math.log(2))


def expm1(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (np.exp(z))


def log(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / z)


def log2(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (math.log2(math.e) / z)


def log10(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (math.log10(math.e) / z)


def log1p(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / (1 + z))


def sin(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (np.cos(z))


def cos(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (-np.sin(z))


def tan(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 + r * r)


def sinh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (np.cosh(z))


def cosh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (np.sinh(z))


def tanh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 - r * r)


def arcsin(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / np.cos(r))


def arccos(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (-1 / np.sin(r))


def arctan(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / (1 + z * z))


def arcsinh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / np.cosh(r))


def arccosh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / np.sinh(r))


def arctanh(t: Any, r: Any, z: Any) -> Any:
    return t[0] * (1 / (1 - z * z))


def power(t: Any, r: Any, base: Any, exponent: Any) -> Any:
    lower = np.power(base, np.where((base == 0) & (exponent == 0), exponent, exponent - 1))
    return t[0] * (exponent * lower) + t[1] * (r * np.log(np.where(base == 0, 1, base)))


float_power = power
