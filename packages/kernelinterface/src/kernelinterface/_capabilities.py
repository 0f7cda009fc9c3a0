"""What a device can do, as data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ._dtypes import dtypes

BASE_TYPES = dtypes(
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32"
)
ALL_TYPES = dtypes(*BASE_TYPES, "float16", "float64", "complex64", "complex128")
ALL_ATOMICS = dtypes("int32", "uint32", "float16", "float32", "int64", "uint64", "float64")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The features and limits of one device. Every feature is off unless the backend declares it."""

    types: frozenset[np.dtype[Any]] = BASE_TYPES
    """The scalar types that kernels can compute with. Here and below, float16 brings bfloat16 with it."""
    atomics: frozenset[np.dtype[Any]] = frozenset()
    """The element types on which every atomic operation works, in global and local memory."""
    exact_float32: bool = False
    """Whether float32 `+ - * /` and `sqrt` are correctly rounded, subnormals included."""
    sub_group_size: int | None = None
    """The fixed width of a sub-group, a power of two up to 64. None: no sub-group operations."""
    ordered_sub_groups: bool = False
    """Whether sub-group `s` always holds the items whose linear local id, over the width, is `s`."""
    compiled: bool = False
    """Whether kernels run as machine code, so that launches of billions of items are practical."""
    host_arrays: bool = False
    """Whether arrays are plain `numpy.ndarray`. Launches and copies must then return when done."""
    unified_memory: bool = False
    """Whether `allocate(..., memory="unified")` works."""
    pinned_memory: bool = False
    """Whether `allocate(..., memory="pinned")` works."""
    tracks_errors: bool = False
    """Whether a queued kernel's error also reaches the next launch, other users of its output, and stderr."""
    max_group_size: int = 1
    """The most items in a group."""
    max_group_shape: tuple[int, int, int] | None = None
    """Further limits on a group along x, y and z."""
    max_local_memory: int = 0
    """The most bytes of local memory in a kernel."""
    compute_units: int = 1
    """For tuning: how many cores or multiprocessors run groups at once."""
    serial_groups: bool = False
    """For tuning: whether one core runs a whole group, so that long contiguous runs suit it best."""

    def __post_init__(self) -> None:
        # `np.float32` equals its dtype but hashes differently, so a set of those would declare nothing.
        object.__setattr__(self, "types", dtypes(*self.types))
        object.__setattr__(self, "atomics", dtypes(*self.atomics))

    def __str__(self) -> str:
        return "\n".join(f"  {name}: {_text(value)}" for name, value in asdict(self).items())


def _text(value: Any) -> Any:
    if isinstance(value, frozenset):
        return " ".join(map(str, sorted(value, key=lambda t: (t.kind, t.itemsize)))) or "none"
    return value
