"""Programs: host functions that a backend compiles whole, and what libraries need to take part in them."""

from collections.abc import Callable
from typing import Any, TypeVar

from ._geometry import Geometry
from ._intrinsics import _intrinsic
from ._options import Options

# mypy: disable-error-code="empty-body"

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")


def in_programs(original: Any) -> Callable[[_F], _F]:
    """Decorates the function that a program compiles in place of a call of `original`.

    If that is a class, it stands for calls of its instances, and takes one first.
    """

    def register(stand_in: _F) -> _F:
        original.__in_programs__, original.__stands_for__ = stand_in, original
        return stand_in

    return register


@_intrinsic
def launch_at(geometry: Geometry, options: Options, function: Any, /, *args: Any, **keywords: Any) -> None:
    """In a program, a launch. The geometry's `group` may be None, and its `padded` and `automatic` unset.

    `extents` are not yet rounded up to whole groups, and `describe` takes the context before the ids.
    """


@_intrinsic
def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of the elements at each index, as new arrays in the structure of what it gives.

    An operand is a number, an array, or a tuple or struct of arrays. They broadcast.
    """


@_intrinsic
def each_array(function: Callable[[Any], Any], value: Any) -> Any:
    """A tuple or struct with `function` of each array and number in `value`, or just that of one."""


@_intrinsic
def assemble(cls: type, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    """A tuple or dataclass with these fields, made with none of its own code. For `dict`, what `**` takes."""


def independent(trip: int, results: tuple[Any, ...]) -> None:
    """In a program's `for trip in range(n)`: promises that each trip changes only its own row of `results`.

    The trips may then run at once, as one more axis of the launches in the loop.
    """


@_intrinsic
def host_call(
    function: Callable[..., Any], like: Callable[[], _T], written: Any, /, *args: Any, **keywords: Any
) -> _T:
    """In a program, `function(*args, **keywords)`, called by Python in its turn among the launches.

    It may write only the arrays in `written`, and what its function arguments write. It must give None, or
    new arrays and numbers in the structure of `like()`, which is never run. They are converted to its types,
    and must have its lengths, but for those that depend on the contents of an array.
    """
