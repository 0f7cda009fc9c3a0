"""The types of numbers, as Python and NumPy see them."""

import functools
from typing import Any

import numpy as np

import kernelinterface as ki

from .. import ir

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


class Kind:
    """A dtype, and whether it is Python's own weak type of that sort. Kinds compare by identity."""

    def __init__(self, dtype: Any, weak: bool) -> None:
        self.dtype: np.dtype[Any] = ki.as_dtype(dtype)
        self.weak = weak
        self.dtype_name = self.dtype.name
        """NumPy is slow to give it."""
        is_complex = self.dtype.kind == "c"
        self.width = 2 if is_complex else 1
        self.is_time = self.dtype.kind in "mM"
        """A timedelta64 or a datetime64. Its sort is its dtype's kind, and it is held as an int64."""
        part = f"f{self.dtype.itemsize // 2}" if is_complex else "i8" if self.is_time else self.dtype
        self.type = ir.Type.of(part)
        """Of each part, in a register."""
        self.stored = ir.U8 if self.type is ir.BOOL else self.type
        """Of each part, in memory."""
        self.sort: str = ki.dtype_kind(self.dtype).replace("u", "i")
        self.rank = "bifcmM".index(self.sort)
        self.python_type: Any = _PYTHON_TYPES[self.sort] if weak else self.dtype.type

    def __str__(self) -> str:
        return self.python_type.__name__ if self.weak else f"np.{self.dtype_name}"

    def scalar(self, number: Any) -> Any:
        """The host's object for what a register holds."""
        return np.int64(number).view(self.dtype) if self.is_time else self.python_type(number)

    @property
    def unit(self) -> str:
        """Of a time. A bare NaT has none."""
        return np.datetime_data(self.dtype)[0].replace("generic", "")

    @property
    def is_narrow_float(self) -> bool:
        return self.type.wide is ir.F32

    @property
    def wide(self) -> "Kind":
        """The kind that NumPy computes it in."""
        return FLOAT32 if self.type.is_short_float else self

    @property
    def is_pythons(self) -> bool:
        return self.weak or self is SINGLE

    @property
    def part(self) -> "Kind":
        """The kind of the real part."""
        return self if self.sort != "c" else FLOAT if self.weak else strong(self.type.dtype)


BOOL, INT, FLOAT, COMPLEX = (Kind(dtype, True) for dtype in ("?", "i8", "f8", "c16"))
WEAK = {kind.sort: kind for kind in (BOOL, INT, FLOAT, COMPLEX)}
_OF_PYTHON_TYPE = {kind.python_type: kind for kind in WEAK.values()}

_NAMES = {*(type.value for type in ir.Type), "complex64", "complex128"}


@functools.cache
def _find(dtype: np.dtype[Any]) -> Kind | None:
    is_known = dtype.name in _NAMES or dtype.kind in "mM"
    return Kind(dtype.name, False) if is_known and dtype.isnative and not dtype.names else None


def strong(dtype: Any) -> Kind:
    if kind := _find(np.dtype(dtype)):
        return kind
    raise KeyError(dtype)


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return _find(dtype) is not None


NP_BOOL, INT64, UINT64, FLOAT32, FLOAT64 = map(strong, ("?", "i8", "u8", "f4", "f8"))
SINGLE = Kind("f4", False)
"""A Python float that is computed in float32. All but `single` take it for a float32."""


def of_object(thing: Any) -> Kind | None:
    """The kind of a host number. An IntEnum is an int."""
    if kind := _OF_PYTHON_TYPE.get(type(thing)):
        return kind
    if isinstance(thing, np.generic):
        return _find(thing.dtype)
    if not isinstance(thing, (int, float, complex)):
        return None
    return next(kind for kind in WEAK.values() if isinstance(thing, kind.python_type))


@functools.cache
def promote(a: Kind, b: Kind) -> Kind:
    """NumPy 2's rule, and Python's between two weak kinds."""
    if a is b:
        return a
    if SINGLE in (a, b) and all(kind.is_pythons and kind.sort != "c" for kind in (a, b)):
        return SINGLE
    if a.weak and b.weak:
        return a if a.rank > b.rank else b
    return strong(np.result_type(*(kind.python_type() if kind.weak else kind.dtype for kind in (a, b))))


def mixes_signs(a: Kind, b: Kind) -> bool:
    """Whether NumPy would make a float of these two integers."""
    return UINT64 in (a, b) and any(not kind.weak and kind.dtype.kind == "i" for kind in (a, b))
