"""Which things another process can find by name."""

import sys
from typing import Any

_MAIN = ("__main__", "__mp_main__")


def find(module: Any, qualname: Any) -> Any:
    """What has that name in this process, or None."""
    if not (isinstance(module, str) and isinstance(qualname, str)):
        return None
    found = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return found


def is_importable(thing: Any) -> bool:
    module = getattr(thing, "__module__", None)
    qualname = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    return find(module, qualname) is thing and is_shared(str(module))


def is_shared(module: str) -> bool:
    """Whether other processes are taken to have this module."""
    cloudpickle = sys.modules.get("cloudpickle")
    by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
    return (
        module in sys.modules
        and module not in _MAIN
        and not any(f"{module}.".startswith(f"{package}.") for package in by_value)
    )
