"""Arrays of values of any type. A tuple or struct is kept as a tuple or struct of arrays."""

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

import kernelinterface as ki
from kernelinterface import structures

__kernel_library__ = True
__kernel_disjoint__ = True
__kernel_inbounds__ = True

_REMEMBERED = 256
_ARRAYS = np.ndarray, ki.DeviceArray

Shape: TypeAlias = tuple[int, ...]
Template: TypeAlias = Callable[[], tuple[Any, tuple[Any, ...]]]
"""Gives an example value and its parts. As a closure, it can hold small host arrays on any backend."""


class Column(NamedTuple):
    parts: tuple[Any, ...]
    """An array for each part of a value, with more axes for a small array. A number stands for itself."""
    template: Template | None = None
    """None if a value is its one part."""

    # Device code

    def get(self, index: Any) -> Any:
        values = tuple(part[index] if isinstance(part, np.ndarray) else part for part in self.parts)
        return self._value(values)

    def first(self) -> Any:
        """Of a column whose parts have no axes of their own. It is loaded, so no branch on it is decided."""
        values = tuple(
            part[(0,) * part.ndim] if isinstance(part, np.ndarray) else part for part in self.parts
        )
        return self._value(values)

    def _value(self, values: tuple[Any, ...]) -> Any:
        return values[0] if self.template is None else convert(self.template, values)

    def split(self, value: Any) -> tuple[Any, ...]:
        return (value,) if self.template is None else ki.rebuild(self.template()[1], ki.leaves(value))

    def put(self, index: Any, value: Any) -> None:
        for array, part in zip(self.parts, self.split(value)):
            array[index] = part

    def local(self, length: int) -> "Column":
        """Room in local memory for such values."""
        examples = self.parts if self.template is None else self.template()[1]
        shapes = [(length, *(() if self.template is None else _shape_of(part))) for part in examples]
        return Column(tuple(ki.localmem(shape, p.dtype) for shape, p in zip(shapes, examples)), self.template)

    # Host code

    def arrays(self) -> list[tuple[Any, int]]:
        """Each array, with the number of its axes that index values."""
        if self.template is None:
            return [(part, part.ndim) for part in self.parts if isinstance(part, _ARRAYS)]
        extra = [np.ndim(part) for part in self.template()[1]]
        return [(part, part.ndim - ndim) for part, ndim in zip(self.parts, extra) if is_array(part)]

    def view(self, change: Callable[[Any, int], Any]) -> "Column":
        if self.template is None:
            return Column((change(part, part.ndim),)) if isinstance(part := self.parts[0], _ARRAYS) else self
        changed = iter([change(*pair) for pair in self.arrays()])
        return Column(tuple(next(changed) if is_array(part) else part for part in self.parts), self.template)

    def example(self) -> Any:
        return self.template()[0] if self.template else _zero(self.parts[0])

    def value_bytes(self) -> int:
        return sum(np.asarray(part).nbytes for part in parts_of(self.example()))

    def result(self) -> Any:
        """The arrays, in the structure of a value."""
        return self.parts[0] if self.template is None else assemble(self.example(), self.parts)


def convert(template: Template, value: Any) -> Any:
    return ki.rebuild(template()[0], ki.leaves(value))


def as_dtype(dtype: Any, x: Any) -> Any:
    """`dtype.type(x)`, with the unit that a time's type lacks. It serves the host and devices."""
    if dtype.kind not in "mM":
        return dtype.type(x)
    return x.astype(dtype) if isinstance(x, np.generic) else dtype.type(x, np.datetime_data(dtype))


def _shape_of(part: Any) -> Shape:
    return part.shape if isinstance(part, np.ndarray) else ()


def is_array(thing: Any) -> bool:
    return isinstance(thing, _ARRAYS)


def _is_part(thing: Any) -> bool:
    return is_array(thing) or (
        isinstance(thing, int | float | complex | np.generic) and not isinstance(thing, enum.Enum)
    )


def parts_of(value: Any) -> tuple[Any, ...]:
    return (value,) if ki.is_number(value) else tuple(filter(_is_part, structures.walk(value)))


def assemble(like: Any, parts: Sequence[Any]) -> Any:
    remaining = iter(parts)
    return structures.transform(like, lambda leaf: next(remaining) if _is_part(leaf) else leaf)


def template_of(like: Any) -> Template:
    if isinstance(like, np.generic) and ki.dtype_kind(like.dtype) in "biufc":
        like = _one_object(cast(Any, type(like)), like.tobytes())
    both = like, parts_of(like)
    return lambda: both


@functools.lru_cache
def _one_object(cls: Any, data: bytes) -> Any:
    """A launch tests a constant far sooner by its identity than by its bits."""
    return np.frombuffer(data, cls)[0]


def stored_type(like: Any) -> Any:
    """An example value as it comes back from arrays: Python's numbers become NumPy's."""
    if isinstance(like, np.generic):
        return like
    parts = parts_of(like)
    if not parts or any(isinstance(leaf, list) for leaf in structures.walk(like)):
        raise TypeError(
            f"the function must give numbers, or tuples or structs of them, not {type(like).__name__}"
        )
    return assemble(like, [np.zeros_like(part)[()] for part in parts])


def _zero(part: Any) -> Any:
    return np.zeros((), part.dtype)[()] if is_array(part) else part


def column_of(operand: Any) -> Column:
    """Of an array, a number, or a tuple or struct of them, already on the backend."""
    if _is_part(operand):
        return Column((operand,))
    parts = parts_of(operand)
    if not any(map(is_array, parts)):
        raise TypeError(f"expected an array, or a tuple or dataclass of arrays, not {type(operand).__name__}")
    return Column(parts, template_of(assemble(operand, [_zero(part) for part in parts])))


def allocate(backend: ki.Backend, shape: Shape, like: Any) -> Column:
    if isinstance(like, np.generic):
        return Column((ki.allocate(backend, shape, like.dtype),))
    arrays = tuple(ki.allocate(backend, shape + part.shape, part.dtype) for part in parts_of(like))
    return Column(arrays, template_of(like))


def fetched(backend: ki.Backend, column: Column) -> Any:
    """Its arrays, or if they have no axes, their one value on the host. That waits for the queue."""
    if any(ndim for _, ndim in column.arrays()):
        return column.result()
    return column._replace(parts=tuple(scalar_of(backend, part) for part in column.parts)).result()


def scalar_of(backend: ki.Backend, array: Any) -> Any:
    on_host = array if backend.capabilities.host_arrays else backend.on_host(ki.to_numpy, array)
    return backend.on_host(operator.getitem, on_host, ())


def prepare(*operands: Any) -> tuple[ki.Backend, list[Column], Shape]:
    """The operands' one backend, their columns, and the shape that they broadcast to."""
    backend = ki.get_backend(operands[0] if len(operands) == 1 else operands)
    columns = columns_on(backend, operands)
    shapes = {array.shape for column in columns for array, _ in column.arrays()}
    return backend, columns, shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def columns_on(backend: ki.Backend, operands: Sequence[Any]) -> list[Column]:
    columns = [column_of(x if type(x) is ki.DeviceArray else _adopt(backend, x)) for x in operands]
    for column in columns:
        for part in column.parts:
            if type(part) is ki.DeviceArray and part.allocation.access == "write":
                raise ValueError('an operand is write-only: it was allocated with access="write"')
    return columns


def _adopt(backend: ki.Backend, operand: Any) -> Any:
    """Its arrays are known to be on the backend, so only one in the wrong byte order is copied."""
    is_plain = type(operand) is np.ndarray and operand.dtype in ki.ALL_TYPES
    if is_plain or isinstance(operand, int | float | complex | np.generic):
        return operand
    if isinstance(operand, list | range):
        raise TypeError(
            f"expected an array, not a {type(operand).__name__}: move it with asarray(backend, x)"
        )
    for leaf in structures.walk(operand):
        if hasattr(leaf, "strides") and (name := _own_operation(leaf)):
            raise TypeError(
                f"an operand is a {type(leaf).__name__}, whose own {name} would not be called. "
                "For its bare elements, use np.asarray"
            )
    return ki.asarray(backend, operand)


def _own_operation(array: Any) -> str | None:
    """What makes an array's elements more than their numbers, as units do."""
    cls = type(array)
    if cls.__module__.startswith("numpy") or (hasattr(cls, "__dlpack__") and not issubclass(cls, np.ndarray)):
        return None
    # A backend has adopted it, or only one can, as one of its driver's own arrays.
    if hasattr(cls, "__kernel_write__") or not hasattr(array, "__array__"):
        return None
    names = "__getitem__", "__array_ufunc__"
    return next((name for name in names if isinstance(getattr(cls, name, None), FunctionType)), None)


def restride(array: Any, shape: Shape, strides: Shape) -> Any:
    if shape == array.shape and strides == array.strides:
        return array
    if isinstance(array, ki.DeviceArray):
        return array.restride(shape, strides)
    return np.lib.stride_tricks.as_strided(array, shape, strides, subok=True)


def broadcast_strides(array: Any, ndim: int, shape: Shape) -> Shape:
    return _broadcast(array.shape[:ndim], array.strides, len(shape))


@functools.lru_cache(_REMEMBERED)
def _broadcast(shape: Shape, strides: Shape, rank: int) -> Shape:
    return (0,) * (rank - len(shape)) + tuple(
        stride * (extent != 1) for extent, stride in zip(shape, strides)
    )


def arrange(
    columns: Sequence[Column], shape: Shape, *groups: Sequence[int]
) -> tuple[tuple[Column, ...], tuple[Shape, ...]]:
    """Views with each group's axes in turn, merged where all strides allow; and the groups' shapes."""
    strides = [broadcast_strides(array, ndim, shape) for column in columns for array, ndim in column.arrays()]
    shapes, merged = _merged(shape, tuple(strides), *map(tuple, groups))
    new_shape, new_strides = sum(shapes, ()), iter(merged)

    def change(array: Any, ndim: int) -> Any:
        return restride(array, new_shape + array.shape[ndim:], next(new_strides) + array.strides[ndim:])

    return tuple([column.view(change) for column in columns]), shapes


@functools.lru_cache(_REMEMBERED)
def _merged(
    shape: Shape, strides: tuple[Shape, ...], *groups: Shape
) -> tuple[tuple[Shape, ...], list[Shape]]:
    """Each group's shape, and each array's strides."""
    merged = [
        ki.layouts.coalesce(
            tuple(shape[axis] for axis in group), *(tuple(own[axis] for axis in group) for own in strides)
        )
        for group in groups
    ]
    return tuple(extents for extents, _ in merged), [sum(each, ()) for each in zip(*(s for _, s in merged))]


def memory_order(column: Column, shape: Shape, axes: Sequence[int]) -> list[int]:
    """The axes, from the column's longest stride to its shortest."""
    if len(axes) < 2:
        return list(axes)
    strides = broadcast_strides(*column.arrays()[0], shape)
    return sorted(axes, key=lambda axis: -abs(strides[axis]) or -(1 << 63))
