"""The layers in Triton, with backward passes written by hand. They save statistics, and are tuned."""

import torch
import triton
import triton.language as tl

from .timing import device_time

CHUNK = 8
"""The steps between the states that the scan's forward pass saves. The backward one unrolls them."""


def _time(launch, quantiles):
    """Quicker than Triton's own, and enough for launches of this length."""
    launch()
    return [device_time(launch, 3)] * len(quantiles)


def _tuned(choices, **options):
    """Each choice is a number of warps and some constants. A thread must get from 4 to 64 of a row."""

    def fitting(configs, given, **constants):
        row = constants.get("ROW")
        return [each for each in configs if not row or 4 <= row / each.num_warps / 32 <= 64]

    configs = [triton.Config(constants, num_warps=warps) for warps, constants in choices]
    pruning = {"early_config_prune": fitting}
    return triton.autotune(configs, ["n"], prune_configs_by=pruning, do_bench=_time, **options)


_WARPS = [(warps, {}) for warps in (1, 2, 4, 8, 16, 32)]
_BLOCKS = [(warps, {"BLOCK": block}) for warps, block in ((4, 2048), (8, 4096), (8, 8192), (16, 16384))]
_CHANNELS = [(warps, {"BLOCK": block}) for warps, block in ((1, 8), (1, 16), (2, 32))]


@_tuned(_WARPS)
@triton.jit
def _softmax(y, x, n, ROW: tl.constexpr):
    k = tl.arange(0, ROW)
    at = tl.program_id(0).to(tl.int64) * n + k
    row = tl.load(x + at, k < n, -float("inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, e * (1 / tl.sum(e, 0)), k < n)


@_tuned(_WARPS)
@triton.jit
def _softmax_backward(dx, dy, y, n, ROW: tl.constexpr):
    k = tl.arange(0, ROW)
    at = tl.program_id(0).to(tl.int64) * n + k
    p, g = tl.load(y + at, k < n, 0).to(tl.float32), tl.load(dy + at, k < n, 0).to(tl.float32)
    tl.store(dx + at, p * (g - tl.sum(p * g, 0)), k < n)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y, (rows, n) = torch.empty_like(x), x.shape
        _softmax[(rows,)](y, x, n, ROW=triton.next_power_of_2(n))
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        dx, (rows, n) = torch.empty_like(dy), dy.shape
        _softmax_backward[(rows,)](dx, dy, *ctx.saved_tensors, n, ROW=triton.next_power_of_2(n))
        return dx


@_tuned(_WARPS)
@triton.jit
def _layernorm(y, statistics, x, weight, bias, n, ROW: tl.constexpr):
    i, k = tl.program_id(0).to(tl.int64), tl.arange(0, ROW)
    row = tl.load(x + i * n + k, k < n, 0).to(tl.float32)
    mean = tl.sum(row, 0) / n
    centred = tl.where(k < n, row - mean, 0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / n + 1e-5)
    tl.store(statistics + 2 * i, mean)
    tl.store(statistics + 2 * i + 1, scale)
    tl.store(y + i * n + k, centred * scale * tl.load(weight + k, k < n) + tl.load(bias + k, k < n), k < n)


@_tuned(
    [(warps, {"SHARE": share // warps}) for warps in (1, 2, 4, 8, 16) for share in (8, 16, 32)[warps // 16 :]]
)
@triton.jit
def _layernorm_backward(dx, sums, dy, x, weight, statistics, rows, n, ROW: tl.constexpr, SHARE: tl.constexpr):
    """A compute unit has `SHARE` programs. Each goes over many rows, and stores its own sums."""
    first, step, k = tl.program_id(0).to(tl.int64), tl.num_programs(0), tl.arange(0, ROW)
    w = tl.load(weight + k, k < n, 0).to(tl.float32)
    dw, db = tl.zeros((ROW,), tl.float32), tl.zeros((ROW,), tl.float32)
    for i in range(first, rows, step):
        row = tl.load(x + i * n + k, k < n, 0).to(tl.float32)
        g = tl.load(dy + i * n + k, k < n, 0).to(tl.float32)
        scale = tl.load(statistics + 2 * i + 1)
        normal, wg = (row - tl.load(statistics + 2 * i)) * scale, w * g
        dw, db = dw + g * normal, db + g
        slope, level = tl.sum(wg * normal, 0) / n, tl.sum(wg, 0) / n
        tl.store(dx + i * n + k, (wg - normal * slope - level) * scale, k < n)
    tl.store(sums + 2 * first * n + k, dw, k < n)
    tl.store(sums + (2 * first + 1) * n + k, db, k < n)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias):
        y, (rows, n) = torch.empty_like(x), x.shape
        statistics = x.new_empty((rows, 2), dtype=torch.float32)
        _layernorm[(rows,)](y, statistics, x, weight, bias, n, ROW=triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, statistics)
        return y

    @staticmethod
    def backward(ctx, dy):
        dx, (rows, n) = torch.empty_like(dy), dy.shape
        units = torch.cuda.get_device_properties(dy.device).multi_processor_count
        sums = dy.new_empty((32 * units, 2, n), dtype=torch.float32)

        def programs(given):
            return (units * given["SHARE"],)

        _layernorm_backward[programs](
            dx, sums, dy, *ctx.saved_tensors, rows, n, ROW=triton.next_power_of_2(n)
        )
        (count,) = programs(_layernorm_backward.best_config.all_kwargs())
        return dx, *sums[:count].sum(0).to(dy.dtype)


@_tuned(_BLOCKS)
@triton.jit
def _cross_entropy(loss, normalisers, x, targets, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64)
    top, total = -float("inf"), 0.0
    for first in range(0, n, BLOCK):
        k = first + tl.arange(0, BLOCK)
        part = tl.load(x + i * n + k, k < n, -float("inf")).to(tl.float32)
        new = tl.maximum(top, tl.max(part, 0))
        total = total * tl.exp(top - new) + tl.sum(tl.exp(part - new), 0)
        top = new
    tl.store(normalisers + i, tl.log(total) + top)
    tl.store(loss + i, tl.log(total) + top - tl.load(x + i * n + tl.load(targets + i)).to(tl.float32))


@_tuned(_BLOCKS)
@triton.jit
def _cross_entropy_backward(dx, dy, x, targets, normalisers, n, BLOCK: tl.constexpr):
    i, k = tl.program_id(1).to(tl.int64), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p = tl.exp(tl.load(x + i * n + k, k < n).to(tl.float32) - tl.load(normalisers + i))
    tl.store(dx + i * n + k, tl.load(dy + i) * tl.where(k == tl.load(targets + i), p - 1, p), k < n)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, targets):
        loss, normalisers = (x.new_empty(len(x), dtype=torch.float32) for _ in range(2))
        _cross_entropy[(len(x),)](loss, normalisers, x, targets, x.shape[1])
        ctx.save_for_backward(x, targets, normalisers)
        return loss

    @staticmethod
    def backward(ctx, dy):
        saved = ctx.saved_tensors
        dx, (rows, n) = torch.empty_like(saved[0]), saved[0].shape
        _cross_entropy_backward[lambda given: (triton.cdiv(n, given["BLOCK"]), rows)](dx, dy, *saved, n)
        return dx, None


@triton.jit
def _step_of(u, delta, B, C, row, is_there, n, d, k):
    """Past the end, a step changes nothing."""
    x = tl.load(u + row * n + d, is_there, 0).to(tl.float32)
    step = tl.load(delta + row * n + d, is_there, 0).to(tl.float32)
    into = tl.load(B + row * 16 + k, is_there, 0).to(tl.float32)
    return x, step, into, tl.load(C + row * 16 + k, is_there, 0).to(tl.float32)


@_tuned(_CHANNELS)
@triton.jit
def _scan(y, saved, u, delta, A, B, C, D, length, n, CHUNK: tl.constexpr, BLOCK: tl.constexpr):
    """A program has a block of channels, whose number must be a multiple of that."""
    b, d, k = (
        tl.program_id(1),
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None],
        tl.arange(0, 16)[None, :],
    )
    rates, skip = tl.load(A + d * 16 + k) * 1.4426950408889634, tl.load(D + d)
    state, chunks = tl.zeros((BLOCK, 16), tl.float32), tl.cdiv(length, CHUNK)
    for chunk in range(chunks):
        tl.store(saved + ((b * chunks + chunk).to(tl.int64) * n + d) * 16 + k, state)
        first, steps = chunk * CHUNK, ()
        for t in tl.static_range(CHUNK):
            steps += (_step_of(u, delta, B, C, b * length + first + t, first + t < length, n, d, k),)
        for t in tl.static_range(CHUNK):
            x, step, into, out = steps[t]
            state = tl.exp2(step * rates) * state + step * x * into
            result = tl.sum(state * out, 1, keep_dims=True) + skip * x
            tl.store(y + (b * length + first + t) * n + d, result, first + t < length)


@_tuned(_CHANNELS, reset_to_zero=["dB", "dC"])
@triton.jit
def _scan_backward(
    du, ddelta, dA, dB, dC, dD, dy, saved, u, delta, A, B, C, D, length, n,
    CHUNK: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    b, d, k = (
        tl.program_id(1),
        tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None],
        tl.arange(0, 16)[None, :],
    )
    rates, skip = tl.load(A + d * 16 + k), tl.load(D + d)
    dstate, drates = tl.zeros((BLOCK, 16), tl.float32), tl.zeros((BLOCK, 16), tl.float32)
    dskip, chunks = tl.zeros((BLOCK, 1), tl.float32), tl.cdiv(length, CHUNK)
    for back in range(chunks):
        chunk = chunks - 1 - back
        first, steps, given, decays = chunk * CHUNK, (), (), ()
        states = (tl.load(saved + ((b * chunks + chunk).to(tl.int64) * n + d) * 16 + k),)
        for t in tl.static_range(CHUNK):
            row, is_there = b * length + first + t, first + t < length
            steps += (_step_of(u, delta, B, C, row, is_there, n, d, k),)
            given += (tl.load(dy + row * n + d, is_there, 0).to(tl.float32),)
        for t in tl.static_range(CHUNK):
            x, step, into, out = steps[t]
            decays += (tl.exp2(step * 1.4426950408889634 * rates),)
            states += (decays[t] * states[t] + step * x * into,)
        for t in tl.static_range(CHUNK - 1, -1, -1):
            x, step, into, out = steps[t]
            row, is_there, g = b * length + first + t, first + t < length, given[t]
            dstate += g * out
            tl.atomic_add(
                dC + row * 16 + k, tl.sum(g * states[t + 1], 0, keep_dims=True), is_there, "relaxed"
            )
            tl.atomic_add(
                dB + row * 16 + k, tl.sum(dstate * (step * x), 0, keep_dims=True), is_there, "relaxed"
            )
            dinput = tl.sum(dstate * into, 1, keep_dims=True)
            dstate *= decays[t]
            dpower = dstate * states[t]
            drates, dskip = drates + dpower * step, dskip + g * x
            tl.store(du + row * n + d, dinput * step + g * skip, is_there)
            tl.store(ddelta + row * n + d, dinput * x + tl.sum(dpower * rates, 1, keep_dims=True), is_there)
    tl.store(dA + (b * n + d) * 16 + k, drates)
    tl.store(dD + b * n + d, dskip)


class SelectiveScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u, *others):
        y, (batch, length, n) = torch.empty_like(u), u.shape
        saved = u.new_empty((batch, triton.cdiv(length, CHUNK), n, 16), dtype=torch.float32)
        _scan[lambda given: (n // given["BLOCK"], batch)](y, saved, u, *others, length, n, CHUNK)
        ctx.save_for_backward(saved, u, *others)
        return y

    @staticmethod
    def backward(ctx, dy):
        du, ddelta, (batch, length, n) = torch.empty_like(dy), torch.empty_like(dy), dy.shape
        dA, dD = (dy.new_empty(shape, dtype=torch.float32) for shape in ((batch, n, 16), (batch, n)))
        sums = dy.new_zeros((2, batch, length, 16), dtype=torch.float32)
        _scan_backward[lambda given: (n // given["BLOCK"], batch)](
            du, ddelta, dA, *sums, dD, dy, *ctx.saved_tensors, length, n, CHUNK
        )
        return du, ddelta, dA.sum(0), *sums.to(dy.dtype), dD.sum(0)


softmax, layernorm = Softmax.apply, LayerNorm.apply
cross_entropy, selective_scan = CrossEntropy.apply, SelectiveScan.apply
