"""A compiler library for backends. It reads in order: `front`, `ir`, `passes`, `writers`, `runtime`."""

from .backend import CompilingBackend, Dispatcher, Program, Version
from .signature import Example
from .target import Target

__all__ = ["CompilingBackend", "Dispatcher", "Example", "Program", "Target", "Version"]
