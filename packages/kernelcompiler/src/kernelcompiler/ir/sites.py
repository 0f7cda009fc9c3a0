"""Places in the user's source, and the failures and prints that a kernel reports from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from . import templates
from .templates import Template
from .types import Type

Number: TypeAlias = bool | int | float

MAX_SITE_VALUES = 64


class Position(NamedTuple):
    """A place in the user's source. Columns count UTF-8 bytes, as in `ast`."""

    file: str
    function: str
    line: int
    column: int
    end_column: int | None
    caller: "Position | None"


class IndexOverflowError(IndexError, OverflowError):
    """An index does not fit in 64 bits, so that it is out of range, or a step on the way to it does not."""


@dataclass(frozen=True, eq=False)
class Site:
    """A failure or a `print`, as the host sees it. Devices only report a site's number and values."""

    raises: Template | type[BaseException] | None
    """The template of the exception's class; a class is turned into one. None for a `print`."""
    position: Position | None = None
    message: Template = ""
    """The message, or all the text to print. Its slots are the numbers that the node's values had."""
    types: tuple[Type, ...] = ()
    is_repeat: bool = False
    """Whether an earlier run has made this check on the same values."""

    def __post_init__(self) -> None:
        if isinstance(self.raises, type):
            object.__setattr__(self, "raises", templates.exception_class(self.raises))

    @property
    def error(self) -> type[BaseException] | None:
        """What to raise. None for a `print`."""
        raises: Any = self.raises
        return None if raises is None else templates.evaluate(raises)

    def render(self, numbers: Sequence[Number]) -> str:
        return templates.evaluate(self.message, numbers)
