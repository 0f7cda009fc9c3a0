"""JAX's tracers have no memory, so only an operator can take them."""

import numpy as np
import pytest

import kernelabstractions as ka

jax = pytest.importorskip("jax")


@ka.kernel
def scale(y, x, factor):
    y[ka.index()] = factor * x[ka.index()]


def test_a_tracer_is_refused_with_the_name_of_op():
    y, doubled = np.ones(4, np.float32), ka.program(lambda x: 2 * x)
    for call in (
        lambda x: scale("cpu")(y, x, 2.0, ndrange=4),
        lambda x: scale("cpu")(y, y, x[0], ndrange=4),
        lambda x: ka.map(abs, x),
        lambda x: ka.asarray("cpu", x),
        ka.get_backend,
        doubled,
    ):
        for transform in (jax.jit, jax.grad):
            with pytest.raises(TypeError, match="kernelabstractions.jax.op"):
                transform(call)(y)
