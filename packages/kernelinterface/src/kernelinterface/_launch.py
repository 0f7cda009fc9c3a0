"""Launching plain functions, with hardware ids and nothing masked."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

from ._backend import Backend, Call, Executable, Launcher, Stage
from ._errors import CompileError
from ._frameworks import Place, as_backend
from ._geometry import Geometry, is_plain, make_geometry, sizes
from ._keywords import KeywordNames
from ._names import KernelName
from ._observing import Measurement, Observer
from ._options import Options
from ._plugins import reduce_with_source

_GEOMETRY_OPTIONS = ("global_size", "local_size")
_USUAL, _NOTHING = Options(padding="run"), contextlib.nullcontext()
_SHORTEST_COMPILE = 1e-3
"""What is quicker is taken to have found code that was there."""
_interceptors, _observers, _pack = Launcher.interceptors, Observer.active, KeywordNames.pack


class CompiledKernel:
    """A function bound to a backend. Other argument types or captured values compile other versions."""

    # What `compile` made. Its arguments are not kept: they would never be freed.
    _example: tuple[Executable, Geometry] | None = None

    def __init__(
        self, backend: Place, function: Any, options: Options, sub_group_size: int | None = None
    ) -> None:
        backend = as_backend(backend)
        if not callable(function):
            raise TypeError(f"a kernel must be a function, not {type(function).__name__}")
        if sub_group_size is not None and sub_group_size != (width := backend.capabilities.sub_group_size):
            has = "no sub-groups" if width is None else f"sub-groups of {width} items"
            raise ValueError(f"sub_group_size={sub_group_size!r} was asked for, but {backend!r} has {has}")
        self.backend, self.function, self.options = backend, function, options
        self.launcher, self._sub_group_size = backend.launcher(function, options), sub_group_size

    def __call__(
        self,
        /,
        *args: Any,
        ndrange: Any = None,
        numgroups: Any = None,
        workgroupsize: Any = None,
        **keywords: Any,
    ) -> None:
        """Launch `ndrange` items, rounded up to whole groups, or `numgroups` groups. Sizes are x first."""
        self.run(args, _geometry(self.backend, ndrange, numgroups, workgroupsize), keywords)

    def run(self, args: tuple[Any, ...], geometry: Geometry, launch_options: Any = None) -> None:
        """Launch at a validated geometry. Every layer launches through here, or through a shortcut of it.

        Those of `launch_options` that are neither `wait_on` nor the backend's own go to the function.
        """
        if launch_options:
            args, launch_options = _sorted_out(self.backend, args, launch_options)
        try:
            if not (launch_options or _interceptors or (_observers and not self.backend.measures)):
                return self.launcher.run(self.function, args, geometry)
            call = Call(self.function, args, geometry, self.options)
            proceed = functools.partial(self._launch, call, *_split(launch_options))
            for interceptor in () if self.backend.is_recording else _interceptors[::-1]:
                proceed = functools.partial(interceptor, proceed, self.backend, call)
            proceed()
        except CompileError as error:  # Its message has the frames that matter.
            raise error.with_traceback(None) from None

    def _launch(self, call: Call, events: list[Any], own: dict[str, Any]) -> None:
        backend = self.backend
        is_ours_to_time = _observers and not (backend.measures or backend.is_recording)
        name = KernelName.of(backend, call.function, call.args) if is_ours_to_time else None
        start = time.perf_counter()
        executable = backend.compile(call) if events or own or name else None
        if name and (compiling := Measurement.since(start, name, "compile")).seconds > _SHORTEST_COMPILE:
            compiling.report()
        for event in events:
            backend.wait_event(event)
        with Measurement.launch(name) if name and call.geometry.items else _NOTHING:
            if own:
                backend.launch(executable, call, **own)
            else:
                self.launcher.run(call.function, call.args, call.geometry)

    def inspect(
        self,
        /,
        *args: Any,
        ndrange: Any = None,
        numgroups: Any = None,
        workgroupsize: Any = None,
        stage: Any = "native",
        **keywords: Any,
    ) -> str:
        """The code that `compile` made, or that for other arguments, by default with the same sizes."""
        if self._example and ndrange is None and numgroups is None and workgroupsize is None:
            executable, geometry = self._example
            if not (args or keywords) and isinstance(stage, str):
                return executable.inspect(_checked(stage))
        else:
            geometry = _example_geometry(self.backend, ndrange, numgroups, workgroupsize)
        return self.inspect_at(args, geometry, stage, keywords)

    def inspect_at(self, args: tuple[Any, ...], geometry: Geometry, stage: Any, keywords: Any = None) -> str:
        """The code that `run` would launch. A `stage` that is no string is the function's own argument."""
        if not isinstance(stage, str):
            stage, keywords = "native", {**(keywords or {}), "stage": stage}
        return self.backend.compile(self._call(args, geometry, keywords)).inspect(_checked(stage))

    def explain_at(self, args: tuple[Any, ...], geometry: Geometry, keywords: Any = None) -> str:
        """How the code that `run` would launch was compiled, and what may slow it."""
        return self.backend.explain(self._call(args, geometry, keywords))

    def explain(
        self,
        /,
        *args: Any,
        ndrange: Any = None,
        numgroups: Any = None,
        workgroupsize: Any = None,
        **keywords: Any,
    ) -> str:
        """`explain_at`, for the arguments and sizes of a launch."""
        return self.explain_at(args, _geometry(self.backend, ndrange, numgroups, workgroupsize), keywords)

    def _call(self, args: tuple[Any, ...], geometry: Geometry, keywords: Any) -> Call:
        return Call(self.function, _sorted_out(self.backend, args, keywords or {})[0], geometry, self.options)

    def __reduce__(self) -> str | tuple[Any, ...]:
        parts = self.backend, self.function, self.options, self._sub_group_size
        return reduce_with_source(self, CompiledKernel, *parts)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self.function, '__qualname__', self.function)} on {self.backend!r}>"


def compile(
    backend: Place,
    function: Any,
    /,
    *args: Any,
    ndrange: Any = None,
    numgroups: Any = None,
    workgroupsize: Any = None,
    inbounds: bool = False,
    fastmath: bool = False,
    disjoint: bool = False,
    sub_group_size: int | None = None,
    **keywords: Any,
) -> CompiledKernel:
    """Compile `function` for arguments like these and, if they are given, sizes like these."""
    kernel = CompiledKernel(backend, function, _options(inbounds, fastmath, disjoint), sub_group_size)
    geometry = _example_geometry(kernel.backend, ndrange, numgroups, workgroupsize)
    try:
        kernel._example = kernel.backend.compile(kernel._call(args, geometry, keywords)), geometry
    except CompileError as error:
        raise error.with_traceback(None) from None
    return kernel


def launch(
    backend: Place,
    function: Any,
    /,
    *args: Any,
    ndrange: Any = None,
    numgroups: Any = None,
    workgroupsize: Any = None,
    inbounds: bool = False,
    fastmath: bool = False,
    disjoint: bool = False,
    sub_group_size: int | None = None,
    **keywords: Any,
) -> None:
    """Compile `function` if need be, and launch it. The options are those of `compile` and of its kernel."""
    options = _USUAL if inbounds is fastmath is disjoint is False else _options(inbounds, fastmath, disjoint)
    kernel = CompiledKernel(backend, function, options, sub_group_size)
    kernel.run(args, _geometry(kernel.backend, ndrange, numgroups, workgroupsize), keywords)


@contextlib.contextmanager
def intercept(interceptor: Callable[[Callable[[], None], Backend, Call], None]) -> Iterator[None]:
    """Within this, every launch of any thread calls `interceptor(proceed, backend, call)` in its place.

    `proceed()` compiles if need be, and launches. The interceptor that was installed first is the outermost.
    """
    if not callable(interceptor):
        raise TypeError(f"intercept takes a function, not {type(interceptor).__name__}")
    _interceptors.append(entry := functools.partial(interceptor))  # The same one may be installed twice.
    try:
        yield
    finally:
        _interceptors.remove(entry)


def _sorted_out(backend: Backend, args: tuple[Any, ...], keywords: Any) -> tuple[tuple[Any, ...], Any]:
    """The arguments with the function's own keywords, and the launch's options."""
    if not (backend.launch_options or "wait_on" in keywords):
        return _pack(args, keywords), None
    rest = dict(keywords)
    options = {name: rest.pop(name) for name in ("wait_on", *backend.launch_options) if name in rest}
    return _pack(args, rest), options


def _split(launch_options: Any) -> tuple[list[Any], dict[str, Any]]:
    """The events of `wait_on`, and the backend's own options."""
    own = dict(launch_options or ())
    events = events_of(own.pop("wait_on")) if "wait_on" in own else []
    for name in own:
        if name in _GEOMETRY_OPTIONS:
            raise TypeError(f"{name}= would override the validated geometry: use ndrange= and workgroupsize=")
    return events, own


def _checked(stage: Any) -> Stage:
    if stage not in get_args(Stage):
        raise ValueError(f"stage must be one of {', '.join(map(repr, get_args(Stage)))}, not {stage!r}")
    return stage


def events_of(wait_on: Any) -> list[Any]:
    """From an event, several, or None."""
    events = list(wait_on) if isinstance(wait_on, Iterable) else [wait_on] * (wait_on is not None)
    for event in events:
        if not hasattr(event, "wait"):
            raise TypeError(
                f"wait_on and wait_event take events from record_event, not {type(event).__name__}"
            )
    return events


@functools.lru_cache(typed=True)
def _options(inbounds: bool, fastmath: bool, disjoint: bool) -> Options:
    return Options(inbounds=inbounds, fastmath=fastmath, disjoint=disjoint, padding="run")


def _example_geometry(backend: Backend, ndrange: Any, numgroups: Any, workgroupsize: Any) -> Geometry:
    if ndrange is None and numgroups is None:
        numgroups = 1
    return _geometry(backend, ndrange, numgroups, workgroupsize)


def _geometry(backend: Backend, ndrange: Any, numgroups: Any, workgroupsize: Any) -> Geometry:
    is_simple = type(ndrange) is int and numgroups is None and workgroupsize is None
    plain = is_simple or (is_plain(ndrange) and is_plain(numgroups) and is_plain(workgroupsize))
    return (_known_geometry if plain else _new_geometry)(backend, ndrange, numgroups, workgroupsize)


def _new_geometry(backend: Backend, ndrange: Any, numgroups: Any, workgroupsize: Any) -> Geometry:
    if (ndrange is None) == (numgroups is None):
        raise ValueError("give exactly one of ndrange= and numgroups=")
    if workgroupsize is not None:
        workgroupsize = sizes(workgroupsize, "workgroupsize", 1)
    if ndrange is not None:
        return make_geometry(backend, sizes(ndrange, "ndrange", 0), workgroupsize, run_padding=True)
    counts = sizes(numgroups, "numgroups", 0)
    group = workgroupsize or (1,)
    rank = max(len(counts), len(group)) if counts else 0
    extents = tuple(n * size for n, size in zip(counts + (1,) * rank, (group + (1,) * rank)[:rank]))
    return make_geometry(backend, extents, group, run_padding=True)


_known_geometry = functools.lru_cache(maxsize=256)(_new_geometry)
