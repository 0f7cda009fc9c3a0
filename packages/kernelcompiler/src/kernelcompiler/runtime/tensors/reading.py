"""Setting up `native`. DLPack's C table gives a tensor's shape, but not whether its memory can be used.

That is read from PyTorch's own structs, at places that are found by looking at known tensors. If the table is
missing or a place is not found, there is no reader, and Python looks at each tensor.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..native import loading
from ..native.language import WORD
from . import native

_DESCRIBE = 5  # Its word in a DLPackExchangeAPI, whose first has the major version.
_MOST_WORDS = 28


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
        table = loading.capsule_pointer(capsule, b"dlpack_exchange_api")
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
    if _word(table, 0) & 0xFFFFFFFF != 1 or not _word(table, _DESCRIBE):
        return None
    objects = {
        "tensor_class": torch.Tensor,
        "forward_mode": torch.autograd.forward_ad,
        "level_name": "_current_level",
        "is_grad_enabled": torch.is_grad_enabled,
        "requires_grad_name": "requires_grad",
        "the_false": False,
        "the_none": None,
    }
    record = native.TensorReader.create(
        describe_tensor=_word(table, _DESCRIBE),
        **places,
        **{name: id(thing) for name, thing in objects.items()},
    )
    loading.forever((record, objects))
    address = ctypes.addressof(record)
    return Reader(loading.builtins({native.read: loading.METH_O})["read"](bytes(record)), address)


def _places(torch: Any) -> dict[str, int]:
    """Raises `ValueError` unless each is the same in tensors that differ in all that is asked."""
    plain, learnt = (torch.empty(n, dtype=torch.float32, device="cpu") for n in (1237, 77))
    tensors = plain, learnt.requires_grad_(), torch.empty(9, dtype=torch.complex64, device="cpu")[2:].conj()
    storages = [tensor.untyped_storage() for tensor in tensors]
    impls, held = ([thing._cdata for thing in things] for things in (tensors, storages))
    storage_word = _place(impls, held)
    if [bool(_word(impl, storage_word + 1)) for impl in impls] != [False, True, True]:  # A view has some too.
        raise ValueError
    return {
        "impl_word": _place([*map(id, tensors)], impls),
        "keys_word": _place(impls, [torch._C._dispatch_keys(tensor).raw_repr() for tensor in tensors]),
        "autograd_word": storage_word + 1,
        "storage_word": storage_word,
        "start_word": _place(held, [storage.data_ptr() for storage in storages]),
        "nbytes_word": _place(held, [storage.nbytes() for storage in storages]),
    }


def _place(structs: list[int], values: list[int]) -> int:
    """The first word in which each struct has its value."""
    for place in range(_MOST_WORDS):
        if [_word(struct, place) for struct in structs] == values:
            return place
    raise ValueError


def _word(struct: int, place: int) -> int:
    return ctypes.c_uint64.from_address(struct + place * WORD).value
