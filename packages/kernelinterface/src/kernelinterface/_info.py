"""A report of what is installed and what it can do."""

import platform

import numpy as np

from ._backend import Backend
from ._plugins import INTERFACE_VERSION, open_all


def versioninfo() -> None:
    """Print the backends, their devices and capabilities, and why any is unavailable."""
    from importlib.metadata import version  # slow to import

    print(f"kernelinterface {version('kernelinterface')} (interface version {INTERFACE_VERSION})")
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.platform()}")
    for name, found in open_all().items():
        print("\n" + (_report(found) if isinstance(found, Backend) else f"{name}: unavailable: {found}"))


def _report(backend: Backend) -> str:
    try:
        return "\n\n".join(f"{each!r}: {each.description}\n{each.capabilities}" for each in backend.devices())
    except Exception as error:  # One plugin must not hide the others.
        return f"{backend.name}: cannot describe its devices: {error!r}"
