"""A compiler library for backends. It reads in order: `front`, `ir`, `passes`, `writers`, `runtime`."""

from .runtime.compiling import CompilingBackend, StoringBackend
from .runtime.dispatch import Dispatcher, Program, Version
from .signature import Example
from .target import Target

__all__ = ["CompilingBackend", "Dispatcher", "Example", "Program", "StoringBackend", "Target", "Version"]
