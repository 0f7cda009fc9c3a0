"""What the decompositions of small matrices share: their arguments, their loops, and scaling."""

from collections.abc import Iterable
from typing import Any

import numpy as np

import kernelinterface as ki

from .numpy_extras import inexact

__kernel_library__ = True

_MAX_ELEMENTS = 64
_MAX_UNROLLED = 4


def checked(a: Any, name: str, square: bool = False) -> Any:
    """The argument of `np.linalg`'s function of this name, as floats or complex numbers."""
    a = np.asarray(a)
    shape = ki.static(a.shape)
    if len(shape) != 2 or (square and shape[0] != shape[1]):
        wanted = "square matrix" if square else "matrix"
        raise TypeError(f"np.linalg.{name} needs one {wanted} in a kernel, not the shape {shape}")
    if not 0 < shape[0] * shape[1] <= _MAX_ELEMENTS:
        raise TypeError(f"np.linalg.{name} takes 1 to {_MAX_ELEMENTS} elements in a kernel, not {shape}")
    if ki.dtype_kind(a.dtype) == "f" and a.itemsize == 2:
        raise TypeError(f"array type {a.dtype} is unsupported in linalg")
    return inexact(a).copy()


def require_small_basis(size: int, instead: str) -> None:
    if size * size > _MAX_ELEMENTS:
        raise TypeError(f"a factor of {size} x {size} is past {_MAX_ELEMENTS} elements: give {instead}")


def steps(a: Any, *bounds: int) -> Iterable[int]:
    """A range over part of `a`. Unrolling keeps a tiny matrix in registers; others would compile slowly."""
    return ki.unroll(range(*bounds)) if ki.static(max(a.shape) <= _MAX_UNROLLED) else range(*bounds)


def adjoint(a: Any) -> Any:
    return np.conjugate(a.T).copy()


def part_size(x: Any) -> Any:
    """Nearly `abs(x)`, but it cannot overflow."""
    return np.maximum(abs(x.real), abs(x.imag)) if x.dtype.kind == "c" else abs(x)


def scales(largest: Any) -> tuple[Any, Any]:
    """The power of two that takes `largest` near 1, and its inverse. Both are normal, so scaling is exact."""
    info, bits = np.finfo(largest.dtype), ki.detach(largest).view(f"u{largest.itemsize}")
    power = (bits >> info.nmant << info.nmant).view(largest.dtype)
    power = min(max(power, info.tiny), 1 / info.tiny)
    return 1 / power, power


def divided(x: Any, real: Any) -> Any:
    """`x / real`, without the work of a complex division."""
    return x * (1 / real) if x.dtype.kind == "c" else x / real
