"""A kernel's keyword arguments. They travel among the positional ones, so those pay nothing for them."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple


class KeywordNames(NamedTuple):
    """The last of a launch's `args`, if some go by keyword. The values are those just before it."""

    names: tuple[str, ...]

    @staticmethod
    def pack(args: tuple[Any, ...], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """The `args` of a launch of `function(*args, **keywords)`."""
        if not keywords:
            return args
        last = _in_order(*keywords)
        for name in last.names:
            args += (keywords[name],)
        return (*args, last)

    @staticmethod
    def of(args: tuple[Any, ...]) -> tuple[str, ...]:
        """The names in what `pack` gave."""
        return args[-1].names if args and type(args[-1]) is KeywordNames else ()

    @staticmethod
    def unpack(args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The inverse of `pack`."""
        if not (names := KeywordNames.of(args)):
            return args, {}
        return args[: -len(names) - 1], dict(zip(names, args[-len(names) - 1 :]))


@functools.lru_cache(1024)
def _in_order(*names: str) -> KeywordNames:
    """One object for every order of the names: they share compiled code, which knows it by identity."""
    ordered = tuple(sorted(names))
    return KeywordNames(names) if names == ordered else _in_order(*ordered)
