"""From a user's function and the tree of a call to its `Operation`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import kernelinterface as ki
from kernelinterface import ArraySpec

from .._programs import Program
from . import transforms, trees
from .operations import Operation, remember
from .trees import Tree


class Signature(NamedTuple):
    operation: Operation
    outline: ki.Outline
    result: Tree
    specs: list[ArraySpec]
    """Those of the operation's results."""


def _take(value: Any, specs: list[Any]) -> Tree | None:
    if type(value) is int:
        return "argument", value
    return trees.leaf(value, specs) if type(value) is ArraySpec else None


class Signatures:
    """Those of one function."""

    def __init__(self, function: Any) -> None:
        if not callable(function) or isinstance(function, type) or hasattr(function, "sub_group_size"):
            kind = "a kernel: launch it in a function" if callable(function) else type(function).__name__
            raise TypeError(f"op takes a program, or a function that could be one, not {kind}")
        is_plain = not hasattr(type(function), "__in_programs__") or isinstance(function, Program)
        program = (
            Program(function, ki.Options()) if is_plain and not isinstance(function, Program) else function
        )
        self.function, self.options = (
            (program.function, program.options) if is_plain else (function, ki.Options())
        )
        self.name = getattr(function, "__name__", type(function).__name__)
        self._operations: dict[object, Operation] = {}

    def find(
        self,
        backend: ki.Backend,
        tree: Tree | None,
        leaves: Sequence[Any],
        example_of: Callable[[Any], Any] = int,
        is_narrow: bool = False,
    ) -> Signature:
        """The arrays among the leaves are `ArraySpec`s."""
        structured, options = (
            functools.partial(transforms.structured, self.function, tree, is_narrow),
            self.options,
        )

        def outlined(backend: ki.Backend, leaves: Sequence[Any], example_of: Any = int) -> tuple[Any, ...]:
            outline, specs = (
                backend.outline(structured, tuple(leaves), options, example_of),
                list[ArraySpec](),
            )
            return outline, trees.flatten(outline.result, specs, _take), specs

        outline, result, specs = outlined(backend, leaves, example_of)
        kinds = "".join("a" if type(leaf) is ArraySpec else "if"[isinstance(leaf, float)] for leaf in leaves)
        if (operation := self._operations.get(key := (tree, is_narrow, kinds, outline.rule, result))) is None:
            flat = functools.partial(
                transforms.flat, self.function, tree, is_narrow, tuple(trees.paths(result))
            )
            operation = Operation(
                self.name,
                flat,
                options,
                kinds,
                len(specs),
                lambda *call: outlined(*call)[2],
                outline.rule,
                outline.written,
            )
            remember(self._operations, key, operation)
        return Signature(operation, outline, result, specs)
