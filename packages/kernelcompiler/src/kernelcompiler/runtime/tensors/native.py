"""Reads a tensor in native code."""

from ..native import system
from ..native.language import WORD, Pointer, Record, call, low_half, stack

MAX_RANK = 16
KIND_WORDS = 3
"""A form starts with a tensor's dispatch keys, its device, and its rank and type."""

_FORM_BYTES = (KIND_WORDS + 1 + 2 * MAX_RANK) * WORD
BYTES_DATA = bytes.__basicsize__ - 1
_ITEMS = tuple.__basicsize__
_CLASS = object.__basicsize__ // WORD - 1


class TensorReader(Record):
    tensor_class: int
    describe_tensor: int  # DLPack's `dltensor_from_py_object_no_sync`.
    forward_mode: int  # These six are Python objects.
    level_name: int
    is_grad_enabled: int
    requires_grad_name: int
    the_false: int
    the_none: int
    impl_word: int  # Where things are, in words: the TensorImpl in the Python object,
    keys_word: int  # these three in that,
    autograd_word: int
    storage_word: int
    start_word: int  # and these two in the StorageImpl.
    nbytes_word: int


class Described(Record):
    """A DLTensor, and what that lacks. Its strides count elements."""

    first_element: int
    dl_device: int
    rank_and_type: int
    dl_shape: Pointer
    dl_strides: Pointer
    byte_offset: int
    dispatch_keys: int
    storage_start: int
    element_bytes: int


def describe(reader: TensorReader, tensor: Pointer, found: Described) -> int:
    """0 unless it is a tensor with no derivative, whose elements lie in its storage. It raises nothing.

    The caller must still know its dispatch keys, which tell of pending operations and of wrappers.
    """
    if not system.PyType_IsSubtype(tensor[_CLASS], reader.tensor_class):
        return 0
    impl = Pointer(tensor[reader.impl_word])
    storage = Pointer(impl[reader.storage_word] if impl else 0)
    if not storage or not storage[reader.start_word]:
        return 0
    if impl[reader.autograd_word] and _may_have_derivative(reader, tensor):
        system.PyErr_Clear()
        return 0
    if low_half(call(reader.describe_tensor, tensor, found)):
        system.PyErr_Clear()
        return 0
    rank = low_half(found.rank_and_type)
    if rank > MAX_RANK or (rank and not found.dl_strides):
        return 0
    last = 0
    for axis in range(rank):
        if found.dl_shape[axis] < 1 or found.dl_strides[axis] < 0:
            return 0
        last += (found.dl_shape[axis] - 1) * found.dl_strides[axis]
    found.first_element += found.byte_offset
    found.dispatch_keys = impl[reader.keys_word]
    found.element_bytes = found.rank_and_type >> 43 & 31
    storage = Pointer(impl[reader.storage_word])
    found.storage_start = storage[reader.start_word]  # Only now, since a lazy copy has just been made.
    offset = found.first_element - found.storage_start
    return offset >= 0 and offset + (last + 1) * found.element_bytes <= storage[reader.nbytes_word]


def _may_have_derivative(reader: TensorReader, tensor: int) -> int:
    """Any tensor may have a tangent while forward mode is on."""
    level = system.PyObject_GetAttr(reader.forward_mode, reader.level_name)
    is_forward = not level or system.PyLong_AsLongLong(level) >= 0
    system.Py_DecRef(level)
    if is_forward:
        return 1
    verdict = system.PyObject_Vectorcall(reader.is_grad_enabled, 0, 0, 0)
    if verdict and verdict != reader.the_false:
        system.Py_DecRef(verdict)
        verdict = system.PyObject_GetAttr(tensor, reader.requires_grad_name)
    system.Py_DecRef(verdict)
    return verdict != reader.the_false


def read(self: int, tensor: Pointer) -> int:
    """`Reader.read`, as METH_O. `self` is the bytes of a `TensorReader`."""
    reader = TensorReader(self + BYTES_DATA)
    found = Described(stack(Described.SIZE))
    if not describe(reader, tensor, found):
        system.Py_IncRef(reader.the_none)
        return reader.the_none
    rank = low_half(found.rank_and_type)
    form = Pointer(stack(_FORM_BYTES))
    form[0] = found.dispatch_keys
    form[1] = found.dl_device
    form[2] = found.rank_and_type
    form[KIND_WORDS] = found.first_element & 15
    for axis in range(rank):
        form[KIND_WORDS + 1 + 2 * axis] = found.dl_shape[axis]
        form[KIND_WORDS + 2 + 2 * axis] = found.dl_strides[axis]
    result = system.PyTuple_New(3)
    if not result:
        return 0
    items = Pointer(result + _ITEMS)
    items[0] = system.PyLong_FromLongLong(found.first_element)
    items[1] = system.PyLong_FromLongLong(-1 - found.storage_start)
    items[2] = system.PyBytes_FromStringAndSize(form, (KIND_WORDS + 1 + 2 * rank) * WORD)
    if items[0] and items[1] and items[2]:
        return result
    system.Py_DecRef(result)
    return 0
