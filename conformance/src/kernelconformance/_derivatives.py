"""Comparing a function's value and both modes of its derivative with central differences in float64."""

import warnings
from typing import Any

import numpy as np

import kernelabstractions as ka
import kernelinterface as ki

from ._device import Device

_STEP = 1e-6
_TOLERANCES = {"bfloat16": 5e-2, "float16": 2e-2, "float32": 5e-4, "float64": 1e-6}
_FEW = 100
"""Up to this many elements, each one's gradient is checked. Past it, some random sums of them are."""


def real(device: Device) -> Any:
    """The widest float that the device has in full, so that no test is lost with float64."""
    return np.float64 if np.dtype(np.float64) in device.capabilities.atomics else np.float32


def distinct(shape: Any, seed: int = 0) -> Any:
    """Numbers between 0.5 and 1.5, too far apart for a difference to change their order."""
    rng, n = np.random.default_rng(seed), int(np.prod(shape))
    return (0.5 + (rng.permutation(n) + rng.uniform(0.25, 0.75, n)) / n).reshape(shape)


def close(actual: Any, expected: Any, what: str = "the derivative", dtype: Any = None) -> None:
    """Agreement to the rounding of the largest element. NaN is never close."""
    __tracebackhide__ = True
    actual, expected = _host(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, f"{what} has shape {actual.shape}, not {expected.shape}"
    margin = _TOLERANCES[np.dtype(dtype or actual.dtype).name] * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=margin, equal_nan=False, err_msg=what)


def differences(f: Any, args: Any, k: int, direction: Any) -> list[Any]:
    """The slope of each of the results, as argument `k` moves in `direction`."""
    ends = [
        _parts(f(*(arg + step * direction if j == k else _copy(arg) for j, arg in enumerate(args))))
        for step in (_STEP, -_STEP)
    ]
    return [(np.asarray(above) - below) / (2 * _STEP) for above, below in zip(*ends)]


def check(device: Device, f: Any, *args: Any, like: Any = None, dtype: Any = None) -> None:
    """`f` under `vjp` and `jvp` on the host: its results, its writes and its derivatives.

    It gives one float or array of floats, or a tuple of them. `like` is the same in NumPy alone.
    """
    __tracebackhide__ = True
    dtype, like, rng = dtype or real(device), like or getattr(f, "function", f), np.random.default_rng(0)
    varied = [k for k, arg in enumerate(args) if ki.dtype_kind(np.asarray(arg).dtype) == "f"]
    args = tuple(_rounded(arg, dtype) if k in varied else arg for k, arg in enumerate(args))
    written = [*map(_copy, args)]
    expected = _parts(like(*written))

    def put(value: Any) -> Any:
        if value is not None and ki.dtype_kind(np.asarray(value).dtype) == "f":
            value = np.asarray(value, dtype)[()]
        return device.put(value) if isinstance(value, np.ndarray) else value

    def expect_plain(result: Any, ours: Any, mode: str) -> None:
        for j, (part, wanted) in enumerate(zip(_parts(result), expected, strict=True)):
            close(part, wanted, f"result {j} under {mode}", dtype)
        for k, pair in enumerate(zip(ours, written)):
            close(pair[0], pair[1], f"argument {k} after {mode}", dtype)

    ours = [*map(put, args)]
    result, pullback = ka.vjp(f, *ours)
    expect_plain(result, ours, "vjp")
    directions = {k: _directions(np.shape(args[k]), rng) for k in varied}
    slopes = {k: [differences(like, args, k, each) for each in directions[k]] for k in varied}
    # One result at a time, so that a failure names it.
    for j, part in enumerate(expected):
        weights = _rounded(rng.uniform(0.5, 1.5, np.shape(part)), dtype)
        seeds = [put(weights if m == j else np.zeros_like(other)) for m, other in enumerate(expected)]
        gradients = pullback(tuple(seeds) if isinstance(result, tuple) else seeds[0])
        assert [k for k, gradient in enumerate(gradients) if gradient is not None] == varied
        for k in varied:
            what, gradient = f"the gradient of result {j} by argument {k}", _host(gradients[k])
            assert (gradient.dtype, gradient.shape) == (dtype, np.shape(args[k])), what
            actual = [np.sum(gradient * each) for each in directions[k]]
            close(actual, [np.sum(weights * slope[j]) for slope in slopes[k]], what, dtype)

    tangents = {k: _rounded(rng.uniform(-1, 1, np.shape(args[k])), dtype) for k in varied}
    ours = [*map(put, args)]
    result, tangent = ka.jvp(f, tuple(ours), tuple(put(tangents.get(k)) for k in range(len(args))))
    expect_plain(result, ours, "jvp")
    shares = zip(*(differences(like, args, k, tangents[k]) for k in varied))
    for j, (part, terms) in enumerate(zip(_parts(tangent), shares, strict=True)):
        close(part, sum(terms), f"the tangent of result {j}", dtype)
    device.get(())


def jacobians(device: Device, f: Any, points: Any, results: int) -> Any:
    """For each row of `points`: `f` of it in a kernel, and its Jacobian by `vjp` and by `jvp`."""
    dtype, (count, n) = real(device), np.shape(points)
    side = max(n, results)
    # An item for each row or column of a Jacobian, so that one copy of the code serves.
    seeds = [device.put(np.eye(side, length), dtype) for length in (results, n)]
    outs = [device.output((count, side, length), dtype) for length in (results, n, results)]
    args = f, *outs, device.put(points, dtype), *seeds
    with warnings.catch_warnings(action="ignore", category=ki.RecompileWarning):  # All tests share it.
        _differentiate(device.backend)(*args, ndrange=(count, side))
    values, rows, columns = device.get(tuple(outs))
    return values[:, 0], rows[:, :results], columns[:, :n].swapaxes(1, 2)


def check_in_kernel(device: Device, f: Any, *points: Any) -> None:
    """`f` takes a vector and gives one."""
    __tracebackhide__ = True
    rows = _rounded(points, real(device))
    found = jacobians(device, f, rows, len(f(rows[0])))
    for x, values, reverse, forward in zip(rows, *found):
        expected = np.transpose([differences(f, [x], 0, unit)[0] for unit in np.eye(len(x))])
        for j, value in enumerate(f(x)):
            close(values[j], value, f"result {j} at {x}")
            close(reverse[j], expected[j], f"the gradient of result {j} at {x}")
            close(forward[j], expected[j], f"the tangents of result {j} at {x}")


@ka.kernel
def _differentiate(f: Any, values: Any, rows: Any, columns: Any, x: Any, weights: Any, tangents: Any) -> None:
    i, j = ka.index()
    value, pullback = ka.vjp(f, x[i])
    values[i, j] = value
    rows[i, j] = pullback(weights[j])[0]
    columns[i, j] = ka.jvp(f, (x[i],), (tangents[j],))[1]


def _directions(shape: tuple[int, ...], rng: Any) -> Any:
    n = int(np.prod(shape))
    return (np.eye(n) if n <= _FEW else rng.uniform(-1, 1, (4, n))).reshape(-1, *shape)


def _rounded(value: Any, dtype: Any) -> Any:
    return np.asarray(value, dtype).astype(np.float64)[()]


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _host(value: Any) -> Any:
    return np.asarray(value if isinstance(value, list | float | int | np.generic) else ki.to_numpy(value))
