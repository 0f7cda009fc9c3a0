"""What an author says about a kernel: its compile options and parameter annotations."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypeVar

Padding: TypeAlias = Literal["skip", "run"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to compile a kernel. A backend may ignore `inbounds`, `fastmath` and `disjoint`."""

    inbounds: bool = False
    """Drop index and overflow checks: the author promises `0 <= i < n` for every computed index."""
    fastmath: bool = False
    """Allow contraction, reassociation and faster approximations. NaN and inf must still work."""
    disjoint: bool = False
    """The author promises that items never meet at an element, so an update need not be atomic."""
    padding: Padding | None = None
    """With None, a kernel that calls `localmem` must raise `PaddingError` if `Geometry.padded`."""

    def __post_init__(self) -> None:
        if self.padding not in (None, "skip", "run"):
            raise ValueError(f'padding must be "skip", "run" or None, not {self.padding!r}')
        for name in ("inbounds", "fastmath", "disjoint"):
            if not isinstance(getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}")


if TYPE_CHECKING:
    import typing_extensions

    _T = typing_extensions.TypeVar("_T", default=Any)
    Const: TypeAlias = Annotated[_T, "Const"]
    Static: TypeAlias = Annotated[_T, "Static"]
else:
    _T = TypeVar("_T")

    class _Annotation:
        def __class_getitem__(cls, item: Any) -> Any:
            # `Annotated[item, cls]` would keep `item` in typing's cache, and so its module's globals.
            return Annotated[Any, cls].copy_with((item,))

    class Const(_Annotation):
        """Annotates a parameter whose arrays the function must not write. It says nothing of aliasing."""

    class Static(_Annotation):
        """Annotates a parameter that is a compile-time constant: one version is compiled per value."""
