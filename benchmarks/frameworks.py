"""python -m benchmarks.frameworks cpu|cuda: what a call of a small operator costs in PyTorch and in JAX."""

import argparse
import timeit
from typing import Any

import numpy as np

import kernelabstractions as ka

from . import harness
from .harness import figure

_LENGTH, _CALLS, _ROUNDS, _TRIPS = 100, 200, 40, 2000
_PAGE = harness.ROOT / "docs" / "operators.md"


@ka.kernel
def add(out, a, b):
    i = ka.index()
    out[i] = a[i] + b[i]


def added(a, b):
    out = np.empty_like(a)
    add(ka.get_backend(a))(out, a, b, ndrange=len(a))
    return out


def _times(statements: list[str], names: dict[str, Any], wait: Any) -> list[float]:
    """They take turns, because the host's speed drifts by more than they differ."""
    timers = [timeit.Timer(text, wait, globals=names) for text in statements]
    return list(np.min([[timer.timeit(_CALLS) for timer in timers] for _ in range(_ROUNDS)], axis=0) / _CALLS)


def in_torch(device: str) -> list[list[Any]]:
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    from kernelabstractions.torch import op

    def custom(name: str, body: Any) -> Any:
        made = torch.library.custom_op(
            f"bench::{name}", body, mutates_args=(), schema="(Tensor a, Tensor b) -> Tensor"
        )
        made.register_fake(lambda a, b: torch.empty_like(a))
        return made

    empty, summed = custom("empty", lambda a, b: torch.empty_like(a)), custom("summed", lambda a, b: a + b)
    for each in (empty, summed):
        each.register_autograd(lambda ctx, cotangent, each=each: (each(cotangent, cotangent), None))
    a, b = torch.randn(2, _LENGTH, device=device)
    names = {"torch": torch, "a": a, "b": b, "x": a.clone().requires_grad_(), "ours": op(added)}
    names |= {"empty": empty, "summed": summed}

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), keywords=None):
            names["registered"] = function
            return function(*args, **keywords or {})

    with Watching():
        found = names["ours"](a, b)
    torch.testing.assert_close([found, names["ours"](a, b)], [a + b] * 2)
    wait = torch.cuda.synchronize if device == "cuda" else "pass"
    rows = {
        "a call": ["ours(a, b)", "empty(a, b)", "summed(a, b)"],
        "as a compiled graph calls it": [
            "registered(a, b)",
            "empty._opoverload(a, b)",
            "summed._opoverload(a, b)",
        ],
        "forward and backward": [
            f"torch.autograd.grad({f}(x, b), x, b)" for f in ("ours", "empty", "summed")
        ],
    }
    return [
        [f"PyTorch {torch.__version__[:4]}, {row}", *_times(texts, names, wait)]
        for row, texts in rows.items()
    ]


def in_jax(device: str) -> list[list[Any]]:
    import jax

    from kernelabstractions.jax import op

    ours, one = op(added), jax.device_put(np.ones(_LENGTH, np.float32), jax.devices(device)[0])
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, _TRIPS, lambda _, total: ours(total, x), x, unroll=10))
    np.testing.assert_array_equal(loop(one), _TRIPS + 1)
    seconds = harness.best_time(lambda: loop(one).block_until_ready(), 1) / _TRIPS
    return [[f"JAX {jax.__version__}, a call inside `jit`", seconds, None, None]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("--publish", action="store_true", help=f"write the table to {_PAGE.name}")
    options = parser.parse_args()
    rows = [row for measure in (in_torch, in_jax) for row in harness.isolated(measure, options.device)]
    header = f"µs on {options.device}", "ours", "`custom_op` that only allocates", "`custom_op` of `a + b`"
    text = harness.table(header, [[name, *(figure(each, 1e6) for each in times)] for name, *times in rows])
    text += f"\n\n{ka.backend(options.device).description}; {harness.processor()}."
    print(text)
    if options.publish:
        harness.publish(f"calls on {options.device}", text, _PAGE)


if __name__ == "__main__":
    main()
