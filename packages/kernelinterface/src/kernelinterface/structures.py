"""Walking the tuples, NamedTuples and dataclasses that hold arrays."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

__all__ = ["fields", "is_structure", "transform", "walk"]


def is_structure(value: Any) -> bool:
    """Whether it is a tuple, or an instance of a dataclass."""
    return isinstance(value, tuple) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def fields(value: Any) -> dict[str, Any]:
    """Those of a dataclass, declared or not."""
    declared = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    return declared | getattr(value, "__dict__", {})


def _entering(value: Any, within: tuple[int, ...]) -> tuple[int, ...]:
    if id(value) in within:
        raise TypeError(
            f"this {type(value).__name__} contains itself, so kernels cannot use it: leave out that field"
        )
    return (*within, id(value))


def walk(value: Any, within: tuple[int, ...] = ()) -> Iterator[Any]:
    """Everything in `value` that is not itself a tuple or dataclass. `within` has the enclosing ones' ids."""
    if isinstance(value, tuple):
        for child in value:
            yield from walk(child, within)
    elif is_structure(value):
        within = _entering(value, within)
        for child in fields(value).values():
            yield from walk(child, within)
    else:
        yield value


def transform(value: Any, change: Callable[[Any], Any], within: tuple[int, ...] = ()) -> Any:
    """`value` with `change` applied to each leaf. A part in which nothing changed is not copied."""
    if isinstance(value, tuple):
        items = [transform(item, change, within) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return tuple.__new__(type(value), items)
    if not is_structure(value):
        return change(value)
    result, within = value, _entering(value, within)
    for name, old in fields(value).items():
        new = transform(old, change, within)
        if new is not old:
            # Not dataclasses.replace: that would run __post_init__ again, on the moved arrays.
            result = copy.copy(value) if result is value else result
            object.__setattr__(result, name, new)
    return result
