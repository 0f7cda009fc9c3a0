"""The array class of every backend whose memory the host cannot use directly."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import _transfer, _views
from ._backend import Access, Backend
from ._plugins import provider
from ._views import Layout, Shape

_MOST_ALIGNMENT = 16


class Operations(Protocol):
    """Computing with device arrays, which the `kernelinterface_operations` hook provides."""

    def ufunc(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """As `__array_ufunc__`."""

    def function(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """As `__array_function__`. Methods such as `sum` and `astype` come here too."""

    def assign(self, dst: "DeviceArray", value: Any) -> None:
        """`dst[...] = value`, with broadcasting and casting."""


def operations() -> Any:
    return provider("operations", "computing with device arrays needs the kernelabstractions package")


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
    layout = _views.make_layout(dtype, strides, offset)
    return layout, _kind(backend, layout, access != "write", writeable and access != "read")


def _exported(protocol: str) -> property:
    return property(lambda self: self.backend.export(self, protocol))


def _method(function: Any) -> Callable[..., Any]:
    """NumPy hands the call back to `__array_function__` or `__array_ufunc__`."""
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(self: "DeviceArray") -> Any:
        if self.shape:
            raise TypeError(f"only a 0-d array can be converted to {kind.__name__}: use item or to_numpy")
        return kind(self.item())

    return convert


def _ints(args: tuple[Any, ...]) -> Shape:
    """The arguments of a method that takes ints, one by one or in a sequence."""
    if len(args) == 1 and (isinstance(args[0], tuple | list | range) or getattr(args[0], "ndim", 0) == 1):
        args = args[0]
    return tuple(map(operator.index, args))


class DeviceArray(NDArrayOperatorsMixin):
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
            strides = _views.c_strides(shape, dtype.itemsize)
        traits = _traits(backend, dtype, strides, offset % _MOST_ALIGNMENT, allocation.access, writeable)
        values = (backend, allocation, offset, shape, strides, dtype, writeable, *traits)
        for set_slot, value in zip(_SETTERS, values):
            set_slot(self, value)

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
        return self.size * self.dtype.itemsize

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
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        writeable = writeable and self.writeable
        return DeviceArray(
            self.backend, self.allocation, shape, dtype, strides, self.offset + offset, writeable
        )

    def __getitem__(self, key: Any) -> "DeviceArray":
        view = self._select(key)
        entries = key if isinstance(key, tuple) else (key,)
        if not view.shape and not any(entry is Ellipsis or isinstance(entry, str) for entry in entries):
            raise TypeError(
                "scalar indexing of a device array on the host would be slow: "
                "use to_numpy(a)[i], or a.item(i) for one element"
            )
        return view

    def _select(self, key: Any) -> "DeviceArray":
        if not isinstance(key, str):
            return self.restride(*_views.basic_index(self.shape, self.strides, key))
        if key not in (self.dtype.names or ()):
            raise ValueError(f"no field of name {key!r} in {self.dtype}")
        field, offset = self.dtype.fields[key][:2]  # type: ignore[index]
        strides = self.strides + _views.c_strides(field.shape, field.base.itemsize)
        return self.restride(self.shape + field.shape, strides, offset, field.base)

    def __iter__(self) -> Iterator["DeviceArray"]:
        return (self[k] for k in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def transpose(self, *axes: Any) -> "DeviceArray":
        is_default = not axes or axes[0] is None
        order = normalize_axis_tuple(range(self.ndim)[::-1] if is_default else _ints(axes), self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"axes {order} do not match an array with {self.ndim} axes")
        return self.restride(tuple(self.shape[k] for k in order), tuple(self.strides[k] for k in order))

    @property
    def T(self) -> "DeviceArray":
        return self.transpose()

    def reshape(self, *shape: Any) -> "DeviceArray":
        """A view if the strides allow one, else a copy, as in NumPy."""
        new_shape = _views.resolve_shape(_ints(shape), self.size)
        strides = _views.reshaped_strides(self.shape, self.strides, self.itemsize, new_shape)
        return self.copy().reshape(new_shape) if strides is None else self.restride(new_shape, strides)

    def ravel(self) -> "DeviceArray":
        return self.reshape(-1)

    def flatten(self) -> "DeviceArray":
        return self.copy().ravel()

    def broadcast_to(self, shape: int | Shape) -> "DeviceArray":
        """A read-only view, as from `np.broadcast_to`."""
        shape = _ints((shape,))
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise ValueError(f"cannot broadcast an array of shape {self.shape} to {shape}")
        kept = tuple(0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides))
        return self.restride(shape, (0,) * (len(shape) - self.ndim) + kept, writeable=False)

    @property
    def real(self) -> "DeviceArray":
        return self._part(0) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> "DeviceArray":
        if self.dtype.kind == "c":
            return self._part(1)
        zero = _transfer.empty(self.backend, (), self.dtype)
        zero.fill(0)
        return zero.broadcast_to(self.shape)

    def _part(self, which: int) -> "DeviceArray":
        return self.restride(self.shape, self.strides, which * self.itemsize // 2, f"f{self.itemsize // 2}")

    # Contents

    def fill(self, value: Any) -> None:
        _transfer.fill(self, value)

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
        position: tuple[Any, ...] = _ints(index)
        if not position and self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        if len(position) not in (0, 1, self.ndim):
            raise ValueError(f"item takes one index, or one for each of {self.ndim} axes, not {position}")
        if len(position) == 1 and self.ndim != 1:
            position = np.unravel_index(_views.position(position[0], 0, self.size), self.shape)
        return _transfer.download(self._select(position)).item()

    __int__, __float__, __complex__ = map(_conversion, (int, float, complex))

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

    # Computing

    def __setitem__(self, key: Any, value: Any) -> None:
        view = self._select(key) if isinstance(key, str) else self[key]
        if isinstance(value, int | float | complex | np.generic):
            view.fill(value)
        else:
            operations().assign(view, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return operations().ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return operations().function(function, args, kwargs)

    def astype(self, dtype: Any, *, copy: bool = True) -> "DeviceArray":
        return operations().function(np.astype, (self, dtype), {"copy": copy})

    sum, prod, mean, min, max = map(_method, (np.sum, np.prod, np.mean, np.min, np.max))
    any, all, argmin, argmax = map(_method, (np.any, np.all, np.argmin, np.argmax))
    cumsum, cumprod, argsort, clip = map(_method, (np.cumsum, np.cumprod, np.argsort, np.clip))

    def conj(self) -> Any:
        return np.conj(self) if self.dtype.kind == "c" else self


def layout_of(array: Any) -> Layout:
    """The layout of a device array or a `numpy.ndarray`."""
    if isinstance(array, DeviceArray):
        return array.layout
    return _views.make_layout(array.dtype, array.strides, array.__array_interface__["data"][0])


def may_overlap(a: Any, b: Any) -> bool:
    """Whether two arrays, both on devices or both on the host, could share bytes."""
    if not isinstance(a, DeviceArray):
        return bool(np.may_share_memory(a, b))
    shift = a.backend.distance(a.memory, b.memory) if a.backend is b.backend else None
    if shift is None or not (a.size and b.size):
        return False
    (a_low, a_high), (b_low, b_high) = (_views.byte_span(x.shape, x.strides, x.itemsize) for x in (a, b))
    return a.offset + a_low < shift + b.offset + b_high and shift + b.offset + b_low < a.offset + a_high


def byte_distance(a: Any, b: Any) -> int:
    """From the first element of one array to that of another, which `may_overlap` it."""
    if isinstance(a, np.ndarray):
        return int(b.ctypes.data - a.ctypes.data)
    return int(a.backend.distance(a.memory, b.memory) + b.offset - a.offset)


_SETTERS = [getattr(DeviceArray, name).__set__ for name in DeviceArray.__slots__]
