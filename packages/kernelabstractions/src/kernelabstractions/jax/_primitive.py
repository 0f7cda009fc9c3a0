"""One primitive calls every operation. Its rules bind it again, with the operations that those derive."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import kernelinterface as ki

from ._lowering import Call, lower

primitive = Primitive("kernelabstractions")
primitive.multiple_results = True


def bind(call: Call, arrays: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
    """`results` have the shapes and dtypes of its own."""
    if not results and call.operation.is_repeatable:  # Its checks have been made.
        return []
    varying = frozenset().union(*(jax.typeof(array).mat.varying for array in arrays))
    alike = [_whole(array, varying) for array in arrays]
    return primitive.bind(*alike, call=call, results=tuple([(x.shape, x.dtype) for x in results]))


def _whole(array: Any, varying: frozenset[Any]) -> Any:
    """An operator sees whole arrays, or under `shard_map` whole shards, which all vary over the same axes."""
    aval = jax.typeof(array)
    if any(axis is not None for axis in aval.sharding.spec):
        array = jax.sharding.reshard(array, aval.sharding.update(spec=jax.P()))
    missing = varying - aval.mat.varying
    return jax.lax.pcast(array, tuple(missing), to="varying") if missing else array


@functools.cache
def _side_effects() -> Any:
    return jax.make_jaxpr(jax.ffi.ffi_call(primitive.name, (), has_side_effect=True))().effects


@primitive.def_effectful_abstract_eval
def _abstract(*avals: Any, call: Call, results: Any) -> tuple[list[Any], Any]:
    """A call with no results is there for its checks or its prints, so it must not be dropped."""
    return _avals(avals, results), frozenset() if results else _side_effects()


def _avals(avals: Sequence[Any], results: Any) -> list[Any]:
    if not avals:
        return [jax.core.ShapedArray(shape, dtype) for shape, dtype in results]
    like = max(avals, key=lambda aval: not aval.sharding.mesh.empty)
    whole = like.sharding.update(spec=jax.P())
    return [
        like.update(shape=shape, dtype=dtype, weak_type=False, sharding=whole) for shape, dtype in results
    ]


@functools.lru_cache(1024)
def _jitted(**params: Any) -> Any:
    return jax.jit(functools.partial(primitive.bind, **params))


@primitive.def_impl
def _eager(*arrays: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return _jitted(**params)(*arrays)


def _likes(results: Any) -> list[ki.ArraySpec]:
    return [ki.ArraySpec(*result) for result in results]


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call, results: Any) -> Any:
    likes, operation = _likes(results), call.operation
    values = bind(call.to(operation.repeatable()) if likes else call, primals, likes)
    given = [k for k, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    outputs = tuple([k for k, like in enumerate(likes) if ki.dtype_kind(like.dtype) in "fc"])
    if outputs and any(x.dtype.kind == "c" for x in (*(jax.typeof(primals[k]) for k in given), *likes)):
        raise TypeError(f"{operation.name} has no derivative of or by a complex array: pass its two parts")
    tangent, seeds = operation.tangent(call.leaves_at(given), outputs), [tangents[k] for k in given]
    found = dict(zip(outputs, bind(call.to(tangent), [*primals, *seeds], [likes[k] for k in outputs])))
    return values, [
        found[k] if k in found else ad.Zero(jax.typeof(x).to_tangent_aval()) for k, x in enumerate(values)
    ]


def _transpose(cotangents: Sequence[Any], *arrays: Any, call: Call, results: Any) -> list[Any]:
    """The operation is linear in the undefined arrays, so its gradient is the same at any value of theirs."""
    wanted = [k for k, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    outputs = tuple([k for k, cotangent in enumerate(cotangents) if type(cotangent) is not ad.Zero])
    operation, chosen, seeds = call.operation, call.leaves_at(wanted), [cotangents[k] for k in outputs]
    if not outputs:
        return [None] * len(arrays)
    if operation.primal and chosen[0] >= len(operation.primal[0].kinds):
        operation, primals, positions = operation.primal
        chosen = tuple([primals[k - len(operation.kinds)] for k in chosen])
        outputs, given = tuple([positions[k] for k in outputs]), arrays[: operation.kinds.count("a")]
    else:
        given = tuple([ad.zeros_like_aval(x.aval) if k in wanted else x for k, x in enumerate(arrays)])
    likes = [arrays[k].aval for k in wanted]
    found = dict(zip(wanted, bind(call.to(operation.cotangent(chosen, outputs)), [*given, *seeds], likes)))
    return [found.get(k) for k in range(len(arrays))]


def _batch(arrays: Sequence[Any], axes: Sequence[int | None], *, call: Call, results: Any) -> Any:
    mapped = [k for k, axis in enumerate(axes) if axis is not None]
    moved = [array if axis is None else jnp.moveaxis(array, axis, 0) for array, axis in zip(arrays, axes)]
    size = len(moved[mapped[0]])
    likes = [ki.ArraySpec((size, *shape), dtype) for shape, dtype in results]
    if not size:
        return [jnp.zeros(like.shape, like.dtype) for like in likes], [0] * len(likes)
    return bind(call.to(call.operation.batched(call.leaves_at(mapped))), moved, likes), [0] * len(likes)


ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
batching.primitive_batchers[primitive] = _batch
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(primitive, functools.partial(lower, _platform), platform=_platform)
