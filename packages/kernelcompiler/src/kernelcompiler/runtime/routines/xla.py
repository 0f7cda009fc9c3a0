"""Native handlers for XLA's foreign function interface. The records follow version 0.3 of its C API."""

from ..native import system
from ..native.errors import call_python, out_of_memory
from ..native.language import WORD, Pointer, Record, atomic_load, call, lasting, low_half, stack
from .interpreter import RESERVED, Script, run_script

BUCKETS = 256

_API_VERSION = 3 << 32  # Two C ints: the major one, and the minor.
_METADATA, _MAY_BE_RECORDED, _UNKNOWN = 1, 1, 2
_ERROR_CREATE, _STREAM_GET, _DEVICE_ORDINAL_GET = 6, 10, 23  # Words of `XLA_FFI_Api`.
_DATA = 3  # The word of a buffer.
_SMALL_FRAME = 128


class _Struct(Record):
    struct_size: int
    extension: "_Extension"


class _Extension(Record):
    extension_size: int
    extension_type: int
    next_extension: "_Extension"
    metadata: Pointer


class _CallFrame(_Struct):
    api: Pointer
    xla_context: int
    stage: int
    _args_head: int
    _args_extension: int
    operand_count: int
    _operand_types: int
    operands: Pointer
    _rets_head: int
    _rets_extension: int
    output_count: int
    _output_types: int
    outputs: Pointer
    _attrs_head: int
    _attrs_extension: int
    attribute_count: int
    _attribute_types: int
    _attribute_names: int
    attributes: Pointer  # In the order of their names: `bound`, then `key`.


class _Request(_Struct):
    """The arguments of the API's functions that are used here."""

    subject: int
    answer: int


class Served(Record):
    """A routine on one device. Entries are only ever added, at the head of their bucket."""

    next_served: "Served"
    served_key: int
    ordinal: int  # -1 for the host.
    script: Script
    report_address: int
    ticket: int
    settle: int  # Unless it is 0: the backend's, of the device and the stream. It gives an error.
    alarm_bell: int  # A C int that a failure sets, or 0 to `collect` always.
    collect: int  # A Python function that raises the error, and prints.
    turn: int  # A lock, held until then, so that each call gets its own error.
    address_count: int
    bound_bytes: int


class Registry(Record):
    """The buckets follow."""

    describe: int  # A Python function from an exception, or None for an unknown key, to its text as bytes.
    no_error: int


_REGISTRY_BYTES = Registry.SIZE + BUCKETS * WORD


def registry() -> int:
    return lasting(_REGISTRY_BYTES)


def _answer(frame: _CallFrame, known: Registry, traits: int) -> int:
    """An `XLA_FFI_Error`, or 0."""
    extension = frame.extension
    while extension and low_half(extension.extension_type) != _METADATA:
        extension = extension.next_extension
    if extension:
        extension.metadata[1] = 3 * WORD
        extension.metadata[2] = 0
        extension.metadata[3] = _API_VERSION
        extension.metadata[4] = traits
        return 0
    key = Pointer(Pointer(frame.attributes[1])[1])[0] if frame.attribute_count == 2 else 0
    served = _find(known, key, -2)
    request = _Request(stack(_Request.SIZE))
    request.struct_size = _Request.SIZE
    request.extension = _Extension(0)
    request.subject = frame.xla_context
    request.answer = 0
    if served and served.ordinal >= 0:
        refusal = call(frame.api[_DEVICE_ORDINAL_GET], request)
        served = _find(known, key, low_half(request.answer))
        refusal = refusal if refusal else call(frame.api[_STREAM_GET], request)
        if refusal:
            return refusal
    if not served or served.address_count != frame.operand_count + frame.output_count:
        system.Py_IncRef(known.no_error)
        return _refusal(frame, known, known.no_error)
    error = _run(frame, served, request.answer)
    return _refusal(frame, known, error) if error else 0


def _find(known: Registry, key: int, ordinal: int) -> Served:
    """Any ordinal will do for -2."""
    served = Served(atomic_load(Pointer(known + Registry.SIZE)[key & (BUCKETS - 1)]))
    while served and (served.served_key != key or (ordinal != -2 and served.ordinal != ordinal)):
        served = served.next_served
    return served


def _run(frame: _CallFrame, served: Served, stream: int) -> int:
    small = stack(_SMALL_FRAME * WORD)
    size = (RESERVED + served.address_count) * WORD + served.bound_bytes
    values = Pointer(small if size <= _SMALL_FRAME * WORD else system.malloc(size))
    if not values:
        return out_of_memory()
    values[0] = served.report_address
    values[1] = served.ticket
    for index in range(frame.operand_count):
        values[RESERVED + index] = Pointer(frame.operands[index])[_DATA]
    for index in range(frame.output_count):
        values[RESERVED + frame.operand_count + index] = Pointer(frame.outputs[index])[_DATA]
    system.memcpy(values + size - served.bound_bytes, Pointer(frame.attributes[0])[2], served.bound_bytes)
    if served.settle:
        system.PyThread_acquire_lock_timed(served.turn, -1, 0)
    error = run_script(served.script, stream, values)
    if served.settle:
        error = error if error else call(served.settle, served.script.device, stream)
        if not error and (not served.alarm_bell or low_half(Pointer(served.alarm_bell)[0])):
            error = call_python(served.collect, 0)
        system.PyThread_release_lock(served.turn)
    if values != small:
        system.free(values)
    return error


def _refusal(frame: _CallFrame, known: Registry, error: int) -> int:
    state = system.PyGILState_Ensure()
    args = Pointer(stack(WORD))
    args[0] = error
    text = system.PyObject_Vectorcall(known.describe, args, 1, 0)
    system.PyErr_Clear()
    args[0] = 0  # An empty string.
    request = _Request(stack(_Request.SIZE))
    request.struct_size = _Request.SIZE
    request.extension = _Extension(0)
    request.subject = system.PyBytes_AsString(text) if text else args
    request.answer = _UNKNOWN
    refusal = call(frame.api[_ERROR_CREATE], request)
    system.Py_DecRef(text)
    system.Py_DecRef(error)
    system.PyGILState_Release(state)
    return refusal


def handle(frame: _CallFrame) -> int:
    return _answer(frame, Registry(registry()), 0)


def handle_recordable(frame: _CallFrame) -> int:
    """XLA may capture its launches into a command buffer."""
    return _answer(frame, Registry(registry()), _MAY_BE_RECORDED)
