"""Trains a model in JAX with our layers as operators, and again with JAX's own."""

from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import layers
import model
from jax.example_libraries.optimizers import adam

from kernelabstractions.jax import op

OURS = SimpleNamespace(
    softmax=op(layers.softmax),
    layernorm=op(layers.layernorm),
    cross_entropy=op(layers.cross_entropy),
    selective_scan=op(layers.selective_scan),
)


def their_scan(*given: Any) -> Any:
    u, delta, A, B, C, D = (x.astype(jnp.float32) for x in given)

    def advance(state: Any, now: Any) -> Any:
        x, step, b, c = now
        state = jnp.exp(step[..., None] * A) * state + (step * x)[..., None] * b[:, None]
        return state, (state * c[:, None]).sum(2) + D * x

    outputs = jax.lax.scan(
        advance, jnp.zeros((len(u), *A.shape)), [x.swapaxes(0, 1) for x in (u, delta, B, C)]
    )[1]
    return outputs.swapaxes(0, 1).astype(given[0].dtype)


def their_cross_entropy(logits: Any, targets: Any) -> Any:
    return -jax.nn.log_softmax(logits.astype(jnp.float32))[jnp.arange(len(targets)), targets]


THEIRS = SimpleNamespace(
    softmax=jax.nn.softmax,
    layernorm=lambda x, gain, bias: (jax.nn.standardize(x.astype(jnp.float32)) * gain + bias).astype(x.dtype),
    cross_entropy=their_cross_entropy,
    selective_scan=their_scan,
)


def train(is_ours: bool, device: str, dtype: str, steps: int) -> list[float]:
    start, update, weights_of = adam(model.RATE)

    def loss(weights: Any, batch: Any) -> Any:
        rounded = {name: weight.astype(dtype) for name, weight in weights.items()}
        return model.loss(OURS if is_ours else THEIRS, jnp, rounded, *batch)

    @jax.jit
    def advance(count: int, state: Any, batch: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights_of(state), batch)
        return value, update(count, gradients, state)

    # On a GPU, JAX would otherwise round the products of float32 to TF32.
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        state, losses = start(model.initial_weights()), []
        for count, batch in enumerate(model.batches(steps)):
            value, state = advance(count, state, batch)
            losses.append(float(value))
    return losses


if __name__ == "__main__":
    model.compare(train, __doc__)
