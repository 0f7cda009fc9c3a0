"""`map`. Its stores are checked, as in a user's kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from .._indexing import Cartesian, Global, index
from .._kernel import kernel
from .columns import (
    Column,
    Shape,
    Template,
    allocate,
    arrange,
    broadcast_strides,
    columns_on,
    fetched,
    memory_order,
    parts_of,
    prepare,
    stored_type,
    template_of,
)

__kernel_library__ = "map"
__kernel_disjoint__ = True


@ki.algorithm
def map(f: Callable[..., Any], *arrays: Any, out: Any = None) -> Any:
    """`f` of the elements at each index, with NumPy's broadcasting. Numbers are passed as they are.

    An operand may be a tuple or dataclass of arrays, whose elements are then tuples or dataclasses; and if
    `f` gives those, so is the result. `out` may overlap the operands, and arrays that `f` uses.
    """
    if out is not None:
        backend = ki.get_backend((*arrays, out))
        return _map_into(backend, f, columns_on(backend, arrays), out)
    backend, columns, shape = prepare(*arrays)
    target = allocate(backend, shape, result_type(backend, f, columns))
    write(backend, target, f, columns, shape)
    return target.result()


def _map_into(backend: ki.Backend, f: Any, columns: list[Column], out: Any) -> Any:
    arrays = writable_arrays(backend, out)
    value, is_used = backend.result_of(_of_first_into, (_function(f), tuple(columns), arrays))
    like = stored_type(value)
    target = _column_of(arrays, like)
    outs = [array.shape[:ndim] for array, ndim in target.arrays()]
    shape = np.broadcast_shapes(*outs, *(array.shape for c in columns for array, _ in c.arrays()))
    _require_shape(target, shape)
    if is_used or any(
        _clashes(written, read, shape) for written in target.arrays() for c in columns for read in c.arrays()
    ):
        staged = allocate(backend, shape, like)
        write(backend, staged, f, columns, shape)
        f, columns = identity, [staged]
    write(backend, target, f, columns, shape)
    return out


def target_of(backend: ki.Backend, out: Any, like: Any, shape: Shape) -> Column:
    """A user's `out`, for values like `like`. It may overlap anything, and have other dtypes."""
    target = _column_of(writable_arrays(backend, out), like)
    _require_shape(target, shape)
    return target


def room_for(
    backend: ki.Backend, out: Any, like: Any, shape: Shape, f: Any, op: Any, columns: Sequence[Column]
) -> Column:
    """Where a fold by `op` of `f`'s values is to go: in `out`, if it fits there and is never read."""
    if out is not None:
        target = target_of(backend, out, like, shape)
        outs, read = target.parts, [array for column in columns for array, _ in column.arrays()]
        if (
            [array.dtype for array in outs] == [part.dtype for part in parts_of(like)]
            and not any(ki.layouts.may_overlap(a, b) for a in outs for b in read)
            and (f is identity or not backend.result_of(_of_first_into, (f, tuple(columns), outs))[1])
            and not backend.result_of(_fold_touches, (op, template_of(like), outs))
        ):
            return target
    return allocate(backend, shape, like)


def _fold_touches(op: Any, template: Template, outs: tuple[Any, ...]) -> bool:
    return ki.touches(lambda: op(template()[0], template()[0]), outs)


def delivered(backend: ki.Backend, out: Any, result: Column) -> Any:
    """`out`, with a result that `room_for` may have put there already. With none, what `fetched` gives."""
    if out is None:
        return fetched(backend, result)
    array, ndim = result.arrays()[0]
    target = target_of(backend, out, result.example(), array.shape[:ndim])
    if not ki.layouts.may_overlap(target.parts[0], array):
        write(backend, target, identity, [result], array.shape[:ndim])
    return out


def _column_of(arrays: tuple[Any, ...], like: Any) -> Column:
    parts = parts_of(like)
    is_record = len(arrays) == 1 and arrays[0].dtype.names and isinstance(like, tuple)
    if len(arrays) != len(parts) and not is_record:
        raise ValueError(f"the function gives {len(parts)} values, but out holds {len(arrays)} arrays")
    return Column(arrays) if is_record or isinstance(like, np.generic) else Column(arrays, template_of(like))


def _require_shape(target: Column, shape: Shape) -> None:
    if (shapes := {array.shape[:ndim] for array, ndim in target.arrays()}) != {shape}:
        raise ValueError(f"the result has shape {shape}, but out has {' and '.join(str(s) for s in shapes)}")


def writable_arrays(backend: ki.Backend, out: Any) -> tuple[Any, ...]:
    is_no_array = isinstance(out, int | float | complex | list)
    arrays = (out,) if is_no_array else parts_of(ki.asarray(backend, out, copy=False))
    for array in arrays:
        if isinstance(array, ki.DeviceArray):
            is_writable = array.writeable and array.allocation.access != "read"
        elif isinstance(array, np.ndarray):
            is_writable = array.flags.writeable
        else:
            raise TypeError(f"out must hold only arrays, not {type(array).__name__}")
        if not is_writable:
            raise ValueError("out is read-only")
    return arrays


def _clashes(written: tuple[Any, int], read: tuple[Any, int], shape: Shape) -> bool:
    """Whether one item could write what another reads, or what it has itself yet to read."""
    a, b = written[0], read[0]
    if not ki.layouts.may_overlap(a, b):
        return False
    if (
        a.dtype != b.dtype
        or a.dtype.names
        or broadcast_strides(*written, shape) != broadcast_strides(*read, shape)
    ):
        return True
    return a.ndim != written[1] or ki.layouts.byte_distance(a, b) != 0


def identity(value: Any) -> Any:
    return value


def _function(f: Any) -> Any:
    if not callable(f):
        raise TypeError(f"expected a function, not {type(f).__name__}")
    return f


def result_type(backend: ki.Backend, f: Any, columns: Sequence[Column]) -> Any:
    return stored_type(result_of(backend, f, columns))


def result_of(backend: ki.Backend, f: Any, columns: Sequence[Column]) -> Any:
    """An example of what `f` gives, in which Python's numbers are still Python's."""
    return (
        columns[0].example()
        if f is identity
        else backend.result_of(_of_first, (_function(f), tuple(columns)))
    )


def _of_first(f: Any, columns: tuple[Column, ...]) -> Any:
    return f(*[column.first() for column in columns])


def _of_first_into(f: Any, columns: tuple[Column, ...], outs: tuple[Any, ...]) -> tuple[Any, bool]:
    """And whether `f` reaches the outputs by a way of its own."""
    values = [column.first() for column in columns]
    return f(*values), ki.touches(lambda: f(*values), outs)


def write(backend: ki.Backend, target: Column, f: Any, columns: Sequence[Column], shape: Shape) -> None:
    if 0 not in shape:
        order = memory_order(target, shape, range(len(shape)))
        (target, *columns), (extents,) = arrange([target, *columns], shape, order)
        _map(backend)(target, f, tuple(columns), ndrange=extents)


@kernel
def _map(target: Column, f: Any, columns: tuple[Column, ...]) -> None:
    at = index(Global, Cartesian)
    value = f(*[column.get(at) for column in columns])
    for array, part in zip(target.parts, target.split(value)):
        array[at] = part
