"""What becomes of whole-array operations, which the front end writes as the loops of `ir.arrays`.

- `fusion`, over `coordinates`, computes elements where they are used, so that temporaries go.
- `siblings` joins loops that follow each other, and `jamming` those of neighbouring rows.
- `planning` chooses the loops that a *team* of threads or lanes will share, and `spreading` shares them.
- `serial` makes plain loops of the others, with accurate sums. Both know `accumulators`.
- `placement` finds memory for the temporaries that are left.

The first two are shared passes. The rest starts `passes.simt` and `passes.simd`, each with its own `Team`.
"""

from ... import ir


def has_arrays(kernel: ir.Kernel) -> bool:
    return kernel.team > 1 or any(
        isinstance(node, ir.Each | ir.Allocate | ir.Extreme) for node in ir.walk(kernel.body)
    )
