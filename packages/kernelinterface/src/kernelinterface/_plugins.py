"""Finding backends, and what other packages supply. A plugin is imported only when its name is asked for."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import pluggy

from ._backend import Backend
from ._capabilities import Capabilities
from ._errors import BackendError

INTERFACE_VERSION = 1
HOST_BACKEND = "cpu"

hookimpl = pluggy.HookimplMarker("kernelinterface")
_hookspec = pluggy.HookspecMarker("kernelinterface")


class Plugin(NamedTuple):
    """What the `kernelinterface_backend` hook returns."""

    backend: type[Backend]
    interface_version: int


class _Hooks:
    @_hookspec(firstresult=True)
    def kernelinterface_backend(self) -> Plugin | None:
        """Name the backend of a module in the entry-point group `kernelinterface`."""


_lock = threading.RLock()
_opened: dict[tuple[str, Any], Backend] = {}
_PLUGIN_ERRORS = Exception, SystemExit  # Some drivers' bindings exit when they find no device.


def backend(name: str, **options: Any) -> Backend:
    """The backend called `name`. Equal options give the same object."""
    request = _key(name, options)
    if request not in _opened:
        with _lock:
            if request not in _opened:
                _opened[request] = _open(name, options)
    return _opened[request]


def backends() -> list[str]:
    """The names of the backends that work here."""
    return [name for name, result in open_all().items() if isinstance(result, Backend)]


def open_all() -> dict[str, Backend | Exception]:
    """Every installed backend, opened with its defaults, or why it cannot be."""
    results: dict[str, Backend | Exception] = {}
    for name in sorted(_entry_points("kernelinterface")):
        try:
            results[name] = backend(name)
        except (BackendError, TypeError) as error:  # It may have an option with no default.
            results[name] = error
    return results


@functools.cache
def classes() -> dict[str, type[Backend]]:
    """Those of the installed backends that load. No device is opened."""
    found = {}
    for name in sorted(_entry_points("kernelinterface")):
        with contextlib.suppress(BackendError):
            found[name] = load(name)
    return found


def opened() -> list[Backend]:
    """The backends that this process has opened, the earliest first."""
    return list(dict.fromkeys(list(_opened.values())))


def reopen(name: str, options: dict[str, Any]) -> Backend:
    """Stored pickles name this function, so it must stay here."""
    return backend(name, **options)


@functools.cache
def provider(service: str, needs: str) -> Any:
    """The module that the entry-point group `kernelinterface.SERVICE` names."""
    for point in _entry_points(f"kernelinterface.{service}").values():
        return point.load()
    raise TypeError(f"{needs}: install it")


def reduce_with_source(owner: Any, rebuild: Callable[..., Any], *args: Any) -> str | tuple[Any, ...]:
    """What a kernel's `__reduce__` returns: its name if it can be imported, else `rebuild(*args)`.

    The functions and classes that `args` reach go by value unless they can be imported, with their source.
    Only a compiler knows what must travel with a function, so one supplies this.
    """
    pickling = provider("pickling", "pickling a kernel needs the kernelcompiler package")
    return pickling.reduce_with_source(owner, rebuild, args)


def _key(name: str, options: Any) -> tuple[str, Any]:
    if not isinstance(name, str):
        raise TypeError(f'a backend is named by a string such as "cpu", not {name!r}')
    for option, value in options.items():
        if not isinstance(value, Hashable):
            raise TypeError(f"a backend's {option}= must be hashable, as ints and strings are, not {value!r}")
    return name, tuple(sorted(options.items()))


def _entry_points(group: str) -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import

    return {point.name: point for point in entry_points(group=group)}


def _open(name: str, options: dict[str, Any]) -> Backend:
    """A new backend, unless its options resolve to those of one that is open."""
    cls = load(name)
    try:
        inspect.signature(cls).bind(**options)
    except TypeError as error:
        known = ", ".join(inspect.signature(cls).parameters) or "none"
        raise TypeError(f"cannot open the {name} backend: {error}. Its options are: {known}") from None
    try:
        cls.name = name  # For the constructor's errors.
        opened = cls(**options)
        opened.name = name  # Several entry points may name one class.
        if not isinstance(getattr(opened, "capabilities", None), Capabilities):
            raise BackendError(f"the {name} backend is incomplete: it does not set `capabilities`")
        return _opened.setdefault(_key(name, opened.options), opened)
    except BackendError:
        raise
    except _PLUGIN_ERRORS as error:
        raise BackendError(f"the {name} backend failed to start: {error!r}") from error


@functools.cache
def load(name: str) -> type[Backend]:
    installed = _entry_points("kernelinterface")
    if name not in installed:
        raise BackendError(
            f"no backend named {name!r} is installed (installed: {', '.join(sorted(installed)) or 'none'}). "
            "Check the name, or install its package: for one that comes with KernelAbstractions, "
            f"pip install '.[{name.lower()}]' in a checkout"
        )
    # A manager for each plugin, so that a broken one cannot affect another.
    manager = pluggy.PluginManager("kernelinterface")
    manager.add_hookspecs(_Hooks)
    try:
        manager.register(installed[name].load(), name)
        manager.check_pending()
        plugin = manager.hook.kernelinterface_backend()
    except _PLUGIN_ERRORS as error:
        raise BackendError(f"the {name} backend failed to load: {error!r}. Reinstall its package") from error
    _check(name, plugin)
    return plugin.backend


def _check(name: str, plugin: Any) -> None:
    cls = plugin.backend if isinstance(plugin, Plugin) else None
    if not (isinstance(cls, type) and issubclass(cls, Backend)):
        raise BackendError(
            f"the {name} plugin's kernelinterface_backend hook must return "
            f"Plugin(a Backend subclass, the interface version), not {plugin!r}"
        )
    if plugin.interface_version != INTERFACE_VERSION:
        raise BackendError(
            f"the {name} backend was written for interface version {plugin.interface_version}, but this "
            f"kernelinterface has version {INTERFACE_VERSION}. Upgrade the older of the two"
        )
    if cls.__abstractmethods__:
        missing = ", ".join(sorted(cls.__abstractmethods__))
        raise BackendError(f"the {name} backend is incomplete: {cls.__name__} does not implement {missing}")
