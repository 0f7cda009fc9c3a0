"""Parallel algorithms for every backend, written in the kernel language. Only tuning reads capabilities."""

from .counting import bincount
from .elementwise import map
from .prefix import scan
from .reduction import mapreduce, reduce
from .selection import compress, searchsorted
from .sorting import argsort, sort

__all__ = ["argsort", "bincount", "compress", "map", "mapreduce", "reduce", "scan", "searchsorted", "sort"]
