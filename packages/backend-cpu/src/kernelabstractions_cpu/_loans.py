"""Other libraries' arrays as NumPy's, and the launches that must tell PyTorch of their use."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kernelcompiler import ir
from kernelcompiler.lending import LentArray, announce, loan_of
from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.adoption import without_memory
from kernelcompiler.signature import Guard

DLPACK_HOST = 1, 3  # kDLCPU, and kDLCUDAHost for pinned memory


def adopt(foreign: Any) -> Any:
    """A tensor's view is valid only while the tensor lives. See `kept`."""
    if not hasattr(foreign, "__dlpack_device__"):
        return None
    is_tensor = tensors.is_tensor(foreign)
    if not (foreign.is_cpu if is_tensor else foreign.__dlpack_device__()[0] in DLPACK_HOST):
        raise TypeError(
            f"the cpu backend cannot use this {type(foreign).__name__}, which is on another device: "
            "move it with asarray(backend, x), or launch on get_backend(x)"
        )
    if is_tensor:
        loan = tensors.TensorLoan(foreign)
        if not all(loan.view.shape):  # It may have no address.
            return np.empty(loan.view.shape, loan.view.dtype)
        loan.__array_interface__ = loan.view.interface()
        return np.asarray(loan).view(LentArray)
    array = np.from_dlpack(foreign)
    if array.flags.owndata and array.size:  # What NumPy makes of a null pointer.
        raise without_memory(foreign)
    return array


def kept(array: Any) -> Any:
    """What `adopt` gave, as an array that keeps its memory alive."""
    loan = loan_of(array)
    return np.asarray(loan.kept()).view(LentArray) if isinstance(loan, tensors.TensorLoan) else array


def announcements(kernel: ir.Kernel, guards: Collection[Guard]) -> list[Callable[[Any], None] | None]:
    """For each of the kernel's arrays that is lent, what to call with it once all the guards hold."""
    lent = {guard.source for guard in guards if guard.kind == "type" and guard.expected.object is LentArray}
    facts = (guard for guard in guards if guard.kind == "array" and guard.source in lent)
    calls = {guard.source: functools.partial(announce, guard.expected.written) for guard in facts}
    return [calls.get(buffer.source) for buffer in ir.buffers(kernel) if buffer.source]
