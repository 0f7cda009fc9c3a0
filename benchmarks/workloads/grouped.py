"""Three kernels with local memory and barriers."""

import numpy as np

import kernelabstractions as ka

from .workload import Case, Sizes, close, integers, uniform, workload

TILE = 16
GROUP = 256
BYTES_PER_ITEM = 64


@ka.kernel
def tiled_matmul(out, a, b):
    i, j = ka.index()
    row, column = ka.index(ka.Local)
    left, right = ka.localmem((TILE, TILE), np.float32), ka.localmem((TILE, TILE), np.float32)
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        left[row, column] = a[i, start + column]
        right[row, column] = b[start + row, j]
        ka.barrier()
        for k in range(TILE):
            total += left[row, k] * right[k, column]
        ka.barrier()
    out[i, j] = total


TILED_MATMUL = """
kernel void tiled_matmul(global float *restrict out, global const float *restrict a,
                         global const float *restrict b, int n) {
    Index j = get_global_id(0), i = get_global_id(1), column = get_local_id(0), row = get_local_id(1);
    local float left[16][16], right[16][16];
    float total = 0;
    for (int start = 0; start < n; start += 16) {
        left[row][column] = a[i * n + start + column];
        right[row][column] = b[(start + row) * n + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) total += left[row][k] * right[k][column];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[i * n + j] = total;
}"""


@workload(tiled_matmul, Sizes(48, 512, 4096), TILED_MATMUL)
def _tiled_matmul(n):
    a, b = uniform((n, n)), uniform((n, n), 1)
    return Case((np.zeros_like(a), a, b), a.shape, lambda out: close(out, a @ b), (n,), (TILE, TILE))


@ka.kernel
def tree_sum(out, a):
    at = ka.index(ka.Local)
    partial = ka.localmem(GROUP, np.float32)
    partial[at] = a[ka.index()]
    ka.barrier()
    stride = GROUP // 2
    while stride > 0:
        if at < stride:
            partial[at] += partial[at + stride]
        ka.barrier()
        stride //= 2
    if at == 0:
        out[ka.index(ka.Group)] = partial[0]


TREE_SUM = """
kernel void tree_sum(global float *restrict out, global const float *restrict a) {
    Index at = get_local_id(0);
    local float partial[256];
    partial[at] = a[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = 128; stride > 0; stride /= 2) {
        if (at < stride) partial[at] += partial[at + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (at == 0) out[get_group_id(0)] = partial[0];
}"""


@workload(tree_sum, Sizes(1024, 2**23, 2**28), TREE_SUM)
def _tree_sum(n):
    a = uniform(n)
    args = np.zeros(n // GROUP, np.float32), a
    return Case(args, (n,), lambda out: close(out, a.reshape(-1, GROUP).sum(1)), (), (GROUP,))


@ka.kernel
def histogram(out, data):
    i, at = ka.index(), ka.index(ka.Local)
    counts = ka.localmem(256, np.int32)
    counts[at] = 0
    ka.barrier()
    for k in range(BYTES_PER_ITEM):
        ka.atomic_add(counts, data[i * BYTES_PER_ITEM + k], 1)
    ka.barrier()
    ka.atomic_add(out, at, counts[at])


HISTOGRAM = """
kernel void histogram(global int *restrict out, global const uchar *restrict data) {
    Index i = get_global_id(0), at = get_local_id(0);
    local int counts[256];
    counts[at] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 64; k++) atomic_add(&counts[data[i * 64 + k]], 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&out[at], counts[at]);
}"""


@workload(histogram, Sizes(2**15, 2**23, 2**28), HISTOGRAM)
def _histogram(n):
    data = integers(256, n, np.uint8)

    def check(out):
        return np.array_equal(out, np.bincount(data, minlength=256))

    return Case((np.zeros(256, np.int32), data), (n // BYTES_PER_ITEM,), check, (), (GROUP,))
