"""What makes device arrays act like NumPy's. What is not here raises: nothing falls back to the host."""

import sys
from typing import Any

import kernelinterface as ki

from .functions import function
from .ufuncs import assign, ufunc

__all__ = ["assign", "function", "kernelinterface_operations", "ufunc"]


@ki.hookimpl
def kernelinterface_operations() -> Any:
    return sys.modules[__name__]
