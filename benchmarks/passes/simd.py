"""The passes for CPUs. In-register lookup needs AVX-512, and root estimates need Intel's."""

import numpy as np

import kernelabstractions as ka

from ..workloads import Case
from ..workloads.workload import close, integers, uniform
from . import gain

_CACHED, _LARGE = 1 << 16, 1 << 22


def _case(expected, *inputs, ndrange=None, group=None):
    def check(out):
        return close(out, expected) if out.dtype.kind == "f" else np.array_equal(out, expected)

    return Case((np.zeros_like(expected), *inputs), ndrange or expected.shape, check, workgroupsize=group)


@ka.kernel
def smoothstep(out, x):
    i = ka.index()
    t = min(max(x[i] * np.float32(2) - np.float32(0.5), np.float32(0)), np.float32(1))
    out[i] = t * t * (3 - 2 * t)


@gain("vectorise", smoothstep, "cpu")
def _smoothstep():
    x = uniform(4 * _CACHED)
    t = np.clip(2 * x - 0.5, 0, 1)
    return _case(t * t * (3 - 2 * t), x)


@ka.kernel
def momenta(out, velocities, masses):
    i, k = ka.index()
    out[i, k] = masses[i] * velocities[i, k]


@gain("stride-versioning", momenta, "cpu")
def _momenta():
    velocities, masses = uniform((2 * _CACHED, 3)), uniform(2 * _CACHED, 1)
    return _case(masses[:, None] * velocities, velocities, masses)


@ka.kernel
def blend(out, a, b):
    at = ka.index()
    out[at] = np.float32(0.25) * a[at] + b[at]


@gain("loop-collapsing", blend, "cpu")
def _blend():
    a, b = uniform((100, 100, 11)), uniform((100, 100, 11), 1)
    return _case(a / 4 + b, a, b)


@ka.kernel
def outer_difference(out, a, b):
    i, j = ka.index()
    out[j, i] = abs(a[i] - b[j])


@gain("loop-interchange", outer_difference, "cpu")
def _outer_difference():
    a, b = uniform(700), uniform(600, 1)
    return _case(abs(a - b[:, None]), a, b, ndrange=(len(a), len(b)))


@ka.kernel
def fold_case(out, text):
    i = ka.index()
    if 65 <= text[i] <= 90:
        out[i] = text[i] | 32
    else:
        out[i] = text[i]


@gain("store-sinking", fold_case, "cpu")
def _fold_case():
    text = integers(128, 16 * _CACHED, np.uint8)
    return _case(np.frombuffer(text.tobytes().lower(), np.uint8), text)


@ka.kernel
def density(counts, x, y):
    i = ka.index()
    counts[int(x[i] * 300), int(y[i] * 300)] += 1


@gain("atomic-privatisation", density, "cpu")
def _density():
    x, y = uniform(16 * _CACHED), uniform(16 * _CACHED, 1)
    counts = np.zeros((301, 301), np.int32)
    np.add.at(counts, ((x * 300).astype(int), (y * 300).astype(int)), 1)
    return _case(counts, x, y, ndrange=x.shape)


@ka.kernel
def froude_numbers(out, depth, flow):
    i = ka.index()
    out[i] = abs(flow[i]) / np.sqrt(np.float32(9.81) * depth[i])


@gain("root-estimates", froude_numbers, "cpu")
def _froude_numbers():
    depth, flow = uniform(2 * _CACHED, 1) + 1, uniform(2 * _CACHED, 2)
    return _case(flow / np.sqrt(9.81 * depth), depth, flow)


@ka.kernel
def skew_part(out, a):
    i, j = ka.index()
    out[i, j] = np.float32(0.5) * (a[i, j] - a[j, i])


@gain("transposed-loads", skew_part, "cpu")
def _skew_part():
    a = uniform((512, 512))
    return _case((a - a.T) / 2, a)


@ka.kernel
def stamp(out, pattern):
    i, j = ka.index()
    out[i, j] = pattern[j] + i


@gain("loop-tiling", stamp, "cpu")
def _stamp():
    pattern = integers(99, 200, np.int32)
    return _case(pattern + np.arange(2000, dtype=np.int32)[:, None], pattern)


@ka.kernel
def running_peaks(out, signals):
    i = ka.index()
    peak = np.float32(0)
    for k in range(signals.shape[1]):
        out[i, k] = peak = max(peak, signals[i, k])


@gain("strip-mining", running_peaks, "cpu")
def _running_peaks():
    signals = uniform((1000, 512))
    return _case(np.maximum.accumulate(signals, 1), signals, ndrange=(len(signals),))


@ka.kernel
def clip_codes(out, codes, limits):
    i = ka.index()
    out[i] = min(codes[i], limits[i]) ^ codes[i + 1]


@gain("speculation", clip_codes, "cpu")
def _clip_codes():
    codes, limits = integers(256, 16 * _CACHED + 1, np.uint8), integers(256, 16 * _CACHED, np.uint8, 1)
    return _case(np.minimum(codes[:-1], limits) ^ codes[1:], codes, limits)


@ka.kernel
def quantise(out, x, levels):
    i = ka.index()
    out[i] = min(max(int(x[i] * np.float32(300)) - 20, 0), levels - 1)


@gain("speculative-narrowing", quantise, "cpu")
def _quantise():
    x = uniform(4 * _CACHED)
    return _case(np.clip((x * 300).astype(np.int32) - 20, 0, 255), x, np.int64(256))


@ka.kernel
def drift(positions, velocities, forces):
    i = ka.index()
    for k in range(3):
        velocities[i, k] += np.float32(0.01) * forces[i, k]
        positions[i, k] += np.float32(0.01) * velocities[i, k]


@gain("store-clustering", drift, "cpu")
def _drift():
    velocities, forces = uniform((_CACHED, 3)), uniform((_CACHED, 3), 1)
    return _case(0.01 * (velocities + 0.01 * forces), velocities, forces, ndrange=(_CACHED,))


@ka.kernel
def horner(out, coefficients, which, x):
    i = ka.index()
    total = np.float32(0)
    for k in range(8):
        total = total * x[i] + coefficients[which[i], k]
    out[i] = total


@gain("interleaved-access", horner, "cpu")
def _horner():
    coefficients, which, x = uniform((500, 8)), integers(500, _CACHED, np.int32), uniform(_CACHED, 1)
    return _case(np.polyval(coefficients[which].T, x), coefficients, which, x)


@ka.kernel
def after_header(out, samples):
    i = ka.index()
    out[i + 1] = samples[i] * 0.001


@gain("store-alignment", after_header, "cpu")
def _after_header():
    samples = integers(999, 2 * _LARGE, np.int16)
    return _case(np.append(0, samples * 0.001), samples, ndrange=samples.shape)


@ka.kernel
def to_volts(out, samples):
    i = ka.index()
    out[i] = samples[i] * 0.001


@gain("streaming-stores", to_volts, "cpu")
def _to_volts():
    samples = integers(999, 4 * _LARGE, np.int16)
    return _case(samples * 0.001, samples)


@ka.kernel
def column_peaks(out, a):
    j = ka.index()
    peak = np.float32(0)
    for k in range(len(a)):
        peak = max(peak, a[k, j])
    out[j] = peak


@gain("prefetch", column_peaks, "cpu")  # On AMD's
def _column_peaks():
    a = uniform((200, 100_000))
    return _case(a.max(0), a)


@ka.kernel
def curl(out, u, v):
    i, j = ka.index()
    out[i, j] += v[i, j + 1] - v[i, j] - u[i + 1, j] + u[i, j]


@gain("prefetch", curl, "cpu")  # On Intel's
def _curl():
    u, v = uniform((2501, 2500)), uniform((2500, 2501), 1)
    return _case(np.diff(v, axis=1) - np.diff(u, axis=0), u, v)


@ka.kernel
def dequantise(out, codes, codebook):
    i = ka.index()
    out[i] = codebook[codes[i] & 15] * codebook[codes[i] >> 4]


@gain("in-register-lookup", dequantise, "cpu")
def _dequantise():
    codes, codebook = integers(256, 4 * _CACHED, np.uint8), uniform(16)
    return _case(codebook[codes & 15] * codebook[codes >> 4], codes, codebook)


@ka.kernel(padding="run")
def sums_of_eight(out, a):
    at, values = ka.index(ka.Local), ka.localmem(64, np.float32)
    total = a[ka.index()]
    for level in range(3):
        values[at] = total
        ka.barrier()
        total += values[at ^ (1 << level)]
        ka.barrier()
    out[ka.index()] = total


@gain("butterfly-shuffles", sums_of_eight, "cpu")
def _sums_of_eight():
    a = uniform(4 * _CACHED)
    return _case(a.reshape(-1, 8).sum(1).repeat(8), a, group=(64,))


@ka.kernel
def echo(out, ring, delay):
    i = ka.index()
    out[i] = ring[i] + np.float32(0.5) * ring[(i + delay) % len(ring)]


@gain("stride-speculation", echo, "cpu")
def _echo():
    ring = uniform(4 * _CACHED + 1)
    return _case(ring + np.roll(ring, -1000) / 2, ring, np.int64(1000))


@ka.kernel
def scramble(out, keys):
    i = ka.index()
    bits = keys[i]
    for k in range(18):
        bits = (bits >> np.uint32(1)) ^ (bits << np.uint32(k))
    out[i] = bits


@gain("vector-unrolling", scramble, "cpu")
def _scramble():
    bits = keys = integers(1 << 32, 4 * _CACHED, np.uint32)
    for k in range(18):
        bits = (bits >> 1) ^ (bits << k)
    return _case(bits, keys)
