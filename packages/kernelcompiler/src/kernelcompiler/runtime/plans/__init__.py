"""Launch plans: what a launch must check and gather, as a flat list of primitive steps.

`lowering` makes one from a version's guards, once. `stubs` specialises it on one launch of a queued backend.
`recording` makes one from a host function's allocations and launches, on a `tape`.
Executors only map the steps: `executor` to Python, and the cpu backend to native code.
"""

from .executor import MISSES, Arguments, Matcher
from .plan import ROOTS, LaunchPlan, PlanBuilder, Step

__all__ = ["MISSES", "ROOTS", "Arguments", "LaunchPlan", "Matcher", "PlanBuilder", "Step"]
