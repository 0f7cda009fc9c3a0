"""Walking the tuples, NamedTuples and dataclasses that hold arrays."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any


def is_structure(value: Any) -> bool:
    return isinstance(value, tuple) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def _fields(value: Any) -> dict[str, Any]:
    declared = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if hasattr(value, f.name)}
    return declared | getattr(value, "__dict__", {})


def walk(value: Any) -> Iterator[Any]:
    """Everything in `value` that is not itself a tuple or dataclass."""
    if is_structure(value):
        for child in value if isinstance(value, tuple) else _fields(value).values():
            yield from walk(child)
    else:
        yield value


def transform(value: Any, change: Callable[[Any], Any]) -> Any:
    """`value` with `change` applied to each leaf. A part in which nothing changed is not copied."""
    if isinstance(value, tuple):
        items = [transform(item, change) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        return tuple.__new__(type(value), items)
    if not is_structure(value):
        return change(value)
    result = value
    for name, old in _fields(value).items():
        new = transform(old, change)
        if new is not old:
            # Not dataclasses.replace: that would run __post_init__ again, on the moved arrays.
            result = copy.copy(value) if result is value else result
            object.__setattr__(result, name, new)
    return result
