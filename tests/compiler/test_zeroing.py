"""Where local memory is proved to need no zeroing. Conformance checks that the rest reads as zero."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelabstractions_debug import with_passes
from kernelcompiler import ir

N = 16


def fills(function, group, padding="run"):
    """How many are left. The interpreter raises at a read of what is neither written nor zeroed."""
    kernels, x = [], np.arange(4.0 * N * N).reshape(2 * N, 2 * N)
    backend = with_passes(lambda kernel, _: kernels.append(kernel) or kernel)
    ndrange = (N + 3 * (padding == "skip"), N) if len(group) == 2 else (2 * N,)
    ka.kernel(function, padding=padding)(backend, group)(np.zeros_like(x), x, ndrange=ndrange)
    return sum(isinstance(node, ir.Fill) for node in ir.walk(kernels[0].body))


def tree(out, x):
    at, partial = ka.index(ka.Local), ka.localmem(N, np.float64)
    if ka.index(ka.Group) >= len(x):
        return
    partial[at] = x[0, ka.index()]
    stride = N // 2
    while stride:
        ka.barrier()
        if at < stride:
            partial[at] += partial[at + stride]
        stride //= 2
    if at == 0:
        out[0, ka.index(ka.Group)] = partial[0]


def tiles_in_a_loop(out, x):
    (i, j), (row, column) = ka.index(), ka.index(ka.Local)
    for start in range(0, x.shape[1], N):
        tile = ka.localmem((N, N), np.float64)
        tile[row, column] = x[i, start + column] if start + column < x.shape[1] else 0
        ka.barrier()
        out[i, j] += tile[column].sum()


def spare_column(out, x):
    (i, j), (row, column) = ka.index(), ka.index(ka.Local)
    tile = ka.localmem((N, N + 1), np.float64)
    tile[row, column] = x[i, j]
    ka.barrier()
    for k in range(N):
        out[i, j] += tile[column, k]


def both_branches(out, x):
    i, at, tile = ka.index(), ka.index(ka.Local), ka.localmem(N, np.float64)
    if x[0, i] > 3:
        tile[at] = x[1, i]
    else:
        tile[at] = 0
    ka.barrier()
    out[0, i] = tile.max()


def shared_out(out, x):
    i, at, tile = ka.index(), ka.index(ka.Local), ka.localmem(2 * N - 3, np.float64)
    for k in range(at, len(tile), N):
        tile[k] = x[0, k]
    ka.barrier()
    out[0, i] = tile[i % len(tile)]


def halo(out, x):
    i, at, tile = ka.index(), ka.index(ka.Local), ka.localmem(N + 2, np.float64)
    tile[at + 1] = x[0, i]
    if at == 0:
        tile[0] = tile[N + 1] = 0
    ka.barrier()
    out[0, i] = tile[at] + tile[at + 2]


USUAL = {tree: (N,), both_branches: (N,), shared_out: (N,), halo: (N,)}
USUAL |= {tiles_in_a_loop: (N, N), spare_column: (N, N)}


@pytest.mark.parametrize("function", USUAL)
def test_the_usual_patterns_need_no_zeros(function):
    assert fills(function, USUAL[function]) == 0


@pytest.mark.parametrize("function", [tiles_in_a_loop, spare_column])
def test_skipped_padding_writes_nothing(function):
    assert fills(function, (N, N), padding="skip") == 1


def only_in_later_groups(out, x):
    at, tile = ka.index(ka.Local), ka.localmem(N, np.float64)
    for _ in range(ka.index(ka.Group)):
        tile[at] = 1
    ka.barrier()
    out[0, ka.index()] = tile[0]


def in_one_branch(out, x):
    i, at, tile = ka.index(), ka.index(ka.Local), ka.localmem(N + 1, np.float64)
    if x[0, i] % 2:
        tile[at] = 1
        out[0, i] = tile[at ^ 1]


def after_the_reader_has_gone(out, x):
    at, tile = ka.index(ka.Local), ka.localmem(1, np.float64)
    if at == 0:
        ka.barrier()
        tile[0] = 1
    out[0, ka.index()] = tile[0]
    return


def fewer_in_each_trip(out, x):
    at = ka.index(ka.Local)
    for trip in range(len(x)):
        tile = ka.localmem(N, np.float64)
        tile[at] = 1
        ka.barrier()
        out[0, ka.index()] = tile[0]
        if at == trip:
            return


@pytest.mark.parametrize(
    "function", [only_in_later_groups, in_one_branch, after_the_reader_has_gone, fewer_in_each_trip]
)
def test_near_misses_keep_their_zeros(function):
    assert fills(function, (N,)) == 1
