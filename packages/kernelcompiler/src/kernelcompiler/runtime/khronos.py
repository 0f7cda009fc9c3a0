"""What the backends share that run SPIR-V or OpenCL C."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import kernelinterface as ki

from .. import ir
from ..passes import simt
from ..passes.flatten import flatten_groups, uses_sub_groups
from ..target import Target
from .program import QueuedProgram

# CPU drivers take larger groups, but gain nothing from them, and keep their items' variables on the stack.
_MAX_GROUP_SIZE = 1024
_LOADER_SETTINGS = ("OCL_ICD_FILENAMES", "OCL_ICD_VENDORS")


class Hardware(NamedTuple):
    """What a driver says of its device."""

    cpu: bool
    float64: bool
    atomics64: bool
    exact_float32: bool
    shared_memory: bool
    sub_group_size: int | None
    max_group_size: int
    max_group_shape: tuple[int, ...]
    max_local_memory: int
    max_argument_bytes: int
    compute_units: int

    def capabilities(self) -> ki.Capabilities:
        types = ki.ALL_TYPES if self.float64 else ki.ALL_TYPES - ki.dtypes("float64", "complex128")
        size = min(self.max_group_size, _MAX_GROUP_SIZE)
        x, y, z = (min(limit, size) for limit in self.max_group_shape[:3])
        return ki.Capabilities(
            types=types,
            atomics=frozenset(
                type for type in ki.ALL_ATOMICS & types if type.itemsize == 4 or self.atomics64
            ),
            exact_float32=self.exact_float32,
            sub_group_size=self.sub_group_size,
            ordered_sub_groups=self.sub_group_size is not None,
            unified_memory=self.shared_memory,
            pinned_memory=self.shared_memory,
            max_group_size=size,
            max_group_shape=(x, y, z),
            max_local_memory=self.max_local_memory,
            compute_units=self.compute_units,
            serial_groups=self.cpu,
        )

    def traits(self) -> simt.Device:
        return simt.Device(
            gpu=not self.cpu,
            max_argument_bytes=self.max_argument_bytes,
            max_groups=(2**31 - 1,) * 3 if self.cpu else simt.Device.max_groups,
            atomics=simt.atomic_kinds(ir.ops.ATOMICS, (ir.I32, ir.U32, ir.I64, ir.U64)),
            nodes=frozenset(
                (ir.Ballot, ir.Shuffle) if self.cpu else (ir.Ballot, ir.Shuffle, simt.LoadVector)
            ),
        )

    def target(self) -> Target:
        return Target(math=frozenset(ir.ops.MATH))


class KhronosProgram(QueuedProgram):
    """Writers take `written` and `sub_group_size`. A launch is a global and a local size, x first."""

    def __init__(self, backend: Any, lowered: simt.Lowered) -> None:
        super().__init__(backend, lowered)
        self.written, self.sub_group_size = lowered, None
        if uses_sub_groups(lowered.kernel):
            self.sub_group_size = width = backend.capabilities.sub_group_size
            self.written = dataclasses.replace(lowered, kernel=flatten_groups(lowered.kernel, width))

    def prepare(self, launch: simt.Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
        group = tuple(self.written.kernel.group or launch.group)[: len(self.kernel.extents)]
        return tuple(count * size for count, size in zip(launch.groups, group)), group

    def inspect(self, stage: ki.Stage) -> str:
        if stage != "native":
            raise ValueError(
                f'the {self.backend.name} backend has the stages "ir" and "native", not {stage!r}'
            )
        return self.text()

    def text(self) -> str:
        """The code that the driver is given."""
        raise NotImplementedError


def host_view(array: ki.DeviceArray, memory: Any) -> np.ndarray:
    """`Backend.host_view`, given an object with the buffer protocol over the array's whole memory."""
    whole = np.frombuffer(memory, np.uint8)
    view = np.ndarray(array.shape, array.dtype, whole, array.offset if array.size else 0, array.strides)
    view.flags.writeable = array.writeable
    return view


@contextlib.contextmanager
def installed_runtime() -> Iterator[None]:
    """Show the ICD loader Intel's CPU runtime, if pip installed it here, unless the user lists the drivers.

    The wheel's own .icd file names a path that does not exist. The loader looks once, when first called.
    """
    library = os.path.join(sys.prefix, "lib", "libintelocl.so")
    if not os.path.exists(library) or any(name in os.environ for name in _LOADER_SETTINGS):
        yield
        return
    os.environ["OCL_ICD_FILENAMES"] = library
    try:
        yield
    finally:
        os.environ.pop("OCL_ICD_FILENAMES", None)
