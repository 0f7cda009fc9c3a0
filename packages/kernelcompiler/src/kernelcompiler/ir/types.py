"""The scalar types of the IR. Complex numbers are spelled out by the front end."""

import functools
from enum import Enum
from typing import Any

import numpy as np

import kernelinterface as ki


class Type(Enum):
    """Each row has the dtype's name. A *short float*, which is computed in F32, also names its conversions.

    `from_X` and `to_X` are then members of `ops.MATH`, which `library.maths` must define. `add_X` is in
    `ops.SHORT_SUMS`.
    """

    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F32 = "float32"
    F64 = "float64"
    F16 = "float16", "half"
    BF16 = "bfloat16", "bfloat"

    __hash__ = object.__hash__

    def __new__(cls, name: str, conversions: str = "") -> "Type":
        member = object.__new__(cls)
        member._value_ = name
        return member

    def __init__(self, name: str, conversions: str = "") -> None:
        self.bits: int = int("".join(filter(str.isdigit, name)) or 1)
        self.size: int = max(self.bits // 8, 1)
        self.is_float: bool = "float" in name
        self.is_int: bool = "int" in name
        self.is_signed: bool = name.startswith("int")
        self.is_short_float: bool = bool(conversions)
        self.from_bits, self.to_bits = f"from_{conversions}", f"to_{conversions}"
        self.add_bits = f"add_{conversions}"
        # The range of an integer type.
        self.min: int = -(1 << self.bits - 1) if self.is_signed else 0
        self.max: int = (1 << self.bits - self.is_signed) - 1

    def __repr__(self) -> str:
        return self._name_.lower()

    __str__ = __repr__

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Not before it is needed, as NumPy knows a library's dtypes only once that is imported."""
        return ki.as_dtype(self.value)

    @staticmethod
    def of(dtype: Any) -> "Type":
        return _of_dtype(np.dtype(dtype))

    @functools.cached_property
    def wide(self) -> "Type":
        """The type that it is computed in."""
        return Type.F32 if self.is_short_float else self

    @functools.cached_property
    def unsigned(self) -> "Type":
        """The unsigned integer type of the same size."""
        return Type(f"uint{8 * self.size}")

    @functools.cached_property
    def signed(self) -> "Type":
        return Type(f"int{8 * self.size}")

    def wrap(self, value: int) -> int:
        return ((value - self.min) & (1 << self.bits) - 1) + self.min


@functools.cache
def _of_dtype(dtype: np.dtype[Any]) -> Type:
    return Type(dtype.name)


BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, F16, BF16 = Type
SHORT_FLOATS = frozenset(type for type in Type if type.is_short_float)
