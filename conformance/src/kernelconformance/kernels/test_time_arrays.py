"""Algorithms and array operations keep the units of datetime64 and timedelta64, and know NaT."""

import operator

import numpy as np
import pytest

import kernelabstractions as ka

from .._compare import assert_same
from .._device import require

COUNTS = np.array([5, -3, 700, 0, -(2**63), 5, 86400 * 40, -61])
STEP = np.timedelta64(4500, "ms")

OPERATIONS = {
    "differences": lambda x: x - x[::-1],
    "another unit": lambda x: x + STEP,
    "astype": lambda x: x.astype(f"{x.dtype.char}8[m]"),
    "from counts": lambda x: x.astype(np.int64).astype(x.dtype),
    "extremes": lambda x: x.reshape(2, 4).max(1),
    "mean": lambda x: (x - x[::-1])[:3].mean(),
    "cumsum": lambda x: (x - x[::-1]).cumsum(),
}


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_gives_what_numpy_gives(device, name, dtype):
    require(device.capabilities, "device_arrays")
    host = COUNTS.view(dtype)
    result, expected = device.get(OPERATIONS[name](device.put(host))), OPERATIONS[name](host)
    assert result.dtype == expected.dtype
    assert_same(result, expected)


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]"])
def test_sorting_and_searching(device, dtype):
    host = COUNTS.view(dtype)
    ordered = ka.sort(device.put(host))
    device.expect(ordered, np.sort(host))
    device.expect(
        ka.searchsorted(ordered, device.put(host + STEP)), np.searchsorted(np.sort(host), host + STEP)
    )
    assert np.isnat(ka.reduce(max, device.put(host)))


def test_a_frequent_call_notices_another_unit(device):
    host = COUNTS.view("m8[s]")
    array = device.put(host)
    for unit in ("s", "ms"):
        for count in range(40):
            result = ka.map(operator.add, array, step := np.timedelta64(count, unit))
        assert result.dtype == (host + step).dtype
        device.expect(result, host + step)
