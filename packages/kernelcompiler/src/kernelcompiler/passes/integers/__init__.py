"""Python's ints, in 64-bit words: each gives its exact value, or the item raises `OverflowError`.

The front end computes with `ir.ops.UNBOUNDED`. Here every such value becomes its low word, which wrapping
arithmetic gives, and what more it takes depends on how it is used:

- Nothing, if its bounds show that it fits, or if only its low bits matter, as in a hash.
- Its high word too, if it is shifted right, or comes from an unsigned 64-bit number.
- Arithmetic modulo m, under `% m`.
- Otherwise a check, at the use, that no step on the way overflowed. `bounds_checks` proves most away.

`analysis.demanded_bits` finds how values are used, and `analysis.big_intervals` how large they can be.
`words` derives high words and overflow tests, `exact` rewrites the kernel, and `expand` spells out the rest.
"""

from .exact import make_exact
from .expand import expand

__all__ = ["expand", "make_exact"]
