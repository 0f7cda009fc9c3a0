"""`_loans.adopt` and `_loans.announce` for tensors. Each builtin's `self` is a `Lender`'s bytes."""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import WORD, Pointer, Record, call, low_half, stack
from kernelcompiler.runtime.tensors.native import (
    BYTES_DATA,
    KIND_WORDS,
    MAX_RANK,
    Described,
    TensorReader,
    describe,
)

from .objects import TUPLE_ITEMS, WRITEABLE, NumPyArray, PyObject, PyVarObject


class Lender(Record):
    tensor_reader: TensorReader
    known_kinds: Pointer  # Those that Python has allowed, each with its dtype. One with none ends them.
    new_array: int  # NumPy's PyArray_NewFromDescr. The rest are Python objects.
    lent_class: int
    array_class: int
    loan_class: int
    tensor_name: int
    slow_adopt: int
    slow_announce: int
    tracing_signs: PyVarObject  # Functions that all give something false, unless PyTorch may be tracing.
    require_eager: int
    note_writes: int


def adopt(self: int, args: Pointer, count: int) -> int:
    """METH_FASTCALL, like the next."""
    lender = Lender(self + BYTES_DATA)
    found = Described(stack(Described.SIZE))
    dtype = _dtype_of(lender, found) if count == 1 and describe(lender.tensor_reader, args[0], found) else 0
    if not dtype:
        return system.PyObject_Vectorcall(lender.slow_adopt, args, count, 0)
    rank = low_half(found.rank_and_type)
    strides = Pointer(stack(MAX_RANK * WORD))
    for axis in range(rank):
        strides[axis] = found.dl_strides[axis] * found.element_bytes
    system.Py_IncRef(dtype)
    array = NumPyArray(
        call(
            lender.new_array, lender.lent_class, dtype, rank, found.dl_shape, strides, found.first_element,
            WRITEABLE, 0,
        )
    )  # fmt: skip
    if not array:
        return 0
    array.base = system.PyType_GenericAlloc(lender.loan_class, 0)
    if array.base and not system.PyObject_SetAttr(array.base, lender.tensor_name, args[0]):
        return array
    system.Py_DecRef(array)
    return 0


def _dtype_of(lender: Lender, found: Described) -> int:
    kind = lender.known_kinds
    while kind[KIND_WORDS]:
        if kind[2] == found.rank_and_type and kind[0] == found.dispatch_keys and kind[1] == found.dl_device:
            return kind[KIND_WORDS]
        kind = Pointer(kind + (KIND_WORDS + 1) * WORD)
    return 0


def announce(self: int, args: Pointer, count: int) -> int:
    lender = Lender(self + BYTES_DATA)
    for index in range(1, count):
        if not _loan_of(lender, args[index]):
            return system.PyObject_Vectorcall(lender.slow_announce, args, count, 0)
    if not _is_eager(lender):
        return 0
    written = system.PyLong_AsLongLong(args[0])
    if not written:
        system.Py_IncRef(args[0])
        return args[0]
    given = Pointer(stack(WORD))
    given[0] = system.PyTuple_New(written)
    if not given[0]:
        return 0
    for index in range(written):
        tensor = system.PyObject_GetAttr(_loan_of(lender, args[1 + index]), lender.tensor_name)
        Pointer(given[0] + TUPLE_ITEMS)[index] = tensor
    result = system.PyObject_Vectorcall(lender.note_writes, given, 1, 0)
    system.Py_DecRef(given[0])
    return result


def _loan_of(lender: Lender, array: NumPyArray) -> int:
    """0 unless it is a plain `TensorLoan`."""
    while array and (array.type == lender.lent_class or array.type == lender.array_class):
        array = NumPyArray(array.base)
    return array if array and PyObject(array).type == lender.loan_class else 0


def _is_eager(lender: Lender) -> int:
    """0 with an exception."""
    for index in range(lender.tracing_signs.length):
        sign = system.PyObject_Vectorcall(Pointer(lender.tracing_signs + TUPLE_ITEMS)[index], 0, 0, 0)
        if not sign:
            return 0
        is_set = system.PyObject_IsTrue(sign)
        system.Py_DecRef(sign)
        if is_set:
            sign = system.PyObject_Vectorcall(lender.require_eager, 0, 0, 0)
            system.Py_DecRef(sign)
            return sign != 0
    return 1
