"""The meaning of every operation that sources, guards and launch plans are made of.

The compiler and the Python executor call these functions. When that generates code, it inlines the lambdas.
"""

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelinterface.layouts import layout_of, may_overlap

ABSENT = object()
"""What an "entry" is if its key is missing."""


def same(a: Any, b: Any) -> bool:
    """Whether two constants compile alike: 0.0 is not -0.0, 1 is not True, and a NaN is itself."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) in (float, complex):
        return struct.pack("2d", a.real, a.imag) == struct.pack("2d", b.real, b.imag)
    if isinstance(a, np.generic):  # A time's unit is in its dtype.
        return a.tobytes() == b.tobytes() and a.dtype == b.dtype
    return bool(a == b)


def address(array: Any) -> int:
    """Of a NumPy array, or of the device array that stands for one which does not exist yet."""
    return int(array.__array_interface__["data"][0] if isinstance(array, np.ndarray) else array.offset)


def overlap(count: int, *arrays: Any) -> int:
    """1 if one of the first `count` arrays may overlap another array, else 0."""
    for position in range(count):
        for other in arrays[position + 1 :]:
            if may_overlap(arrays[position], other):
                return 1
    return 0


EXACT: dict[str, Callable[..., int]] = {  # On unbounded ints. An executor that overflows may miss.
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "floordiv": lambda a, b: a // b,
    "shl": lambda a, b: a << b,
    "and": lambda a, b: a & b,
    "min": lambda a, b: a if a < b else b,
    "max": lambda a, b: a if a > b else b,
    "le": lambda a, b: a <= b,
    "eq": lambda a, b: a == b,
    "int": lambda number: int(number),
}

PURE: dict[str, Callable[..., Any]] = {  # Of the same operands, these always give the same.
    **EXACT,
    "between": lambda a, low, high: low <= a <= high,
    "is": lambda a, b: a is b,
    "equal": lambda a, b: a == b,
    "same": lambda a, b: a is b or same(a, b),
    "has_type": lambda a, cls: type(a) is cls,
    "tuple": lambda *items: (*items,),
    "element": lambda items, position: items[position],  # These two are for what behaves as a plain tuple.
    "count": lambda items: len(items),
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    **PURE,
    "call": lambda function, *args: function(*args),
    "call_if": lambda condition, function, *args: condition and function(*args),
    "choose": lambda condition, a, b: a if condition else b,
    "attribute": lambda a, name: getattr(a, name),
    "list": lambda *items: [*items],
    "set": lambda *items: {*items},
    # Of a container
    "item": lambda a, key: a[key],
    "length": lambda a: len(a),
    "contains": lambda a, key: key in a,
    "entry": lambda a, key: a.get(key, ABSENT),
    "memo": lambda a, key, make: a.get(key) or make(key),
    # Of a module, or a class that is written in Python
    "namespace": lambda owner: owner.__dict__,
    # Of a plain function
    "code": lambda function, likely: function.__code__,
    "globals": lambda function: function.__globals__,
    "cell": lambda function, position: function.__closure__[position].cell_contents,
    # Of an array
    "extent": lambda array, axis: array.shape[axis],
    "stride": lambda array, axis: array.strides[axis],
    # Of NumPy arrays
    "layout": lambda array, layout, written: (
        layout_of(array) == layout and (array.flags.writeable or not written)
    ),
    "address": address,
    "overlap": overlap,
}
