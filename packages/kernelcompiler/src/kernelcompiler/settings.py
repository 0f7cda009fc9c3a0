"""The environment variables that show and steer the passes. They are read at each compilation."""

import os
from typing import NamedTuple


class Settings(NamedTuple):
    dump: tuple[str, ...]
    """The passes after which the IR goes to stderr. "all" stands for each one."""
    disable: tuple[str, ...]
    verify: bool
    """Whether to validate the IR after each pass."""


def read() -> Settings:
    dump, disable = (
        tuple(sorted(os.environ.get(name, "").replace(",", " ").split()))
        for name in ("KA_DUMP", "KA_DISABLE")
    )
    return Settings(dump, disable, os.environ.get("KA_VERIFY", "") not in ("", "0"))
