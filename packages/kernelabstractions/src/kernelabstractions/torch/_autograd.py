"""How a call is made, and its rules for derivatives and `vmap`."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._functorch import TransformType, peek_interpreter_stack
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

import kernelinterface as ki

from .._frameworks import transforms
from .._frameworks.operations import Call, Operation, remember
from . import _tensors
from ._dispatch import dispatch, fake
from ._running import run
from ._tensors import is_transforming

_is_grad_enabled, _Tensor = torch.is_grad_enabled, torch.Tensor
_COPY = Call(
    Operation("copy", transforms.copy, ki.Options(), "a", 1, lambda _, leaves, *rest: leaves, "copy"), None
)


def apply(call: Call, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    if (plain := _tensors.plain(leaves)) is not None:
        return differentiably(call, leaves) if needs_rules(leaves) else run(call.operation, leaves, plain)
    # An `autograd.Function` meets a transform only outside the dispatcher.
    if is_transforming() and peek_interpreter_stack().key() != TransformType.Functionalize:
        return differentiably(call, leaves, _Transformable)
    return dispatch(call, leaves, _at_autograd)


def needs_rules(leaves: Sequence[Any]) -> bool:
    if _is_grad_enabled():
        for leaf in leaves:
            if isinstance(leaf, _Tensor) and leaf.requires_grad:
                return True
    return forward_ad._current_level >= 0


def _at_autograd(call: Call, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    return (differentiably if needs_rules(leaves) else _below_autograd)(call, leaves)


def _below_autograd(call: Call, leaves: Sequence[Any]) -> Sequence[torch.Tensor]:
    if (plain := _tensors.plain(leaves)) is not None:
        return run(call.operation, leaves, plain)
    with torch._C._AutoDispatchBelowAutograd():
        return dispatch(call, leaves, _at_autograd)


def differentiably(call: Call, leaves: Sequence[Any], function: Any = None) -> Sequence[torch.Tensor]:
    """The rules are for operations that write nothing. `copy_` carries the gradient through the rest."""
    operation, apply_rules = call.operation, (function or _Differentiable).apply
    if not operation.written:
        return apply_rules(call, *leaves) if operation.count or function else _below_autograd(call, leaves)
    _require_apart(operation, leaves)
    # The backward pass needs the values on entry.
    given = [_Copy.apply(leaf) if k in operation.written else leaf for k, leaf in enumerate(leaves)]
    results = apply_rules(call.to(operation.functional()), *given)
    reached = operation.written if function or forward_ad._current_level >= 0 else _reached(call, leaves)
    for k, changed in zip(operation.written, results[operation.count :]):
        leaves[k].copy_(changed if k in reached else changed.detach())
    return results[: operation.count]


def _reached(call: Call, leaves: Sequence[Any]) -> set[int]:
    """The leaves that a gradient may flow through. Others, such as running means, stay out of the graph."""
    operation, needing = (
        call.operation,
        _positions([getattr(leaf, "requires_grad", False) for leaf in leaves]),
    )
    if (key := (needing, call.captures)) not in operation.influences:
        function, found = (
            functools.partial(transforms.as_derivative, operation.function),
            {*operation.written},
        )
        backend, specs = _tensors.backend_of(leaves), tuple(_tensors.specs(leaves))
        with (
            contextlib.suppress(ki.CompileError),
            _disable_current_modes(),
        ):  # The backward pass will say why.
            found = backend.outline(function, specs, operation.options, _tensors.example_of).reached(needing)
        remember(operation.influences, key, found)
    return operation.influences[key]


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


def _forward(call: Call, *leaves: Any) -> tuple[torch.Tensor, ...]:
    return tuple(_below_autograd(call.to(call.operation.repeatable()), leaves))


def _save(ctx: Any, inputs: tuple[Any, ...], results: tuple[torch.Tensor, ...]) -> None:
    ctx.call, leaves = inputs[0], inputs[1:]
    tensors = [leaf for leaf in leaves if isinstance(leaf, _Tensor)]
    ctx.numbers = [leaf for leaf in leaves if not isinstance(leaf, _Tensor)]
    ctx.varying = [result.is_floating_point() or result.is_complex() for result in results]
    ctx.save_for_backward(*tensors)
    if forward_ad._current_level >= 0:
        ctx.save_for_forward(*tensors)
    ctx.set_materialize_grads(False)
    if not all(ctx.varying):
        ctx.mark_non_differentiable(*[result for result, varies in zip(results, ctx.varying) if not varies])


def _derivative(ctx: Any, derive: Any, chosen: Any, outputs: Any, seeds: Sequence[Any]) -> Any:
    """An iterator over the derivatives."""
    leaves = ctx.call.operation.leaves(ctx.saved_tensors, ctx.numbers)
    if any(tensor.is_complex() for tensor in (*seeds, *[leaves[k] for k in chosen])):
        raise TypeError(
            f"{ctx.call.operation.name} has no derivative of or by a complex tensor: use view_as_real"
        )
    ctx.call.require_same_captures()
    return iter(apply(ctx.call.to(derive(chosen, outputs)), [*leaves, *seeds]))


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
        gradients = _derivative(ctx, ctx.call.operation.cotangent, _positions(needed[1:]), outputs, seeds)
        return tuple([next(gradients) if is_needed else None for is_needed in needed])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        chosen, outputs = _positions([each is not None for each in tangents]), _positions(ctx.varying)
        found: Any = outputs and _derivative(
            ctx, ctx.call.operation.tangent, chosen, outputs, [tangents[k] for k in chosen]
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
    def vmap(info: Any, axes: tuple[int | None, ...], call: Call, *leaves: Any) -> Any:
        moved = [leaf if axis is None else leaf.movedim(axis, 0) for leaf, axis in zip(leaves, axes[1:])]
        batched = call.to(call.operation.batched(_positions([axis is not None for axis in axes[1:]])))
        results = (fake if info.batch_size == 0 else apply)(batched, moved)
        return tuple(results), (0,) * call.operation.count


class _Copy(torch.autograd.Function):
    """Inductor takes a `clone` for its input, even where the clone is saved and the input then written."""

    @staticmethod
    def forward(tensor: torch.Tensor) -> torch.Tensor:
        return _below_autograd(_COPY, [tensor])[0]

    setup_context = staticmethod(lambda ctx, inputs, result: None)
    backward = staticmethod(lambda ctx, cotangent: cotangent)
    jvp = staticmethod(lambda ctx, tangent: tangent.clone())
    vmap = staticmethod(lambda info, axes, tensor: (_Copy.apply(tensor), axes[0]))
