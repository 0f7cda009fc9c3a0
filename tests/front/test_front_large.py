"""What the front end does otherwise for long code, or for constants, means the same."""

import numpy as np
import pytest
from benchmarks import growth

import kernelabstractions as ka

_ARMS = ("y = {k}", "y = x[i] * {k}", "return", "continue", "y = 0.5; break")


@pytest.mark.parametrize("name", ["debug", "cpu"])
def test_a_long_elif_chain_gives_pythons_answers(name):
    arms = "".join(f"        elif j == {k}:\n            {_ARMS[k % 5].format(k=k)}\n" for k in range(30))
    text = (
        "def grown(i, out, x):\n    y = -1\n    for j in range(i - 2, i):\n"
        f"        if j < 0:\n            pass\n{arms}        else:\n            y = j\n"
        "        out[i, 1] += y\n    out[i, 0] = y * 3\n"
    )
    body, backend = growth.function_of(text), ka.backend(name)
    x, expected = np.arange(36, dtype=np.float32) / 7, np.zeros((36, 2))
    for i in range(36):
        body(i, expected, x)
    out = ka.zeros(backend, expected.shape, np.float64)
    ka.kernel(lambda *args: body(ka.index(), *args))(backend)(out, ka.asarray(backend, x), ndrange=36)
    np.testing.assert_array_equal(ka.to_numpy(out), expected)


def test_a_captured_numpy_float_is_a_constant_until_it_changes():
    @ka.kernel
    def scaled(out):
        out[0] = np.float32(3) * factor

    out, bound, constants = np.zeros(1, np.float32), scaled(ka.backend("cpu")), []
    for factor in np.float32([0.25, 0.1, -0.0]):
        bound(out, ndrange=1)
        assert out.tobytes() == (np.float32(3) * factor).tobytes()
        constants.append("= mul" not in bound.inspect(out, ndrange=1, stage="ir"))
    assert constants == [True, False, False]
