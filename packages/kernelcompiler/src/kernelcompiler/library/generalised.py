"""Calling a function on the last axes of its operands, as a generalised ufunc does."""

from typing import Any

import numpy as np

__kernel_library__ = True


def _core_lengths(name: str, operands: Any, cores: Any) -> Any:
    """A function that gives the length of a core axis by its label, once all operands agree on it."""
    if any(x.ndim < len(core) for x, core in zip(operands, cores)):
        raise TypeError(f"an operand of {name} has fewer axes than its layout asks for")
    pairs = [pair for x, core in zip(operands, cores) for pair in zip(core[::-1], x.shape[::-1])]

    def length_of(label: str) -> int:
        return [length for other, length in pairs if other == label][0]

    if any(length != length_of(label) for label, length in pairs):
        raise ValueError(f"the operands of {name} have a mismatch in a core dimension")
    return length_of


def _part(at: tuple[int, ...], x: Any, core: Any, is_array: bool) -> Any:
    """Not through `np.broadcast_to`, since the function may write to its inputs."""
    mine = [min(k, length - 1) for k, length in zip(at[len(at) - x.ndim + len(core) :], x.shape)]
    return x[*mine, None] if is_array and not core else x[tuple(mine)]


def apply(name: str, function: Any, cores: Any, dtypes: Any, are_arrays: Any, inputs: Any, given: Any) -> Any:
    """`cores` has the labels of each operand's last axes. `given` has all the outputs, or none."""
    count, operands = len(inputs), (*inputs, *given)
    length_of = _core_lengths(name, operands, cores)
    outer = np.broadcast_shapes(*[x.shape[: x.ndim - len(core)] for x, core in zip(operands, cores)])
    shapes = [(*outer, *map(length_of, core)) for core in cores]
    if any(out.shape != shape for out, shape in zip(given, shapes[count:])):
        raise ValueError(f"an output of {name} does not have the shape that its inputs broadcast to")
    outputs = [
        given[k].astype(dtype, copy=False) if given else np.empty(shapes[count + k], dtype)
        for k, dtype in enumerate(dtypes[count:])
    ]
    for at in np.ndindex(outer):
        function(*[_part(at, *each) for each in zip((*inputs, *outputs), cores, are_arrays)])
    for out, result in zip(given, outputs):
        if out.dtype != result.dtype:
            out[...] = result.astype(out.dtype)
    results = given or tuple(out[()] for out in outputs)
    return results[0] if len(results) == 1 else results or None
