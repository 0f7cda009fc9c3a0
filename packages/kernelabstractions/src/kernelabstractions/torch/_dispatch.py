"""An operation as an operator of PyTorch's dispatcher, and its rules for derivatives and `vmap`."""

import itertools
import re
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks.operations import Operation
from . import _tensors
from ._running import run
from ._tensors import Plain, is_transforming

NAMESPACE = "kernelabstractions"
LIBRARY = torch.library.Library(NAMESPACE, "FRAGMENT")
_TYPES = {"a": "Tensor", "i": "SymInt", "f": "float"}
_overloads: dict[Operation, Any] = {}
_lock = threading.RLock()
_is_grad_enabled, _Tensor = torch.is_grad_enabled, torch.Tensor


def apply(operation: Operation, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    if (plain := _tensors.plain(leaves)) is not None:
        return apply_plain(operation, leaves, plain)
    if is_transforming():  # An `autograd.Function` meets a transform only outside the dispatcher.
        return _with_rules(operation, leaves, _Transformable)
    return _dispatched(operation, leaves)


def apply_plain(operation: Operation, leaves: Sequence[Any], plain: Plain | None) -> Sequence[torch.Tensor]:
    """What the dispatcher's Autograd key does. With `plain`, nothing else of the dispatcher is needed."""
    if forward_ad._current_level >= 0:
        return _with_rules(operation, leaves, _Differentiable)
    if _is_grad_enabled():
        for leaf in leaves:
            if isinstance(leaf, _Tensor) and leaf.requires_grad:
                return _with_rules(operation, leaves, _Differentiable)
    return _below_autograd(operation, leaves) if plain is None else run(operation, leaves, plain)


def _below_autograd(operation: Operation, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        return _dispatched(operation, leaves)


# The dispatcher


def _dispatched(operation: Operation, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    results = (_overloads.get(operation) or _register(operation, leaves))(*leaves)
    return (results,) if operation.count == 1 else results or ()


def _register(operation: Operation, leaves: Sequence[Any]) -> Any:
    """Its name has its `rule`, since the caches of compiled graphs know an operator by its name alone."""
    with _lock:
        if operation in _overloads:
            return _overloads[operation]
        stem = f"{re.sub('[^0-9A-Za-z]+', '_', operation.name).strip('_0123456789') or 'op'}_{operation.rule}"
        names = (f"{stem}_{n}" if n else stem for n in itertools.count())
        name = next(name for name in names if not hasattr(getattr(torch.ops, NAMESPACE), name))
        types = [
            f"Tensor(a{k}!)" if k in operation.written else _TYPES[kind]
            for k, kind in enumerate(operation.kinds)
        ]
        takes, gives = (
            ", ".join(f"{type} x{k}" for k, type in enumerate(types)),
            ", ".join(["Tensor"] * operation.count),
        )
        tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * _may_wait(operation, leaves)]
        LIBRARY.define(f"{name}({takes}) -> ({gives})", tags=tags)

        def kernel(function: Any) -> Any:
            if operation.count == 1:
                return lambda *leaves: function(operation, leaves)[0]
            return lambda *leaves: tuple(function(operation, leaves)) or None

        LIBRARY.impl(name, kernel(_on_device), "CompositeExplicitAutograd")
        LIBRARY.impl(name, kernel(_at_autograd), "Autograd")
        torch.library.register_fake(f"{NAMESPACE}::{name}", kernel(_fake), lib=LIBRARY)
        return _overloads.setdefault(operation, getattr(getattr(torch.ops, NAMESPACE), name).default)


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


def _at_autograd(operation: Operation, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    return apply_plain(operation, leaves, _tensors.plain(leaves))


def _on_device(operation: Operation, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    if (plain := _tensors.plain(leaves, True)) is None:
        raise TypeError(f"{operation.name} takes only tensors with strides and memory of their own")
    return run(operation, leaves, plain)


def _fake(operation: Operation, leaves: Sequence[Any]) -> list[torch.Tensor]:
    specs, device = _tensors.specs(leaves), _tensors.device_of(leaves)
    with _disable_current_modes():  # The function may capture real tensors.
        results = operation.results(_tensors.backend_of(leaves), specs, _tensors.example_of)
    return [
        torch.empty(
            [torch.library.get_ctx().new_dynamic_size() if n is None else n for n in spec.shape],
            dtype=_tensors.their_dtype(spec.dtype),
            device=device,
        )
        for spec in results
    ]


# Derivatives and batches


def _with_rules(operation: Operation, leaves: Sequence[Any], function: Any) -> Sequence[torch.Tensor]:
    """The rules are for operations that write nothing. `copy_` carries the gradient through the rest."""
    if not operation.written:
        return function.apply(operation, *leaves) if operation.count else _below_autograd(operation, leaves)
    _require_apart(operation, leaves)
    # The backward pass needs the values on entry.
    given = [leaf.clone() if k in operation.written else leaf for k, leaf in enumerate(leaves)]
    results = function.apply(operation.functional(), *given)
    for k, changed in zip(operation.written, results[operation.count :]):
        leaves[k].copy_(changed)
    return results[: operation.count]


def _require_apart(operation: Operation, leaves: Sequence[Any]) -> None:
    arrays = {k: torch.func.debug_unwrap(x) for k, x in enumerate(leaves) if isinstance(x, _Tensor)}
    for k, other in itertools.product(operation.written, arrays):
        a, b = arrays[k], arrays[other]
        if k != other and torch._C._is_alias_of(a, b) and a.numel() and b.numel():
            (a_start, a_end), (b_start, b_end) = _tensors.span(a), _tensors.span(b)
            if a_start < b_end and b_start < a_end:
                raise ValueError(
                    f"{operation.name} writes memory that two of its arguments share, so it has no "
                    "derivative and no vmap here: clone() one of them"
                )


def _forward(operation: Operation, *leaves: Any) -> tuple[torch.Tensor, ...]:
    operation, plain = operation.repeatable(), _tensors.plain(leaves)
    return tuple(_below_autograd(operation, leaves) if plain is None else run(operation, leaves, plain))


def _save(ctx: Any, inputs: tuple[Any, ...], results: tuple[torch.Tensor, ...]) -> None:
    ctx.operation, leaves = inputs[0], inputs[1:]
    tensors = [leaf for leaf in leaves if isinstance(leaf, _Tensor)]
    ctx.numbers = [leaf for leaf in leaves if not isinstance(leaf, _Tensor)]
    ctx.varying = [result.is_floating_point() or result.is_complex() for result in results]
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)
    if not all(ctx.varying):
        ctx.mark_non_differentiable(*[result for result, varies in zip(results, ctx.varying) if not varies])


def _derivative(ctx: Any, derive: Any, chosen: Any, outputs: Any, seeds: Sequence[Any]) -> Any:
    """An iterator over the derivatives."""
    tensors, numbers = iter(ctx.saved_tensors), iter(ctx.numbers)
    leaves = [next(tensors if kind == "a" else numbers) for kind in ctx.operation.kinds]
    if any(tensor.is_complex() for tensor in (*seeds, *[leaves[k] for k in chosen])):
        raise TypeError(f"{ctx.operation.name} has no derivative of or by a complex tensor: use view_as_real")
    return iter(apply(derive(chosen, outputs), [*leaves, *seeds]))


def _positions(flags: Sequence[Any]) -> tuple[int, ...]:
    return tuple([k for k, flag in enumerate(flags) if flag])


class _Rules(torch.autograd.Function):
    @staticmethod
    @ki.untraced
    def backward(ctx: Any, *cotangents: Any) -> Any:
        needed = ctx.needs_input_grad
        outputs = _positions([each is not None and varies for each, varies in zip(cotangents, ctx.varying)])
        if not outputs:
            return (None,) * len(needed)
        seeds = [cotangents[k] for k in outputs]
        gradients = _derivative(ctx, ctx.operation.cotangent, _positions(needed[1:]), outputs, seeds)
        return tuple([next(gradients) if is_needed else None for is_needed in needed])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        chosen, outputs = _positions([each is not None for each in tangents]), _positions(ctx.varying)
        found: Any = outputs and _derivative(
            ctx, ctx.operation.tangent, chosen, outputs, [tangents[k] for k in chosen]
        )
        return tuple([next(found) if varies else None for varies in ctx.varying])


class _Differentiable(_Rules):
    """With no `setup_context`, since PyTorch would then inspect `forward` at every call."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        _save(ctx, inputs, results := _forward(*inputs))
        return results


class _Transformable(_Rules):
    forward, setup_context = staticmethod(_forward), staticmethod(_save)

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], operation: Operation, *leaves: Any) -> Any:
        moved = [leaf if axis is None else leaf.movedim(axis, 0) for leaf, axis in zip(leaves, axes[1:])]
        batched = operation.batched(_positions([axis is not None for axis in axes[1:]]))
        results = (_fake if info.batch_size == 0 else apply)(batched, moved)
        return tuple(results), (0,) * operation.count
