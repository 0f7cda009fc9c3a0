"""What the host's functions know of PyTorch, which is never imported here."""

import sys
from collections.abc import Iterable
from typing import Any

from . import structures
from ._backend import Backend

_modules = sys.modules
_by_device: dict[Any, Backend] = {}
_NO_TENSORS = frozenset((int, float, bool, str, type(None), type(lambda: None)))


def backend_of_tensors(values: Iterable[Any]) -> Backend | None:
    """That of the first tensor among these, or in their tuples, lists and dataclasses. Else None."""
    if (tensor_class := getattr(_modules.get("torch"), "Tensor", None)) is None:
        return None
    for value in values:
        if type(value) in _NO_TENSORS:
            continue
        if isinstance(value, tensor_class):
            return on_device(value.device)
        if type(value) is list or structures.is_structure(value):
            if backend := backend_of_tensors(value if type(value) is list else structures.walk(value)):
                return backend
    return None


def on_device(device: Any) -> Backend:
    """The backend for a `torch.device`. A GPU with no number is PyTorch's current one."""
    if (backend := _by_device.get(device)) is None:
        from . import _plugins

        if device.type not in _plugins.classes():
            raise TypeError(
                f"no backend is installed for PyTorch's {device.type} device: move the tensor. "
                "For meta and fake tensors, make an operator with kernelabstractions.torch.op"
            )
        if device.index is None and device.type != "cpu":
            index = getattr(_modules["torch"], device.type).current_device()
            return on_device(type(device)(device.type, index))
        backend = _by_device[device] = _plugins.backend(device.type, device=device.index or 0)
    return backend
