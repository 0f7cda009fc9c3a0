"""A kernel for a GPU-style device, and all that the host needs to launch it.

`passes.simt` makes one. It is plain data, so that the disk cache can keep it and the runtime needs no pass.
"""

import operator
from dataclasses import dataclass

from kernelinterface import Dim3, Geometry

from .. import ir
from .arguments import Arguments, Binding
from .device import Device, atomic_kinds
from .grid import Heap, Launch, ThreadTiling, plan

__all__ = ["Arguments", "Binding", "Device", "Heap", "Launch", "Lowered", "ThreadTiling", "atomic_kinds"]


@dataclass(frozen=True)
class Lowered:
    kernel: ir.Kernel
    """What a writer prints. Its `group` is the hardware's. If that is None, it varies between launches."""
    arguments: Arguments
    read_only: frozenset[ir.Buffer]
    """Global buffers whose memory nothing in the launch writes, under any name."""
    aligned: frozenset[ir.Buffer]
    """Global buffers that start on a multiple of 16 bytes, so that adjacent accesses can merge."""
    multiples: dict[ir.Param, int]
    """For some strides and lengths in the offsets of those, a power of two that divides them."""
    no_wrap: frozenset[ir.Node]
    """For `Device.no_wrap`, the signed operations in offsets that never overflow: LLVM's `nsw`."""
    max_group_size: int | None
    """On a GPU, the most threads in any group, by which a writer should bound each one's registers."""
    max_registers: int | None
    """For `Device.limits_registers`, a tighter bound on each thread's."""
    sub_group_size: int | None
    """For `Device.flat_groups`, the width to demand of the driver, if the kernel uses sub-groups."""
    sites: list[ir.Site]
    """By the numbers that the kernel reports."""
    split: bool
    """Whether a geometry may take several of the driver's launches."""
    serial: bool
    """Whether one thread runs all the items of a group."""
    tiling: ThreadTiling
    heap: Heap | None
    device: Device
    group_limits: Dim3

    def launches(self, geometry: Geometry) -> list[Launch]:
        launches = plan(geometry, self.tiling, self.device, self.group_limits)
        if group := self.kernel.group:
            return [Launch(n, group, Dim3(*map(operator.mul, n, group)), at) for n, _, _, at in launches]
        return launches
