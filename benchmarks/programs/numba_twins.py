"""The cases as fused loops, with fastmath. Each is timed with threads and without, and the better counts."""

import math

import numba
import numpy as np
from numba import prange


def forms(name):
    return [numba.njit(parallel=parallel, fastmath=True)(globals()[name]) for parallel in (True, False)]


@numba.njit(fastmath=True, inline="always")
def _normal(d):
    k = 1 / (1 + 0.2316419 * abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * math.exp(-0.5 * d * d) * series
    return 1 - tail if d > 0 else tail


def options(price, strike, years, rate, volatility):
    result = np.empty_like(price)
    for i in prange(len(price)):
        spread = volatility * math.sqrt(years[i])
        d1 = (math.log(price[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
        result[i] = price[i] * _normal(d1) - strike[i] * math.exp(-rate * years[i]) * _normal(d1 - spread)
    return result


def energy(density, u, v, pressure):
    result = np.empty_like(u)
    for i in prange(len(u)):
        result[i] = 0.5 * density[i] * (u[i] * u[i] + v[i] * v[i]) + pressure[i] / 0.4 + 9.81 * density[i]
    return result


def heat(u, steps):
    old, new = u, u.copy()
    for _ in range(steps):
        for i in prange(u.shape[0] - 2):
            above, row, below, out = old[i], old[i + 1], old[i + 2], new[i + 1]
            for j in range(u.shape[1] - 2):
                out[j + 1] = row[j + 1] + 0.2 * (
                    below[j + 1] + above[j + 1] + row[j + 2] + row[j] - 4 * row[j + 1]
                )
        old, new = new, old
    if steps % 2:
        u[:] = old
    return u


def wave(now, steps):
    before, after = now.copy(), now.copy()
    for _ in range(steps):
        for i in prange(len(now) - 2):
            after[i + 1] = 2 * now[i + 1] - before[i + 1] + 0.25 * (now[i + 2] - 2 * now[i + 1] + now[i])
        before, now, after = now, after, before
    return now


@numba.njit(fastmath=True, inline="always")
def _react(u, v, new_u, new_v, i, up, down, j, left, right):
    a, b = u[i, j], v[i, j]
    made = a * b * b
    new_u[i, j] = (
        a + 0.16 * (u[up, j] + u[down, j] + u[i, left] + u[i, right] - 4 * a) - made + 0.035 * (1 - a)
    )
    new_v[i, j] = b + 0.08 * (v[up, j] + v[down, j] + v[i, left] + v[i, right] - 4 * b) + made - 0.1 * b


def reaction(u, v, steps):
    (rows, columns), u, v, new_u, new_v = u.shape, u.copy(), v.copy(), np.empty_like(u), np.empty_like(v)
    for _ in range(steps):
        for i in prange(rows):
            up, down = (i + rows - 1) % rows, (i + 1) % rows
            _react(u, v, new_u, new_v, i, up, down, 0, columns - 1, 1)
            for j in range(columns - 2):
                _react(u, v, new_u, new_v, i, up, down, j + 1, j, j + 2)
            _react(u, v, new_u, new_v, i, up, down, columns - 1, columns - 2, 0)
        u, v, new_u, new_v = new_u, new_v, u, v
    return u + v


def relax(u, source, tolerance):
    old, new, change, changes = u, u.copy(), tolerance + 1, np.zeros(u.shape[0] - 2)
    while change > tolerance:
        for i in prange(u.shape[0] - 2):
            above, row, below, out, given, most = (
                old[i],
                old[i + 1],
                old[i + 2],
                new[i + 1],
                source[i + 1],
                0.0,
            )
            for j in range(u.shape[1] - 2):
                out[j + 1] = 0.2 * (below[j + 1] + above[j + 1] + row[j + 2] + row[j] + given[j + 1])
                most = max(most, abs(out[j + 1] - row[j + 1]))
            changes[i] = most
        old, new, change = new, old, changes.max()
    u[:] = old
    return u


def regression(features, labels, steps):
    (rows, columns), parts = features.shape, 64
    weights, sums = np.zeros(columns), np.empty((parts, columns))
    for _ in range(steps):
        for part in prange(parts):
            own = np.zeros(columns)
            for i in range(part * rows // parts, (part + 1) * rows // parts):
                row, score = features[i], 0.0
                for j in range(columns):
                    score += row[j] * weights[j]
                error = 1 / (1 + math.exp(-score)) - labels[i]
                for j in range(columns):
                    own[j] += error * row[j]
            sums[part] = own
        for part in range(parts):
            for j in range(columns):
                weights[j] -= 0.5 * sums[part, j] / rows
    return weights


def standardise(table):
    (rows, columns), parts = table.shape, 64
    sums, result = np.zeros((parts, columns)), np.empty(rows)
    for part in prange(parts):
        for i in range(part * rows // parts, (part + 1) * rows // parts):
            for j in range(columns):
                sums[part, j] += table[i, j]
    mean, sums = sums.sum(axis=0) / rows, np.zeros((parts, columns))
    for part in prange(parts):
        for i in range(part * rows // parts, (part + 1) * rows // parts):
            for j in range(columns):
                sums[part, j] += (table[i, j] - mean[j]) ** 2
    scale = 1 / np.sqrt(sums.sum(axis=0) / rows)
    for i in prange(rows):
        total = 0.0
        for j in range(columns):
            total += ((table[i, j] - mean[j]) * scale[j]) ** 2
        result[i] = math.sqrt(total)
    return result


def solve(x, b, rowptr, cols, vals, tolerance):
    r, p, product, rr = b.copy(), b.copy(), np.empty_like(b), 0.0
    for i in prange(len(b)):
        rr += r[i] * r[i]
    while rr > tolerance:
        curvature = 0.0
        for i in prange(len(b)):
            total = 0.0
            for k in range(np.uint64(rowptr[i]), np.uint64(rowptr[i + 1])):
                total += vals[k] * p[np.uint32(cols[k])]
            product[i] = total
            curvature += total * p[i]
        alpha, new = rr / curvature, 0.0
        for i in prange(len(b)):
            x[i] += alpha * p[i]
            r[i] -= alpha * product[i]
            new += r[i] * r[i]
        beta, rr = new / rr, new
        for i in prange(len(b)):
            p[i] = r[i] + beta * p[i]
    return x
