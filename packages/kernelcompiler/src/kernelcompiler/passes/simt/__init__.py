"""From prepared IR to what a writer for a GPU-style device prints one node at a time.

A lowered kernel runs on every thread of the driver's launches, and guards itself. It holds only:

- `Op` (no floordiv, mod or within), `Read`, `Assign`, `Load`, `Store`, `Fence`, and `Device.atomics`;
- `If` and `For` (with the subclasses `Unlikely` and `Rolled`), `Scope`, `Loop` and `Leave`, but no `Return`;
- `Barrier`, `SubGroupBarrier` and `Device.nodes`, which all threads of a group or sub-group reach alike;
- `Const`, `Param`, and `Id`, which is the hardware's own id in one launch, converted to its type.
"""

from ...lowered import Device, Lowered, atomic_kinds
from .lowering import lower

__all__ = ["Device", "Lowered", "atomic_kinds", "lower"]
