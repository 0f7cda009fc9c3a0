"""A helper under Numba's decorators gives in a kernel what calling it gives in Python."""

import numpy as np
import pytest

import kernelabstractions as ka

numba = pytest.importorskip("numba")


def identity(x):
    return x


def narrowed(x):
    total = x
    for step in range(3):
        total += 100 * step
    low, high = total, total * 1000
    return low + high


def mixed(x):
    x = (x * 6364136223846793005 + 1) ^ (x << 13)
    return -x >> 7


def scaled(x):
    return x * 0.1 + x / 3 + (x < 0.1) + x**2


def halves(x):
    return x, x / 2


to_byte = numba.njit("u1(i8)")(identity)
pair = numba.njit("Tuple((i1, f4))(i8)")(halves)
plain = numba.njit(identity)
INTS = np.array([2**32 - 1, -5, 200, 2**40 + 3])
FLOATS = np.float32([0.1, -2.75, 1e-3, 300.5])
CASES = {
    "result": (numba.njit("i4(i8)")(identity), INTS),
    "argument": (numba.njit("i8(i2)")(identity), INTS),
    "truncation": (numba.njit("i8(i4)")(identity), FLOATS),
    "rounding": (numba.njit("f4(f8)")(identity), INTS / 7),
    "overloads": (numba.njit(["i2(i8)", "f8(f4)"])(identity), FLOATS),
    "locals": (numba.njit(locals={"total": numba.int8, "high": numba.uint16})(narrowed), INTS),
    "wrapping": (numba.njit(mixed), INTS),
    "widening": (numba.njit(lambda x: x + x * x), np.uint8([200, 3, 255, 16])),
    "literals": (numba.njit(scaled), FLOATS),
    "nested": (numba.njit(lambda x: to_byte(x) - to_byte(x + 1) > 0), INTS),
    "tuples": (lambda x: sum(pair(x)), INTS),
    "python numbers come back": (lambda x: plain(x) * 2, np.uint8([200, 3, 255, 16])),
}


@pytest.mark.parametrize("name", CASES)
def test_a_call_gives_what_it_gives_in_python(name):
    function, x = CASES[name]
    assert ka.map(function, x).tolist() == [function(value) for value in x]


@numba.njit("i4(i8[:])")
def draw(state):
    state[0] = ((state[0] & 4294967294) << 12 & 0xFFFFFFFF) ^ ((state[0] << 13 & 0xFFFFFFFF) ^ state[0]) >> 19
    return state[0] ^ (state[1:] * 3).sum()


def test_a_generator_with_its_state_in_an_array():
    states, out = np.random.default_rng(0).integers(2**32, size=(8, 3)), np.zeros(8, np.int64)
    expected = [draw(state) for state in states.copy()]

    def run(i):
        out[i] = draw(states[i])

    ka.foreach_index(run, out)
    assert out.tolist() == expected


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (draw, r"no one Numba signature of draw fits \(np.float64\)"),
        (numba.vectorize(["i8(i8)"])(identity), r"no Numba signature of identity fits \(np.float64\)"),
        (numba.vectorize(forceobj=True)(identity), "object mode"),
        (numba.jit(forceobj=True)(identity), "object mode"),
    ],
)
def test_what_is_not_honoured_is_refused(function, message):
    with pytest.raises(ka.CompileError, match=message):
        ka.map(function, np.ones(1))
