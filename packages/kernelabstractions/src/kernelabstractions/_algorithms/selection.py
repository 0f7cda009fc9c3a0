"""`compress`."""

import math
from typing import Any

import kernelinterface as ki

from .._kernel import kernel
from .columns import allocate, prepare, stored_type
from .lines import Lines, index_type, lines_of
from .packing import Packing, packing_of, trimmed_column

__kernel_library__ = "compress"
__kernel_disjoint__ = True
__kernel_inbounds__ = True


@ki.replayed
def compress(mask: Any, x: Any) -> Any:
    """`x[mask]`: the elements, or rows, where `mask` is true, in order. It waits to learn how many."""
    backend = ki.get_backend((mask, x))
    (_, flags, covered), (_, columns, shape) = prepare(mask), prepare(x)
    if flags[0].template or flags[0].parts[0].dtype.names:
        raise TypeError("the mask must be one array of bools or numbers")
    if not covered:  # As in NumPy, it chooses the whole of `x`, along a new axis.
        return compress(flags[0].parts[0][None], columns[0].view(lambda array, _: array[None]).result())
    if shape[: len(covered)] != covered:
        raise ValueError(f"a mask of shape {covered} does not match the leading axes of shape {shape}")
    like, axes = stored_type(columns[0].example()), range(len(covered))
    if 0 in covered:
        return allocate(backend, (0, *shape[len(covered) :]), like).result()
    chosen = lines_of(flags, covered, axes, index_type(math.prod(covered))(0), bool)
    row = shape[len(covered) :]
    packing = packing_of(backend, chosen, math.prod(row) == 1)
    new_shape = (packing.room(math.prod(row) * columns[0].value_bytes()), *row)
    result = allocate(backend, new_shape, like)
    if 0 not in new_shape:
        lines = lines_of(columns, shape, axes, like)
        _pack(backend)(lines_of([result], new_shape, [0], like), lines, packing, **packing.sizes(lines))
    if new_shape[0] < chosen.length:
        return result.result()
    return backend.on_host(trimmed_column, result, packing.total)


@kernel(padding="skip")
def _pack(target: Lines, lines: Lines, packing: Packing) -> None:
    _, block, inner = packing.runs.locate(lines)
    position = packing.before(block)
    for at in packing.run(block):
        if packing.chosen.get(0, at, 0):
            target.put(0, position, inner, lines.get(0, at, inner))
            position += 1
