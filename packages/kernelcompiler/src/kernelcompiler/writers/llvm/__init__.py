"""Building LLVM IR as text, for scalar and vector types alike. The CPU's and the GPUs' writers share it."""

# ruff: noqa: F401
# mypy: implicit-reexport

from .operations import apply
from .routines import Routines
from .text import Function, Module, Operand, constant, suffix, type_name, vector_of
