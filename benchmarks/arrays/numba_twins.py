"""The same as loops, with `fastmath` so that Numba may vectorise their sums."""

import math

import numba
import numpy as np

tuned = numba.njit(parallel=True, fastmath=True, error_model="numpy")


@tuned
def softmax(y, x):
    for i in numba.prange(len(x)):
        top, total = x[i, 0], np.float32(0)
        for k in range(x.shape[1]):
            top = max(top, x[i, k])
        for k in range(x.shape[1]):
            y[i, k] = e = math.exp(x[i, k] - top)
            total += e
        scale = np.float32(1) / total
        for k in range(x.shape[1]):
            y[i, k] *= scale


@tuned
def layernorm(y, x, weight, bias):
    n = x.shape[1]
    for i in numba.prange(len(x)):
        total = squares = np.float32(0)
        for k in range(n):
            total += x[i, k]
        mean = total / np.float32(n)
        for k in range(n):
            squares += (x[i, k] - mean) * (x[i, k] - mean)
        scale = np.float32(1 / math.sqrt(squares / n + 1e-5))
        for k in range(n):
            y[i, k] = (x[i, k] - mean) * scale * weight[k] + bias[k]


@tuned
def cross_entropy(loss, x, labels):
    for i in numba.prange(len(x)):
        top, total = x[i, 0], np.float32(0)
        for k in range(x.shape[1]):
            top = max(top, x[i, k])
        for k in range(x.shape[1]):
            total += math.exp(x[i, k] - top)
        loss[i] = math.log(total) + top - x[i, labels[i]]


@tuned
def kmeans(sums, x, centres):
    parts = numba.get_num_threads()
    own = np.zeros((parts, len(centres), x.shape[1]), sums.dtype)
    for part in numba.prange(parts):
        for i in range(len(x) * part // parts, len(x) * (part + 1) // parts):
            nearest, least = 0, np.float32(np.finfo(np.float32).max)
            for c in range(len(centres)):
                distance = np.float32(0)
                for k in range(x.shape[1]):
                    distance += (centres[c, k] - x[i, k]) * (centres[c, k] - x[i, k])
                if distance < least:
                    nearest, least = c, distance
            for k in range(x.shape[1]):
                own[part, nearest, k] += x[i, k]
    for part in range(parts):
        for c in range(len(centres)):
            for k in range(x.shape[1]):
                sums[c, k] += own[part, c, k]


@tuned
def csr(y, starts, columns, weights, x):
    for i in numba.prange(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += weights[k] * x[columns[k]]
        y[i] = total
