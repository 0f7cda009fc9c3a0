"""A call as an operator of PyTorch's dispatcher, for whatever traces or intercepts those."""

import hashlib
import itertools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks.operations import Call, Operation
from . import _tensors
from ._running import run

Kernel = Callable[[Call, Sequence[Any]], Sequence[torch.Tensor]]

NAMESPACE = "kernelabstractions"
LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")
_TYPES = {"a": "Tensor", "i": "SymInt", "f": "float"}
_overloads: dict[Call, Any] = {}
_lock = threading.RLock()


def dispatch(call: Call, leaves: Sequence[Any], at_autograd: Kernel) -> Sequence[torch.Tensor]:
    results = (_overloads.get(call) or _register(Call(call.operation, call.captures), leaves, at_autograd))(
        *leaves
    )
    return (results,) if call.operation.count == 1 else results or ()


def _register(call: Call, leaves: Sequence[Any], at_autograd: Kernel) -> Any:
    operation = call.operation

    def kernel(function: Kernel, is_checked: bool = True) -> Any:
        def called(*leaves: Any) -> Any:
            if is_checked:
                call.require_same_captures()
            results = function(call, leaves)
            return results[0] if operation.count == 1 else tuple(results) or None

        return called

    kinds = enumerate(operation.kinds)
    takes = ", ".join(
        f"Tensor(a{k}!) x{k}" if k in operation.written else f"{_TYPES[kind]} x{k}" for k, kind in kinds
    )
    tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * _may_wait(operation, leaves)]
    with _lock:
        if call not in _overloads:
            name = _new_name(call)
            LIBRARY.define(f"{name}({takes}) -> ({', '.join(['Tensor'] * operation.count)})", tags=tags)
            LIBRARY.impl(name, kernel(_on_device), "CompositeExplicitAutograd")
            LIBRARY.impl(name, kernel(at_autograd), "Autograd")
            torch.library.register_fake(f"{NAMESPACE}::{name}", kernel(fake, False), lib=LIBRARY)
            _overloads[call] = overload = getattr(getattr(torch.ops, NAMESPACE), name).default
            if not (operation.count or operation.written):  # It is there for its checks or its prints.
                torch.fx.node.has_side_effect(overload)
        return _overloads[call]


def _new_name(call: Call) -> str:
    """Caches of compiled graphs know an operator by its name alone, so that tells what decides shapes."""
    digest = hashlib.sha256(f"{call.operation.rule} {call.captures}".encode()).hexdigest()[:12]
    words = re.sub("[^0-9A-Za-z]+", "_", call.operation.name).lstrip("_0123456789").rstrip("_")
    stem = f"{words or 'op'}_{digest}"
    names = (f"{stem}_{n}" if n else stem for n in itertools.count())
    return next(name for name in names if not hasattr(getattr(torch.ops, NAMESPACE), name))


def _may_wait(operation: Operation, leaves: Sequence[Any]) -> bool:
    """Whether Inductor must leave it out of its CUDA graphs, to judge by this call."""

    def example(leaf: Any) -> Any:
        if isinstance(leaf, ki.ArraySpec):
            return ki.ArraySpec(tuple(map(example, leaf.shape)), leaf.dtype)
        return _tensors.example_of(leaf) if isinstance(leaf, torch.SymInt) else leaf

    backend, specs = _tensors.backend_of(leaves), tuple(map(example, _tensors.specs(leaves)))
    if backend.capabilities.host_arrays:
        return False
    if any(None in getattr(spec, "shape", [spec]) for spec in specs):
        return True
    with _disable_current_modes():
        routine = backend.routine(operation.function, specs, operation.options)
    return routine is None or routine.waits


def _on_device(call: Call, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    if (plain := _tensors.plain(leaves, True)) is None:
        raise TypeError(f"{call.operation} takes only tensors with strides and memory of their own")
    return run(call.operation, leaves, plain)


def fake(call: Call, leaves: Sequence[Any]) -> list[torch.Tensor]:
    specs, device = _tensors.specs(leaves), _tensors.device_of(leaves)
    with _disable_current_modes():  # The function may capture real tensors.
        results = call.operation.results(_tensors.backend_of(leaves), specs, _tensors.example_of)
    return [
        torch.empty(
            [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in spec.shape],
            dtype=_tensors.their_dtype(spec.dtype),
            device=device,
        )
        for spec in results
    ]
