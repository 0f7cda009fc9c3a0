"""The ways to run an application: ours on any backend, Numba, CUDA C and OpenCL C."""

import functools
import warnings
from typing import Any

import numpy as np

import kernelabstractions as ka

from .application import Application

# The last axis is the quickest, so it goes along x.
_PRELUDE = """
#define RANGE1 int n0
#define RANGE2 int n0, int n1
#define RANGE3 int n0, int n1, int n2
#define INDEX(name, axis, length) const int name = ID##axis; if (name >= length) return;
#define ID0 get_global_id(0)
#define ID1 get_global_id(1)
#define ID2 get_global_id(2)
#define INDEX1(i) INDEX(i, 0, n0)
#define INDEX2(i, j) INDEX(i, 1, n0) INDEX(j, 0, n1)
#define INDEX3(i, j, k) INDEX(i, 2, n0) INDEX(j, 1, n1) INDEX(k, 0, n2)
#define IN(type) global const type *restrict
#define OUT(type) global type *restrict
"""
_OPENCL = """
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#define HELPER static inline
void add_double(volatile global double *place, double value) {
#ifdef cl_nv_pragma_unroll
    asm volatile("red.global.add.f64 [%0], %1;" :: "l"(place), "d"(value));
#else
    long seen = as_long(*place), old;
    do seen = atom_cmpxchg((volatile global long *)place, old = seen, as_long(as_double(seen) + value));
    while (seen != old);
#endif
}
"""
_CUDA = "#define HELPER __device__ inline\n#define add_double atomicAdd\n"
_GROUPS = {1: (256,), 2: (32, 8), 3: (32, 4, 2)}


class Ours:
    def __init__(self, application: Application, backend: ka.Backend) -> None:
        self.backend = backend

    def array(self, host: np.ndarray) -> Any:
        return ka.asarray(self.backend, host, copy=True)

    host = staticmethod(ka.to_numpy)

    def launch(self, kernel: ka.Kernel, ndrange: tuple[int, ...], *args: Any) -> None:
        kernel(self.backend)(*args, ndrange=ndrange)

    def wait(self) -> None:
        ka.synchronize(self.backend)


class Numba:
    array, host = staticmethod(np.array), staticmethod(np.asarray)

    def __init__(self, application: Application, backend: ka.Backend) -> None:
        from .numba_side import twin

        self._twin = functools.cache(lambda k: twin(k, **application.NUMBA.get(k.function.__name__, {})))

    def launch(self, kernel: ka.Kernel, ndrange: tuple[int, ...], *args: Any) -> None:
        self._twin(kernel)(*ndrange, *args)

    def wait(self) -> None:
        pass


class CudaC:
    """Through CuPy, with NVRTC's default flags, so products and sums contract."""

    def __init__(self, application: Application, backend: ka.Backend) -> None:
        import cupy

        from ..cuda.c_twins import as_cuda

        self.array, self.host, self.wait = cupy.array, cupy.asnumpy, cupy.cuda.runtime.deviceSynchronize
        module = cupy.RawModule(code=as_cuda(_CUDA + _PRELUDE + application.C))
        self._kernel = functools.cache(lambda kernel: module.get_function(kernel.function.__name__))

    def launch(self, kernel: ka.Kernel, ndrange: tuple[int, ...], *args: Any) -> None:
        groups, group, lengths = _sizes(ndrange)
        self._kernel(kernel)(groups, group, (*lengths, *args))


class OpenCLC:
    """Through pyopencl, on our backend's device."""

    def __init__(self, application: Application, backend: Any) -> None:
        import pyopencl as cl
        import pyopencl.array

        self._queue = queue = cl.CommandQueue(backend.context)
        self.array, self.wait = functools.partial(pyopencl.array.to_device, queue), queue.finish
        self.host, self._on_cpu = pyopencl.array.Array.get, backend.capabilities.serial_groups

        @functools.cache
        def program() -> Any:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                return cl.Program(backend.context, _OPENCL + _PRELUDE + application.C).build()

        self._kernel = functools.cache(lambda kernel: cl.Kernel(program(), kernel.function.__name__))

    def launch(self, kernel: ka.Kernel, ndrange: tuple[int, ...], *args: Any) -> None:
        groups, group, lengths = _sizes(ndrange)
        sizes = tuple(np.multiply(groups, group)), group
        if self._on_cpu and len(ndrange) > 1:  # In one axis, PoCL's own choice can overflow its stack.
            sizes = ndrange[::-1], None
        args = tuple(arg if np.isscalar(arg) else arg.data for arg in args)
        self._kernel(kernel)(self._queue, *sizes, *lengths, *args)


@functools.cache
def _sizes(ndrange: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...], list[np.int32]]:
    group = _GROUPS[len(ndrange)]
    return tuple(-(-n // size) for n, size in zip(ndrange[::-1], group)), group, [*map(np.int32, ndrange)]
