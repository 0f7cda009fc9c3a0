"""What operations need to know of tensors."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._device import DeviceContext

import kernelinterface as ki

_core, _Tensor, _Parameter = torch._C, torch.Tensor, torch.nn.Parameter
_dispatch_modes, _function_modes = _core._len_torch_dispatch_stack, _core._len_torch_function_stack
_is_tracing, is_transforming = _core._is_tracing, _core._are_functorch_transforms_active
_new = tuple.__new__


class Plain(NamedTuple):
    """Leaves that need nothing of PyTorch's dispatcher."""

    key: tuple[Any, ...]
    """Equal for those that one routine serves."""
    addresses: list[int]
    numbers: list[Any]


def plain(leaves: Sequence[Any], is_dispatched: bool = False) -> Plain | None:
    """None for a call that a mode, a subclass or a transform must see, unless that has been."""
    is_seen = _dispatch_modes() or is_transforming() or _is_tracing() or (_function_modes() and _is_watched())
    if is_seen and not is_dispatched:
        return None
    key: tuple[Any, ...] = ()
    addresses, numbers = [], []
    try:
        for leaf in leaves:
            cls = type(leaf)
            if cls is float or (cls is int and leaf.bit_length() < 64):
                numbers.append(leaf)
                key += (cls,)
            elif cls is _Tensor or cls is _Parameter or is_dispatched:
                address = leaf.data_ptr()
                if (leaf.is_neg() or leaf.is_conj() or not address) and leaf.numel() and not is_dispatched:
                    return None
                addresses.append(address)
                key += leaf.shape, leaf.stride(), leaf.dtype, leaf.device, address & 15, not address
                if leaf.storage_offset() and not leaf.untyped_storage().data_ptr():
                    key += ("freed",)
            else:
                return None
    except RuntimeError:  # It has no memory or no strides.
        return None
    return _new(Plain, (key, addresses, numbers))


def _is_watched() -> bool:
    """By a function mode, other than that which only sets the default device."""
    return any(type(mode) is not DeviceContext for mode in torch.overrides._get_current_function_mode_stack())


@functools.cache
def their_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    if not isinstance(found := getattr(torch, dtype.name, None), torch.dtype):
        raise TypeError(f"this operator gives an array of {dtype}, which PyTorch lacks")
    return found


def specs(leaves: Sequence[Any]) -> list[Any]:
    """With shapes and dtypes alone, which may be symbolic."""
    return [
        _spec(x) if isinstance(x, _Tensor) else float(x) if isinstance(x, torch.SymFloat) else x
        for x in leaves
    ]


def _spec(tensor: torch.Tensor) -> ki.ArraySpec:
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("an operator takes only tensors with strides, not sparse or nested ones")
    return ki.ArraySpec(tuple(tensor.shape), ki.as_dtype(tensor.dtype))


def placed_specs(leaves: Sequence[Any]) -> list[Any]:
    """Of real tensors."""
    found = specs(leaves)
    for k, (tensor, spec) in enumerate(zip(leaves, found)):
        if isinstance(tensor, _Tensor):
            size = spec.dtype.itemsize
            if tensor.numel() and (
                not tensor.data_ptr() or span(tensor)[1] > tensor.untyped_storage().nbytes()
            ):
                raise ValueError("this tensor's memory has been freed, or is too short for its shape")
            strides = tuple([step * size for step in tensor.stride()])
            found[k] = ki.ArraySpec(spec.shape, spec.dtype, strides, tensor.data_ptr() & 15)
    return found


def span(tensor: torch.Tensor) -> tuple[Any, Any]:
    """The bytes of its storage that it lies within. It must not be empty."""
    start, size = tensor.storage_offset(), tensor.element_size()
    return start * size, (
        start + 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
    ) * size


def example_of(symbol: Any) -> int | None:
    return symbol.node.hint


def device_of(leaves: Sequence[Any]) -> torch.device:
    devices = [*dict.fromkeys(leaf.device for leaf in leaves if isinstance(leaf, _Tensor))]
    if len(devices) > 1:
        raise TypeError(
            f"an operator's tensors must be on one device, not on {' and '.join(map(str, devices))}"
        )
    return devices[0] if devices else torch.device("cpu")


def backend_of(leaves: Sequence[Any]) -> ki.Backend:
    """Shapes on the meta device are worked out as on cpu."""
    device = device_of(leaves)
    return ki.backend("cpu" if device.type == "meta" else device.type, device=device.index or 0)
