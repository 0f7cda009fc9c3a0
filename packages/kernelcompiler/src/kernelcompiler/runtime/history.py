"""What earlier compilations of one function teach the next."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ..recovery.sources import is_ours
from ..signature import ABSENT, ARGS, FUNCTION, Example, Source, same

_WARN_AFTER = 10
_MAX_ASSUMING = 8


class History:
    def __init__(self) -> None:
        self.changing: Counter[Source] = Counter()
        """How often each source has had another value than it was compiled for."""
        self.translations: Counter[bytes] = Counter()
        """How many versions have come from each IR, by its digest."""
        self._pinned: dict[Source, Any] = {}
        self._values: defaultdict[Source, list[Any]] = defaultdict(list)
        self._warned = False

    def note_changes(self, example: Example) -> None:
        for source, value in self._pinned.items():
            try:
                if example[source] is not ABSENT and not same(example[source], value):
                    self.changing[source] += 1
            except Exception:
                continue  # With no guards before it, the source may mean nothing in this launch.

    def record(self, name: str, example: Example) -> str | None:
        """Note what a new version is specialised on. Returns a warning, once, if it keeps changing."""
        for guard in example.guards.values():
            if guard.kind != "equals":
                continue
            value = self._pinned[guard.source] = guard.expected.object
            seen = self._values[guard.source]
            if isinstance(value, np.dtype) or _is_our_choice(
                guard.source, example
            ):  # There are only so many.
                continue
            if not self._warned and not any(same(value, earlier) for earlier in seen):
                seen.append(value)
                if len(seen) >= _WARN_AFTER:
                    self._warned = True
                    return (
                        f"kernel {name} has been compiled for {len(seen)} values of {guard.source} (now "
                        f"{value!r}), because it needs that value at compile time. Use fewer values, as by "
                        "rounding a size up"
                    )
        return None

    def may_assume(self, digest: bytes) -> bool:
        """Whether to optimise this translation for facts about the launch. Not if such facts keep failing."""
        return self.translations[digest] < _MAX_ASSUMING


def _is_our_choice(source: Source, example: Example) -> bool:
    """Whether it is a parameter of one of our own kernels, or a field of one of our own records."""
    if source.kind not in ("item", "attribute"):
        return False
    (parent,) = source.parents
    holder = example[FUNCTION] if parent == ARGS else type(example[parent])
    return is_ours(getattr(holder, "__module__", None))
