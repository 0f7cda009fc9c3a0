"""What the shared parts of the compiler need to know about a backend."""

from dataclasses import dataclass

from . import ir


@dataclass(frozen=True, kw_only=True)
class Target:
    """The traits of a backend's code generator, beyond its `Capabilities`."""

    math: frozenset[str] = frozenset()
    """The members of `ops.MATH` that the writer implements. `passes.lower` expands the others."""
    routines: bool = False
    """Whether the writer can call the members of `ops.MATH` that `Kernel.routines` defines."""
    hardware_exp2: bool = False
    """Whether the writer has that operation in place of `exp` and `exp2`, which `math` must then name."""
    short_floats: frozenset[ir.Type] = frozenset()
    """Those of `ir.SHORT_FLOATS` that the writer takes everywhere. `passes.legalise` removes the rest."""
    optimize: bool = True
    """Whether to assume facts about each launch, and to simplify. Off, the IR stays as it was written."""
    trace: bool = False
    """Whether the front end emits `Trace` nodes, and keeps index checks under `inbounds=True`."""
    fences: bool = True
    """Whether it can order an item's accesses for the whole device. If not, `fence` is refused."""
    any_atomics: bool = False
    """Whether the writer takes atomics on 8 and 16 bits, and "mul". If not, they become loops."""
    short_sums: bool = False
    """Whether it takes `ops.SHORT_SUMS`, as `passes.simt` does. If not, they become loops."""
    array_loops: bool = False
    """Whether it takes the nodes of `ir.arrays`, as `passes.simt` and `passes.simd` do. If not, they become
    plain loops, and temporaries must fit in private memory unless it has `trace`.
    """
    max_private_memory: int = 64 * 1024
    """The most bytes of private arrays in one item."""
