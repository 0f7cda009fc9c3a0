"""Other libraries' arrays as NumPy's, and the launches that must tell PyTorch of their use."""

import ctypes
import functools
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from kernelcompiler import ir, lending
from kernelcompiler.lending import LentArray, Loan, loan_of
from kernelcompiler.runtime import dlpack, tensors
from kernelcompiler.runtime.adoption import View
from kernelcompiler.runtime.lock import compile_lock
from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import WORD
from kernelcompiler.runtime.tensors import native
from kernelcompiler.signature import Guard
from kernelcompiler.signature.operations import address

DLPACK_HOST = 1, 3  # kDLCPU, and kDLCUDAHost for pinned memory
_MAX_KINDS = 512
_NEW_FROM_DESCR = 94  # Its place in NumPy's C API.


def adopt(foreign: Any) -> Any:
    """A tensor's view is valid only while the tensor is unchanged. See `kept`."""
    return quickest[adopt](foreign)


def _adopt(foreign: Any) -> Any:
    if not hasattr(foreign, "__dlpack_device__"):
        return None
    is_tensor = tensors.is_tensor(foreign)
    if not (foreign.is_cpu if is_tensor else foreign.__dlpack_device__()[0] in DLPACK_HOST):
        raise TypeError(
            f"the cpu backend cannot use this {type(foreign).__name__}, which is on another device: "
            "move it with asarray(backend, x), or launch on get_backend(x)"
        )
    if is_tensor:
        tensors.require_eager()
        view = tensors.view_of(foreign)
        _allow_the_like(foreign, view.dtype)
        return _lent(view, tensors.TensorLoan(foreign))
    return dlpack.to_numpy(foreign)


def _lent(view: View, loan: Loan) -> Any:
    if not all(view.shape):  # It may have no address.
        return np.empty(view.shape, view.dtype)
    loan.__array_interface__ = view.interface()
    return np.asarray(loan).view(view.dtype, LentArray)


def kept(array: Any) -> Any:
    """What `adopt` gave, as an array that stays valid."""
    if type(loan := loan_of(array)) is not tensors.TensorLoan:
        return array
    view = View(address(array), array.shape, array.strides, array.dtype)
    return _lent(view, tensors.KeptLoan(loan.tensor))


def as_tensor(array: Any) -> Any:
    """For the result of a call on tensors. One of a type that PyTorch lacks stays NumPy's."""
    if not isinstance(array, np.ndarray) or (dtype := tensors.their_dtype(array.dtype)) is None:
        return kept(array)
    if array.base is not None and isinstance(loan := loan_of(array), tensors.TensorLoan):
        tensor = tensors.tensor_at(loan.tensor, address(array), array, False)
        return as_tensor(array.copy()) if tensor is None else tensor
    flags, from_numpy = array.flags, sys.modules["torch"].from_numpy
    if not (flags.carray or (flags.behaved and all(s >= 0 == s % array.itemsize for s in array.strides))):
        array = array.copy()
    if array.dtype.kind == "V":  # It does not know NumPy's bfloat16.
        return from_numpy(array.view(np.int16)).view(dtype)
    return from_numpy(array)


def lent_arrays(kernel: ir.Kernel, guards: Collection[Guard]) -> tuple[int, list[int]]:
    """For `announce`: how many of the kernel's lent arrays it writes, and where all are, those first."""
    lent = {guard.source for guard in guards if guard.kind == "type" and guard.expected.object is LentArray}
    writes = {g.source: g.expected.written for g in guards if g.kind == "array" and g.source in lent}
    sources = [buffer.source for buffer in ir.buffers(kernel) if buffer.source]
    places = [place for place, source in enumerate(sources) if source in writes]
    return sum(writes[sources[k]] for k in places), sorted(places, key=lambda k: not writes[sources[k]])


def announce(written: int, *arrays: Any) -> None:
    """Call it once all of a launch's guards hold."""
    for place, array in enumerate(arrays):
        lending.announce(place < written, array)


quickest: dict[Any, Callable[..., Any]] = {adopt: _adopt, announce: announce}
"""What does the work of these two. Once a tensor has been seen, it is native code."""


def _allow_the_like(tensor: Any, dtype: np.dtype[Any]) -> None:
    if not ((reader := tensors.reader()) and (found := reader.read(tensor))):
        return
    with compile_lock:
        if (kinds := _start_lending(reader)) is not None:
            kind = np.frombuffer(found[2], np.int64, native.KIND_WORDS)
            free = kinds[:, -1].argmin()
            if free < _MAX_KINDS and not (kinds[:, :-1] == kind).all(axis=1).any():
                kinds[free, :-1], kinds[free, -1] = kind, id(loading.forever(dtype))


@functools.cache
def _start_lending(reader: Any) -> Any:
    """Gives the `Lender`'s `known_kinds`, or None if there can be none."""
    from ._native import objects
    from ._native import tensors as builtins

    if not objects.are_as_described():
        return None
    core, kinds = sys.modules["torch"]._C, np.zeros((_MAX_KINDS + 1, native.KIND_WORDS + 1), np.int64)
    things = {
        "lent_class": LentArray,
        "array_class": np.ndarray,
        "loan_class": tensors.TensorLoan,
        "tensor_name": "tensor",
        "slow_adopt": _adopt,
        "slow_announce": announce,
        "tracing_signs": (core._is_tracing, core._len_torch_dispatch_stack, core._len_torch_function_stack),
        "require_eager": tensors.require_eager,
        "note_writes": tensors.write_noter(),
    }
    numpy_api = loading.capsule_pointer(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    record = builtins.Lender.create(
        tensor_reader=reader.address,
        known_kinds=kinds.ctypes.data,
        new_array=ctypes.c_int64.from_address(numpy_api + _NEW_FROM_DESCR * WORD).value,
        **{name: id(thing) for name, thing in things.items()},
    )
    loading.forever((kinds, things))
    makers = loading.builtins(dict.fromkeys((builtins.adopt, builtins.announce), loading.METH_FASTCALL))
    quickest.update({function: makers[function.__name__](bytes(record)) for function in quickest})
    return kinds
