"""What `op` gives, in either framework: from a user's function and the tree of a call to its `Operation`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import kernelinterface as ki
from kernelinterface import ArraySpec

from .._kernel import BoundKernel, Kernel
from .._methods import is_method
from .._programs import Program
from . import transforms, trees
from .operations import Operation, remember
from .trees import Tree

__kernel_library__ = True
_O = TypeVar("_O", bound="Operator")


class Signature(NamedTuple):
    operation: Operation
    outline: ki.Outline
    result: Tree
    specs: list[ArraySpec]
    """Those of the operation's results."""
    captures: ki.Captures
    """As they were when it was found."""


def _take(value: Any, specs: list[Any]) -> Tree | None:
    if type(value) is int:
        return "argument", value
    return trees.leaf(value, specs) if type(value) is ArraySpec else None


class Operator:
    __call__: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        ki.in_programs(cls)(inlined)

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, Kernel | BoundKernel | type) or not callable(function):
            kind = (
                "a kernel: launch it in a function"
                if isinstance(function, Kernel | BoundKernel)
                else repr(function)
            )
            raise TypeError(f"op takes a program, or a function that could be one, not {kind}")
        functools.update_wrapper(self, function, updated=())
        program = function if isinstance(function, Program | Operator) else Program(function, ki.Options())
        self.function: Any = program.function
        self.options: ki.Options = program.options
        self.name = getattr(function, "__name__", type(function).__name__)
        self._operations: dict[object, Operation] = {}
        self._known: dict[object, Signature] = {}
        """By the framework's key for a kind of call."""

    def _find(
        self,
        backend: ki.Backend,
        tree: Tree | None,
        leaves: Sequence[Any],
        example_of: Callable[[Any], Any] = int,
        is_narrow: bool = False,
    ) -> Signature:
        """The arrays among the leaves are `ArraySpec`s."""
        constants, options = (self.function, tree, is_narrow), self.options
        structured = functools.partial(transforms.structured, *constants)

        def outlined(backend: ki.Backend, leaves: Sequence[Any], example_of: Any = int) -> tuple[Any, ...]:
            outline, specs = backend.outline(structured, tuple(leaves), options, example_of), list[Any]()
            return outline, trees.flatten(outline.result, specs, _take), specs

        outline, result, specs = outlined(backend, leaves, example_of)
        kinds = "".join("a" if type(leaf) is ArraySpec else "if"[isinstance(leaf, float)] for leaf in leaves)
        if (operation := self._operations.get(key := (tree, is_narrow, kinds, outline.rule, result))) is None:
            flat = functools.partial(transforms.op, *constants, tuple(trees.paths(result)))
            shapes = len(specs), lambda *call: outlined(*call)[2], outline.rule, outline.written
            operation = remember(self._operations, key, Operation(self.name, flat, options, kinds, *shapes))
        return Signature(operation, outline, result, specs, outline.captures())

    def __deepcopy__(self, memo: Any) -> "Operator":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, type(self), Program(self.function, self.options))

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


class Method:
    """For an operator that is defined as a method. Dynamo cannot find a descriptor that an object holds."""

    def __get__(self: Any, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else functools.partial(self, owner)


def make(function: Callable[..., Any], plain: type[_O], method: type[_O]) -> _O:
    """With a framework's classes for the two kinds of operator."""
    return (method if is_method(getattr(function, "function", function)) else plain)(function)


def inlined(self: Any, /, *args: Any, **keywords: Any) -> Any:
    """A call of an operator in a program, or in another operator."""
    return self.function(*args, **keywords)
