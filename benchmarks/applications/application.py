"""What an application is. Each is a module of `programs`, with these attributes."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Protocol

from ..workloads import Sizes


class Application(Protocol):
    __name__: str
    FIELD: str
    IRREGULAR: bool
    """Whether data decide where it reads or writes, or how long its loops run."""
    SIZES: Sizes
    RESULT: tuple[str, float]
    """The array that the sides must agree on, and the largest relative error in its 1-norm."""
    NUMBA: dict[str, dict[str, Any]]
    """By kernel, the options of `numba_side.twin` that an expert would choose."""
    C: str
    """The kernels in OpenCL C. Each takes `RANGE1`, `RANGE2` or `RANGE3`, and then our kernel's arguments."""

    def make(self, size: int) -> SimpleNamespace:
        """Its NumPy arrays and numbers."""

    def run(self, launch: Callable[..., None], data: SimpleNamespace) -> None:
        """The whole program, as calls of `launch(kernel, ndrange, *args)`."""
