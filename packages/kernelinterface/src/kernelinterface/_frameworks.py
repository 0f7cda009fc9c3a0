"""What the host's functions know of PyTorch and JAX, neither of which is imported here."""

import sys
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _plugins, structures
from ._backend import Backend
from ._dtypes import is_from_torch


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...

    @property
    def index(self) -> int: ...


Place: TypeAlias = Backend | str | _TorchDevice
"""A backend, its name, or PyTorch's device."""

_modules = sys.modules
_by_device: dict[Any, Backend] = {}
_NO_TENSORS = frozenset((int, float, bool, str, type(None), type(lambda: None), np.ufunc, np.ndarray))


def backend(name: Any, **options: Any) -> Backend:
    """The backend called `name`. Equal options give the same object.

    The name may end in a device's number, as "cuda:1" does. It may also be PyTorch's device, or a backend.
    """
    if not isinstance(name, str):
        if is_from_torch(name, "device"):
            if not options:
                return as_backend(name)
            name = str(name)
        elif Backend in type(name).__mro__ and not options:
            return name
    if isinstance(name, str) and ":" in name and (number := name.partition(":")[2]).isdecimal():
        if options.setdefault("device", int(number)) != int(number):
            raise TypeError(f"{name!r} disagrees with device={options['device']!r}")
        name = name.partition(":")[0]
    return _plugins.backend(name, **options)


def as_backend(given: Any) -> Backend:
    """For a parameter that takes a backend, or whatever `backend` does."""
    if Backend in type(given).__mro__:  # An ABC's isinstance is slow.
        return given
    if is_from_torch(given, "device"):
        return on_device(given)
    if not isinstance(given, str):
        raise TypeError(f'expected a backend, such as backend("cpu"), not {type(given).__name__}')
    return backend(given)


def backend_of_tensors(values: Iterable[Any]) -> Backend | None:
    """That of the first of PyTorch's tensors among these, or in their tuples and dataclasses. Else None."""
    if (tensor_class := getattr(_modules.get("torch"), "Tensor", None)) is None:
        return None
    for value in values:
        if isinstance(value, tensor_class):
            return on_device(value.device)
        if type(value) not in _NO_TENSORS and structures.is_structure(value):
            if found := backend_of_tensors(structures.walk(value)):
                return found
    return None


def on_device(device: Any) -> Backend:
    """For PyTorch's device. A GPU with no number is its current one."""
    if found := _by_device.get(device):
        return found
    if device.type == "meta":
        raise TypeError(
            "PyTorch's meta device has no memory: make an operator with kernelabstractions.torch.op"
        )
    if device.index is None and device.type != _plugins.HOST_BACKEND:
        _plugins.load(device.type)
        return _plugins.backend(device.type, device=getattr(_modules["torch"], device.type).current_device())
    return _by_device.setdefault(device, _plugins.backend(device.type, device=device.index or 0))


def refuse_tracer(thing: Any) -> None:
    """Raise `TypeError` for what JAX passes in place of an array under `jit`, `grad` or `vmap`."""
    if isinstance(thing, getattr(_modules.get("jax.core"), "Tracer", ())):
        raise TypeError(
            f"JAX is tracing, so this {type(thing).__name__} has no memory: make an operator with "
            "kernelabstractions.jax.op"
        )
