"""A compiler library for backends. It reads in order: `front`, `ir`, `passes`, `writers`, `runtime`."""

from .backend import CompilingBackend, Dispatcher, Program, Version
from .runtime import cache as cache  # Early, since it notes when the compiler was loaded.
from .signature import Example
from .target import Target

__all__ = ["CompilingBackend", "Dispatcher", "Example", "Program", "Target", "Version"]
