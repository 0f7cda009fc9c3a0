"""Dtypes, with bfloat16 among them. NumPy knows it only once ml_dtypes is imported, and not as a float."""

import importlib
import sys
from typing import Any, Literal

import numpy as np

_FLOAT16 = np.dtype(np.float16)
_IN_TORCH = {"bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def is_from_torch(thing: Any, kind: Literal["dtype", "device"]) -> bool:
    """Whether it is a `torch.dtype`, or a `torch.device`."""
    return type(thing) is getattr(sys.modules.get("torch"), kind, None)


def as_dtype(spec: Any) -> np.dtype[Any]:
    """`np.dtype(spec)`, which also knows the name "bfloat16", and PyTorch's dtypes."""
    if is_from_torch(spec, "dtype"):
        if (name := str(spec).removeprefix("torch.")) not in _IN_TORCH:
            raise TypeError(
                f"kernels cannot use the type {spec}, which NumPy lacks: convert it, as to float32"
            )
        spec = name
    if isinstance(spec, str) and spec == "bfloat16":
        spec = importlib.import_module("ml_dtypes").bfloat16
    return np.dtype(spec)


def dtype_kind(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, but "f" for bfloat16 as for every other real float. Kernels can call it."""
    return "f" if _is_bfloat16(dtype) else dtype.kind


def is_number(thing: Any) -> bool:
    """`isinstance(thing, np.number)`, but true of a bfloat16 too."""
    return isinstance(thing, np.number) or (isinstance(thing, np.generic) and _is_bfloat16(thing.dtype))


def _is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16" and dtype.isnative


class _Dtypes(frozenset[np.dtype[Any]]):
    """float16 stands for both 16-bit floats: bfloat16 is `in` a set that has it, though not listed."""

    def __contains__(self, dtype: object) -> bool:
        has = super().__contains__
        return has(dtype) or (isinstance(dtype, np.dtype) and _is_bfloat16(dtype) and has(_FLOAT16))


def dtypes(*names: Any) -> frozenset[np.dtype[Any]]:
    """A set of dtypes, for `Capabilities.types` and `Capabilities.atomics`. float16 brings bfloat16."""
    return _Dtypes(map(as_dtype, names))
