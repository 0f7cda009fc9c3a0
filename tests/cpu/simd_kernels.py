"""Kernels that between them take every path of the vectorising writer, and launches of them."""

import math
from typing import NamedTuple

import numpy as np

import kernelabstractions as ka

_random = np.random.default_rng(0)
N = 1100  # Enough for small strides to be compiled in, and no multiple of any block.


class Case(NamedTuple):
    kernel: ka.Kernel
    args: tuple
    ndrange: object
    group: object
    is_direct: bool
    """Whether every address is linear, so that whole blocks need no gather or scatter."""


CASES = {}


def case(*args, ndrange=None, group=None, is_direct=False):
    def register(function):
        kernel = ka.kernel(function, padding="skip")
        CASES[function.__name__] = Case(kernel, args, ndrange or args[0].shape, group, is_direct)

    return register


def floats(*shape, dtype=np.float32):
    return _random.standard_normal(shape).astype(dtype)


def ints(stop, *shape, dtype=np.int32):
    return _random.integers(0, stop, shape, dtype)


@case(ints(1, 37, 45), is_direct=True)
def escape_times(out):
    i, j = ka.index()
    c = np.complex64(complex(j / 16 - 2, i / 16 - 1))
    z, count = c, 0
    while count < 40 and z.real * z.real + z.imag * z.imag < 4:
        z, count = z * z + c, count + 1
    out[i, j] = count


@case(floats(N), floats(N), is_direct=True)
def branches(out, a):
    i = ka.index()
    if a[i] > 0.5:
        out[i] = math.exp(a[i])
    elif i > 0 and a[i - 1] > 0:
        return
    else:
        out[i] += math.sin(a[i]) + math.sqrt(abs(a[i]))


@case(floats(35, 43), floats(35, 19), floats(19, 43), is_direct=True)
def product(out, a, b):
    i, j = ka.index()
    out[i, j] = 0
    for k in range(len(b)):
        out[i, j] += a[i, k] * b[k, j]


@case(floats(21, 35, dtype=float), floats(21, 37, dtype=float), floats(35, 37, dtype=float), is_direct=True)
def products_of_rows(out, a, b):
    i, j = ka.index()
    total = 0.0
    for k in range(a.shape[1]):
        total += a[i, k] * b[j, k]
    out[i, j] = total


@case(floats(70, 45), floats(70, 45), ints(99, 70, 45, dtype=np.uint8), ints(45, 70), ndrange=70)
def running_sums(out, a, bytes, starts):
    i = ka.index()
    total = np.float32(0)
    for k in range(min(max(starts[i], 0), 45), 45):
        total += a[i, k]
        out[i, k] = total
        bytes[i, k] += 1


@case(floats(70), floats(70, 50), ints(50, 70))
def ragged_rows(out, a, lengths):
    i = ka.index()
    for k in range(min(lengths[i], a.shape[1])):
        if a[i, k] > 2:
            break
        if a[i, k] < 0:
            continue
        out[i] += a[i, k]


@case(floats(67, 53), floats(53, 67))
def transposed(out, a):
    i, j = ka.index()
    out[i, j] = a[j, i]


@case(floats(67, 53).T, floats(67, 53).T, is_direct=True)
def column_major(out, a):
    I = ka.index()
    out[I] = a[I] + I[0] - 2 * I[1]


@case(floats(N, 3), floats(N, 3), ndrange=N)
def small_arrays(out, points):
    i = ka.index()
    out[i] = points[i] / np.linalg.norm(points[i])


@case(floats(N, 3), floats(N, 3), floats(N))
def short_rows(out, a, weights):
    i, k = ka.index()
    out[i, k] = a[i, k] * weights[i] + k


@case(*(floats(N, 4).view([("z", np.complex64), ("w", np.float64)])[:, 0] for _ in range(2)))
def structs(out, a):
    i = ka.index()
    out[i]["z"] = a[i]["z"] * a[i]["z"]


@case(floats(2 * N)[::-2], floats(3 * N)[::3], floats(N))
def strides(out, a, b):
    i = ka.index()
    out[i] = a[i] - b[len(b) - 1 - i] * b[i // 2] + b[i ^ 32 if i < 1024 else 0]


@case(ints(256, 9, 200, dtype=np.uint8), ints(256, 9, 200, dtype=np.uint8))
def edges(out, a):
    i, j = ka.index()
    height, width = a.shape
    right = j + 1
    if right == width:
        right = 0
    out[i, j] = a[(i + 1) % height, (j - 3) % width] + a[i - 1, j - 1] + a[i, max(j - 2, 0)] + a[i, right]


@case(floats(N), floats(N), 55)
def flat_rows(out, a, width):
    at = ka.index()
    row, column = divmod(at, width)
    out[at] = a[row * width + abs(column - 1)] + a[row] + a[at & 255]


@case(
    ints(99, N, dtype=np.int16), ints(99, 77, dtype=np.int16)[1:], ints(99, 77, dtype=np.uint8), ints(76, N)
)
def narrow_gathers(out, halves, bytes, where):
    i = ka.index()
    if where[i] % 3:
        out[(7 * i) % len(out)] = halves[where[i]] + bytes[-1 - where[i]]


@case(
    floats(3, N), floats(256), floats(40), *(ints(256, n, dtype=np.uint8) for n in (N, 256, 100)), ndrange=N
)
def tables(out, levels, few, a, codes, short):
    i = ka.index()
    out[0, i], out[1, i] = levels[a[i]] + codes[a[i]], few[int(a[i]) % 40]
    if a[i] < len(short):
        out[2, i] = short[a[i]]


@case(ints(9, 2, N, dtype=np.uint8), ints(256, N, dtype=np.uint8), ndrange=N, is_direct=True)
def stores_in_both_arms(out, a):
    i = ka.index()
    if a[i] > 200:
        out[0, i], out[1, i] = 1, a[i]
    elif a[i] > 100:
        out[0, i], out[1, i] = a[i] // 2, 2
    else:
        out[1, i] = out[0, i]


@case(floats(N), floats(N + 6))
def private_sort(out, a):
    i = ka.index()
    kept = ka.private(7, np.float32)
    for k in range(7):
        at = k
        while at > 0 and kept[at - 1] > a[i + k]:
            kept[at] = kept[at - 1]
            at -= 1
        kept[at] = a[i + k]
    out[i] = kept[3]


@case(ints(9, 20), ints(9, 2), ints(20, N), ndrange=N)
def totals(bins, extremes, a):
    i = ka.index()
    ka.atomic_add(bins, a[i], 2)
    if a[i] < 17:
        ka.atomic_max(extremes, 1, a[i] * i)


@case(floats(5), floats(300), ndrange=300, group=64)
def tree_sum(out, a):
    at = ka.index(ka.Local)
    partial = ka.localmem(64, np.float32, fill=0)
    partial[at] = a[ka.index()]
    stride = 32
    while stride:
        ka.barrier()
        if at < stride:
            partial[at] += partial[at + stride]
        stride //= 2
    if at == 0:
        out[ka.index(ka.Group)] = partial[0]


@case(floats(N, 3, 3), floats(N, 3, 3), ints(N, N), ndrange=N)
def small_matrices(out, a, where):
    i = ka.index()
    if where[i] % 4:
        out[i] = a[i] @ a[where[i]]


@case(ints(9, N, 3, dtype=np.uint8), ints(256, N, 3, dtype=np.uint8), ndrange=N, is_direct=True)
def pixels(out, a):
    i = ka.index()
    for channel in range(3):
        out[i, channel] = min(255, np.float32(0.4) * a[i, 0] + np.float32(0.8) * a[i, channel])


@case(floats(N, 3), floats(N, 3), ndrange=N)
def fields_in_a_branch(out, a):
    i = ka.index()
    if a[i, 0] > 0:
        out[i, 0], out[i, 1], out[i, 2] = a[i, 2], a[i, 1], a[i, 0]
    elif a[i, 0] < -1:
        out[i, 1] = a[i, 2]


@case(ints(9, 400, 3, dtype=np.int16), floats(400, 3, dtype=np.float64), ints(1, 1))
def scattered_short_rows(out, a, zero):
    i, j = ka.index()
    out[i + zero[0] * j, j] = a[i, j] * a[i, j] > 0.5


@case(floats(250), group=64)
def sorting_network(out):
    at, keys = ka.index(ka.Local), ka.localmem(64, np.float32, fill=0)
    keys[at] = out[ka.index()]
    for gap in range(1, 40, 3):
        ka.barrier()
        other = at ^ gap
        if other > at and keys[at] > keys[other]:
            keys[at], keys[other] = keys[other], keys[at]
    ka.barrier()
    out[ka.index()] = keys[at] + keys[(at ^ 5) + (at < 8)]


def _mirror(out, a):
    I, (y, x), (height, width) = ka.index(), ka.index(ka.Local), ka.groupsize()
    tile, own = ka.localmem((height, width), np.float32, fill=1), ka.private(3, np.float32, fill=2)
    tile[y, x] = own[x % 3] = a[I]
    ka.barrier()
    out[I] = tile[height - 1 - y, width - 1 - x] + own[y % 3]


for _group in ((4, 20), (8, 8), (11, 3)):
    CASES[f"mirror {_group}"] = Case(
        ka.kernel(_mirror, padding="skip"), (floats(13, 43), floats(13, 43)), (13, 43), _group, False
    )


@case(floats(N, 3), floats(N, 4), ndrange=N)
def rows_past_branches(out, a):
    i = ka.index()
    for k in range(out.shape[1]):
        out[i, k] = a[i, k] / a[i, 3] if a[i, 3] > 0 else 0
    out[i, 1] -= 1


@case(floats(N, 5, dtype=np.float64), floats(N), ndrange=N)
def rows_with_gaps(out, a):
    i = ka.index()
    out[i, 1] = a[i]
    if a[i] > -1.5:
        out[i, 0], out[i, 2], out[i, 4] = 1, a[i], 2


@case(floats(N, 12), floats(N), ints(2, N), ndrange=N)
def parts_of_wide_rows(out, a, wanted):
    i = ka.index()
    if wanted[i]:
        for k in range(5, 12):
            out[i, k] = a[i] * k


@case(floats(11, 10, 12), floats(11, 10, 12)[::-1, ::-1, ::-1], floats(3))
def collapsed(out, a, b):
    at = ka.index()
    out[at] += a[at] * b[1]
