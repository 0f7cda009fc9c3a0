"""For type checkers: each must report the lines that end in `# wrong`, and no others. It never runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import kernelabstractions as ka

Array = NDArray[np.float64]
T = TypeVar("T")


@ka.kernel
def axpy(y: Array, x: ka.Const[Array], a: float, b: float = 0.0) -> None: ...


@ka.kernel(fastmath=True)
def relax(u: Array, *, dt: float, order: ka.Static[int] = 2) -> None: ...


@ka.kernel
def untyped(a, b: ka.Const): ...


@ka.kernel
def bare(a, b): ...


@ka.kernel
def generic(a: list[T], b: T) -> None: ...


@ka.kernel
def any_number(*arrays: Array) -> None: ...


@ka.kernel
def long(a: int, b: int, c: int, d: int, e: int, f: int, g: int, h: int, i: int, j: int, k: int) -> None: ...


def scale(x: Array, factor: float) -> None: ...


@dataclass
class Model:
    rate: float
    kept: ka.Kernel = axpy

    @ka.kernel
    def step(self, u: Array, dt: float = 1.0) -> None: ...

    @ka.kernel(inbounds=True)
    def clear(self, u: Array) -> None: ...

    @ka.kernel
    @classmethod
    def fill(cls, u: Array) -> None: ...

    @ka.kernel
    @staticmethod
    def halve(u: Array) -> None: ...

    @staticmethod
    @ka.kernel
    def double(u: Array) -> None: ...

    def run(self, backend: ka.Backend, u: Array) -> None:
        self.step(backend)(u, ndrange=len(u))
        self.kept(backend)(u, u, 2.0, ndrange=len(u))


def positional(backend: ka.Backend, x: Array) -> None:
    bound = axpy(backend)
    bound(x, x, 2.0, ndrange=len(x))
    bound(x, x, 2, 1.0, ndrange=x.shape, workgroupsize=64, wait_on=[ka.record_event(backend)])
    bound(x, x, 2.0, ndrange=(range(1, 9), np.int64(4)), workgroupsize=[2, 2])
    axpy(backend, 64, range(8))(x, x, 2.0)
    bound(x, x, "2", ndrange=8)  # wrong
    bound(x, 2.0, 2.0, ndrange=8)  # wrong
    bound(x, x, 2.0, None, ndrange=8)  # wrong
    bound(x, x, ndrange=8)  # wrong
    bound(ndrange=8)  # wrong
    bound(x, x, 2.0, 1.0, 0.0, ndrange=8)  # wrong
    bound(x, x, 2.0, ndrange=8.0)  # wrong
    axpy(backend, ndrange=8)(x, x)  # wrong
    axpy(x, x, 2.0, ndrange=8)  # wrong
    untyped(backend)(x, 1, ndrange=8)
    untyped(backend)(x, ndrange=8)  # wrong
    untyped(backend)(x, 1, 2, ndrange=8)  # wrong
    bare(backend)(x, b=1, ndrange=8)
    generic(backend).over(8)([1.0], 2.0)
    any_number(backend)(x, x, x, ndrange=8)
    any_number(backend)(x, 1, ndrange=8)  # wrong
    long(backend)(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, ndrange=8)
    long(backend)(1, 2, 3, 4, 5, 6, 7, 8, 9, "10", 11, ndrange=8)  # wrong


def arrays_of_unknown_type(backend: ka.Backend) -> None:
    x = ka.zeros(backend, 8)
    axpy(backend)(x, x, 2.0, ndrange=8)
    axpy(backend)(x, x, a=2.0, ndrange=8)
    axpy(backend)(x, x, "2", ndrange=8)  # wrong
    axpy(backend)(x, x, ndrange=8)  # wrong
    axpy(backend)(x, x, 2.0, 1.0, 0.0, ndrange=8)  # wrong


def keywords(backend: ka.Backend, x: Array) -> None:
    axpy(backend)(x, x, a=2.0, ndrange=8)
    axpy(backend)(y=x, x=x, a=2.0, ndrange=8, workgroupsize=4)
    relax(backend)(x, dt=0.1, order=4, ndrange=8)
    relax(backend)("x", dt=0.1, ndrange=8)  # wrong
    relax(backend)(x, ndrange=8)  # wrong
    relax(backend)(x, 0.1, ndrange=8)  # wrong
    launch = relax(backend).over(len(x), workgroupsize=4)
    launch(x, dt=0.1, order=4)
    launch(x, dt="0.1")  # wrong
    launch(x, order=4)  # wrong
    launch(x, dt=0.1, odrer=4)  # wrong


def methods(backend: ka.Backend, model: Model, x: Array) -> None:
    model.step(backend)(x, ndrange=8)
    model.step(backend)(x, dt=0.5, ndrange=8)
    model.step(backend)(x, "0.5", ndrange=8)  # wrong
    model.step(backend)(ndrange=8)  # wrong
    model.step(backend).over(8)(x, dt="0.5")  # wrong
    model.clear(backend)(x, ndrange=8)
    model.clear(backend)(x, x, ndrange=8)  # wrong
    Model.step(backend)(model, x, ndrange=8)
    Model.step(backend)(x, x, ndrange=8)  # wrong
    Model.fill(backend)(x, ndrange=8)
    model.fill(backend)(x, ndrange=8)
    Model.fill(backend)(1, ndrange=8)  # wrong
    Model.halve(backend)(x, ndrange=8)
    model.halve(backend)(x, ndrange=8)
    model.double(backend)(x, ndrange=8)
    model.double(backend)(1, ndrange=8)  # wrong


def passed_on(backend: ka.Backend, kernel: ka.Kernel, x: Array, *args: Any, **options: Any) -> None:
    kernel(backend)(x, 1, "any", ndrange=8)
    kernel(backend)(*args, ndrange=8)
    axpy(backend)(*args, ndrange=8)
    axpy(backend)(x, x, **options)
    axpy(backend)(x, x, ndrange=8, **options)
    axpy(backend)(*(x, x), 2.0, ndrange=8)
    passed_on(backend, axpy, x)
    passed_on(backend, Model(1.0).step, x)
    typed: ka.Kernel[[Array, float]] = ka.kernel(scale)
    typed(backend)(x, 1.0, ndrange=8)
    typed(backend)(x, x, ndrange=8)  # wrong
    bound: ka.BoundKernel = axpy(backend)
    later: Callable[[], None] = lambda: axpy(backend)(x, x, a=2.0, ndrange=8)  # noqa: E731
    print(later, bound.inspect(x, x, a=2.0, ndrange=8, stage="ir").upper(), bound.explain(x, x, 2.0).upper())
