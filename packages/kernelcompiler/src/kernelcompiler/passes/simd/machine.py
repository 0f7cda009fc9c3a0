"""What the passes and the writer need to know about a processor."""

from collections.abc import Collection
from dataclasses import dataclass, replace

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
    gather_cycles: float = 2.5
    """For each lane."""
    masked_store_cycles: float = 2
    """For a register, if there are such stores. AMD's are microcode with AVX2."""
    atomic_cycles: float = 20
    """If no other thread wants the cache line."""
    follows_columns: bool = True
    """Whether its own prefetchers keep up with a loop down a column."""
    follows_rows: bool = False
    """Whether they keep up with rows, so that asking for those only gets in the way."""
    core_cache_bytes: int = 1 << 20
    """The largest cache that a core has to itself."""
    cache_bytes: int = 32 << 20
    """The last level, over all the threads."""
    threads: int = 1

    @staticmethod
    def with_features(features: Collection[str], threads: int = 1, **caches: int) -> "Machine":
        """From LLVM's names for the processor's features.

        A virtual machine may hide the model, so they tell the family too. Only AMD has SSE4a. Intel's cores
        with `serialize` came after those whose gathers were slowed to stop a leak of data.
        """
        is_amd = "sse4a" in features
        base = Machine(threads=threads, atomic_cycles=8 if is_amd else 20, follows_columns=not is_amd)
        base = replace(base, **caches)  # type: ignore[arg-type]
        if "neon" in features:
            return replace(base, register_bytes=16, registers=32)
        is_wide = all(name in features for name in ("avx512f", "avx512bw", "avx512dq", "avx512vl"))
        if not is_wide and "avx2" not in features:
            return replace(base, register_bytes=16 if "sse2" in features else 0)
        gather_cycles = 1.5 if is_amd else 0.75 if "serialize" in features else 3
        base = replace(base, gathers=True, streams=True, gather_cycles=gather_cycles)
        if not is_wide:
            return replace(
                base,
                register_bytes=32,
                smallest_masked=4,
                masked_store_cycles=12 if is_amd else 2,
                follows_rows=is_amd,
            )
        return replace(
            base,
            register_bytes=64,
            registers=32,
            mask_registers=True,
            smallest_masked=1,
            scatters=True,
            slow_divider=not is_amd,
        )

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

    @property
    def has_fma(self) -> bool:
        """All have it but the x86 processors with only SSE."""
        return self.registers * self.register_bytes >= 512

    @property
    def slow_masked_stores(self) -> bool:
        """Whether one costs more than storing each of its lanes."""
        return self.masked_store_cycles >= self.sub_group_size

    @property
    def quick_gathers(self) -> bool:
        """Whether they beat loading rows and transposing those."""
        return self.gather_cycles < 1

    def masks(self, type: ir.Type) -> bool:
        """Whether one instruction loads or stores some lanes of a vector of this type."""
        return self.smallest_masked is not None and type.size >= self.smallest_masked
