"""Other libraries' arrays as NumPy's, and the launches that must tell PyTorch of their use."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.lending import LentArray, announce, loan_of
from kernelcompiler.runtime import tensors
from kernelcompiler.runtime.adoption import without_memory
from kernelcompiler.signature import Guard, Source

from ._executable import CpuProgram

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


def announcements(guards: Iterable[Guard]) -> dict[Source, Callable[[Any], None]]:
    """What to call with each lent array, once all the guards hold."""
    guards = list(guards)
    lent = {guard.source for guard in guards if guard.kind == "type" and guard.expected.object is LentArray}
    facts = (guard for guard in guards if guard.kind == "array" and guard.source in lent)
    return {guard.source: functools.partial(announce, guard.expected.written) for guard in facts}


class AnnouncingProgram(CpuProgram):
    """For a kernel with lent arrays."""

    def __init__(self, calls: dict[Source, Callable[[Any], None]], *parts: Any) -> None:
        super().__init__(*parts)
        self.announcements = [calls.get(buffer.source) for buffer in ir.buffers(self.kernel) if buffer.source]

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        for call, array in zip(self.announcements, arrays):
            if call:
                call(array)
        super().run(arrays, numbers, geometry, **options)
