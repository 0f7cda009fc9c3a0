"""Derivatives of launches whose items take whole rows, or walk along them, as in a model's layers."""

import numpy as np
import pytest

import kernelabstractions as ka

from .._derivatives import check, close, distinct

pytestmark = pytest.mark.needs("atomic float32")

WIDTH = 66
"""Too long to be a small array."""


@ka.kernel
def by_rows(layer, out, x, *shared):
    out[ka.index()] = layer(x[ka.index()], *shared)


def check_layer(device, layer, x, *shared, rows=None):
    """Rows past the first `rows` get no item."""

    def launch(x, *shared):
        out = np.zeros_like(x)
        by_rows(ka.get_backend(x))(layer, out, x, *shared, ndrange=rows or len(x))
        return out

    def like(x, *shared):
        return np.array([layer(row, *shared) * (i < (rows or len(x))) for i, row in enumerate(x)])

    check(device, launch, x, *shared, like=like)


def test_a_maximum_has_a_derivative_only_where_it_shows(device):
    def layer(row):
        top, low, shown = row.max(), row.min(), np.sin(row).max()
        e = np.exp(row - top)
        log_sum = np.log(e.sum()) + top
        return 9 * e / e.sum() + log_sum - row[3] + np.exp(row - low) / (np.exp(row - low).sum() + 40) + shown

    def stabilised_twice(row):
        e = np.exp(row - row.max())
        return e / e.sum() ** 2 * 900

    check_layer(device, layer, distinct((2, WIDTH)))
    check_layer(device, stabilised_twice, distinct((3, WIDTH)), rows=2)


def test_all_items_add_to_the_gradient_of_a_row_that_they_share(device):
    def layer(row, weight):
        centred = row - row.mean()
        return centred / np.sqrt((centred * centred).mean()) * weight

    check_layer(device, layer, distinct((65, WIDTH)), distinct(WIDTH, 1))


def test_a_long_walk_with_an_infinite_factor_that_does_not_reach_the_result(device):
    @ka.kernel
    def walk(out, x, taps):
        i, state = ka.index(), np.zeros(12, x.dtype)
        for t in range(len(x)):
            state = state * x[t, i] * 0.5 + taps[t, 0] * x[t, i]
            out[t, i] = np.where(t == 5, 0, state * taps[t, 1]).sum()

    def total(x, taps):
        out = np.empty_like(x)
        walk(ka.get_backend(x))(out, x, taps, ndrange=x.shape[1])
        return out.sum()

    steps, items = (272, 64) if device.capabilities.compiled else (80, 2)
    x, taps = distinct((steps, items)), distinct((steps, 2, 12), 1)
    taps[5, 1] = 0
    states, back, by_x, by_taps = np.zeros((steps + 1, items, 12)), 0, np.zeros_like(x), np.zeros_like(taps)
    for t in range(steps):
        states[t + 1] = (states[t] * 0.5 + taps[t, 0]) * x[t, :, None]
    for t in reversed(range(steps)):
        back = back + taps[t, 1] * np.ones((items, 1))
        by_x[t] = (back * (states[t] * 0.5 + taps[t, 0])).sum(1)
        by_taps[t] = x[t] @ back, states[t + 1].sum(0) * (t != 5)
        back = back * 0.5 * x[t, :, None]
    taps[5, 1] = np.inf
    found = ka.grad(total, (0, 1))(device.put(x, np.float32), device.put(taps, np.float32))
    close(found[0], by_x)
    close(found[1], by_taps)


def test_a_number_that_the_program_has_computed_is_added_in_the_kernel(device):
    def launch(x, s):
        by_rows(ka.get_backend(x))(shifted, out := np.empty_like(x), x, np.sin(s), ndrange=len(x))
        return out

    def shifted(value, shift):
        return np.sin(value + shift)

    check(device, launch, distinct(5), 0.3, like=lambda x, s: shifted(x, np.sin(s)))
