"""What is known about a kernel's integers at each point, in terms of numbers that the host has.

`polynomials` is the algebra, `prover` derives inequalities from facts, `values` says what each operation
means, `flow` walks the kernel, `induction` handles its loops, and `assumptions` turns what the proofs
needed into guards.
"""

from .assumptions import NOTHING, Assumptions, Proof, both, holds, source_of
from .flow import Analysis
from .induction import LIMIT
from .polynomials import Polynomial

__all__ = ["LIMIT", "NOTHING", "Analysis", "Assumptions", "Polynomial", "Proof", "both", "holds", "source_of"]
