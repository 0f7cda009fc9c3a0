"""Kernels written as plain NumPy, one row to an item, against NumPy and Numba or against Triton."""
