"""Running a function of rows on the device and on the host, at each sort of length."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from ._device import Device

_SHORT, _LONG = 5, 70
_FROM_DATA = 67, 1, 2, 12
_CUTS: dict[str, Callable[..., slice]] = {
    "small": lambda i, lengths: slice(_SHORT),
    "long": lambda i, lengths: slice(None),
    "from the data": lambda i, lengths: slice(lengths[i]),
    "cut short": lambda i, lengths: slice(_LONG - 5 + i, _LONG - 1 + i),
    "empty": lambda i, lengths: slice(lengths[i] // _LONG),
}


def _record(out: Any, results: Any) -> None:
    """The type, shape and elements of each."""
    at = 0
    for result in results:
        array = np.asarray(result)
        for number in (ord(array.dtype.kind), array.itemsize, array.ndim, *array.shape):
            out[at], at = number, at + 1
        for number in array.flat:
            out[at], at = number.astype(np.float32), at + 1


def _item(i: int, out: Any, function: Any, cut: Any, lengths: Any, *columns: Any) -> None:
    _record(out[i], function(*[column[i, cut(i, lengths)] for column in columns]))


def _kernel(*args: Any) -> None:
    _item(ki.get_global_id().x, *args)


def check_rows(device: Device, function: Callable[..., Any], length: str, room: int = 2000) -> None:
    """`function` takes floats, floats with NaN, small ints, and three columns of floats. It gives a tuple."""
    __tracebackhide__ = True
    generator, shape = np.random.default_rng(0), (len(_FROM_DATA), _LONG)
    x, y, m = (generator.integers(-9, 10, s).astype(np.float32) / 4 for s in (shape, shape, (*shape, 3)))
    y[1:, 1::4] = np.nan
    inputs = np.array(_FROM_DATA), x, y, generator.integers(0, 6, shape, np.int32), m
    expected = np.zeros((len(x), room), np.float32)
    out, on_device = device.put(expected), [*map(device.put, inputs)]
    with warnings.catch_warnings(action="ignore"):
        for i in range(len(x)):
            _item(i, expected, function, _CUTS[length], *inputs)
        device.run(_kernel, out, function, _CUTS[length], *on_device, items=len(x))
    np.testing.assert_allclose(device.get(out), expected, rtol=1e-4, atol=1e-5)
