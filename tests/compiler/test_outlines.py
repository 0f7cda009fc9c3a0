"""What a backend says of a program from shapes and dtypes alone."""

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki


@ka.kernel
def fill(x):
    x[ka.index()] = 1


def gathered(x, out, width):
    fill(ka.get_backend(x))(out, ndrange=len(out))
    length = 0
    for _ in range(width):
        length += 3
    counted = 1
    while x[0, 0] > counted:
        counted += 1
    return x.T[::width] + out[None], np.zeros(length, np.int16), x[x > 0], np.ones((2, counted), x.dtype), out


@pytest.fixture(params=["cpu", "debug"])
def outline(request):
    def of(function, *args):
        specs = [ki.ArraySpec(arg, np.dtype(np.float32)) if type(arg) is tuple else arg for arg in args]
        return ka.backend(request.param).outline(function, tuple(specs), ki.Options())

    return of


def test_results_and_writes(outline):
    for rows, width in ((5, 2), (1 << 33, 7)):
        found = outline(gathered, (rows, 9), (rows,), width)
        *specs, same = found.result
        assert [spec.shape for spec in specs] == [(-(-9 // width), rows), (3 * width,), (None,), (2, None)]
        assert (specs[1].dtype, same, found.written) == (np.int16, 1, (1,))
    with pytest.raises(ValueError, match="could not be broadcast"):
        outline(gathered, (5, 9), (4,), 2)


def test_what_is_captured_is_told_apart(outline):
    factor, table = 2.0, np.ones(4, np.float32)

    def scaled(x):
        return x * factor + table

    found = outline(scaled, (4,))
    first = found.captures()
    assert first.are_current() and found.captures() == first
    factor = 3.0
    second = found.captures()
    table[1] = 5
    assert found.holds(()) and not first.are_current() and not second.are_current()


def test_what_a_derivative_can_reach(outline):
    def update(x, mean, total):
        mean += ka.stop_gradient(x)
        total += 2 * x
        return 0.0

    def as_derivative(*arrays):
        return ka.jvp(lambda _: update(*arrays), (0.0,), (0.0,))

    assert outline(as_derivative, (100,), (100,), (100,)).reached([0]) == {0, 2}
