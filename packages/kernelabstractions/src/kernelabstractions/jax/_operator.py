"""`op`: from a call's arguments to the primitive, and from its results to the function's."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import kernelinterface as ki

from .._frameworks import operators, trees
from .._frameworks.operations import remember
from .._frameworks.operators import Signature
from .._frameworks.trees import Tree
from ._lowering import Call, default_backend, specs_of
from ._primitive import bind

_MOST_FLOATS = 4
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


def _take_floats(value: Any, leaves: list[Any]) -> Tree | None:
    """XLA compiles again for each constant. Floats go as their bits, since JAX may hold only float32."""
    if type(value) is float:
        return trees.leaf(jnp.asarray(np.array([value]).view(np.uint32)), leaves, "bits")
    return _take(value, leaves)


class _UnknownShape(TypeError):
    pass


class Operator(operators.Operator):
    """A function of JAX's arrays."""

    _floats: frozenset[tuple[float, ...]] = frozenset()
    """Those that calls have had, until there are many."""

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if len(self._floats) >= _MOST_FLOATS:
            with contextlib.suppress(ki.CompileError, _UnknownShape):  # It needs their values.
                return self._call(args, keywords, _take_floats)
        return self._call(args, keywords, _take)

    def _call(self, args: tuple[Any, ...], keywords: dict[str, Any], take: trees.Take) -> Any:
        leaves: list[Any] = []
        tree = trees.flatten((args, keywords), leaves, take)
        arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
        numbers = tuple([leaf for leaf in leaves if not isinstance(leaf, jax.Array)])
        kinds = [(x.shape, x.dtype) if isinstance(x, jax.Array) else repr(x) for x in leaves]
        signature = self._known.get(key := (tree, jax.config.jax_enable_x64, *kinds))
        if signature is None or not signature.outline.holds(numbers) or not signature.captures.are_current():
            signature = remember(self._known, key, self._signature(tree, leaves))
            if len(self._floats) < _MOST_FLOATS:
                self._floats |= {tuple([number for number in numbers if isinstance(number, float)])}
        results = bind(Call(signature.operation, signature.captures, numbers), arrays, signature.specs)
        return trees.unflatten(signature.result, results, leaves)

    def _signature(self, tree: Tree, leaves: list[Any]) -> Signature:
        is_narrow, name = not jax.config.jax_enable_x64, self.name
        signature = self._find(default_backend(), tree, specs_of(leaves), is_narrow=is_narrow)
        if written := signature.operation.written:
            raise TypeError(
                f"{name} writes to its argument {_name_of(self.function, tree, written[0])}, but "
                "JAX's arrays cannot change: write to its copy(), and return that"
            )
        if any(None in spec.shape for spec in signature.specs):
            raise _UnknownShape(
                f"the shape of {name}'s result depends on the contents of an array or on a traced number, "
                "but JAX must know it beforehand: return an array of the largest size, and a count"
            )
        return signature


def _name_of(function: Any, tree: Tree, position: int) -> str:
    is_keyword, first = [*trees.paths(tree)][position][:2]
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    return f"`{first if is_keyword else names[first]}`" if is_keyword or first < len(names) else str(first)


class _Method(operators.Method, Operator):
    pass


def op(function: Callable[..., Any], /) -> Operator:
    """A program, or a function that could be one, as a differentiable function of JAX's arrays."""
    return operators.make(function, Operator, _Method)
