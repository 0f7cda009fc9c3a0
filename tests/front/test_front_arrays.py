"""Corners of views and small arrays, compared with CPython."""

import math
import warnings

import numpy as np
import pytest

import kernelabstractions as ka

CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def carried_arrays_keep_their_contents(a, n):
    previous, current = np.zeros(3), a[0].copy()
    for _ in range(n):
        previous, current = current, current + previous + 1
        previous[0] += 1
    return *previous, *current


@case
def a_view_becomes_a_small_array(a, n):
    y = a[1]
    for _ in range(n):
        y[0] += 1
        y = y * 2
    y[1] = 7
    return tuple(y)


@case
def a_copy_of_a_row_in_a_loop(a, n):
    y = a[1]
    for _ in range(n):
        y = y.copy()
    return tuple(y + 1)


@case
def the_best_so_far_is_shared(a, n):
    x = best = a[0] + 0
    for k in range(n):
        x = x + a[k % 4]
        if k % 2:
            best = x
        x[1] -= 1
    return *x, *best, x is a


@case
def global_arrays_swap(a, n):
    source, target, spare = a[0], a[1], np.ones(3)
    for _ in range(n):
        target[:] = source + 1
        source, target, spare = target, spare, source
    return *source, *spare


@case
def overlapping_copies(a, n):
    flat = a.reshape(-1)
    flat[n:] = flat[: 12 - n]
    a[:, 0] = a[::-1, 1]
    a[1:] = a[:-1]
    a.T[0, :n] = 5
    return a.sum(), a[:n].size


@case
def slices_of_a_known_length(a, n):
    flat, k = a.ravel(), int(a[0, 1] > 0) + n % 3
    return tuple(flat[3 * k : 3 * (k + 1)] * flat[k : k + 3])


@case
def reductions(a, n):
    return *a.sum(0), *a.max(axis=1), a.mean(), a[:, 1].argmin(), np.linalg.det(a[:3]), *np.cumsum(a[n % 4])


@case
def annealing_shares_arrays_on_some_paths(a, n):
    best = current = np.ones(2)
    for k in range(n):
        trial = current + a[k % 4, :2]
        if trial[0] > 0.5:
            current = trial
            if trial[1] > 1:
                best = current
        current[0] += 1
    return *best, *current


@case
def views_of_new_arrays_are_carried(a, n):
    x, m = np.zeros(3), np.eye(3)
    for k in range(n):
        if a[k % 4, 0] > 0:
            x, m = (x + a[0])[::-1], (m @ a[:3]).T
    return *x, *m.ravel()


@case
def a_row_or_a_new_array(a, n):
    x = np.zeros(3) if a[0, 0] > 0 else a[1]
    for k in range(n):
        if a[k % 4, 1] > 0:
            x = a[k % 4]
    return tuple(x * 2)


@case
def windows_have_a_length(a, n):
    flat, k = a.ravel(), np.int32(a[0, 1] > 0)
    window = flat[3 * k : 3 * k + 4]
    return *window, *(window[1:] - window[:-1]), *np.ones(len(window)), *flat[k : k + 5 : 2] * 2


@case
def windows_that_the_end_cuts_short(a, n):
    flat, k = a.ravel(), 5 + n + int(a[0, 0] > 0)
    flat[k : k + 4] += flat[k - 1 : 11][:4]
    window = flat[k : k + 4]
    return window.sum(), window.max(), window.mean(), window @ window


@case
def gathers(a, n):
    corners = np.array([n % 4, 0, -1])
    return *a[corners].ravel(), *a[corners, 1], *a[0][[2, 0]], *a[[0, 1], [1, 2]], a[np.array(1), 0]


@case
def statistics(a, n):
    spread = a.var(ddof=1), *a.std(axis=0), *a.mean(axis=(0, 1), keepdims=True)[0]
    return *spread, np.count_nonzero(a > 0), *np.maximum.reduce(a), np.hypot.reduce(a[n % 4, :1])


@case
def sorting(a, n):
    holes = np.where(a[0] > 0, math.nan, a[1])
    a[2].sort()
    return *np.sort(a.ravel()[:11]), *np.sort(a, axis=0)[1], *np.sort(holes), np.median(a), np.median(holes)


@case
def look_ups(a, n):
    knots, x = np.array([-1.0, 0.0, 1.0]), a[0, 0] * n
    found = np.searchsorted(knots, x), np.searchsorted(knots, x, side="right")
    return *found, np.interp(x, knots, a[1]), np.interp(x, knots, a[1], -5, 5), np.polyval(a[2], x)


@case
def linear_systems(a, n):
    pivoted, wide = np.array([[0, 1], [n + 1, 0]]), np.column_stack((a, np.roll(a[:, 0], 1)))
    solved = *np.linalg.solve(a[:3], a[3]), *np.linalg.solve(pivoted, (1, 2))
    return *solved, *np.linalg.inv(a[1:]).ravel(), np.linalg.det(wide), *np.trace(a.reshape(2, 2, 3))


@case
def overlapping_slices_of_run_time_lengths(a, n):
    x, k = a.reshape(-1), int(a[0, 0] > 0) + n
    x[3 : k + 5] += x[2 : k + 4]
    x[: k + 3] += x[1 : 2 + 0 * k]
    return ()


@case
def sums_of_any_number_of_vectors(a, n):
    a[0] = sum(row for row in a if row[0] > n / 2)
    total = sum(a[k] for k in range(1 + int(a[1, 1] > 0)))
    return *(total / 2), total @ total, np.linalg.norm(total), total[0], total.sum()


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_agrees_with_python(agrees, function):
    agrees(function)


def test_lengths_and_seeds_that_keep_changing_stop_recompiling():
    @ka.kernel
    def prefix(out, hashed, a, n, seed):
        out[0], out[1] = a[:n].sum(), a[:n] @ a[:n]
        hashed[0] = np.uint64(3) * seed >> 8

    backend, a = ka.backend("debug"), np.random.default_rng(0).normal(size=40)
    out, hashed = ka.zeros(backend, 2), ka.zeros(backend, 1, np.uint64)
    for n in range(1, 40, 2):
        with warnings.catch_warnings(action="error"):
            prefix(backend)(out, hashed, ka.asarray(backend, a), n, 2**64 - n**9, ndrange=1)
        assert (out.item(0), out.item(1)) == pytest.approx((a[:n].sum(), a[:n] @ a[:n]), rel=1e-13)
        assert hashed.item() == 3 * (2**64 - n**9) % 2**64 >> 8
