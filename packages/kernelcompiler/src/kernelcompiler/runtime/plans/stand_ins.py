"""What a host function is given while it is recorded. None of it shows what may differ in a later call."""

from typing import Any, NoReturn, TypeAlias

import numpy as np

import kernelinterface as ki
from kernelinterface.layouts import Shape, c_strides

from .plan import PlanBuilder, Register

Form: TypeAlias = tuple[Shape, Shape, np.dtype[Any], int, bool]
"""An array's shape, strides, dtype, offset, and whether it is writeable."""

_OF_THE_TYPE = "dtype", "shape", "strides", "ndim", "size", "itemsize", "nbytes"


class Unreplayable(Exception):
    """The function does what a plan cannot. If that is to read a number, the argument is its register."""


class Opaque:
    """A user's function, a number, or what an action gives. It can only be passed on.

    A number's class shows through, to `isinstance`.
    """

    __slots__ = ("_number", "opaque_register")

    def __init__(self, register: Register, number: Any = None) -> None:
        self.opaque_register, self._number = register, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Opaque if self._number is None else type(self._number)

    def __getattr__(self, name: str) -> Any:
        if self._number is not None and (name in _OF_THE_TYPE or not hasattr(self._number, name)):
            return getattr(self._number, name)
        self._refuse()

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise Unreplayable(*([] if self._number is None else [self.opaque_register]))

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __bool__ = _refuse
    __int__ = __index__ = __float__ = __complex__ = __array__ = __str__ = __format__ = _refuse


class OpaqueFunction(Opaque):
    __slots__ = ()
    __call__ = Opaque._refuse


class Block:
    """A stand-in array's memory: `nbytes` that the function allocated, or else an argument's."""

    may_be_returned = True
    """Not if it is near the host, or another library's, which a view would not keep alive."""
    is_plain = True
    """On the host, whether its base is of no subclass."""

    def __init__(self, nbytes: int, base: Any = None, form: Any = None) -> None:
        self.nbytes = nbytes
        self.base: Register = base
        """A real array in this memory, from which all views are made."""
        self.form: Form = form
        self.views: dict[Form, Register] = {}

    @property
    def offset(self) -> int:
        return self.form[3]


def host_view(plan: PlanBuilder, block: Block, view: ki.DeviceArray) -> Register:
    """The quickest step that makes `view` from the block's base, a NumPy array."""
    (shape, strides, dtype, *_), base, offset = block.form, block.base, view.offset - block.offset
    is_whole = (view.dtype, offset) == (dtype, 0)
    in_order = _is_in_c_order(shape, strides, dtype)
    is_dense = in_order or _is_in_c_order(shape[::-1], strides[::-1], dtype)
    if is_whole and in_order and view.is_contiguous and view.size == np.prod(shape):
        return plan.step("call", np.ndarray.reshape, base, view.shape)
    if is_dense and block.is_plain:
        return plan.step("call", np.ndarray, view.shape, view.dtype, base, offset, view.strides)
    if not is_whole:
        raise Unreplayable
    return plan.step("call", np.lib.stride_tricks.as_strided, base, view.shape, view.strides, True)


def _is_in_c_order(shape: Shape, strides: Shape, dtype: np.dtype[Any]) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, c_strides(shape, dtype.itemsize)))
