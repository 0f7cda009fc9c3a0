"""The array class of every backend whose memory the host cannot use directly."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from . import _transfer, _views
from ._backend import Access, Backend
from ._dtypes import as_dtype
from ._operators import Operators, delegated
from ._replay import HINTS, replayed
from .layouts import Layout, Shape, c_strides, make_layout

_MOST_ALIGNMENT = 16
_NUMBERS = int, float, complex, np.generic
_assign, _gather, _scatter = map(delegated, ("assign", "gather", "scatter"))


class Allocation:
    """A backend's memory, shared by all views of it. `memory` is None after `unsafe_free`."""

    __slots__ = ("access", "memory")

    def __init__(self, memory: Any, access: Access = "readwrite") -> None:
        self.memory, self.access = memory, access


@functools.cache
def _kind(backend: Backend, layout: Layout, readable: bool, writeable: bool) -> object:
    return object()


@functools.lru_cache(1024)
def _traits(
    backend: Backend, dtype: np.dtype[Any], strides: Shape, offset: int, access: Access, writeable: bool
) -> tuple[Layout, object]:
    layout = make_layout(dtype, strides, offset)
    return layout, _kind(backend, layout, access != "write", writeable and access != "read")


def _exported(protocol: str) -> property:
    return property(lambda self: self.backend.export(self, protocol))


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(self: "DeviceArray") -> Any:
        if self.shape:
            raise TypeError(f"only a 0-d array can be converted to {kind.__name__}: use item or to_numpy")
        return kind(self.item())

    return convert


class DeviceArray(Operators):
    """A strided view of device memory. `offset` and `strides` are in bytes. Attributes are read-only."""

    __slots__ = (
        *("backend", "allocation", "offset", "shape", "strides", "dtype"),
        *("writeable", "layout", "kind", "__weakref__"),
    )
    __hash__ = None  # type: ignore[assignment]

    backend: Backend
    allocation: Allocation
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]
    writeable: bool
    """Whether the host may change it. Kernels must also respect `allocation.access`."""
    layout: Layout
    kind: object
    """Identical for arrays that the same compiled code accepts, so that a launch checks one thing."""

    def __init__(
        self,
        backend: Backend,
        allocation: Allocation,
        shape: Shape,
        dtype: np.dtype[Any],
        strides: Shape | None = None,
        offset: int = 0,
        writeable: bool = True,
    ) -> None:
        """For backends and libraries, which must make sure that the view lies within the allocation."""
        if strides is None:
            strides = c_strides(shape, dtype.itemsize)
        traits = _traits(backend, dtype, strides, offset % _MOST_ALIGNMENT, allocation.access, writeable)
        _set(self, backend, allocation, offset, shape, strides, dtype, writeable, traits[0], traits[1])

    def moved(self, allocation: Allocation, offset: int) -> "DeviceArray":
        """For backends, the quickest way to make an array: one like this, in a place as well aligned."""
        array: Any = _Unfinished()
        array.backend, array.allocation, array.offset = self.backend, allocation, offset
        array.shape, array.strides, array.dtype = self.shape, self.strides, self.dtype
        array.writeable, array.layout, array.kind = self.writeable, self.layout, self.kind
        array.__class__ = DeviceArray
        return array

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("real", "imag"):
            raise AttributeError(f"a device array's {name} cannot be set: make a view, as with reshape")
        getattr(self, name)[...] = value

    @property
    def memory(self) -> Any:
        """What `Backend.allocate` returned."""
        memory = self.allocation.memory
        if memory is None:
            raise ValueError("this array's memory was released by unsafe_free")
        return memory

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements are adjacent, in C order."""
        return _views.is_c_contiguous(self.shape, self.strides, self.dtype.itemsize)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    # Views

    def restride(
        self, shape: Shape, strides: Shape, offset: int = 0, dtype: Any = None, writeable: bool = True
    ) -> "DeviceArray":
        """An unchecked view, `offset` bytes further on, like NumPy's `as_strided`."""
        dtype = self.dtype if dtype is None else as_dtype(dtype)
        writeable = writeable and self.writeable
        return DeviceArray(
            self.backend, self.allocation, shape, dtype, strides, self.offset + offset, writeable
        )

    def __getitem__(self, key: Any) -> "DeviceArray":
        view = self._select(key)
        if view is None:
            return _gather(self, key)
        if not view.shape:
            self._check_scalar_key(key)
        return view

    def __setitem__(self, key: Any, value: Any) -> None:
        view = self if key is ... else self._select(key)
        if view is None:
            return _scatter(self, key, value)
        if not view.shape:
            self._check_scalar_key(key)
        if isinstance(value, _NUMBERS):
            view.fill(value)
        else:
            _assign(view, value)

    def _check_scalar_key(self, key: Any) -> None:
        entries = key if isinstance(key, tuple) else (key,)
        if not any(entry is Ellipsis or isinstance(entry, str) for entry in entries):
            raise TypeError(
                "scalar indexing of a device array on the host would be slow: "
                "use to_numpy(a)[i], a.item(i) for one element, or a[i, ...] for a 0-d view"
            )

    def _select(self, key: Any) -> Any:
        """The view that `key` names, or None if it names no view."""
        if not isinstance(key, str):
            place = _views.basic_index(self.shape, self.strides, key)
            return place and self.restride(*place)
        if key not in (self.dtype.names or ()):
            raise ValueError(f"no field of name {key!r} in {self.dtype}")
        field, offset = self.dtype.fields[key][:2]  # type: ignore[index]
        strides = self.strides + c_strides(field.shape, field.base.itemsize)
        return self.restride(self.shape + field.shape, strides, offset, field.base)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return (self[k] for k in range(len(self)))

    def transpose(self, *axes: Any) -> "DeviceArray":
        order = _views.hollow(range(self.ndim)).transpose(*axes).shape
        return self.restride(tuple(self.shape[k] for k in order), tuple(self.strides[k] for k in order))

    @property
    def T(self) -> "DeviceArray":
        return self.restride(self.shape[::-1], self.strides[::-1])

    def reshape(self, *shape: Any) -> "DeviceArray":
        """A view if the strides allow one, else a copy, as in NumPy."""
        new_shape = _views.hollow(self.size).reshape(*shape).shape
        strides = _views.reshaped_strides(self.shape, self.strides, self.itemsize, new_shape)
        return self.copy().reshape(new_shape) if strides is None else self.restride(new_shape, strides)

    # Contents

    def fill(self, value: Any) -> None:
        _transfer.fill(self, value)

    @replayed
    def copy(self) -> "DeviceArray":
        result = _transfer.empty(self.backend, self.shape, self.dtype)
        _transfer.copy(result, self)
        return result

    def __deepcopy__(self, memo: Any = None) -> "DeviceArray":
        return self.copy()

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        return _transfer.upload, (self.backend, _transfer.download(self))

    def item(self, *index: Any) -> Any:
        """One element as a Python number, as in NumPy. It waits for the queue."""
        if not (index or self.shape):
            return _transfer.download(self).item()
        position = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        position = tuple(map(operator.index, position))
        if not position and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        if len(position) not in (0, 1, self.ndim):
            raise ValueError(f"item takes one index, or one for each of {self.ndim} axes, not {position}")
        if len(position) == 1 and self.ndim != 1:
            position = np.unravel_index(_views.position(position[0], 0, self.size), self.shape)
        return _transfer.download(self._select(position)).item()

    __int__, __float__, __complex__ = map(_conversion, (int, float, complex))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d array of integers can be used as an int")
        return int(self.item())

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of {self.size} elements is ambiguous: use any or all"
            )
        return bool(self.item())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"this array is on {self.backend!r}: copy it to the host with to_numpy")

    __dlpack__, __dlpack_device__ = _exported("__dlpack__"), _exported("__dlpack_device__")
    __cuda_array_interface__ = _exported("__cuda_array_interface__")
    __sycl_usm_array_interface__ = _exported("__sycl_usm_array_interface__")

    def __repr__(self) -> str:
        contents = "freed" if self.allocation.memory is None else _transfer.summary(self, "DeviceArray(")
        return f"DeviceArray({contents}, shape={self.shape}, dtype={self.dtype}, on={self.backend!r})"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else super().__format__(spec)


class _Unfinished(DeviceArray):
    __slots__ = ()
    __init__, __setattr__ = object.__init__, object.__setattr__  # type: ignore[assignment]


def _setter() -> Callable[..., None]:
    """Sets an array's slots, in their order. A loop would take twice as long."""
    a, b, c, d, e, f, g, h, i, _ = (getattr(DeviceArray, name).__set__ for name in DeviceArray.__slots__)

    def set_all(array: DeviceArray, *values: Any) -> None:
        r, s, t, u, v, w, x, y, z = values
        a(array, r), b(array, s), c(array, t), d(array, u), e(array, v)
        f(array, w), g(array, x), h(array, y), i(array, z)

    return set_all


_set = _setter()
HINTS[DeviceArray] = operator.attrgetter("kind", "shape")
