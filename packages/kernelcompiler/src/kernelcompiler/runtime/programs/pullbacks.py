"""The pullback that a program returns: a second program, with what the first has stored for it."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

from ... import ir
from .steps import load

_OPTIONS = ki.Options()
_loaded = functools.lru_cache(512)(load)


@ki.untraced
class Pullback:
    """From a cotangent of a result to a gradient for each argument. It may be called many times."""

    def __init__(
        self, step: ir.Step, outline: Any, arrays: tuple[Any, ...], numbers: tuple[int, ...]
    ) -> None:
        self._function, self._outline, self._stored = _loaded(step), outline, (*arrays, *numbers)
        self._backend = ki.get_backend(arrays[0])
        self._gives_tensors = False

    def on_tensors(self) -> "Pullback":
        """From now on it gives PyTorch's tensors."""
        self._gives_tensors = True
        return self

    def __call__(self, cotangent: Any, /) -> tuple[Any, ...]:
        if self._gives_tensors:
            return self._backend.call_on_tensors(self._pull, (cotangent,), {})
        return self._pull(cotangent)

    def _pull(self, cotangent: Any) -> tuple[Any, ...]:
        args = *self._arrays(self._outline, cotangent), *self._stored
        return self._backend.runner(self._function, _OPTIONS).run(self._function, args)

    def _arrays(self, outline: Any, given: Any) -> Iterator[Any]:
        """Copies, since the program uses them up."""
        if isinstance(outline, tuple):
            yield self._array(outline[0], outline[1], given)
            return
        keys = [key for key, _ in outline or ()]
        parts = dict.fromkeys(keys) if given is None else _parts(given)
        if keys and [*parts] != keys:
            raise TypeError(f"the cotangent must have the structure of the result, with the parts {keys}")
        for key, part in outline or ():
            yield from self._arrays(part, parts[key])

    def _array(self, dtype: np.dtype[Any], shape: tuple[int, ...], given: Any) -> Any:
        if given is None:
            given = ki.zeros(self._backend, shape, dtype)
        is_host = np.isscalar(given) or isinstance(given, tuple | list)
        given = np.asarray(given) if is_host else given
        if isinstance(given, np.ndarray) and ki.dtype_kind(given.dtype) in "biuf":
            given = given.astype(dtype, copy=False)  # The device may lack its type.
        given = ki.asarray(self._backend, given)
        if ki.dtype_kind(given.dtype) not in "biuf":
            raise TypeError(f"the cotangent must be real, not {given.dtype}")
        if given.shape != shape:
            raise ValueError(f"the cotangent must have the shape {shape}, not {given.shape}")
        copy = ki.allocate(self._backend, (max(given.size, 1),), dtype)
        copy[: given.size].reshape(shape)[...] = given
        return copy

    def __reduce__(self) -> Any:
        raise TypeError("a pullback cannot be pickled: call vjp where it is needed")


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return structures.fields(value) if structures.is_structure(value) else {}
