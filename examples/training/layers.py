"""Four layers of a model, as host functions that launch kernels. Their gradients are generated.

They take float32, float16 or bfloat16, and compute in float32. `fastmath` allows the fused operations and
quick quotients and exponentials that are usual in such layers.
"""

from typing import Any

import numpy as np

import kernelabstractions as ka

STATE = 16
"""The numbers that each channel of the scan remembers."""


@ka.kernel(fastmath=True)
def softmax_rows(y: Any, x: Any) -> None:
    i = ka.index()
    row = x[i].astype(np.float32)
    e = np.exp(row - row.max())
    y[i] = e / e.sum()


def softmax(x: Any) -> Any:
    """Of each row of a matrix."""
    y = np.empty_like(x)
    softmax_rows(ka.get_backend(x))(y, x, ndrange=len(x))
    return y


@ka.kernel(fastmath=True)
def layernorm_rows(y: Any, x: Any, weight: Any, bias: Any) -> None:
    i = ka.index()
    row = x[i].astype(np.float32)
    centred = row - row.mean()
    y[i] = centred / np.sqrt((centred * centred).mean() + 1e-5) * weight + bias


def layernorm(x: Any, weight: Any, bias: Any) -> Any:
    """Of each row of a matrix."""
    y = np.empty_like(x)
    layernorm_rows(ka.get_backend(x))(y, x, weight, bias, ndrange=len(x))
    return y


@ka.kernel(fastmath=True)
def cross_entropy_rows(loss: Any, logits: Any, targets: Any) -> None:
    i = ka.index()
    row = logits[i].astype(np.float32)
    top = row.max()
    loss[i] = np.log(np.exp(row - top).sum()) + top - logits[i, targets[i]]


def cross_entropy(logits: Any, targets: Any) -> Any:
    """A float32 loss for each row of `logits`, whose right column is in `targets`."""
    loss = np.empty(len(logits), np.float32)
    cross_entropy_rows(ka.get_backend(logits))(loss, logits, targets, ndrange=len(logits))
    return loss


@ka.kernel(fastmath=True)
def scan_channels(y: Any, u: Any, delta: Any, A: Any, B: Any, C: Any, D: Any) -> None:
    b, d = ka.index()
    state = np.zeros(STATE, np.float32)
    for t in range(u.shape[1]):
        step, x = np.float32(delta[b, t, d]), np.float32(u[b, t, d])
        state = np.exp(step * A[d]) * state + step * x * B[b, t]
        y[b, t, d] = (state * C[b, t]).sum() + D[d] * x


def selective_scan(u: Any, delta: Any, A: Any, B: Any, C: Any, D: Any) -> Any:
    """Mamba's recurrence. `u` and `delta` are (batch, length, channels), and so is the result.

    `A` is (channels, STATE), `B` and `C` are (batch, length, STATE), and `D` is (channels,).
    """
    y = np.empty_like(u)
    scan_channels(ka.get_backend(u))(y, u, delta, A, B, C, D, ndrange=(u.shape[0], u.shape[2]))
    return y
