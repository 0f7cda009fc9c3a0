"""Building LLVM IR as text, for scalar and vector types alike. The CPU's and the GPUs' writers share it."""

from .operations import apply, to_word
from .text import Function, Module, Operand, constant, suffix, type_name, vector_of

__all__ = [
    "Function",
    "Module",
    "Operand",
    "apply",
    "constant",
    "suffix",
    "to_word",
    "type_name",
    "vector_of",
]
