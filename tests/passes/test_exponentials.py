"""Exponentials from the GPU's own instruction."""

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import offline


@pytest.mark.needs_pass("hardware-exp2")
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 1), (np.float64, 0)])
def test_only_float32_uses_the_instruction(dtype, count):
    @ka.kernel
    def grow(y, x):
        y[ka.index()] = np.exp(x[ka.index()])

    backend = offline.ptx()
    x = ka.allocate(backend, 64, dtype)
    text = grow(backend).inspect(x, x, ndrange=64, stage="ir")
    assert text.count(" = hardware_exp2 ") == count
    assert " = exp " not in text
