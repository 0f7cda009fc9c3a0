"""What DLPack cannot say about a PyTorch tensor. PyTorch is never imported here."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelinterface.lending import Loan

from .adoption import StateReader, View, without_memory


def is_tensor(thing: Any) -> bool:
    return isinstance(thing, getattr(sys.modules.get("torch"), "Tensor", ()))


def state_reader(thing: Any) -> StateReader | None:
    return _state if is_tensor(thing) else None


def _state(x: Any) -> object:
    return x.data_ptr(), x.shape, x.stride(), x.dtype, x.requires_grad, x.is_neg(), x.is_conj()


def view_of(tensor: Any) -> View:
    """Raises unless the tensor's memory holds its values, and no derivative depends on them."""
    torch = sys.modules["torch"]
    require_eager()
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
    if all(shape) and not (start and address + ki.byte_span(shape, strides, dtype.itemsize)[1] <= end):
        raise without_memory(tensor)
    return View(address, shape, strides, dtype)


@functools.cache
def _dtype_of(theirs: Any) -> np.dtype[Any]:
    for dtype in ki.ALL_TYPES:
        if str(theirs) == f"torch.{dtype}":
            return dtype
    raise TypeError(f"kernels cannot use the type {theirs}, which NumPy lacks: convert it, as to float32")


def require_eager() -> None:
    """A trace records only PyTorch's own operators, so it would leave out our work without a word."""
    torch = sys.modules["torch"]
    core = torch._C
    has_modes = core._len_torch_dispatch_stack() or core._len_torch_function_stack()
    if core._is_tracing() or (has_modes and _is_making_a_graph()):
        raise ki.BackendError(
            "PyTorch is tracing, and would leave this out of its graph: wrap it in torch.library.custom_op"
        )


def _is_making_a_graph() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return proxies is not None and proxies.get_proxy_mode() is not None


class TensorLoan(Loan):
    """Unless it `keeps` the memory alive, it serves only while the tensor is."""

    def __init__(self, tensor: Any, keeps: bool) -> None:
        self.view = view_of(tensor)
        # An alias shares the version counter, and stays as it is if the tensor is given other memory.
        self._kept = tensor.detach() if keeps else None
        self.tensor: Callable[[], Any] = (lambda kept=self._kept: kept) if keeps else weakref.ref(tensor)
        self._count_write = sys.modules["torch"].autograd.graph.increment_version

    def announce(self, written: bool) -> None:
        require_eager()
        if self._kept is not None and self._kept.data_ptr() != self.view.address:
            raise BufferError(
                "this array's tensor has moved to other memory, as by resize_: call asarray again"
            )
        if written:  # Autograd then refuses a gradient that needs the old values.
            self._count_write(self.tensor())
