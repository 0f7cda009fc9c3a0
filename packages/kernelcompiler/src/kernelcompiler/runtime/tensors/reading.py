"""Setting up `native`. DLPack's C table gives a tensor's shape, but not whether its memory can be used.

That is read from PyTorch's own structs, at places that are found by looking at known tensors. If the table is
missing or a place is not found, there is no reader, and Python looks at each tensor.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..native import loading
from ..native.language import WORD
from . import native
from .loans import has_derivative

_DESCRIBE = 5  # Its word in a DLPackExchangeAPI, whose first has the major version.
_IMPL_WORDS, _STORAGE_WORDS = 22, 8


class Reader(NamedTuple):
    read: Callable[[Any], tuple[int, int, bytes] | None]
    """A tensor's address, the `Memory.identity` of its storage, and its form. None if Python must look.

    Tensors of one form differ only in where they lie, so what `view_of` allows of one holds for the others.
    """
    address: int
    """Of its `native.TensorReader`."""


@functools.cache
def reader() -> Reader | None:
    """Call it only once PyTorch is imported."""
    torch = sys.modules["torch"]
    try:
        capsule = torch.Tensor.__dlpack_c_exchange_api__
        table = _words(loading.capsule_pointer(capsule, b"dlpack_exchange_api"), _DESCRIBE + 1)
        # Whatever the caller has turned on must not see or change the tensors.
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
            torch.inference_mode(False),
        ):
            places = _places(torch)
    except (AttributeError, ValueError):
        return None
    if table[0] & 0xFFFFFFFF != 1 or not table[_DESCRIBE]:
        return None
    objects = {
        "tensor_class": torch.Tensor,
        "has_derivative": has_derivative,
        "the_false": False,
        "the_none": None,
    }
    record = native.TensorReader.create(
        describe_tensor=table[_DESCRIBE], **places, **{name: id(thing) for name, thing in objects.items()}
    )
    loading.forever((record, objects))
    address = ctypes.addressof(record)
    return Reader(loading.builtins({native.read: loading.METH_O})["read"](address), address)


def _places(torch: Any) -> dict[str, int]:
    """Raises `ValueError` unless each is the same in tensors that differ in all that is asked."""
    plain, learnt = (torch.empty(n, dtype=torch.float32, device="cpu") for n in (1237, 77))
    tensors = plain, learnt.requires_grad_(), torch.empty(9, dtype=torch.complex64, device="cpu")[2:].conj()
    storages = [tensor.untyped_storage() for tensor in tensors]
    objects = [_words(id(tensor), object.__basicsize__ // WORD + 2) for tensor in tensors]
    impls = [_words(tensor._cdata, _IMPL_WORDS) for tensor in tensors]
    held = [_words(storage._cdata, _STORAGE_WORDS) for storage in storages]
    storage_word = _place(impls, [storage._cdata for storage in storages])
    if [bool(impl[storage_word + 1]) for impl in impls] != [False, True, True]:  # Autograd knows each view.
        raise ValueError
    return {
        "impl_word": _place(objects, [tensor._cdata for tensor in tensors]),
        "keys_word": _place(impls, [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]),
        "autograd_word": storage_word + 1,
        "storage_word": storage_word,
        "start_word": _place(held, [storage.data_ptr() for storage in storages]),
        "nbytes_word": _place(held, [storage.nbytes() for storage in storages]),
    }


def _place(structs: Sequence[list[int]], values: Sequence[int]) -> int:
    return [*zip(*structs)].index(tuple(values))


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_uint64 * count).from_address(address))
