"""What each optional pass gains, on a kernel unlike the benchmark that prompted it.

A pass that gains nothing here is deleted. Each module of this package registers kernels with `gain`.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

from ..workloads import Case

BACKENDS = {
    "cpu": ("cpu", {}),
    "cuda": ("cuda", {}),
    "intel": ("opencl", {"platform": "Intel"}),
    "pocl": ("opencl", {"platform": "Portable"}),
    "nvidia": ("opencl", {"platform": "NVIDIA"}),
}


class Gain(NamedTuple):
    name: str
    """That of the pass."""
    kernel: Any
    """Or a program."""
    make: Callable[[], Case]
    on: str
    """A key of `BACKENDS`."""


_GAINS: list[Gain] = []


def gain(name: str, kernel: Any, *on: str) -> Callable[[Callable[[], Case]], Callable[[], Case]]:
    """Registers the decorated function, which makes a launch that takes from 0.05 to 20 ms."""

    def register(make: Callable[[], Case]) -> Callable[[], Case]:
        _GAINS.extend(Gain(name, kernel, make, backend) for backend in on)
        return make

    return register


def all_gains() -> list[Gain]:
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f".{module.name}", __name__)
    return _GAINS
