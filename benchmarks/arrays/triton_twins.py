"""The same in Triton, one program to a row. The benchmark takes the best warps and size of block."""

import functools

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(y, x, n, BLOCK: tl.constexpr):
    k = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * n + k
    row = tl.load(x + at, k < n, -float("inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, e / tl.sum(e, 0), k < n)


@triton.jit
def layernorm(y, x, weight, bias, n, BLOCK: tl.constexpr):
    k = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * n + k
    row = tl.load(x + at, k < n, 0).to(tl.float32)
    centred = tl.where(k < n, row - tl.sum(row, 0) / n, 0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(y + at, centred * scale * tl.load(weight + k, k < n) + tl.load(bias + k, k < n), k < n)


@triton.jit
def cross_entropy(loss, x, labels, n, BLOCK: tl.constexpr):
    """In one pass, with a running maximum."""
    i = tl.program_id(0).to(tl.int64)
    top, total = -float("inf"), 0.0
    for first in range(0, n, BLOCK):
        k = first + tl.arange(0, BLOCK)
        part = tl.load(x + i * n + k, k < n, -float("inf")).to(tl.float32)
        new = tl.maximum(top, tl.max(part, 0))
        total = total * tl.exp(top - new) + tl.sum(tl.exp(part - new), 0)
        top = new
    tl.store(loss + i, tl.log(total) + top - tl.load(x + i * n + tl.load(labels + i)).to(tl.float32))


def launchers(name, args):
    """Gives the output too."""
    tensors = [torch.from_numpy(arg).cuda() for arg in args]
    count, n = args[1].shape
    whole = triton.next_power_of_2(n)
    blocks = {min(whole, size) for size in (2048, 8192, 32768)} if name == "cross_entropy" else [whole]
    launch = functools.partial(globals()[name][(count,)], *tensors, n)
    choices = [
        (block, warps) for block in blocks for warps in (1, 2, 4, 8, 16, 32) if 4 <= block / warps / 32 <= 64
    ]
    return [functools.partial(launch, BLOCK=block, num_warps=warps) for block, warps in choices], tensors[0]
