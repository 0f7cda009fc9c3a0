"""A subset of Python for systems code. `translate` turns it into LLVM text; Python never runs it.

Every value is a signed 64-bit word, addresses included. `//` and `%` truncate, and `and` and `or` give 0 or
1. There are `if`, `while`, `for` over a `range`, `match` on constants, `min`, `max`, and positional calls.
A global name is a constant, a function, a `Record` or `Pointer` (a call casts), or an intrinsic below.
"""

import ctypes
from collections.abc import Callable
from typing import Any, ClassVar, NewType, TypeVar

WORD = 8

CInt = NewType("CInt", int)
"""The result of a C function that returns `int`. One that is annotated `float` gives a double's bits."""

_F = TypeVar("_F", bound=Callable[..., Any])


class Record(int):
    """The address of a struct, with a word for each annotation. A field's name alone gives its offset."""

    OFFSETS: ClassVar[dict[str, int]] = {}
    SIZE: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            offset = Record.OFFSETS.setdefault(name, cls.SIZE)
            assert offset == cls.SIZE, f"two offsets for {name}"
            cls.SIZE += WORD

    @classmethod
    def create(cls, **fields: int) -> "ctypes.Array[ctypes.c_int64]":
        """Memory for one of these, from Python. The other fields are 0."""
        memory = (ctypes.c_int64 * (cls.SIZE // WORD))()
        for name, value in fields.items():
            memory[position(name)] = value
        return memory


def position(field: str) -> int:
    """Where a field is in what `Record.create` returns."""
    return Record.OFFSETS[field] // WORD


class Pointer(int):
    """The address of an array of words."""

    def __getitem__(self, index: int) -> Any: ...

    def __setitem__(self, index: int, value: int) -> None: ...


def external(function: _F) -> _F:
    """Declares a C function of this process."""
    function.is_external = True  # type: ignore[attr-defined]
    return function


# Intrinsics. A `place` is a field or an element. Atomics are sequentially consistent.


def address(place: Any) -> Any:
    """Where a place is."""


def stack(size: int) -> Any:
    """The address of a constant number of bytes, which last until the function returns."""


def lasting(size: int) -> Any:
    """The address of a constant number of bytes, which start as zeros and last as long as the code."""


def call(function: int, *args: int) -> Any:
    """Call the function at an address."""


def low_half(word: int) -> Any:
    """The C `int` at the low end of a word."""


def narrow_float(bits: int) -> Any:
    """The bits of the float that is nearest to a double."""


def product_overflows(a: int, b: int) -> Any:
    """Whether `a * b` wraps."""


def pause() -> None:
    """Tell the processor that this thread is spinning."""


def atomic_load(place: int) -> Any:
    """Read a place that other threads write."""


def atomic_swap(place: int, value: int) -> Any:
    """Write a place, and give its old value."""


def atomic_add(place: int, value: int) -> Any:
    """Add to a place, and give its old value."""


def atomic_replace(place: int, expected: int, value: int) -> Any:
    """Write a place if it holds `expected`, and give whether it did."""
