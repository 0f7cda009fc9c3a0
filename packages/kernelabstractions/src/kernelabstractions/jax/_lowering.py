"""A call as XLA runs it: a routine behind the foreign function interface, or else Python on XLA's buffers."""

import collections
import contextlib
import ctypes
import functools
import hashlib
import math
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.interpreters import mlir

import kernelinterface as ki

from .._frameworks import operations

_lock = threading.Lock()
_served: "weakref.WeakKeyDictionary[ki.Routine, tuple[object, str, int]]" = weakref.WeakKeyDictionary()
"""By the routine for a call's first device: those for the others, and the target and key of them all."""
_uses: collections.Counter[str] = collections.Counter()


@dataclass(frozen=True)
class Call(operations.Call):
    """The primitive's parameter. JAX compiles again for one that differs."""

    numbers: tuple[Any, ...] = field(compare=False)
    _bits: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_bits", repr(self.numbers))  # 0.0 equals -0.0, and NaN nothing.

    def __repr__(self) -> str:
        return f"{self.operation}{self.numbers or ''}"

    def leaves_at(self, operands: Sequence[int]) -> tuple[int, ...]:
        """The positions among the leaves of some of the arrays."""
        arrays = [k for k, kind in enumerate(self.operation.kinds) if kind == "a"]
        return tuple([arrays[k] for k in operands])


def specs_of(leaves: Sequence[Any]) -> list[Any]:
    for shape in (leaf.shape for leaf in leaves if hasattr(leaf, "shape")):
        if not all(isinstance(length, int) for length in shape):
            raise TypeError(
                f"an operator is compiled for fixed shapes, so it cannot take the symbolic {shape}"
            )
    return [ki.ArraySpec(leaf.shape, leaf.dtype) if hasattr(leaf, "shape") else leaf for leaf in leaves]


@functools.cache
def default_backend() -> ki.Backend:
    """That for which shapes are worked out, since JAX traces before it knows the device."""
    with contextlib.suppress(RuntimeError, ki.BackendError):
        return ki.backend("cuda", device=jax.local_devices(backend="cuda")[0].local_hardware_id)
    return ki.backend("cpu")


def _backends(platform: str) -> list[ki.Backend]:
    """Those of all this process's devices, since a lowering may be compiled for any."""
    first = ki.backend(platform)
    if first.capabilities.host_arrays:
        return [first]
    return [
        ki.backend(platform, device=each.local_hardware_id) for each in jax.local_devices(backend=platform)
    ]


def lower(platform: str, ctx: Any, *operands: Any, call: Call, results: Any) -> Any:
    call.require_same_captures()
    arrays, operation = specs_of(ctx.avals_in), call.operation
    kinds = tuple((aval.shape, aval.dtype) for aval in ctx.avals_in)
    found = [operation.routine(on, (on, kinds), arrays, call.numbers) for on in _backends(platform)]
    routines, bounds = tuple(each[0] for each in found if each), {each and each[1] for each in found}
    if (bound := bounds.pop()) is None or bounds:
        run = functools.partial(_run_in_python, platform, call)
        python = buffer_callback(run, [*ctx.avals_out], has_side_effect=not results)
        return mlir.lower_fun(python)(ctx, *operands)
    for routine in routines:
        _require_shapes(call, routine.results, results)
    target, key = _serve(routines, f"{operation.name} {operation.rule} {kinds}")
    scratch = jax.core.ShapedArray((max(routine.scratch_bytes for routine in routines),), np.uint8)
    words = np.frombuffer(bound + bytes(8), np.int64)  # XLA takes no empty array.
    rule, with_scratch = (
        jax.ffi.ffi_lowering(target, has_side_effect=not results),
        ctx.replace(avals_out=[*ctx.avals_out, scratch]),
    )
    return rule(with_scratch, *operands, bound=words, key=np.int64(key))[:-1]


def _require_shapes(call: Call, arrays: Sequence[Any], results: Any) -> None:
    if (found := tuple((array.shape, array.dtype) for array in arrays)) != results:
        raise RuntimeError(
            f"{call.operation} was traced with the results {results}, but here it gives {found}"
        )


def _serve(routines: tuple[ki.Routine, ...], description: str) -> tuple[str, int]:
    """The key is the same in the next process, so that JAX's persistent cache still finds what calls it."""
    with _lock:
        if (served := _served.get(routines[0])) is None or served[0] != routines[1:]:
            _uses[description] += 1
            key = int.from_bytes(hashlib.sha256(f"{description} {_uses[description]}".encode()).digest()[:7])
            handlers = [routine.serve_xla(key) for routine in routines]
            target = _target(*min(handlers, key=lambda handler: handler[1]))
            served = _served[routines[0]] = routines[1:], target, key
        return served[1:]


@functools.cache
def _target(handler: int, is_recordable: bool) -> str:
    name = "kernelabstractions" if is_recordable else "kernelabstractions_waiting"
    for platform in ("cpu", "CUDA"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(handler)), platform)
    return name


def _run_in_python(platform: str, call: Call, context: Any, results: Sequence[Any], *buffers: Any) -> None:
    call.require_same_captures()
    on_host = ki.backend(platform).capabilities.host_arrays
    backend = ki.backend(platform, device=0 if on_host else (*results, *buffers)[0].__dlpack_device__()[1])

    def adopted(buffer: Any) -> Any:
        if on_host:
            return np.asarray(buffer)
        # As bytes, since this protocol has no bfloat16. The backend takes its turn on the stream.
        interface = {**buffer.__cuda_array_interface__, "stream": context.stream, "strides": None}
        interface |= {"shape": (math.prod(buffer.shape) * buffer.dtype.itemsize,), "typestr": "|u1"}
        array = ki.asarray(backend, SimpleNamespace(__cuda_array_interface__=interface))
        return array.restride(
            buffer.shape, ki.layouts.c_strides(buffer.shape, buffer.dtype.itemsize), 0, buffer.dtype
        )

    operation = call.operation
    leaves = tuple(operation.leaves([*map(adopted, buffers)], call.numbers))
    found = backend.runner(operation.function, operation.options).run(operation.function, leaves)
    _require_shapes(call, found, tuple((tuple(result.shape), result.dtype) for result in results))
    for result, array in zip(results, found):
        ki.copyto(adopted(result), array)
    ki.synchronize(backend)
