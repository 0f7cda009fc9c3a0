"""What a workload is."""

import textwrap
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import kernelabstractions as ka


class Sizes(NamedTuple):
    tiny: int
    cpu: int
    gpu: int


@dataclass
class Case:
    """One launch, on NumPy arrays."""

    args: tuple[Any, ...]
    """The output, then the inputs. Scalars are NumPy's."""
    ndrange: tuple[int | range, ...]
    check: Callable[[Any], object]
    """Whether the output of one launch is right."""
    lengths: tuple[int, ...] = ()
    """The `int` arguments that the twin takes after `args`."""
    workgroupsize: tuple[int, ...] | None = None

    @property
    def global_size(self) -> tuple[int, ...]:
        """The twin's range, x first. Its ids start at 0."""
        return tuple(len(axis) if isinstance(axis, range) else axis for axis in reversed(self.ndrange))

    def verify(self, output: Any, who: str) -> None:
        if not self.check(output):
            raise AssertionError(f"{who} gave a wrong result")


@dataclass
class Workload:
    name: str
    kernel: ka.Kernel
    sizes: Sizes
    make: Callable[[int], Case]
    twin: str

    def opencl(self, guarded: bool = False, index: str = "int") -> str:
        """The source of a kernel called `name`. It must be `guarded` if its range is rounded up."""
        skip = "if (outside) return" if guarded else ""
        return f"#define SKIP(outside) {skip}\ntypedef {index} Index;\n{self.twin}"

    def launcher(self, backend: ka.Backend, case: Case, **options: Any) -> tuple[Callable[[], None], Any]:
        """A function that queues our kernel, with `ka.kernel`'s `options`, and its output array."""
        kernel = self.kernel
        if options:
            kernel = ka.kernel(kernel.function, padding=kernel.options.padding, **options)
        args, bound = ka.asarray(backend, case.args), kernel(backend, case.workgroupsize)
        return lambda: bound(*args, ndrange=case.ndrange), args[0]


REGISTRY: defaultdict[str, dict[str, Workload]] = defaultdict(dict)
"""By module, then by name."""


def workload(kernel: ka.Kernel, sizes: Sizes, twin: str) -> Callable[[Callable[[int], Case]], Workload]:
    """Registers the decorated function, which makes the case of a given size."""

    def register(make: Callable[[int], Case]) -> Workload:
        name = kernel.function.__name__
        REGISTRY[make.__module__][name] = Workload(name, kernel, sizes, make, textwrap.dedent(twin))
        return REGISTRY[make.__module__][name]

    return register


def uniform(shape: Any, seed: int = 0) -> Any:
    """float32 from 0 up to 1."""
    return np.random.default_rng(seed).random(shape, np.float32)


def integers(stop: int, shape: Any, dtype: Any, seed: int = 0) -> Any:
    return np.random.default_rng(seed).integers(0, stop, shape, dtype)


def close(actual: Any, expected: Any, tolerance: float = 1e-4) -> bool:
    """Whether the largest error is small beside the largest value. NaN is never close."""
    return bool(np.abs(actual - expected).max() <= tolerance * np.abs(expected).max())


def sample(length: int, count: int = 64) -> Any:
    """Indices that are spread over an axis and include both its ends, for checks that are slow."""
    return np.unique(np.linspace(0, length - 1, count).astype(np.int64))
