"""The N-d index type."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

__kernel_library__ = True


class Index(tuple[int, ...]):
    """A tuple of ints whose `+ - * // %` work element by element, with ints and with tuples."""

    __slots__ = ()

    @classmethod
    def unit(cls, axis: int, ndim: int) -> "Index":
        """1 along `axis`, which may count from the end, and 0 along the others."""
        if not -ndim <= axis < ndim:
            raise IndexError(f"axis {axis} is out of bounds for {ndim} axes")
        return Index(int((axis == k) | (axis == k - ndim)) for k in range(ndim))

    def __add__(self, other: Any) -> "Index":
        return _each(operator.add, self, other)

    def __radd__(self, other: Any) -> "Index":
        return _each(operator.add, other, self)

    def __sub__(self, other: Any) -> "Index":
        return _each(operator.sub, self, other)

    def __rsub__(self, other: Any) -> "Index":
        return _each(operator.sub, other, self)

    def __mul__(self, other: Any) -> "Index":
        return _each(operator.mul, self, other)

    def __rmul__(self, other: Any) -> "Index":
        return _each(operator.mul, other, self)

    def __floordiv__(self, other: Any) -> "Index":
        return _each(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> "Index":
        return _each(operator.floordiv, other, self)

    def __mod__(self, other: Any) -> "Index":
        return _each(operator.mod, self, other)

    def __rmod__(self, other: Any) -> "Index":
        return _each(operator.mod, other, self)

    def __neg__(self) -> "Index":
        return Index(-at for at in self)


def _each(op: Callable[[Any, Any], Any], left: Iterable[int] | int, right: Iterable[int] | int) -> Index:
    if not isinstance(right, tuple):
        return Index(op(at, right) for at in left)  # type: ignore[union-attr]
    if not isinstance(left, tuple):
        return Index(op(left, at) for at in right)
    if len(left) != len(right):
        raise ValueError(f"cannot combine indices of {len(left)} and {len(right)} axes")
    return Index(op(a, b) for a, b in zip(left, right))
