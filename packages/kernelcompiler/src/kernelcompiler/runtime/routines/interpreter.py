"""Native code that runs a routine, on any thread and with no GIL. A backend supplies the launch itself.

Errors are as in `native.errors`.
"""

from enum import IntEnum

from ..native import errors, system
from ..native.language import WORD, Pointer, Record, call, narrow_float, stack

_SMALL_FRAME = 4096
_BETWEEN_SIGNAL_CHECKS = 40_000_000  # In nanoseconds.

Order = IntEnum("Order", "DISPATCH GO GO_IF GO_UNLESS COUNT")
RESERVED = 2
"""A call's values are a report buffer's address and a ticket, then `run`'s addresses, then what is bound."""
NARROWED = -4
"""The `width` of a float32 that is made from a double."""


class Command(Record):
    order: int
    goal: int  # The command to go to. For DISPATCH, the backend's record of the launch.
    data: int  # DISPATCH: the block as it starts. COUNT: the number of trips.
    data_bytes: int  # GO_IF and GO_UNLESS: those of the word that they test.
    patches: int  # Their one patch gives the word's address. Where its value is 0, the word counts as 0.
    patch_count: int  # COUNT: which of the frame's counters is its.


class Patch(Record):
    """Part of a block, which holds one of the call's values plus `addend`."""

    place: int
    width: int
    value: int
    addend: int


class Script(Record):
    commands: int
    command_count: int
    block_bytes: int  # Of the largest.
    counter_count: int
    device: int  # The rest is the backend's: a record for these functions.
    dispatch: int  # Of the device, the stream, a `goal`, a block and its bytes. It gives an error.
    fetch: int  # Of the device, the stream, a host's word, an address and its bytes. It gives an error.
    enter: (
        int  # Of the device and the stream. Unless it is 0, `leave` is called at the end, with what it gave.
    )
    leave: int


def run_script(script: Script, stream: int, values: Pointer) -> int:
    small = stack(_SMALL_FRAME)
    size = script.block_bytes + script.counter_count * WORD
    frame = small if size <= _SMALL_FRAME else system.malloc(size)
    if not frame:
        return errors.out_of_memory()
    system.memset(frame + script.block_bytes, 0, script.counter_count * WORD)
    entered = call(script.enter, script.device, stream) if script.enter else 0
    error = _interpret(script, stream, values, frame)
    if script.enter:
        call(script.leave, script.device, entered)
    if frame != small:
        system.free(frame)
    return error


def _interpret(script: Script, stream: int, values: Pointer, block: int) -> int:
    counters = Pointer(block + script.block_bytes)
    word = Pointer(stack(WORD))
    signals_due = 0
    error = 0
    at = 0
    while at < script.command_count and not error:
        command = Command(script.commands + at * Command.SIZE)
        at += 1
        goes = 1
        match command.order:
            case Order.DISPATCH:
                _fill(block, command, values)
                error = call(script.dispatch, script.device, stream, command.goal, block, command.data_bytes)
                goes = 0
            case Order.GO_IF | Order.GO_UNLESS:
                word[0] = 0
                patch = Patch(command.patches)
                if values[patch.value]:
                    place = values[patch.value] + patch.addend
                    error = call(script.fetch, script.device, stream, word, place, command.data_bytes)
                goes = (word[0] != 0) == (command.order == Order.GO_IF)
            case Order.COUNT:
                counters[command.patch_count] = (counters[command.patch_count] + 1) % command.data
                goes = counters[command.patch_count]
        if goes and command.goal < at and not error and system.nanoseconds() > signals_due:
            error = errors.check_signals() if signals_due else 0
            signals_due = system.nanoseconds() + _BETWEEN_SIGNAL_CHECKS
        if goes:
            at = command.goal
    return error


def _fill(block: int, command: Command, values: Pointer) -> None:
    system.memcpy(block, command.data, command.data_bytes)
    word = Pointer(stack(WORD))
    for index in range(command.patch_count):
        patch = Patch(command.patches + index * Patch.SIZE)
        word[0] = values[patch.value] + patch.addend
        if patch.width == WORD:
            Pointer(block + patch.place)[0] = word[0]
        elif patch.width == NARROWED:
            word[0] = narrow_float(word[0])
            system.memcpy(block + patch.place, word, 0 - NARROWED)
        else:
            system.memcpy(block + patch.place, word, patch.width)
