"""NumPy's functions and indexing, where a program treats them otherwise than a kernel does."""

import functools

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki

from .._programs import agrees, long, numbers


def assign(x, places, values):
    x[places] = values


def add_each(x, places, values):
    np.add.at(x, places, values)


def add_last(x, places, values):
    x[places] += values


def assign_rows(x, places, values):
    x.reshape(25, 2)[places // 2] = values[:, None]


@pytest.mark.parametrize("function", [assign, add_each, add_last, assign_rows])
def test_a_scatter_takes_equal_places_in_order(device, function):
    places = np.random.default_rng(0).integers(-50, 50, long(device))
    agrees(device, ka.program(function), numbers(50), places, numbers(len(places), 1))


@pytest.mark.parametrize("shift", [-1, -7, 2, -100_000])
def test_rolling_either_way(device, shift):
    @ka.program
    def rolled(x, shift):
        return np.roll(x, -1) - 2 * np.roll(x, shift)

    agrees(device, rolled, numbers(long(device)), shift, calls=1)


def test_a_short_last_axis_fuses(device):
    @ka.program
    def curvature(points):
        return np.abs(2 * points[1:-1] - points[2:] - points[:-2])

    agrees(device, curvature, points := numbers((long(device), 3)))
    if device.capabilities.compiled:
        assert curvature.explain(device.put(points)).count("allocate") == 1


def test_grids_have_every_axis(device):
    @ka.program
    def shapes(x):
        rows, columns = np.ogrid[0 : len(x), 1:4]
        return rows.shape, columns.shape, rows * columns + np.mgrid[0 : len(x), 1:4][1]

    agrees(device, shapes, numbers(5))


def test_like_and_imports(device):
    @ka.program
    def make(x):
        from math import pi

        import numpy as own

        return own.zeros(3, np.float32, like=x) + int(pi)

    agrees(device, make, numbers(3))


def test_a_function_that_the_compiler_lacks_is_left_to_the_arrays(device):
    @ka.program
    def contracted(a):
        return np.tensordot(a + 1, a, 1) * 2

    agrees(device, contracted, numbers((4, 4)))


def test_a_stand_in_is_compiled_for_its_function_and_not_for_a_wrapper(device):
    def mine():
        return 1

    ki.in_programs(mine)(lambda: 2)
    wrapper = functools.wraps(mine)(lambda: 10)
    device.expect(ka.program(lambda x: x + mine() + wrapper())(device.zeros(2)), [12, 12])


def test_a_launch_takes_no_events(device):
    @ka.kernel
    def clear(x):
        x[ka.index()] = 0

    with pytest.raises(ka.CompileError, match="no wait_on="):
        ka.program(lambda x: clear(ka.get_backend(x))(x, ndrange=2, wait_on=()))(device.zeros(2))
