"""`op`: from a call's arguments to an operation, and from its results to the function's."""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks import operators, trees
from .._frameworks.operations import Call, remember
from .._frameworks.operators import Signature
from .._frameworks.trees import Tree
from . import _autograd, _compiling, _dispatch, _tensors
from ._running import run

_ONE_ARRAY = "leaf", 0


def _take(value: Any, leaves: list[Any]) -> Tree | None:
    if isinstance(value, torch.nn.Module):  # What is remembered of a call must not keep a model alive.
        return "weak", weakref.ref(value)
    return trees.leaf(value, leaves) if isinstance(value, _compiling.LEAVES) else None


def _modules(tree: Tree | None) -> object:
    return tree and trees.mapped(tree, lambda part: (part[1](),) if part[0] == "weak" else ())


class Operator(operators.Operator, CustomOpDef):
    """A function of tensors. It is a `CustomOpDef` only so that `torch.library.opcheck` takes it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        operators.Operator.__init__(self, function)
        self._label = _compiling.label(self)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling():
            return _compiling.trace(self._label, args, keywords)
        return self._eagerly(args, keywords)

    @ki.untraced
    def _eagerly(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tree: Tree | None = None
        leaves: Any = args
        if keywords or (plain := _tensors.plain(args)) is None:
            tree = trees.of_call(trees.flatten((args, keywords), leaves := [], _take))
            plain = _tensors.plain(leaves)
        if plain is None:
            signature = self.signature(tree, leaves)
            call = Call(signature.operation, signature.captures, held=_modules(tree))
            return trees.unflatten(signature.result, _autograd.apply(call, leaves), leaves)
        key = plain.key if tree is None else (tree, plain.key)
        try:
            is_known = (signature := self._known[key]).outline.holds(plain.numbers)
        except (KeyError, BufferError):
            is_known = False
        if not is_known:
            signature = remember(self._known, key, self.signature(tree, leaves))
        if _autograd.needs_rules(leaves):
            call = Call(signature.operation, signature.outline.captures(), held=_modules(tree))
            results = _autograd.differentiably(call, leaves)
        else:
            results = run(signature.operation, leaves, plain)
        if signature.result == _ONE_ARRAY:
            return results[0]
        return trees.unflatten(signature.result, results, leaves)

    def signature(self, tree: Tree | None, leaves: Sequence[Any]) -> Signature:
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


class _Method(operators.Method, Operator):
    pass


def op(function: Callable[..., Any], /) -> Operator:
    """A program, or a function that could be one, as a differentiable function of PyTorch's tensors."""
    return operators.make(function, Operator, _Method)
