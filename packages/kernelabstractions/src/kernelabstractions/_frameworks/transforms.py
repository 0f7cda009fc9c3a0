"""The code of operations, which programs compile. Each takes a function, some constants, and the leaves.

Profiles show these names.
"""

from typing import Any

import numpy as np

import kernelinterface as ki

from . import trees

__kernel_library__ = True


def structured(function: Any, tree: Any, is_narrow: bool, /, *leaves: Any) -> Any:
    """The user's result, with an array for each number."""
    return ki.each_array(_narrowed if is_narrow else np.asarray, trees.called(function, tree, leaves))


def _narrowed(value: Any) -> Any:
    """For a framework that holds no numbers of 64 bits."""
    array = np.asarray(value)
    if array.dtype == np.float64 or array.dtype == np.complex128:
        return np.asarray(array.astype(np.float32 if array.dtype == np.float64 else np.complex64))
    if array.dtype != np.int64 and array.dtype != np.uint64:
        return array
    narrow = np.asarray(array.astype(np.int32 if array.dtype == np.int64 else np.uint32))
    if np.any(narrow != array):
        raise OverflowError(
            "a result does not fit in 32 bits, which is all that JAX holds without jax_enable_x64"
        )
    return narrow


def op(function: Any, tree: Any, is_narrow: bool, paths: Any, /, *leaves: Any) -> Any:
    result = structured(function, tree, is_narrow, *leaves)
    return tuple([trees.at(result, path) for path in paths])


def _picked(values: Any, positions: Any) -> Any:
    return tuple([values[k] for k in ki.static(positions)])


def _replaced(leaves: Any, positions: Any, values: Any) -> Any:
    known = ki.static(positions)
    return tuple([values[known.index(k)] if k in known else leaves[k] for k in range(len(leaves))])


def forward(function: Any, /, *leaves: Any) -> Any:
    return ki.repeatable(function, leaves, False)


def functional(function: Any, written: Any, /, *leaves: Any) -> Any:
    copies = tuple([leaf.copy() for leaf in _picked(leaves, written)])
    return function(*_replaced(leaves, written, copies)) + copies


def _again(function: Any, leaves: Any, chosen: Any, outputs: Any) -> Any:
    def of_chosen(*values: Any) -> Any:
        return _picked(ki.repeatable(function, _replaced(leaves, chosen, values), True), outputs)

    return of_chosen


def jvp(function: Any, chosen: Any, outputs: Any, /, *leaves: Any) -> Any:
    count = len(leaves) - len(chosen)
    again = _again(function, leaves[:count], chosen, outputs)
    return ki.push_forward(again, _picked(leaves, chosen), leaves[count:])[1]


def backward(function: Any, chosen: Any, outputs: Any, /, *leaves: Any) -> Any:
    count = len(leaves) - len(outputs)
    again = _again(function, leaves[:count], chosen, outputs)
    return ki.pull_back(again, _picked(leaves, chosen), None)[1](leaves[count:])


def vmap(function: Any, mapped: Any, /, *leaves: Any) -> Any:
    batches = _picked(leaves, mapped)

    def member(k: int) -> Any:
        return _replaced(leaves, mapped, [batch[k, ...] for batch in batches])

    # Only its shapes are used, so none of its work is done.
    likes = ki.repeatable(function, member(0), True)
    results = tuple([np.empty((len(batches[0]), *like.shape), like.dtype) for like in likes])
    for k in range(len(batches[0])):
        ki.independent(k, results)
        for result, part in ki.unroll(zip(results, function(*member(k)))):
            if part.shape != result.shape[1:]:
                raise ValueError("under vmap, the shape of an operator's result cannot depend on the data")
            result[k, ...] = part
    return results


def as_derivative(function: Any, /, *leaves: Any) -> None:
    """For `Outline.reached`."""

    def run(number: float) -> float:
        function(*leaves)
        return number

    ki.push_forward(run, (0.0,), (0.0,))


def copy(array: Any, /) -> Any:
    return (array.copy(),)
