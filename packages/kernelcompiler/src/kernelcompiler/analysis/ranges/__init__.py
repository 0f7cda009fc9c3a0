"""What is known about a kernel's integers at each point, in terms of numbers that the host has.

This is symbolic range analysis. Each integer is a polynomial, and a *fact* says that one is not negative. A
*proof* is the set of *needs* on the launch under which a claim holds. `prover` derives inequalities from
facts, `values` says what each operation means, `flow` walks the kernel, `induction` handles its loops, and
`assumptions` turns what the proofs needed into guards.
"""

# ruff: noqa: F401
# mypy: implicit-reexport

from ..polynomials import Polynomial
from .assumptions import NOTHING, Assumptions, Proof, both, cost, holds, source_of
from .flow import RangeAnalysis
from .induction import LIMIT
