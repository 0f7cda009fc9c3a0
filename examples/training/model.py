"""A small sequence model and its task, for either framework: to name the token before each one."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from layers import STATE

TOKENS, WIDTH, EXPERTS = 16, 32, 4
BATCH, LENGTH, LAG = 16, 24, 1
RATE = 0.003
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.05}


def initial_weights() -> dict[str, Any]:
    rng = np.random.default_rng(0)
    shapes = {"step": WIDTH, "B": STATE, "C": STATE, "gates": EXPERTS, "experts": EXPERTS * TOKENS}
    weights = {name: rng.normal(0, 1 / WIDTH, (WIDTH, columns)) for name, columns in shapes.items()}
    weights |= {"embedding": rng.normal(size=(TOKENS, WIDTH)), "decay": rng.normal(-1, 1, (WIDTH, STATE))}
    weights |= {"D": np.ones(WIDTH), "gain": np.ones(WIDTH), "bias": np.zeros(WIDTH)}
    return {name: array.astype(np.float32) for name, array in weights.items()}


def batches(count: int) -> Iterator[tuple[Any, Any]]:
    rng = np.random.default_rng(1)
    for _ in range(count):
        tokens = rng.integers(0, TOKENS, (BATCH, LAG + LENGTH))
        yield tokens[:, LAG:], tokens[:, :LENGTH].ravel()


def loss(layers: Any, xp: Any, w: dict[str, Any], tokens: Any, targets: Any) -> Any:
    """`layers` has the four layers, and `xp` is `torch` or `jax.numpy`."""
    x = w["embedding"][tokens]
    step = xp.log1p(xp.exp(x @ w["step"]))
    x = layers.selective_scan(x, step, -xp.exp(w["decay"]), x @ w["B"], x @ w["C"], w["D"])
    x = layers.layernorm(x.reshape(-1, WIDTH), w["gain"], w["bias"])
    gates, experts = layers.softmax(x @ w["gates"]), (x @ w["experts"]).reshape(-1, EXPERTS, TOKENS)
    return layers.cross_entropy((gates[:, :, None] * experts).sum(1), targets).mean()


def compare(train: Callable[[bool, str, str, int], list[float]], description: str | None) -> None:
    """`train(is_ours, device, dtype, steps)` gives the loss at each step."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()
    for dtype, tolerance in TOLERANCES.items():
        ours, theirs = (train(is_ours, options.device, dtype, options.steps) for is_ours in (True, False))
        gap = np.abs(np.subtract(ours, theirs)).max()
        print(f"{dtype} on {options.device}: the loss fell from {ours[0]:.4f} to {ours[-1]:.4f}.", end=" ")
        print(f"The framework's own layers end at {theirs[-1]:.4f}, and never differ by over {gap:.1e}.")
        assert ours[-1] < ours[0] and gap < tolerance
