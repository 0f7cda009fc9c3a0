"""Turning what a device reported into Python's exceptions and output."""

import sys
from collections.abc import Sequence
from types import FunctionType

import numpy as np

import kernelinterface as ki

from .. import ir
from ..diagnostics import called_from, traceback_text

NO_LINE = ir.Position("", "", 0, 0, None, None)
"""The context of a program's step that is all the library's."""


def decode(site: ir.Site, words: Sequence[int]) -> list[ir.Number]:
    """A site's numbers, from 64-bit words that hold each one's bits at the low end."""
    raw = ((int(word) & ir.U64.max).to_bytes(8, "little") for word in words)
    return [np.frombuffer(data, type.dtype, 1).item() for type, data in zip(site.types, raw)]


def failure(
    site: ir.Site, numbers: Sequence[ir.Number], item: ki.Dim3, geometry: ki.Geometry
) -> BaseException:
    """The exception for a failed check of the item with this global id."""
    cls = site.error
    assert cls is not None
    message, is_program = site.render(numbers), isinstance(geometry.context, ir.Position)
    where = f"in work-item {geometry.item_name(item)}\n{traceback_text(site.position)}".rstrip()
    if is_program:  # A step of its own has no items that the user knows.
        where = (
            called_from(None if geometry.context is NO_LINE else geometry.context, where)
            if geometry.describe
            else f"in a program\n{traceback_text(site.position)}".rstrip()
        )
    text = _Verbatim(f"{message}, {where}" if message else where)
    # Not a call of the class: a user's exception may have a constructor of its own.
    error = cls.__new__(cls)
    error.args = (text if issubclass(cls, KeyError) else str(text),)
    vars(error).update(getattr(message, "fields", {}))
    if isinstance(cls.__str__, FunctionType):  # A user's own may not show the args.
        error.add_note(where)
    return error


class _Verbatim(str):
    """KeyError shows the repr of its message."""

    __repr__ = str.__str__


def output(site: ir.Site, numbers: Sequence[ir.Number]) -> None:
    """Carry out a `print`."""
    sys.stdout.write(site.render(numbers))
