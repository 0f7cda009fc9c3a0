"""What DLPack cannot say about a PyTorch tensor. PyTorch is never imported here."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki

from ..lending import Loan
from .adoption import StateReader, View, without_memory


def is_tensor(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def state_reader(thing: Any) -> StateReader | None:
    return _state if is_tensor(thing) else None


def _state(x: Any) -> object:
    return x.data_ptr(), x.shape, x.stride(), x.dtype, x.requires_grad, x.is_neg(), x.is_conj()


def _view_of(torch: Any, tensor: Any) -> View:
    """Raises unless the tensor's memory holds its values, and no derivative depends on them."""
    if tensor.requires_grad or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise BufferError("this tensor requires a gradient, which a kernel would drop: use its .detach()")
    if tensor.is_neg() or tensor.is_conj():
        bit = "neg" if tensor.is_neg() else "conj"
        raise BufferError(f"this tensor's memory lacks its pending {bit}(): use its .resolve_{bit}()")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise BufferError("kernels take only tensors with strides, not sparse or nested ones")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise without_memory(tensor)
    dtype, shape = _dtype_of(tensor.dtype), tuple(tensor.shape)
    strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
        start, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    except RuntimeError:  # It stands for others, as under vmap.
        raise without_memory(tensor) from None
    if all(shape) and not (
        start and address + ki.layouts.byte_span(shape, strides, dtype.itemsize)[1] <= end
    ):
        raise without_memory(tensor)
    return View(address, shape, strides, dtype)


@functools.cache
def _dtype_of(theirs: Any) -> np.dtype[Any]:
    for dtype in ki.ALL_TYPES:
        if str(theirs) == f"torch.{dtype}":
            return dtype
    raise TypeError(f"kernels cannot use the type {theirs}, which NumPy lacks: convert it, as to float32")


class TensorLoan(Loan):
    """It serves only while the tensor is alive and unchanged, as during a launch. See `kept`."""

    def __init__(self, tensor: Any) -> None:
        self._torch: Any = sys.modules["torch"]
        self._increment_version = self._torch.autograd.graph.increment_version
        self._alias: Any = None
        self._require_eager()
        self.view = _view_of(self._torch, tensor)
        self.tensor: Callable[[], Any] = weakref.ref(tensor)

    def kept(self) -> "TensorLoan":
        """One that keeps the memory alive."""
        self._require_eager()
        # An alias shares the version counter, and stays as it is if the tensor is given other memory.
        alias, loan = self.tensor().detach(), object.__new__(TensorLoan)
        vars(loan).update(vars(self), _alias=alias, tensor=lambda: alias)
        return loan

    def announce(self, written: bool, is_first: bool = True) -> None:
        """The first of a launch's tensors asks about tracing for them all."""
        if is_first:
            self._require_eager()
        if self._alias is not None and self._alias.data_ptr() != self.view.address:
            raise BufferError(
                "this array's tensor has moved to other memory, as by resize_: call asarray again"
            )
        if written:  # Autograd then refuses a gradient that needs the old values.
            self._increment_version(self.tensor())

    def _require_eager(self) -> None:
        """A trace records only PyTorch's own operators, so it would leave out our work without a word."""
        core = self._torch._C
        has_modes = core._len_torch_dispatch_stack() or core._len_torch_function_stack()
        if core._is_tracing() or (has_modes and _is_making_a_graph()):
            raise ki.BackendError(
                "PyTorch is tracing, and its graph would lack this: wrap it in torch.library.custom_op"
            )


def _is_making_a_graph() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None
