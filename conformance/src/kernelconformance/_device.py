"""What tests use to reach the backend: arrays between guard cells, and launches that wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytest

import kernelinterface as ki

from ._compare import assert_same

_GUARD_CELLS = 16
_POISON = 0xA5


def declares(capabilities: ki.Capabilities, need: str) -> bool:
    """`need` is a field of `Capabilities`, a type such as "float64", or "atomic int64".

    "device_arrays" is the opposite of `host_arrays`.
    """
    if need == "device_arrays":
        return not capabilities.host_arrays
    if need.startswith("atomic "):
        return np.dtype(need.removeprefix("atomic ")) in capabilities.atomics
    if hasattr(capabilities, need):
        return bool(getattr(capabilities, need))
    return np.dtype(need) in capabilities.types


def require(capabilities: ki.Capabilities, *needs: str) -> None:
    """The only way in which the suite skips a test."""
    for need in needs:
        if not declares(capabilities, need):
            pytest.skip(f"the backend does not declare {need}")


def unwritten(shape: Any, dtype: Any) -> Any:
    """What `Device.output` holds before a kernel writes it."""
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = _POISON
    return array


class Device:
    def __init__(self, backend: ki.Backend) -> None:
        self.backend, self.capabilities = backend, backend.capabilities
        self._guarded: list[Any] = []

    def supported(self, *dtypes: Any) -> list[np.dtype[Any]]:
        """Those of `dtypes` that the backend declares."""
        return [np.dtype(dtype) for dtype in dtypes if np.dtype(dtype) in self.capabilities.types]

    def put(self, values: Any, dtype: Any = None) -> Any:
        """A C-contiguous copy on the backend, between guard cells. Skips the test for an undeclared type."""
        host = np.asarray(values, dtype)
        if host.dtype.names is None and host.dtype.kind not in "mM":
            require(self.capabilities, host.dtype.name)
        padded = unwritten(host.size + 2 * _GUARD_CELLS, host.dtype)
        padded[_GUARD_CELLS:-_GUARD_CELLS] = host.reshape(-1)
        self._guarded.append(ki.asarray(self.backend, padded))
        return self._guarded[-1][_GUARD_CELLS:-_GUARD_CELLS].reshape(host.shape)

    def output(self, shape: Any, dtype: Any = np.int64) -> Any:
        """An array full of a value that no test expects."""
        return self.put(unwritten(shape, dtype))

    def zeros(self, shape: Any, dtype: Any = np.int64) -> Any:
        return self.put(np.zeros(shape, dtype))

    def get(self, arrays: Any) -> Any:
        """A copy on the host, once no guard cell of this test is found changed."""
        __tracebackhide__ = True
        result = ki.to_numpy(arrays, copy=True)
        for padded in map(ki.to_numpy, self._guarded):
            guards = padded[:_GUARD_CELLS].tobytes() + padded[-_GUARD_CELLS:].tobytes()
            if set(guards) != {_POISON}:
                raise AssertionError(f"a cell outside an array of {padded.dtype} was written")
        return result

    def expect(self, array: Any, expected: Any, what: str = "the result", ulps: float = 0) -> None:
        """Compare with `expected`, converted to the array's dtype."""
        __tracebackhide__ = True
        assert_same(self.get(array), np.asarray(expected, array.dtype), what, ulps)

    def run(self, function: Any, *args: Any, items: Any = 1, group: Any = None, **options: Any) -> None:
        """Run exactly `items`, x first, and wait. Unlike under `ki.launch`, padding is skipped."""
        group = group and ki.sizes(group, "group", 1)
        geometry = ki.make_geometry(self.backend, ki.sizes(items, "items", 0), group, run_padding=False)
        ki.CompiledKernel(self.backend, function, ki.Options(padding="skip", **options)).run(args, geometry)
        ki.synchronize(self.backend)

    @contextmanager
    def raises(self, error: Any, match: str | None = None) -> Iterator[Any]:
        """A kernel error, which comes from the launch or from the next synchronisation."""
        __tracebackhide__ = True
        with pytest.raises(error, match=match) as caught:
            yield caught
            ki.synchronize(self.backend)
