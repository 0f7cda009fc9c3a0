"""The passes for GPU-style devices."""

import numpy as np

import kernelabstractions as ka

from ..workloads.workload import Case, close, integers, sample, uniform
from . import gain

GROUP = 256


@ka.kernel
def multigrid(out, signal):
    """Cycles of smoothing, each from a coarser level down to the finest."""
    at, board = ka.index(ka.Local), ka.localmem(GROUP, np.float32)
    value, coarsest = signal[ka.index()], 1
    while coarsest < GROUP:
        spacing = coarsest
        while spacing > 0:
            board[at] = value
            ka.barrier()
            left, right = board[(at - spacing) % GROUP], board[(at + spacing) % GROUP]
            value += (left + right - 2 * value) / np.float32(4 * spacing)
            ka.barrier()
            spacing //= 2
        coarsest *= 2
    out[ka.index()] = value


@gain("unroll-barrier-loops", multigrid, "cuda", "nvidia")
def _multigrid():
    expected = (signal := uniform(2**22))[-GROUP:]
    for spacing in (1 << level for top in range(8) for level in range(top, -1, -1)):
        bend = np.roll(expected, spacing) + np.roll(expected, -spacing) - 2 * expected
        expected = expected + bend / (4 * spacing)
    args = np.zeros_like(signal), signal
    return Case(args, signal.shape, lambda out: close(out[-GROUP:], expected), (), (GROUP,))


@ka.kernel
def accrue(balances, deposits, lengths):
    i, balance = ka.index(), np.float32(0)
    for month in range(min(lengths[i], len(deposits))):
        balance = balance * np.float32(1.01) + deposits[month, i]
        balances[month, i] = balance


@gain("read-only", accrue, "cuda", "nvidia")
def _accrue():
    deposits = uniform((256, 2**16))
    expected = 1.01 ** np.arange(256)[::-1] @ deposits
    args = np.zeros_like(deposits), deposits, np.full(2**16, 256, np.int32)
    return Case(args, (2**16,), lambda out: close(out[-1], expected))


@ka.kernel
def hash_keys(out, text):
    i, digest = ka.index(), np.uint32(0)
    for k in range(32):
        digest = digest * np.uint32(31) + text[32 * i + k]
    out[i] = digest


@gain("alignment", hash_keys, "cuda")
def _hash_keys():
    text, rows = integers(256, 2**27, np.uint8), sample(2**22)
    expected = text.reshape(-1, 32)[rows] @ np.uint32(31) ** np.arange(32, dtype=np.uint32)[::-1]
    return Case((np.zeros(2**22, np.uint32), text), (2**22,), lambda out: (out[rows] == expected).all())


@ka.kernel
def to_upper(out, text):
    letter = text[ka.index()]
    out[ka.index()] = letter - np.uint8(32) if 97 <= letter <= 122 else letter


@gain("thread-coarsening", to_upper, "cuda", "nvidia")
def _to_upper():
    text = integers(128, 2**27, np.uint8)
    return Case((np.zeros_like(text), text), text.shape, lambda out: out.tobytes() == text.tobytes().upper())


@ka.kernel
def horner(out, x, coefficients):
    i, total = ka.index(), np.float32(0)
    for k in range(len(coefficients)):
        total = total * x[i] + coefficients[k]
    out[i] = total


@gain("thread-coarsening", horner, "pocl")
def _horner():
    x, coefficients = uniform(2**17), uniform(40, 1)
    return Case(
        (np.zeros_like(x), x, coefficients), x.shape, lambda out: close(out, np.polyval(coefficients, x))
    )


@ka.kernel
def blend(out, rows, columns):
    i, j = ka.index()
    out[i, j] = max(rows[i, j], columns[len(columns) - 1 - j, i])


@gain("group-shape", blend, "intel", "nvidia", "cuda")
def _blend():
    """Few rows, so that a GPU's threads get one item each."""
    rows, columns = uniform((256, 2048)), uniform((2048, 256), 1)
    expected = np.maximum(rows, columns[::-1].T)
    return Case((np.zeros_like(rows), rows, columns), rows.shape, lambda out: (out == expected).all())


@ka.kernel
def score_words(out, words, lengths, bigrams):
    i, score = ka.index(), np.float32(0)
    for k in range(1, lengths[i]):
        score += bigrams[words[k - 1, i], words[k, i]]
    out[i] = score


@gain("loop-versioning", score_words, "cpu", "cuda", "intel", "nvidia")
def _score_words():
    words, bigrams = integers(50, (256, 2**16), np.int32), uniform((50, 50))
    lengths = 128 + integers(128, 2**16, np.int32)
    expected = (bigrams[words[:-1], words[1:]] * (np.arange(1, 256)[:, None] < lengths)).sum(0)
    args = np.zeros(2**16, np.float32), words, lengths, bigrams
    return Case(args, lengths.shape, lambda out: close(out, expected))


@ka.kernel
def bounding_box(low, high, x, y):
    i = ka.index()
    low[0] = min(low[0], x[i])
    low[1] = min(low[1], y[i])
    high[0] = max(high[0], x[i])
    high[1] = max(high[1], y[i])


@gain("group-privatisation", bounding_box, "cuda", "nvidia")
def _bounding_box():
    x, y = 1 + integers(999, 2**22, np.int32), 2 + integers(555, 2**22, np.int32, 1)
    args = np.int32([999, 999]), np.int32([0, 0]), x, y
    return Case(args, x.shape, lambda low: list(low) == [x.min(), y.min()])


@ka.kernel
def gradient(out, height):
    i, j = ka.index()
    across, down = height[i, j + 2] - height[i, j], height[i + 2, j] - height[i, j]
    out[i, j] = across * across + down * down


@gain("no-wrap", gradient, "intel", "pocl")
@gain("widen-offsets", gradient, "intel", "pocl")
def _gradient():
    height = uniform((1026, 1026))
    expected = (height[:-2, 2:] - height[:-2, :-2]) ** 2 + (height[2:, :-2] - height[:-2, :-2]) ** 2
    return Case((np.zeros_like(expected), height), expected.shape, lambda out: close(out, expected))
