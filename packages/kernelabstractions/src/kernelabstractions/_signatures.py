"""What type checkers are told about kernels. Nothing imports this at run time.

A `ParamSpec` cannot be followed by keywords such as `ndrange`, so a launch that has them is matched by the
number of its positional arguments. The first overload that fits decides:

1. There is no launch option. The `ParamSpec` checks everything.
2. The kernel can be called with just these positional arguments.
3. They only start its parameters, and no keyword gives the others. A signature cannot require "some keyword",
   so this case must match before the next. Its result is one that checkers do not allow to be dropped.
4. They start its parameters, and there are other keywords, which go unchecked.

A `TypeVarTuple` would need no counting, but could not leave out a parameter that has a default.
"""

# mypy: disable-error-code="overload-overlap, overload-cannot-match"

from collections.abc import Callable, Coroutine, Sequence
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import kernelinterface as ki

from ._kernel import BoundKernel, Kernel

Range: TypeAlias = SupportsIndex | Sequence[SupportsIndex | range] | None
Group: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None

P = ParamSpec("P")
S = TypeVar("S")
S_contra = TypeVar("S_contra", contravariant=True)
F_co = TypeVar("F_co", covariant=True)
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
F = TypeVar("F")
G = TypeVar("G")
H = TypeVar("H")
I = TypeVar("I")
J = TypeVar("J")


class Options(TypedDict, total=False):
    ndrange: Range
    workgroupsize: Group
    wait_on: Any


class TheLaunchLacksAnArgument:
    """It is here for its name, which mypy shows."""


Missing: TypeAlias = Coroutine[TheLaunchLacksAnArgument, Any, Any]


class Runs(Protocol[F_co]):
    @property
    def _function(self) -> F_co: ...


Takes: TypeAlias = Runs[Callable[P, None]]


# fmt: off
class Launching(Generic[P]):
    @property
    def _function(self) -> Callable[P, None]:
        raise NotImplementedError

    @overload
    def __call__(self, *args: P.args, **keywords: P.kwargs) -> None: ...

    @overload
    def __call__(self: Takes[[]], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A]], *args: *tuple[A], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B]], *args: *tuple[A, B], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C]], *args: *tuple[A, B, C], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D]],
                 *args: *tuple[A, B, C, D], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D, E]],
                 *args: *tuple[A, B, C, D, E], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D, E, F]],
                 *args: *tuple[A, B, C, D, E, F], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D, E, F, G]],
                 *args: *tuple[A, B, C, D, E, F, G], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D, E, F, G, H]],
                 *args: *tuple[A, B, C, D, E, F, G, H], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[[A, B, C, D, E, F, G, H, I]],
                 *args: *tuple[A, B, C, D, E, F, G, H, I], **options: Unpack[Options]) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, I, J, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H, I, J, *tuple[Any, ...]],
                 **options: Unpack[Options]) -> None: ...

    @overload
    def __call__(self, **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, ...]],
                 *args: *tuple[A], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, ...]],
                 *args: *tuple[A, B], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, ...]],
                 *args: *tuple[A, B, C], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, ...]],
                 *args: *tuple[A, B, C, D], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, ...]],
                 *args: *tuple[A, B, C, D, E], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, ...]],
                 *args: *tuple[A, B, C, D, E, F], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, ...]],
                 *args: *tuple[A, B, C, D, E, F, G], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H], **options: Unpack[Options]) -> Missing: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, I, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H, I], **options: Unpack[Options]) -> Missing: ...

    @overload
    def __call__(self, *, ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, ...]],
                 *args: *tuple[A], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, ...]],
                 *args: *tuple[A, B], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, ...]],
                 *args: *tuple[A, B, C], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, ...]],
                 *args: *tuple[A, B, C, D], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, ...]],
                 *args: *tuple[A, B, C, D, E], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, ...]],
                 *args: *tuple[A, B, C, D, E, F], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, ...]],
                 *args: *tuple[A, B, C, D, E, F, G], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H], ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, I, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H, I],
                 ndrange: Range = None, **keywords: Any) -> None: ...
    @overload
    def __call__(self: Takes[Concatenate[A, B, C, D, E, F, G, H, I, J, ...]],
                 *args: *tuple[A, B, C, D, E, F, G, H, I, J, *tuple[Any, ...]],
                 ndrange: Range = None, **keywords: Any) -> None: ...
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...
# fmt: on


class Binding(Generic[P]):
    def __call__(
        self, backend: ki.Place, workgroupsize: Group = None, ndrange: Range = None
    ) -> BoundKernel[P]:
        raise NotImplementedError


class Method(Protocol[S_contra, P]):
    @overload
    def __get__(self, owner: None, cls: type, /) -> Kernel[Concatenate[S_contra, P]]: ...
    @overload
    def __get__(self, owner: S_contra, cls: type | None = None, /) -> Kernel[P]: ...


# Checkers tell methods from functions by the name of the first parameter.


class OfInstance(Protocol[S_contra, P]):
    def __call__(_, self: S_contra, *args: P.args, **keywords: P.kwargs) -> None: ...


class OfClass(Protocol[P]):
    def __call__(self, cls: Any, *args: P.args, **keywords: P.kwargs) -> None: ...


class Decorator(Protocol):
    @overload
    def __call__(self, function: OfInstance[S, P], /) -> Method[S, P]: ...
    @overload
    def __call__(self, function: OfClass[P], /) -> Kernel[P]: ...
    @overload
    def __call__(self, function: Callable[P, None], /) -> Kernel[P]: ...
