"""Comparing a program with its undecorated self."""

import dataclasses
import inspect
from typing import Any

import numpy as np

import kernelinterface as ki

from ._compare import assert_same
from ._device import Device

CALLS = 3
"""A backend may run the first call in one way, and repeated ones in another."""


def numbers(shape: Any, seed: int = 0, dtype: Any = np.float32) -> Any:
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def long(device: Device) -> int:
    """A length at which an array expression is worth a launch of its own, if the backend compiles."""
    return 20_011 if device.capabilities.compiled else 70


def line_of(function: Any, text: str) -> str:
    """How a message names the first line of `function` that has `text`, as a pattern."""
    lines, first = inspect.getsourcelines(getattr(function, "function", function))
    return rf"line {first + next(k for k, line in enumerate(lines) if text in line)}\b"


def agrees(device: Device, program: Any, *args: Any, calls: int = CALLS, **keywords: Any) -> None:
    """The results, and the writes to the arguments, are NumPy's. Each call gets new copies of the arrays."""
    __tracebackhide__ = True
    for _ in range(calls):
        ours = [device.put(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
        theirs = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        expect_alike(device, program(*ours, **keywords), program.function(*theirs, **keywords))
        expect_alike(device, ours, theirs, "the arguments")


def expect_alike(device: Device, actual: Any, expected: Any, what: str = "the result") -> None:
    """Arrays are the backend's, and all else has the very type that is expected."""
    __tracebackhide__ = True
    if isinstance(expected, np.ndarray):
        assert ki.get_backend(actual) is device.backend, f"{what} is on another backend"
        assert actual.dtype == expected.dtype, f"{what} holds {actual.dtype}, not {expected.dtype}"
        return assert_same(device.get(actual), expected, what)
    assert type(actual) is type(expected), f"{what} is {actual!r}, not {expected!r}"
    if dataclasses.is_dataclass(expected):
        actual, expected = [*vars(actual).values()], [*vars(expected).values()]
    if not isinstance(expected, tuple | list):
        assert actual == expected, f"{what} is {actual!r}, not {expected!r}"
        return None
    for k, pair in enumerate(zip(actual, expected, strict=True)):
        expect_alike(device, pair[0], pair[1], f"item {k} of {what}")
    return None
