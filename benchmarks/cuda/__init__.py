"""The cuda backend against CUDA C, numba-cuda and Triton. It needs a GPU and CuPy."""
