"""What the passes and the writer need to know about a processor."""

from collections.abc import Collection
from dataclasses import dataclass

import kernelinterface as ki

from ... import ir


@dataclass(frozen=True, kw_only=True)
class Machine:
    register_bytes: int = 0
    """The size of a vector register. With 0, items run one at a time."""
    registers: int = 16
    mask_registers: bool = False
    """Whether masks have registers of their own, which makes masked code nearly free."""
    smallest_masked: int | None = None
    """The least element size, in bytes, that has masked loads and stores."""
    gathers: bool = False
    scatters: bool = False
    slow_divider: bool = False
    """Whether a square root takes as long as twenty other operations. AMD's, with SSE4a, do not."""
    streams: bool = False
    """Whether stores that bypass the cache are worth making."""
    threads: int = 1

    @staticmethod
    def with_features(features: Collection[str], threads: int = 1) -> "Machine":
        """From LLVM's names for the processor's features."""
        if all(name in features for name in ("avx512f", "avx512bw", "avx512dq", "avx512vl")):
            return Machine(
                register_bytes=64,
                registers=32,
                mask_registers=True,
                smallest_masked=1,
                gathers=True,
                scatters=True,
                slow_divider="sse4a" not in features,
                streams=True,
                threads=threads,
            )
        if "avx2" in features:
            return Machine(register_bytes=32, smallest_masked=4, gathers=True, streams=True, threads=threads)
        if "neon" in features:
            return Machine(register_bytes=16, registers=32, threads=threads)
        return Machine(register_bytes=16 if "sse2" in features else 0, threads=threads)

    @property
    def sub_group_size(self) -> int:
        return max(self.register_bytes // 4, 1)

    def capabilities(self) -> ki.Capabilities:
        return ki.Capabilities(
            types=ki.ALL_TYPES,
            atomics=ki.ALL_ATOMICS,
            exact_float32=True,
            sub_group_size=self.sub_group_size,
            ordered_sub_groups=True,
            compiled=True,
            host_arrays=True,
            unified_memory=True,
            max_group_size=1024,
            max_local_memory=1 << 20,
            compute_units=self.threads,
            serial_groups=True,
        )

    def masks(self, type: ir.Type) -> bool:
        """Whether one instruction loads or stores some lanes of a vector of this type."""
        return self.smallest_masked is not None and type.size >= self.smallest_masked
