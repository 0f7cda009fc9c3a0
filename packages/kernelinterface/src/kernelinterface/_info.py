"""A report of what is installed and what it can do."""

import dataclasses
import platform
from collections.abc import Iterator

import numpy as np

from ._backend import Backend
from ._plugins import INTERFACE_VERSION, survey


def versioninfo() -> None:
    """Print the backends, their devices and capabilities, and why any is unavailable."""
    from importlib.metadata import version  # slow to import

    print(f"kernelinterface {version('kernelinterface')} (interface version {INTERFACE_VERSION})")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    for name, found in survey().items():
        print("\n" + (_report(found) if isinstance(found, Backend) else f"{name}: unavailable: {found}"))


def _report(backend: Backend) -> str:
    try:
        return "\n\n".join("\n".join(describe(device)) for device in backend.devices())
    except Exception as error:  # One plugin must not hide the others.
        return f"{backend.name}: cannot describe its devices: {error!r}"


def describe(backend: Backend) -> Iterator[str]:
    """A backend and its capabilities, a line each."""
    yield f"{backend!r}: {backend.description}"
    for field in dataclasses.fields(backend.capabilities):
        value = getattr(backend.capabilities, field.name)
        if isinstance(value, frozenset):
            value = " ".join(map(str, sorted(value, key=lambda t: (t.kind, t.itemsize)))) or "none"
        yield f"  {field.name}: {value}"
