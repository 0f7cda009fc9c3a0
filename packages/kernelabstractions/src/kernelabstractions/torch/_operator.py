"""`op`: from a call's arguments to an operation, and from its results to the function's."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks import trees
from .._frameworks.operations import remember
from .._frameworks.signatures import Signature, Signatures
from .._frameworks.trees import Tree
from . import _dispatch, _tensors

_ONE_ARRAY = "leaf", 0


def _take(value: Any, leaves: list[Any]) -> Tree | None:
    return (
        trees.leaf(value, leaves) if isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat)) else None
    )


def _flatten(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Tree | None, list[Any]]:
    leaves: list[Any] = []
    tree = trees.flatten((args, keywords), leaves, _take)
    return (tree if keywords or any(part[0] != "leaf" for part in tree[3][3:]) else None), leaves


class Operator(CustomOpDef):
    """A function of tensors. It is a `CustomOpDef` only so that `torch.library.opcheck` takes it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signatures = Signatures(function)
        functools.update_wrapper(self, function, updated=())
        self._known: dict[object, Signature] = {}
        self._number = next(_numbers)
        _operators[self._number] = self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            tree, leaves = _flatten(args, keywords)
            results = _in_graph(_trace(self._number, tree), *leaves)
            return trees.unflatten(_result_tree(self._number, tree), results, leaves)
        tree, leaves = None, args  # type: ignore[assignment]
        if keywords or (plain := _tensors.plain(args)) is None:
            tree, leaves = _flatten(args, keywords)
            plain = _tensors.plain(leaves)
        if plain is None:
            signature = self._signature(tree, leaves)
            return trees.unflatten(signature.result, _dispatch.apply(signature.operation, leaves), leaves)
        key = plain.key if tree is None else (tree, plain.key)
        if (signature := self._known.get(key)) is None or signature.outline.captures(plain.numbers) is None:
            signature = remember(self._known, key, self._signature(tree, leaves))
        results = _dispatch.apply_plain(signature.operation, leaves, plain)
        return (
            results[0]
            if signature.result == _ONE_ARRAY
            else trees.unflatten(signature.result, results, leaves)
        )

    def _signature(self, tree: Tree | None, leaves: Sequence[Any]) -> Signature:
        backend, specs = _tensors.backend_of(leaves), _tensors.specs(leaves)
        with _disable_current_modes():
            return self._signatures.find(backend, tree, specs, _tensors.example_of)

    @functools.cached_property
    def _opoverload(self) -> Any:  # type: ignore[override]
        return _Composite(self)

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else functools.partial(self, owner)

    def __deepcopy__(self, memo: Any) -> "Operator":
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, Operator, self.__wrapped__)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"<operator {self._signatures.name}>"


class _Composite(torch._ops.OpOverload):  # type: ignore[type-arg]
    """Each kind of call has a schema of its own. So `opcheck` gets this, which calls those operators."""

    def __init__(self, operator: Operator) -> None:
        vars(self).update(vars(_composite()), _op=operator)


@functools.cache
def _composite() -> Any:
    _dispatch.LIBRARY.define("composite() -> ()")
    _dispatch.LIBRARY.impl("composite", lambda: None, "CompositeImplicitAutograd")
    return torch.ops.kernelabstractions.composite.default


# Dynamo traces `__call__`. It leaves `_in_graph` to AOTAutograd, and can give that only numbers and tensors.

_numbers = itertools.count()
_operators: "weakref.WeakValueDictionary[int, Operator]" = weakref.WeakValueDictionary()
_traces: dict[tuple[Operator, Tree | None], int] = {}
_calls: list[list[Any]] = []
"""For each of `_traces`: the operator, the tree, and that of its latest result."""


@torch.compiler.assume_constant_result
def _trace(number: int, tree: Tree | None) -> int:
    if (key := (_operators[number], tree)) not in _traces:
        _traces[key] = len(_calls)
        _calls.append([*key, None])
    return _traces[key]


@torch.compiler.allow_in_graph
def _in_graph(trace: int, *leaves: Any) -> tuple[torch.Tensor, ...]:
    operator, tree, _ = call = _calls[trace]
    signature = operator._signature(tree, leaves)
    call[2] = signature.result
    return tuple(_dispatch.apply(signature.operation, leaves))


@torch.compiler.assume_constant_result
def _result_tree(number: int, tree: Tree | None) -> Tree:
    """Dynamo has just run `_in_graph`, on fake tensors."""
    return _calls[_trace(number, tree)][2]


def op(function: Callable[..., Any], /) -> Operator:
    """A program, or a function that could be one, as a differentiable function of PyTorch's tensors."""
    return Operator(function)
