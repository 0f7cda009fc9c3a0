"""An operator under Dynamo, which traces `trace` and leaves `_in_graph` to AOTAutograd.

That can be given only tensors, numbers and strings, so all else goes by a name.
"""

import contextlib
import ctypes
import dataclasses
import itertools
import weakref
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch._dynamo.symbolic_convert import InstructionTranslator

import kernelinterface as ki

from .._frameworks import trees
from .._frameworks.operations import Call
from .._frameworks.trees import Tree
from . import _autograd, _tensors

LEAVES = torch.Tensor, torch.SymInt, torch.SymFloat

_ASSIGNED = "an operator captures a value that this graph assigns: pass it as an argument"
_numbers = itertools.count()
_operators: "weakref.WeakValueDictionary[str, Any]" = weakref.WeakValueDictionary()
_names: dict[object, str] = {}
_calls: dict[str, list[Any]] = {}
"""The operator, the tree of its arguments, and its latest signature's result and captures."""
_result_trees = SimpleNamespace()


def label(operator: Any) -> str:
    _operators[name := f"{operator.name} {next(_numbers)}"] = operator
    return name


def _take(value: Any, leaves: list[Any]) -> Tree | None:
    if isinstance(value, torch.nn.Module):  # It is no constant to Dynamo, but its id is, under a guard.
        return "id", id(value)
    return trees.leaf(value, leaves) if isinstance(value, LEAVES) else None


def _declared_fields(struct: Any) -> dict[str, Any]:
    """Dynamo cannot list any others."""
    return {field.name: getattr(struct, field.name) for field in dataclasses.fields(struct)}


def trace(operator: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    leaves: list[Any] = []
    name = _name_call(operator, trees.flatten((args, keywords), leaves, _take, _declared_fields))
    results = _in_graph(name, *leaves)
    if _reads_what_was_assigned(name):
        torch._dynamo.graph_break(_ASSIGNED)
    return trees.unflatten(getattr(_result_trees, _conclude(name)), results, leaves)


@torch.compiler.assume_constant_result
def _name_call(operator: str, tree: Tree) -> str:
    def by_reference(part: Tree) -> Tree:
        return (
            ("weak", weakref.ref(ctypes.cast(part[1], ctypes.py_object).value)) if part[0] == "id" else part
        )

    tree = trees.mapped(tree, by_reference)
    name = _names.setdefault((operator, tree), f"{operator}, call {len(_names)}")
    _calls.setdefault(name, [_operators[operator], tree, None, None])
    return name


@torch.compiler.allow_in_graph
def _in_graph(name: str, *given: Any) -> tuple[torch.Tensor, ...]:
    operator, tree, *_ = call = _calls[name]
    signature, leaves = _with_float_tensors(operator, tree, given) or (None, given)
    signature = signature or operator.signature(trees.of_call(tree), leaves)
    call[2:] = signature.result, signature.captures
    return tuple(_autograd.apply(Call(signature.operation, signature.captures), leaves))


def _with_float_tensors(operator: Any, tree: Tree, leaves: tuple[Any, ...]) -> tuple[Any, Any] | None:
    """A symbolic float that an operator took would become a constant, with a new graph for each value."""
    if not (floats := [k for k, leaf in enumerate(leaves) if isinstance(leaf, torch.SymFloat)]):
        return None
    one = torch.ones((), dtype=torch.float64, device=_tensors.device_of(leaves))
    tensors = [one * leaf if k in floats else leaf for k, leaf in enumerate(leaves)]
    loaded = {("leaf", k): ("call", float, ("element", k)) for k in floats}
    with contextlib.suppress(ki.CompileError):  # It needs their values.
        signature = operator.signature(trees.mapped(tree, lambda part: loaded.get(part, part)), tensors)
        if not any(length is None for spec in signature.specs for length in spec.shape):
            return signature, tensors
    return None


@torch.compiler.assume_constant_result
def _reads_what_was_assigned(call: str) -> bool:
    """Dynamo makes the assignments that it has traced only once the graph has run."""
    if not torch._guards.TracingContext.try_get():
        return False
    pending = InstructionTranslator.current_tx().output.side_effects.store_attr_mutations
    older = {variable: assigned for variable, assigned in pending.items() if variable.source}
    names = {name for variable in older for name in (*older[variable], getattr(variable, "local_name", None))}
    return not names.isdisjoint(_calls[call][3].names)


@torch.compiler.assume_constant_result
def _conclude(call: str) -> str:
    """Dynamo has just run `_in_graph`, on fake tensors. It cannot see what the function captures."""
    operator, _, result, captures = _calls[call]

    def guard(builder: Any, _: Any) -> None:
        reason = f"{operator.name} captures the same values"
        builder.add_python_lambda_leaf_guard_to_root(
            ["current()"], [reason], {"current": captures.are_current}
        )

    if torch._guards.TracingContext.try_get():
        install_guard(GlobalStateSource().make_guard(guard))
    name = _names.setdefault(result, f"result{len(_names)}")
    vars(_result_trees).setdefault(name, result)
    return name
