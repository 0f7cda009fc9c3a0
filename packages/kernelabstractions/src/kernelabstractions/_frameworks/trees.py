"""Takes arguments and results apart into leaves, and puts them together again, on the host or in a program.

A tree is hashable, and is a tuple of a tag and what goes with that:

| tag | then | stands for |
| --- | --- | --- |
| "leaf" | a position | that leaf |
| "element" | a position | the number in that 0-d array |
| "bits" | a position | the float whose bits that array holds |
| "fixed" | any other object | itself |
| "weak" | a weak reference | its object |
| "call" | a class of numbers, and trees | an instance of that |
| "parts" | a class, the names of its fields, and trees | a tuple, list, dict or dataclass |
"""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

__kernel_library__ = True

Tree: TypeAlias = tuple[Any, ...]
Take: TypeAlias = Callable[[Any, list[Any]], Tree | None]
"""Given a value and the leaves so far: its tree, if it is a leaf, which it adds."""

_DEEPEST = 64


def leaf(value: Any, leaves: list[Any], tag: str = "leaf") -> Tree:
    leaves.append(value)
    return tag, len(leaves) - 1


def flatten(
    value: Any, leaves: list[Any], take: Take, fields_of: Any = structures.fields, depth: int = 0
) -> Tree:
    if (tree := take(value, leaves)) is not None:
        return tree
    if depth > _DEEPEST:
        raise TypeError(f"this {type(value).__name__} contains itself, or is nested over {_DEEPEST} deep")
    if isinstance(value, (type, np.ufunc, FunctionType)):
        return "fixed", value
    if isinstance(value, (tuple, list)):
        names, parts = (), value
    elif isinstance(value, dict):
        names, parts = tuple(value), tuple(value.values())
    elif not isinstance(value, np.ndarray) and dataclasses.is_dataclass(value):
        fields = fields_of(value)
        names, parts = tuple(fields), tuple(fields.values())
    else:
        return _of_number(value, leaves)
    cls = dict if isinstance(value, dict) else type(value)
    return ("parts", cls, names, *[flatten(part, leaves, take, fields_of, depth + 1) for part in parts])


def _of_number(value: Any, leaves: list[Any]) -> Tree:
    if isinstance(value, (bool, enum.Enum)):
        return "fixed", value
    if isinstance(value, np.generic) and ki.is_number(value) and value.dtype.kind != "m":
        return "call", type(value), _of_number(value.item(), leaves)
    if isinstance(value, complex):
        return "call", complex, leaf(value.real, leaves), leaf(value.imag, leaves)
    if isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return leaf(value, leaves)
    if type(value).__hash__ is None:
        raise TypeError(
            f"an operator cannot take this {type(value).__name__}: pass the framework's own arrays, numbers, "
            "and tuples, lists, dicts or dataclasses of those"
        )
    return "fixed", value


def paths(tree: Tree, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """To each leaf: indices, keys and the names of attributes."""
    if tree[0] in ("leaf", "element", "bits"):
        yield path
    for part in tree[2:] if tree[0] == "call" else ():
        yield from paths(part, path)
    for k, part in enumerate(tree[3:] if tree[0] == "parts" else ()):
        yield from paths(part, (*path, tree[2][k] if tree[2] else k))


def of_call(tree: Tree) -> Tree | None:
    """That of a call's positional arguments and keywords, or None if those are just the leaves."""
    return tree if tree[4][2] or any(part[0] != "leaf" for part in tree[3][3:]) else None


def mapped(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    """With `change` of each tree in it that holds no others."""
    start = {"parts": 3, "call": 2}.get(tree[0])
    return (
        change(tree) if start is None else (*tree[:start], *[mapped(part, change) for part in tree[start:]])
    )


def unflatten(tree: Tree, results: Sequence[Any], leaves: Sequence[Any]) -> Any:
    """A result, on the host. It has one more tag: "argument", with a position among the call's leaves."""
    if tree[0] != "parts":
        return tree[1] if tree[0] == "fixed" else (results if tree[0] == "leaf" else leaves)[tree[1]]
    cls, parts = tree[1], [unflatten(part, results, leaves) for part in tree[3:]]
    if cls is tuple or cls is list:
        return cls(parts)
    if issubclass(cls, tuple):
        return tuple.__new__(cls, parts)
    struct = object.__new__(cls)
    for name, part in zip(tree[2], parts):
        object.__setattr__(struct, name, part)
    return struct


# The rest is compiled.


@dataclasses.dataclass(frozen=True)
class Mapping:
    """What a program sees of a dict. It cannot make one."""

    __kernel_library__ = True

    _keys: tuple[Any, ...]
    _values: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        return self._values[self._keys.index(key)]

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self._keys else default

    def __contains__(self, key: Any) -> bool:
        return key in self._keys

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Any:
        return iter(self._keys)

    def keys(self) -> Any:
        return self._keys

    def values(self) -> Any:
        return self._values

    def items(self) -> Any:
        return tuple(zip(self._keys, self._values))


def built(tree: Tree, leaves: tuple[Any, ...]) -> Any:
    if tree[0] == "fixed":
        return tree[1]
    if tree[0] == "weak":
        return tree[1]()
    if tree[0] == "leaf":
        return leaves[ki.static(tree[1])]
    if tree[0] == "element":
        return leaves[ki.static(tree[1])][()]
    if tree[0] == "bits":
        low, high = leaves[ki.static(tree[1])]
        return float((np.uint64(high) << 32 | np.uint64(low)).view(np.float64))
    if tree[0] == "call":
        return tree[1](*[built(part, leaves) for part in tree[2:]])
    parts = tuple([built(part, leaves) for part in tree[3:]])
    if tree[1] is dict:
        return Mapping(ki.static(tree[2]), parts)
    return parts if tree[1] is list else ki.assemble(tree[1], tree[2], parts)


def called(function: Any, tree: Tree | None, leaves: tuple[Any, ...]) -> Any:
    """The tree is that of the positional arguments and the keywords. None stands for the leaves alone."""
    if tree is None:
        return function(*leaves)
    keywords = tuple([built(part, leaves) for part in tree[4][3:]])
    return function(*built(tree[3], leaves), **ki.assemble(dict, tree[4][2], keywords))


def at(value: Any, path: tuple[Any, ...]) -> Any:
    if not path:
        return value
    return at(getattr(value, path[0]) if isinstance(path[0], str) else value[ki.static(path[0])], path[1:])
