"""Trains a model in PyTorch with our layers as operators, and again with PyTorch's own."""

from types import SimpleNamespace
from typing import Any

import layers
import model
import torch
from torch.nn import functional

from kernelabstractions.torch import op

OURS = SimpleNamespace(
    softmax=op(layers.softmax),
    layernorm=op(layers.layernorm),
    cross_entropy=op(layers.cross_entropy),
    selective_scan=op(layers.selective_scan),
)


def their_scan(*given: Any) -> Any:
    u, delta, A, B, C, D = (x.float() for x in given)
    state, outputs = u.new_zeros(len(u), *A.shape), []
    for x, step, b, c in zip(*(each.unbind(1) for each in (u, delta, B, C))):
        state = torch.exp(step[..., None] * A) * state + (step * x)[..., None] * b[:, None]
        outputs.append((state * c[:, None]).sum(2) + D * x)
    return torch.stack(outputs, 1).to(given[0].dtype)


THEIRS = SimpleNamespace(
    softmax=lambda x: x.softmax(1),
    layernorm=lambda x, gain, bias: functional.layer_norm(x, gain.shape, gain, bias),
    cross_entropy=lambda logits, targets: functional.cross_entropy(logits.float(), targets, reduction="none"),
    selective_scan=their_scan,
)


def train(is_ours: bool, device: str, dtype: str, steps: int) -> list[float]:
    weights = {
        k: torch.tensor(w, device=device, requires_grad=True) for k, w in model.initial_weights().items()
    }
    optimiser, losses = torch.optim.Adam(weights.values(), model.RATE), []
    for batch in model.batches(steps):
        rounded = {name: weight.to(getattr(torch, dtype)) for name, weight in weights.items()}
        tokens, targets = (torch.tensor(part, device=device) for part in batch)
        loss = model.loss(OURS if is_ours else THEIRS, torch, rounded, tokens, targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    model.compare(train, __doc__)
