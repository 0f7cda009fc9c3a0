"""A compiled kernel as a value: its IR, and the signature that says which launches it serves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..signature import Guard, notation
from .core import Kernel
from .parsing import parse
from .text import to_text

_NAMES = {"Guard": Guard}


class Compiled(NamedTuple):
    """The sources of its arguments are those of the kernel's buffers and params."""

    kernel: Kernel
    guards: Sequence[Guard]

    def to_text(self) -> tuple[str, list[Any]]:
        """The IR's text and then a line for each guard, with the users' objects that these refer to."""
        printer = notation.Printer(_NAMES)
        lines = [f"{printer.write(guard)}\n" for guard in self.guards]
        return to_text(self.kernel, printer) + "".join(lines), printer.objects

    @staticmethod
    def parse(text: str, objects: Sequence[Any] = ()) -> "Compiled":
        """Without the objects it can be printed and lowered, but a guard on one of them never holds."""
        parser, lines = notation.Parser(_NAMES, objects), text.split("\n")
        kernel = parse("\n".join(line for line in lines if not line.startswith("Guard(")), parser)
        return Compiled(kernel, [parser.read(line) for line in lines if line.startswith("Guard(")])
