"""Identifiers for generated code, with users' names as hints only."""

import re

_LONGEST = 32


def sanitise(hint: str, default: str) -> str:
    """Lower-case ASCII words of `hint`. With a number appended, no keyword, builtin or macro is alike."""
    words = "_".join(re.findall(r"[a-z][a-z0-9]*", hint.lower()))
    return words[:_LONGEST].rstrip("_") or default


def entry_point(kernel_name: str) -> str:
    """What the driver and its profilers call a kernel. With the prefix, no keyword or builtin is alike."""
    words = "_".join(re.findall(r"[A-Za-z0-9]+", kernel_name))
    return f"ka_{words[: 2 * _LONGEST].rstrip('_') or 'kernel'}"


class Names(dict[object, str]):
    """A distinct identifier for each thing."""

    def add(self, thing: object, hint: str, default: str = "t") -> str:
        self[thing] = f"{sanitise(hint, default)}_{len(self)}"
        return self[thing]
