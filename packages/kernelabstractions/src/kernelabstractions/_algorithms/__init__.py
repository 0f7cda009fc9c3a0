"""Parallel algorithms for every backend, written in the kernel language. Only tuning reads capabilities."""

from .counting import bincount
from .distinct import unique
from .elementwise import map
from .prefix import scan
from .reduction import mapreduce, reduce
from .searching import searchsorted
from .segments import segmented_reduce
from .selection import compress
from .sorting import argsort, sort
from .top import topk

__all__ = [
    "argsort",
    "bincount",
    "compress",
    "map",
    "mapreduce",
    "reduce",
    "scan",
    "searchsorted",
    "segmented_reduce",
    "sort",
    "topk",
    "unique",
]
