"""`op`: from a call's arguments to the primitive, and from its results to the function's."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import kernelinterface as ki

from .._frameworks import trees
from .._frameworks.operations import remember
from .._frameworks.signatures import Signature, Signatures
from .._frameworks.trees import Tree
from ._lowering import Call, default_backend, specs_of
from ._primitive import bind

_PYTHONS = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def _take(value: Any, leaves: list[Any]) -> Tree | None:
    """JAX makes an array of each scalar that it traces, so one with no axes is a number."""
    if not isinstance(value, jax.Array | np.ndarray):
        return None
    if jnp.issubdtype(value.dtype, jax.dtypes.extended):
        raise TypeError(f"an operator cannot take an array of {value.dtype}: pass jax.random.key_data(key)")
    array = jnp.asarray(value) if isinstance(value, np.ndarray) else value
    if array.ndim:
        return trees.leaf(array, leaves)
    element = trees.leaf(array, leaves, "element")
    return ("call", _PYTHONS[ki.dtype_kind(array.dtype)], element) if jax.typeof(array).weak_type else element


class Operator:
    """A function of JAX's arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._signatures = Signatures(function)
        functools.update_wrapper(self, function, updated=())
        self._known: dict[object, Signature] = {}

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        leaves: list[Any] = []
        tree = trees.flatten((args, keywords), leaves, _take)
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        numbers = tuple([leaf for leaf in leaves if not isinstance(leaf, jax.Array)])
        kinds = [(x.shape, x.dtype) if isinstance(x, jax.Array) else type(x) for x in leaves]
        key = tree, jax.config.jax_enable_x64, *kinds
        signature = self._known.get(key)
        # Where the numbers may decide a length, the outline is for other lengths.
        if signature is None or numbers or (captures := signature.outline.captures(numbers)) is None:
            signature = remember(self._known, key, self._signature(tree, leaves))
            captures = signature.outline.captures(numbers)
        results = bind(Call(signature.operation, numbers, captures), arrays, signature.specs)
        return trees.unflatten(signature.result, results, leaves)

    def _signature(self, tree: Tree, leaves: list[Any]) -> Signature:
        is_narrow, name = not jax.config.jax_enable_x64, self._signatures.name
        signature = self._signatures.find(default_backend(), tree, specs_of(leaves), is_narrow=is_narrow)
        if written := signature.operation.written:
            raise TypeError(
                f"{name} writes to its argument {_name_of(self._signatures.function, tree, written[0])}, but "
                "JAX's arrays cannot change: write to its copy(), and return that"
            )
        if any(None in spec.shape for spec in signature.specs):
            raise TypeError(
                f"the shape of {name}'s result depends on the contents of an array or on a traced number, "
                "but JAX must know it beforehand: return an array of the largest size, and a count"
            )
        return signature

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else functools.partial(self, owner)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, Operator, self.__wrapped__)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"<operator {self._signatures.name}>"


def _name_of(function: Any, tree: Tree, position: int) -> str:
    is_keyword, first = [*trees.paths(tree)][position][:2]
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return f"`{first if is_keyword else names[first]}`" if is_keyword or first < len(names) else str(first)


def op(function: Callable[..., Any], /) -> Operator:
    """A program, or a function that could be one, as a differentiable function of JAX's arrays."""
    return Operator(function)
