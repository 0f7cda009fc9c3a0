"""The opencl backend against OpenCL C and raw pyopencl calls on the same driver."""
