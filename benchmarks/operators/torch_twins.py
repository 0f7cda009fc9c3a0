"""The layers in eager PyTorch. It has no operator for the scan."""

import torch
from torch.nn import functional


def softmax(x):
    return torch.softmax(x, 1)


def layernorm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias)


def cross_entropy(logits, targets):
    """In the type of the logits, which is quicker than converting those, though the loss has fewer digits."""
    return functional.cross_entropy(logits, targets, reduction="none").float()


def selective_scan(u, delta, A, B, C, D):
    """`unbind` has one node in the backward pass, where each subscript would fill a whole tensor."""
    x, step = u.float(), delta.float()
    state, results = x.new_zeros(len(u), *A.shape), []
    columns = step[..., None], (step * x)[..., None], B.float()[:, :, None], C.float()[..., None]
    for size, given, into, out in zip(*(each.unbind(1) for each in columns)):
        state = torch.addcmul(given * into, torch.exp(size * A), state)
        results.append((state @ out)[..., 0])
    return (torch.stack(results, 1) + D * x).to(u.dtype)
