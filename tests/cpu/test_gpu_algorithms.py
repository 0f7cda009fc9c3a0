"""The methods that algorithms choose on a GPU, at sizes that the debug backend is too slow for."""

import dataclasses
import functools

import numpy as np
import pytest

import kernelabstractions as ka
import kernelinterface as ki
from kernelabstractions._algorithms.products import matmul
from kernelconformance._device import Device
from kernelconformance.kernels import test_algorithm_sizes as sizes


def check_large_products(device, random):
    for m, k, n in ((1500, 37, 1450), (33, 50_000, 70)):
        a, b = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((m, k), (n, k)))
        assert np.array_equal(matmul(a, b.T), a @ b.T)


@pytest.mark.parametrize(
    "check, kernels",
    [
        (sizes.test_sort_rows_of_each_length, {"_sort_locally", "_scan_counts", "_move_together"}),
        (sizes.test_reduce_rows_of_each_length, {"_fold_together"}),
        (
            functools.partial(sizes.test_totals_of_a_few_blocks_cold_and_warm, dtype=np.float32),
            {"_fold_together"},
        ),
        (sizes.test_search_for_many_values, {"_search_together"}),
        (check_large_products, {"_multiply_tiles"}),
    ],
)
def test_the_cpu_backend_as_a_gpu(monkeypatch, check, kernels):
    backend, launched = ka.backend("cpu"), set()
    as_gpu = dataclasses.replace(backend.capabilities, serial_groups=False, compute_units=12)
    monkeypatch.setattr(backend, "capabilities", as_gpu)

    def note(proceed, backend, call):
        launched.add(call.function.__name__)
        proceed()

    with ki.intercept(note):
        check(Device(backend), np.random.default_rng(8))
    assert launched >= kernels
