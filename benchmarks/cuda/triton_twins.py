"""The workloads that are natural in Triton, which works on whole tiles."""

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def triad(out, a, b, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, i < n) + 3 * tl.load(b + i, i < n), i < n)


@triton.jit
def blackscholes(out, spot, strike, years, rate, volatility, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    s, k, t = tl.load(spot + i, i < n), tl.load(strike + i, i < n), tl.load(years + i, i < n)
    spread = volatility * tl.sqrt_rn(t)
    d1 = tl.div_rn(tl.log(tl.div_rn(s, k)) + (rate + 0.5 * volatility * volatility) * t, spread)
    first, second = 0.5 * (1 + tl.erf(d1 * 0.70710678)), 0.5 * (1 + tl.erf((d1 - spread) * 0.70710678))
    tl.store(out + i, s * first - k * tl.exp(-rate * t) * second, i < n)


@triton.jit
def transpose(out, a, n, BLOCK: tl.constexpr):
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (i < n) & (j < n)
    tl.store(out + i * n + j, tl.load(a + j * n + i, inside), inside)


def launchers(workload, case, args):
    if (kernel := globals().get(workload.name)) is None:
        return []
    args = [*(x.item() if np.isscalar(x) else torch.from_dlpack(x) for x in args), *case.lengths]

    def launcher(block):
        grid = tuple(triton.cdiv(n, block) for n in case.global_size)
        return lambda: kernel[grid](*args, BLOCK=block, enable_fp_fusion=False)

    return [launcher(block) for block in ((512, 1024) if len(case.ndrange) == 1 else (32, 64))]
