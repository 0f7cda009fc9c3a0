"""`op`: from a call's arguments to an operation, and from its results to the function's."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks import operators, trees
from .._frameworks.operations import remember
from .._frameworks.operators import Signature
from .._frameworks.trees import Tree
from .._methods import is_method
from . import _dispatch, _tensors

_ONE_ARRAY = "leaf", 0


def _take(value: Any, leaves: list[Any]) -> Tree | None:
    return (
        trees.leaf(value, leaves) if isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat)) else None
    )


def _declared_fields(struct: Any) -> dict[str, Any]:
    """Dynamo cannot list any others."""
    return {field.name: getattr(struct, field.name) for field in dataclasses.fields(struct)}


def _flatten(
    args: tuple[Any, ...], keywords: dict[str, Any], *fields_of: Any
) -> tuple[Tree | None, list[Any]]:
    leaves: list[Any] = []
    tree = trees.flatten((args, keywords), leaves, _take, *fields_of)
    return (tree if keywords or any(part[0] != "leaf" for part in tree[3][3:]) else None), leaves


class Operator(operators.Operator, CustomOpDef):
    """A function of tensors. It is a `CustomOpDef` only so that `torch.library.opcheck` takes it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        operators.Operator.__init__(self, function)
        self._label = f"{self.name} {next(_numbers)}"
        _operators[self._label] = self

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            tree, leaves = _flatten(args, keywords, _declared_fields)
            results = _in_graph(name := _name_call(self._label, tree), *leaves)
            return trees.unflatten(getattr(_result_trees, _name_result(name)), results, leaves)
        return self._eagerly(args, keywords)

    @ki.untraced
    def _eagerly(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tree: Tree | None = None
        leaves: Sequence[Any] = args
        if keywords or (plain := _tensors.plain(args)) is None:
            tree, leaves = _flatten(args, keywords)
            plain = _tensors.plain(leaves)
        if plain is None:
            signature = self._signature(tree, leaves)
            return trees.unflatten(signature.result, _dispatch.apply(signature.operation, leaves), leaves)
        key = plain.key if tree is None else (tree, plain.key)
        try:
            is_known = (signature := self._known[key]).outline.captures(plain.numbers) is not None
        except (KeyError, BufferError):
            is_known = False
        if not is_known:
            signature = remember(self._known, key, self._signature(tree, leaves))
        results = _dispatch.apply_plain(signature.operation, leaves, plain)
        return (
            results[0]
            if signature.result == _ONE_ARRAY
            else trees.unflatten(signature.result, results, leaves)
        )

    def _signature(self, tree: Tree | None, leaves: Sequence[Any]) -> Signature:
        backend, specs = _tensors.backend_of(leaves), _tensors.specs(leaves)
        try:
            with _disable_current_modes():
                return self._find(backend, tree, specs, _tensors.example_of)
        except BufferError as error:
            advice = "If the tensor needs a gradient, pass it as an argument of the operator"
            raise BufferError(f"{self.name} captures a tensor that it cannot use. {advice}") from error

    @functools.cached_property
    def _opoverload(self) -> Any:
        return _Composite(self)


class _Composite(torch._ops.OpOverload):
    """Each kind of call has a schema of its own. So `opcheck` gets this, which calls those operators."""

    def __init__(self, operator: Operator) -> None:
        self.__dict__ = {**vars(_composite()), "_op": operator}


@functools.cache
def _composite() -> Any:
    _dispatch.LIBRARY.define("composite() -> ()")
    _dispatch.LIBRARY.impl("composite", lambda: None, "CompositeImplicitAutograd")
    return torch.ops.kernelabstractions.composite.default


# Dynamo traces `__call__`, and leaves `_in_graph` to AOTAutograd. That can be given only tensors, numbers and
# strings, so all else goes by a name.

_numbers = itertools.count()
_operators: "weakref.WeakValueDictionary[str, Operator]" = weakref.WeakValueDictionary()
_names: dict[object, str] = {}
_calls: dict[str, list[Any]] = {}
"""The operator, the tree of its arguments, and that of its latest result."""
_result_trees = SimpleNamespace()


@torch.compiler.assume_constant_result
def _name_call(operator: str, tree: Tree | None) -> str:
    name = _names.setdefault((operator, tree), f"{operator}, call {len(_names)}")
    _calls.setdefault(name, [_operators[operator], tree, None])
    return name


@torch.compiler.allow_in_graph
def _in_graph(name: str, *leaves: Any) -> tuple[torch.Tensor, ...]:
    operator, tree, _ = call = _calls[name]
    signature = operator._signature(tree, leaves)
    call[2] = signature.result
    return tuple(_dispatch.apply(signature.operation, leaves))


@torch.compiler.assume_constant_result
def _name_result(call: str) -> str:
    """Dynamo has just run `_in_graph`, on fake tensors."""
    name = _names.setdefault(tree := _calls[call][2], f"result{len(_names)}")
    vars(_result_trees).setdefault(name, tree)
    return name


class _Method(operators.Method, Operator):
    pass


for _class in (Operator, _Method):
    ki.in_programs(_class)(operators.inlined)


def op(function: Callable[..., Any], /) -> Operator:
    """A program, or a function that could be one, as a differentiable function of PyTorch's tensors."""
    return (_Method if is_method(getattr(function, "function", function)) else Operator)(function)
