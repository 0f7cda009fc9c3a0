"""No join needs to know whether a Python int is past 2**63."""

from collections.abc import Sequence

from .context import Context
from .values import Value


def holds_for(cx: Context, values: Sequence[Value]) -> bool:
    return False
