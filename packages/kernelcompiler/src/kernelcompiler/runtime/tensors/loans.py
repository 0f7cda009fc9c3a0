"""What DLPack cannot say about a tensor, and what PyTorch must hear of its use."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from ...lending import Loan
from ..adoption import View

OP = "make an operator with kernelabstractions.torch.op"
_modules = sys.modules


def is_tensor(thing: Any) -> bool:
    return isinstance(thing, getattr(_modules.get("torch"), "Tensor", ()))


def view_of(tensor: Any) -> View:
    """Raises unless the tensor's memory holds its values, and no derivative depends on them."""
    torch = _modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise _without_memory(tensor)
    has_tangent = torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or (tensor.requires_grad and torch.is_grad_enabled()):
        raise BufferError(
            f"this tensor has a gradient to pass on, which a launch would drop: {OP}. "
            "If no gradient is wanted, use the tensor's .detach()"
        )
    if tensor.is_neg() or tensor.is_conj():
        bit = "neg" if tensor.is_neg() else "conj"
        raise BufferError(f"this tensor's memory lacks its pending {bit}(): use its .resolve_{bit}()")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BufferError("kernels take only tensors with strides, not sparse or nested ones")
    dtype, shape = _our_dtype(tensor.dtype), tuple(tensor.shape)
    strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
        start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    except RuntimeError:  # It stands for others, as under vmap.
        raise _without_memory(tensor) from None
    if all(shape) and not (
        start and address + ki.layouts.byte_span(shape, strides, dtype.itemsize)[1] <= end
    ):
        raise _without_memory(tensor)
    return View(address, shape, strides, dtype)


def _without_memory(tensor: Any) -> TypeError:
    return TypeError(
        f"this {type(tensor).__name__} has no memory of its own that holds its elements: pass a plain "
        f"tensor. For fake tensors and those of torch.func, {OP}"
    )


@functools.cache
def _our_dtype(theirs: Any) -> np.dtype[Any]:
    return ki.as_dtype(theirs)


@functools.cache
def their_dtype(ours: np.dtype[Any]) -> Any:
    """None if PyTorch has none like it."""
    return getattr(_modules["torch"], ours.name, None) if ours in ki.ALL_TYPES else None


def require_eager() -> None:
    """A trace records only PyTorch's own operators, so it would leave out our work without a word."""
    core = _modules["torch"]._C
    has_modes = core._len_torch_dispatch_stack() or core._len_torch_function_stack()
    if core._is_tracing() or (has_modes and _is_making_a_graph()):
        raise ki.BackendError(f"PyTorch is tracing, and its graph would lack this: {OP}")


def _is_making_a_graph() -> bool:
    proxies = _modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None


def write_noter() -> Callable[[tuple[Any, ...]], None]:
    """What to call with written tensors. Autograd then refuses a gradient that needs their old values."""
    return _modules["torch"]._C._increment_version


class TensorLoan(Loan):
    """It serves only while the tensor is unchanged, as during one call."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def announce(self, written: bool, is_first: bool = True) -> None:
        """The first of a launch's tensors asks about tracing for them all."""
        if is_first:
            require_eager()
        if written:
            write_noter()((self.tensor,))


class KeptLoan(TensorLoan):
    """One that lasts."""

    __slots__ = ("_address",)

    def __init__(self, tensor: Any) -> None:
        require_eager()
        # An alias shares the version counter, and stays as it is if the tensor is given other memory.
        self.tensor, self._address = tensor.detach(), tensor.data_ptr()

    def announce(self, written: bool, is_first: bool = True) -> None:
        if self.tensor.data_ptr() != self._address:
            raise BufferError(
                "this array's tensor has moved to other memory, as by resize_: call asarray again"
            )
        TensorLoan.announce(self, written, is_first)
