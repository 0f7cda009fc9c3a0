"""Kernels written the plain way, each with its data, its check and its twin in OpenCL C."""

from . import grouped, standard, unlike
from .workload import REGISTRY, Case, Sizes, Workload

PLAIN = REGISTRY[standard.__name__]
"""Eight with one item per output and no groups."""
STANDARD = PLAIN | REGISTRY[grouped.__name__]
"""Those, and three with local memory and barriers."""
UNLIKE = REGISTRY[unlike.__name__]
"""Other kinds of kernel, which show whether tuning for the standard ones carries over."""
ALL = STANDARD | UNLIKE

__all__ = ["ALL", "PLAIN", "STANDARD", "UNLIKE", "Case", "Sizes", "Workload"]
