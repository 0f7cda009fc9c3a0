"""What the passes need to know about a GPU-style device and its writer."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from .. import ir

AtomicKind: TypeAlias = tuple[str, ir.Type, ir.Space]


def atomic_kinds(
    ops: Iterable[str],
    types: tuple[ir.Type, ...],
    spaces: tuple[ir.Space, ...] = (ir.Space.GLOBAL, ir.Space.LOCAL),
) -> frozenset[AtomicKind]:
    """Every combination, for `Device.atomics`."""
    return frozenset((op, type, space) for op in ops for type in types for space in spaces)


@dataclass(frozen=True, kw_only=True)
class Device:
    """The traits beyond `Capabilities`. The defaults suit any OpenCL device."""

    gpu: bool = False
    """Whether to tune for a GPU: to shape groups, and to give each thread several items."""
    vectorises_loops: bool = False
    """For a CPU: whether the driver runs items side by side also in a kernel that has a loop."""
    vector_bytes: int = 32
    """For a CPU: the size of its vector registers."""
    runs_barriers: bool = True
    """Whether the driver can be trusted with them. If not, one thread runs each group that has any."""
    runs_groups: bool = True
    """If not, one thread runs each group of any kernel that looks at its group."""
    large_launch: int = 4096
    """The items for each compute unit from which several to a thread still leave enough threads."""
    plain_buffers: bool = True
    """Whether memory is passed as the driver's handles. Otherwise its addresses are in the block."""
    max_argument_bytes: int = 1024
    """For the block and the handles, which count as 8 bytes each."""
    max_groups: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    """In one of the driver's launches, along each axis."""
    max_threads: int = 2**31
    """Likewise, along any one axis."""
    max_launch: int | None = None
    """Likewise, the threads of all axes together."""
    heap_bytes: int = 1 << 26
    """What the temporaries of the items in flight should keep to. One item may have eight times that."""
    atomics: frozenset[AtomicKind] = atomic_kinds(["cas"], (ir.U32, ir.U64))
    """What the writer has. The rest is built from these, which must include the default's "cas".

    A missing "load" becomes a "cas" that changes nothing, and a missing "store" a "swap".
    """
    flushing_atomics: frozenset[AtomicKind] = frozenset()
    """Float32 additions among `atomics` that take subnormals for 0. They are used where that cannot show."""
    no_wrap: bool = False
    """Whether the writer passes `Lowered.no_wrap` on to the driver."""
    limits_registers: bool = False
    """Whether it passes `Lowered.max_registers` on."""
    flat_groups: bool = False
    """Whether the driver forms sub-groups its own way, so that a group that uses them must lie along x."""
    bell: bool = False
    """Whether the first item to fail also tells the host, through one address space: see `reports.BELL`."""
    nodes: frozenset[type[ir.Node]] = frozenset()
    """Which it has of `Count`, `Ballot`, `Shuffle`, `Converged` (with those two, for at most 32 lanes),
    `Extreme` (of F32), `Prefetch`, and `LoadVector` (with `Element` and `StoreVector`).
    """
