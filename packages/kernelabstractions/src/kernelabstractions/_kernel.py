"""`@kernel`: binding a function to a backend, and launching it over an N-d range."""

import functools
import operator
import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, overload

import kernelinterface as ki
from kernelinterface import is_plain

from . import _space
from ._methods import KernelMethod, bind, is_method
from ._transport import keep_source

if TYPE_CHECKING:
    import typing_extensions

    from ._signatures import Binding, Decorator, Group, Launching, Method, OfClass, OfInstance, Range

    _P = typing_extensions.ParamSpec("_P", default=...)
else:
    _P = ParamSpec("_P")
    Binding = Launching = Generic

_Q = ParamSpec("_Q")
_S = TypeVar("_S")

_MAX_REMEMBERED = 2048
_CALLS_PER_SHORTCUT = 32
_MAX_KNOWN = 8
_USAGE = "a kernel is bound to a backend and then launched: kernel(backend)(*args, ndrange=...)"


class _Call(property):
    """`torch.compile` gives our reason for breaking its graph only where `__call__` passes for a function."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = sys._getframe(1).f_globals.get("__name__") or ""
        return FunctionType if asker.startswith("torch._dynamo.") else _Call

    def __init__(self, name: str) -> None:
        super().__init__(operator.attrgetter(name))
        self._torchdynamo_inline = ki.untraced(lambda *args, **keywords: None)  # It is shown this instead.


class _Callable:
    """Its `__call__` comes from a slot, so that a backend's shortcut can take the place of the method."""

    __slots__ = ("__dict__", "__weakref__", "_call")
    __call__: Any = _Call("_call")
    _known: tuple[tuple[Any, ...], ...] = ()
    _calls = 0

    def _seek_shortcut(
        self, launcher: ki.Launcher, method: Any, values: dict[str, Any], outcome: Any, function: Any = None
    ) -> None:
        self._known = (*values.values(), outcome), *self._known[: _MAX_KNOWN - 1]
        if shortcut := launcher.shortcut(method, tuple(values), self._known, function):
            self._call_with(shortcut)

    def _call_with(self, function: Callable[..., Any]) -> None:
        self._call = function


@ki.untraced
class Kernel(Binding[_P], _Callable):
    """A function that runs once per index.

    `kernel(backend, workgroupsize=None, ndrange=None)` binds it, and gives something to launch. Sizes given
    there are compile-time constants.
    """

    def __init__(
        self, function: Callable[_P, None], options: ki.Options, sub_group_size: int | None = None
    ) -> None:
        if isinstance(function, Kernel) or not callable(function):
            raise TypeError(f"@kernel takes a plain function, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        keep_source(function)
        self.function, self.options, self.sub_group_size = function, options, sub_group_size
        self._bound: dict[Any, BoundKernel] = {}
        self._call_with(self._bind)

    def _bind(
        self, /, backend: Any = None, *sizes: Any, workgroupsize: Any = None, ndrange: Any = None, **own: Any
    ) -> Any:
        # The signature also takes `kernel(a, b, c, ndrange=n)`, so that this mistake can be explained.
        if ki.Backend not in type(backend).__mro__:  # An ABC's isinstance is slow.
            if not (isinstance(backend, str) or ki.is_from_torch(backend, "device")):
                raise TypeError(f"{_USAGE}, but the first call got {type(backend).__name__}")
            backend = ki.as_backend(backend)
        if sizes or own:
            if own or workgroupsize is not None or len(sizes) > (2 if ndrange is None else 1):
                raise TypeError(f"{_USAGE}. Beside the backend, it takes a workgroupsize and an ndrange")
            workgroupsize = sizes[0]
            if len(sizes) == 2:
                ndrange = sizes[1]
        if workgroupsize is None and ndrange is None:
            key: Any = backend
        elif is_plain(workgroupsize) and is_plain(ndrange):
            key = backend, workgroupsize, ndrange
        else:
            return self._bind(backend, *_plain(workgroupsize, ndrange))
        bound = self._bound.get(key)
        if bound is None:
            bound = _remember(self._bound, key, BoundKernel(self, backend, workgroupsize, ndrange))
        self._calls += 1
        if not self._calls % _CALLS_PER_SHORTCUT:
            values = {"backend": backend, "workgroupsize": workgroupsize, "ndrange": ndrange}
            self._seek_shortcut(bound._launcher, self._bind, values, bound)
        return bound

    def __reduce__(self) -> str | tuple[Any, ...]:
        return ki.reduce_with_source(self, type(self), self.function, self.options, self.sub_group_size)

    def __repr__(self) -> str:
        return f"<kernel {getattr(self, '__qualname__', self.function)}>"


@ki.untraced
class _MethodKernel(Kernel):
    """One whose first argument is the object that it is reached through. Other kernels are no descriptors."""

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else KernelMethod(bind, self, owner)

    def _bind(self, /, *args: Any, **keywords: Any) -> Any:
        if args and isinstance(args[0], type):  # From Python 3.13, a `classmethod` around it skips `__get__`.
            return bind(self, *args, **keywords)
        return super()._bind(*args, **keywords)


class _ClassMethodKernel(Kernel):
    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return KernelMethod(bind, self, cls or type(owner))


@ki.untraced
class BoundKernel(Launching[_P], _Callable):
    """A kernel on one backend.

    `bound(*args, ndrange=None, workgroupsize=None)` launches it. `wait_on=` takes events. Other keywords
    are the backend's own options, or else the kernel's arguments.
    """

    def __init__(self, kernel: Kernel, backend: ki.Backend, workgroupsize: Any, ndrange: Any) -> None:
        self._compiled = ki.CompiledKernel(backend, kernel.function, kernel.options, kernel.sub_group_size)
        self.kernel, self.backend, self._launcher = kernel, backend, self._compiled.launcher
        self.workgroupsize, self.ndrange = _plain(workgroupsize, ndrange)
        self._geometries: dict[Any, ki.Geometry] = {}
        self._call_with(self._launch)

    def _launch(self, /, *args: Any, ndrange: Any = None, workgroupsize: Any = None, **options: Any) -> None:
        if workgroupsize is None and (type(ndrange) is int or is_plain(ndrange)):
            key = ndrange
        elif is_plain(ndrange) and is_plain(workgroupsize):
            key = "with a group", ndrange, workgroupsize  # No ndrange alone can equal this.
        else:
            workgroupsize, ndrange = _plain(workgroupsize, ndrange)
            return self._launch(*args, ndrange=ndrange, workgroupsize=workgroupsize, **options)
        geometry = self._geometries.get(key)
        if geometry is not None:
            try:
                self._compiled.run(args, geometry, options)
            except ki.PaddingError:  # These arguments lead to other code than the first did.
                if not geometry.automatic:
                    raise
                geometry = None
        if geometry is None:
            run = functools.partial(self._compiled.run, args, launch_options=options)
            _remember(self._geometries, key, self._attempt(ndrange, workgroupsize, run)[1])
            return
        self._calls += 1
        if not self._calls % _CALLS_PER_SHORTCUT:
            values = {"ndrange": ndrange, "workgroupsize": workgroupsize}
            self._seek_shortcut(self._launcher, self._launch, values, geometry, self.kernel.function)

    def over(self, ndrange: "Range", workgroupsize: "Group" = None, **options: Any) -> Callable[_P, None]:
        """The launch as a function of the kernel's arguments alone, all of which a type checker can see."""
        return functools.partial(self, ndrange=ndrange, workgroupsize=workgroupsize, **options)

    def inspect(
        self, /, *args: Any, ndrange: Any = None, workgroupsize: Any = None, stage: Any = "native", **own: Any
    ) -> str:
        """The generated code for such a launch, as text: "ir", "llvm" or "native"."""
        inspect = functools.partial(self._compiled.inspect_at, args, stage=stage, keywords=own)
        return self._attempt(ndrange, workgroupsize, inspect)[0]

    def explain(self, /, *args: Any, ndrange: Any = None, workgroupsize: Any = None, **own: Any) -> str:
        """How such a launch is compiled and what may slow it, by source line. Nothing is launched."""
        explain = functools.partial(self._compiled.explain_at, args, keywords=own)
        return self._attempt(ndrange, workgroupsize, explain)[0]

    def _attempt(
        self, ndrange: Any, workgroupsize: Any, action: Callable[[ki.Geometry], Any]
    ) -> tuple[Any, ki.Geometry]:
        """Act on a geometry. If the group is ours to choose and padding is refused, choose one with none."""
        ranges, group = self._sizes(ndrange, workgroupsize)
        options = self.kernel.options

        def act(group: tuple[int, ...] | None) -> tuple[Any, ki.Geometry]:
            run_padding, static = options.padding == "run", self.ndrange is not None
            geometry = _space.plan(self.backend, ranges, group, run_padding, static)
            return action(geometry), geometry

        try:
            return act(group)
        except ki.PaddingError:
            if group is not None:
                raise
        return act(ki.dividing_group(tuple(map(len, ranges[::-1])), self.backend.capabilities)[::-1])

    def _sizes(self, ndrange: Any, workgroupsize: Any) -> tuple[tuple[range, ...], tuple[int, ...] | None]:
        if self.ndrange is None and self.workgroupsize is workgroupsize is None and ndrange is not None:
            return _space.ranges_of(ndrange), None
        ranges = _agree("ndrange", self.ndrange, ndrange, _space.ranges_of)
        if ranges is None:
            raise ValueError("the launch has no ndrange: pass ndrange= here or when binding the kernel")
        return ranges, _agree(
            "workgroupsize",
            self.workgroupsize,
            workgroupsize,
            lambda size: _space.group_of(size, len(ranges)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel, (self.kernel, self.backend, self.workgroupsize, self.ndrange)

    def __repr__(self) -> str:
        return f"<{repr(self.kernel)[1:-1]} on {self.backend!r}>"


def _plain(workgroupsize: Any, ndrange: Any) -> tuple[tuple[int, ...] | None, tuple[range, ...] | None]:
    """The sizes, validated, in a form that can be a dictionary key."""
    return (
        None if workgroupsize is None else ki.sizes(workgroupsize, "workgroupsize", 1),
        None if ndrange is None else _space.ranges_of(ndrange),
    )


def _agree(name: str, bound: Any, given: Any, normalise: Callable[[Any], Any]) -> Any:
    values = [normalise(value) for value in (bound, given) if value is not None]
    if len(values) == 2 and values[0] != values[1]:
        raise ValueError(
            f"{name}={given!r} disagrees with {bound!r}, which was given when the kernel was bound"
        )
    return values[0] if values else None


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    if len(cache) >= _MAX_REMEMBERED:
        cache.clear()
    cache[key] = value
    return value


@ki.untraced
def _decorate(function: Any, **settings: Any) -> Kernel:
    if isinstance(function, classmethod | staticmethod):
        return (_ClassMethodKernel if isinstance(function, classmethod) else Kernel)(
            function.__func__, **settings
        )
    return (_MethodKernel if is_method(function) else Kernel)(function, **settings)


@overload
def kernel(function: "OfInstance[_S, _Q]", /) -> "Method[_S, _Q]": ...
@overload
def kernel(function: "OfClass[_Q]", /) -> Kernel[_Q]: ...
@overload
def kernel(function: Callable[_Q, None], /) -> Kernel[_Q]: ...
@overload
def kernel(
    *,
    inbounds: bool = False,
    fastmath: bool = False,
    disjoint: bool = False,
    padding: Literal["skip", "run"] | None = None,
    sub_group_size: int | None = None,
) -> "Decorator": ...
@ki.untraced
def kernel(
    function: Any = None,
    /,
    *,
    inbounds: bool = False,
    fastmath: bool = False,
    disjoint: bool = False,
    padding: Literal["skip", "run"] | None = None,
    sub_group_size: int | None = None,
) -> Any:
    """Make a function a kernel. It may be a method, a `classmethod` or a `staticmethod`.

    `inbounds` drops index and overflow checks. `fastmath` allows contraction, reassociation and faster
    approximations. `disjoint` promises that items never meet at an element, so that no update is atomic.
    `padding` says whether the items that only fill up a group "skip" or "run". `sub_group_size` refuses a
    backend with another width.
    """
    options = ki.Options(inbounds=inbounds, fastmath=fastmath, disjoint=disjoint, padding=padding)
    decorate = functools.partial(_decorate, options=options, sub_group_size=sub_group_size)
    return decorate if function is None else decorate(function)
