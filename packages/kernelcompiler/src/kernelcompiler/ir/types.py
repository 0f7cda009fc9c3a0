"""The scalar types of the IR. float16 and complex numbers are spelled out by the front end."""

from enum import Enum
from typing import Any

import numpy as np


class Type(Enum):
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

    __hash__ = object.__hash__

    def __init__(self, name: str) -> None:
        self.dtype: np.dtype[Any] = np.dtype(name)
        self.size: int = self.dtype.itemsize
        self.bits: int = 1 if name == "bool" else 8 * self.size
        self.is_float: bool = self.dtype.kind == "f"
        self.is_int: bool = self.dtype.kind in "iu"
        self.is_signed: bool = self.dtype.kind == "i"
        # The range of an integer type.
        self.min: int = -(1 << self.bits - 1) if self.is_signed else 0
        self.max: int = (1 << self.bits - self.is_signed) - 1

    def __repr__(self) -> str:
        return self.name.lower()

    __str__ = __repr__

    @staticmethod
    def of(dtype: Any) -> "Type":
        return _BY_DTYPE[np.dtype(dtype)]

    @property
    def unsigned(self) -> "Type":
        """The unsigned integer type of the same size."""
        return Type(f"uint{8 * self.size}")

    @property
    def signed(self) -> "Type":
        return Type(f"int{8 * self.size}")

    def wrap(self, value: int) -> int:
        return ((value - self.min) & (1 << self.bits) - 1) + self.min


_BY_DTYPE = {member.dtype: member for member in Type}

BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64 = Type
