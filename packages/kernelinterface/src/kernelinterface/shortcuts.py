"""Optional, for backends whose launches take less time than a call of a Python function.

The layer above validates sizes in Python, and notes what they led to. A backend can then answer a call with
the same sizes in native code.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

_MAX_KNOWN = 8


class KnownCalls(NamedTuple):
    """What `fallback` made of some values of its parameters."""

    fallback: Callable[..., Any]
    names: tuple[str, ...]
    """Up to four parameters. One that a call leaves out counts as None."""
    entries: tuple[tuple[Any, ...], ...] = ()
    """Each holds a value for every name, then the outcome. The first that fits a call counts.

    A value is fitted by itself, by an equal int or range of the same type, or by a tuple of values that fit.
    """

    def adding(self, *entry: Any) -> "KnownCalls":
        return KnownCalls(self.fallback, self.names, (entry, *self.entries[: _MAX_KNOWN - 1]))


class Shortcuts(ABC):
    """A mixin for a `Launcher`. Its methods return None if they have nothing faster to offer yet.

    The callables that they return must pass every call that they do not answer on to `known.fallback`.
    """

    @abstractmethod
    def lookup_shortcut(self, known: KnownCalls) -> Callable[..., Any] | None:
        """A callable that returns the outcome. It takes the parameters by position or by keyword."""

    @abstractmethod
    def launch_shortcut(self, known: KnownCalls, function: Any) -> Callable[..., None] | None:
        """A callable that runs `function` on its positional arguments, with the outcome as the geometry.

        It takes the parameters by keyword, and must not answer a launch that has yet to be compiled.
        """
