"""The cpu backend against Numba, Intel's OpenCL runtime and PoCL."""
