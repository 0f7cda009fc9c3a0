"""Whole programs from many fields, each beside Numba and C as their experts would write them."""

import importlib
import pkgutil

from . import programs
from .application import Application

ALL: dict[str, Application] = {
    module.name: importlib.import_module(f".{module.name}", programs.__name__)
    for module in pkgutil.iter_modules(programs.__path__)
}

__all__ = ["ALL", "Application"]
