"""Comparing results with what NumPy gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

_SHOWN = 4


def assert_same(actual: Any, expected: Any, what: str = "the result", ulps: float = 0) -> None:
    """With no `ulps` the bits must agree, except that all NaNs are alike."""
    __tracebackhide__ = True
    if problem := difference(np.asarray(actual), np.asarray(expected), ulps):
        raise AssertionError(f"{what} {problem}")


def difference(
    actual: Any, expected: Any, ulps: float = 0, place: Callable[[tuple[int, ...]], str] = str
) -> str | None:
    """How two arrays differ, in words. `place` names a position."""
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    wrong = np.argwhere(~_agree(actual, expected, ulps))
    if not len(wrong):
        return None
    shown = [tuple(map(int, at)) for at in wrong[:_SHOWN]]
    examples = "".join(f"\n    at {place(at)}: {actual[at]!s}, not {expected[at]!s}" for at in shown)
    margin = f", by over {ulps} ulps" if ulps else ""
    return f"is wrong in {len(wrong)} of {actual.size} places{margin}{examples}"


def _agree(actual: Any, expected: Any, ulps: float) -> Any:
    if actual.dtype.kind == "b":
        return actual.view(np.uint8) == expected  # An unwritten cell is neither True nor False.
    if actual.dtype.kind in "mM":
        return (actual == expected) | np.isnat(actual) & np.isnat(expected)
    if ki.dtype_kind(actual.dtype) not in "fc":
        return actual == expected
    with np.errstate(all="ignore"):
        if actual.dtype.kind == "c" and not ulps:
            return _agree(actual.real, expected.real, 0) & _agree(actual.imag, expected.imag, 0)
        alike = np.isnan(actual) & np.isnan(expected) | (actual == expected)
        if ulps:
            error = np.abs(actual.astype(np.result_type(actual, np.float64)) - expected)
            return alike | (error <= ulps * np.spacing(np.abs(expected)).astype(np.float64))
        return alike & ((np.signbit(actual) == np.signbit(expected)) | np.isnan(expected))
