"""The classic optimisations, and those beside barriers."""

import functools

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, integers, uniform
from . import gain

GROUP = 256


@ka.kernel
def chebyshev(out, x):
    i = ka.index()
    terms = ka.private(12, np.float32)
    terms[0], terms[1] = 1, x[i]
    for k in range(2, 12):
        terms[k] = 2 * x[i] * terms[k - 1] - terms[k - 2]
    out[i] = terms[11] + terms[5]


@gain("store-forwarding", chebyshev, "cpu")
def _chebyshev():
    x = uniform(2**20)
    expected = np.cos(11 * np.arccos(x)) + np.cos(5 * np.arccos(x))
    return Case((np.zeros_like(x), x), x.shape, lambda out: close(out, expected))


@ka.kernel
def tally_kinds(out, kinds):
    i = ka.index()
    counts = ka.private(4, np.int32, fill=0)
    for k in range(len(kinds)):
        counts[kinds[k, i] & 3] += 1
    out[i] = max(counts[0], counts[1], counts[2], counts[3])


@gain("sroa", tally_kinds, "cpu")
def _tally_kinds():
    kinds = integers(4, (64, 2**14), np.int32)
    expected = np.max([(kinds == kind).sum(0) for kind in range(4)], axis=0)
    return Case((np.zeros(2**14, np.int32), kinds), (2**14,), lambda out: (out == expected).all())


def _describe(pixels, i):
    total, histogram = np.int32(0), ka.private(32, np.int32, fill=0)
    for k in range(len(pixels)):
        total += pixels[k, i]
        histogram[pixels[k, i] >> 3] += 1
    return total, histogram


@ka.kernel
def brightness(out, pixels):
    out[ka.index()] = _describe(pixels, ka.index())[0]


@gain("dce", brightness, "cpu")
def _brightness():
    pixels = integers(256, (64, 2**15), np.uint8)
    return Case((np.zeros(2**15, np.int32), pixels), (2**15,), lambda out: (out == pixels.sum(0)).all())


@ka.kernel
def count_in_window(out, windows, sensors, times):
    i, count = ka.index(), np.int32(0)
    sensor = sensors[i]
    for k in range(len(times)):
        count += (windows[sensor, 0] <= times[k]) & (times[k] < windows[sensor, 1])
    out[i] = count


@gain("licm", count_in_window, "cpu")
@gain("load-licm", count_in_window, "cpu")
def _count_in_window():
    windows, sensors, times = np.sort(uniform((256, 2))), integers(256, 2**13, np.uint8), uniform(200, 1)
    expected = ((windows[sensors, :1] <= times) & (times < windows[sensors, 1:])).sum(1)
    args = np.zeros(2**13, np.int32), windows, sensors, times
    return Case(args, sensors.shape, lambda out: (out == expected).all())


@ka.kernel
def track_peaks(peaks, signal):
    i = ka.index()
    for k in range(len(signal)):
        peaks[i, 0] = max(peaks[i, 0] * np.float32(0.99), signal[k, i])
        peaks[i, 1] = min(peaks[i, 1] * np.float32(0.99), signal[k, i] - 1)


@gain("scalar-promotion", track_peaks, "cpu")
def _track_peaks():
    signal = uniform((128, 2**12))
    expected = (signal * 0.99 ** np.arange(128)[::-1, None]).max(0)
    return Case((np.zeros((2**12, 2), np.float32), signal), (2**12,), lambda out: close(out[:, 0], expected))


@ka.kernel
def price(out, tariffs, codes, weights):
    i = ka.index()
    code, cost = int(codes[i]), weights[i]
    if cost > 0.5:
        cost *= tariffs[code]
    out[i] = cost + tariffs[code]


@gain("pre", price, "cpu")
def _price():
    tariffs, codes, weights = uniform(2**16), integers(2**16, 2**18, np.uint16), uniform(2**18, 1)
    expected = np.where(weights > 0.5, weights * tariffs[codes], weights) + tariffs[codes]
    return Case(
        (np.zeros_like(weights), tariffs, codes, weights), codes.shape, lambda out: close(out, expected)
    )


@ka.kernel
def count_near(out, x, y):
    i, count = ka.index(), np.int32(0)
    for k in range(len(x)):
        count += np.hypot(x[i] - x[k], y[i] - y[k]) < 0.125
    out[i] = count


@gain("compare-squares", count_near, "cpu")
def _count_near():
    x, y = uniform(1024), uniform(1024, 1)
    expected = (np.hypot(x[:, None] - x, y[:, None] - y) < 0.125).sum(1)
    return Case((np.zeros(1024, np.int32), x, y), x.shape, lambda out: close(out, expected, 0.02))


def _from_neighbour(board, value, distance):
    """It may be called anywhere, so it has a barrier at each end."""
    at = ka.index(ka.Local)
    ka.barrier()
    board[at] = value
    ka.barrier()
    other = board[(at + distance) % GROUP]
    ka.barrier()
    return other


@ka.kernel
def diffuse(out, heat, steps):
    board, value = ka.localmem(GROUP, np.float32), heat[ka.index()]
    for _ in range(steps):
        for distance in (1, GROUP - 1, 16, GROUP - 16):
            value = (value + _from_neighbour(board, value, distance)) / 2
    out[ka.index()] = value


@gain("redundant-barriers", diffuse, "cuda", "nvidia")
def _diffuse():
    expected = (heat := uniform(2**18)).reshape(-1, GROUP)
    for distance in (-1, 1, -16, 16) * 10:
        expected = (expected + np.roll(expected, distance, 1)) / 2
    args = np.zeros_like(heat), heat, np.int32(10)
    return Case(args, heat.shape, lambda out: close(out, expected.ravel()), (), (GROUP,))


@ka.kernel
def hadamard(out, signal):
    at, board = ka.index(ka.Local), ka.localmem(GROUP, np.int32)
    value, gap = signal[ka.index()], 1
    while gap < GROUP:
        board[at] = value
        ka.barrier()
        other = board[at ^ gap]
        value = other - value if at & gap else other + value
        ka.barrier()
        gap *= 2
    out[ka.index()] = value


@gain("copy-coalescing", hadamard, "cpu")
def _hadamard():
    signal = integers(1000, 2**18, np.int32)
    expected = functools.reduce(np.kron, [[[1, 1], [1, -1]]] * 8) @ signal[-GROUP:]
    args = np.zeros_like(signal), signal
    return Case(args, signal.shape, lambda out: (out[-GROUP:] == expected).all(), (), (GROUP,))
