"""The workloads' C twins as CUDA C, run through CuPy's RawKernel with one item to a thread."""

import re

import cupy
import numpy as np

BLOCKS = {
    1: [(64,), (128,), (256,), (512,), (1024,)],
    2: [(8, 8), (8, 16), (8, 32), (16, 8), (16, 16), (32, 4), (32, 8), (32, 16), (64, 4), (128, 1), (256, 1)],
    3: [
        (32, 4, 1),
        (32, 8, 1),
        (32, 4, 2),
        (32, 4, 4),
        (64, 4, 1),
        (64, 2, 2),
        (128, 1, 1),
        (128, 2, 1),
        (256, 1, 1),
    ],
}
"""By rank, x first."""

_PRELUDE = """
#define INFINITY __int_as_float(0x7f800000)
typedef unsigned char uchar;
typedef unsigned int uint;
typedef unsigned long ulong;
__device__ int clamp(int x, int low, int high) { return min(max(x, low), high); }
"""
_DIALECT = {
    r"\bkernel void": 'extern "C" __global__ void',
    r"\bglobal ": "",
    r"\blocal ": "__shared__ ",
    r"\brestrict\b": "__restrict__",
    r"\batomic_add\b": "atomicAdd",
    r"\bbarrier\(.*?\)": "__syncthreads()",
    r"(?m)^(float|int) (\w+\()": r"__device__ \1 \2",
}
for _axis, _name in enumerate("xyz"):
    _DIALECT[rf"get_global_id\({_axis}\)"] = f"(blockIdx.{_name} * blockDim.{_name} + threadIdx.{_name})"
    _DIALECT[rf"get_local_id\({_axis}\)"] = f"threadIdx.{_name}"
    _DIALECT[rf"get_group_id\({_axis}\)"] = f"blockIdx.{_name}"


def as_cuda(text):
    """From OpenCL C."""
    for pattern, replacement in _DIALECT.items():
        text = re.sub(pattern, replacement, text)
    return _PRELUDE + text


def shapes(case):
    """The (grid, block) pairs to choose the best of."""
    blocks = [case.workgroupsize[::-1]] if case.workgroupsize else BLOCKS[len(case.ndrange)]
    return [(tuple(-(-n // size) for n, size in zip(case.global_size, block)), block) for block in blocks]


def launchers(workload, case, args):
    """With NVRTC's default flags, so products and sums contract."""
    kernel = cupy.RawKernel(as_cuda(workload.opencl(guarded=True)), workload.name)
    args = (*args, *map(np.int32, case.lengths))
    return [lambda shape=shape: kernel(*shape, args) for shape in shapes(case)]
