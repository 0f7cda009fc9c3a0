"""What the backends share that run SPIR-V or OpenCL C."""

import contextlib
import dataclasses
import math
import os
import sys
from abc import abstractmethod
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard, TypeVar

import numpy as np

import kernelinterface as ki

from .. import ir
from ..lowered import Device, Launch, Lowered, atomic_kinds
from ..signature import Example, Facts
from ..target import Target
from ..writers.names import entry_point
from .backend import QueuedBackend
from .program import QueuedProgram
from .queue import Queue

if TYPE_CHECKING:  # A process that finds its kernels on disk needs no pass or writer.
    from ..writers.interface import Order
    from ..writers.spirv import SpirvModule

_Q = TypeVar("_Q", bound=Queue)

NEWEST_SPIRV = (1, 4)
# CPU drivers take larger groups, but keep every item's variables on one stack across a barrier.
_MAX_GROUP_SIZE = 1024
# A CPU takes time to start each group, so long launches run this many as one.
_MERGED = 16, 4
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
    vectorises_loops: bool = True
    runs_barriers: bool = True
    runs_groups: bool = True
    vector_bytes: int = Device.vector_bytes
    """These four are as in `simt.Device`."""
    group_stack: int = sys.maxsize
    """The most bytes of private arrays in a whole group."""
    max_launch: int | None = None
    """As in `simt.Device`."""
    device_fences: bool = True
    order: "Order" = "seq_cst"
    """The strongest that its fences and barriers have."""
    ptx_atomics: bool = False
    """Whether its OpenCL C takes inline PTX that adds floats, in place of a compare-and-swap loop."""

    def capabilities(self) -> ki.Capabilities:
        types = ki.ALL_TYPES if self.float64 else ki.ALL_TYPES - ki.dtypes("float64", "complex128")
        size = min(self.max_group_size, _MAX_GROUP_SIZE)
        x, y, z = (min(limit, size) for limit in self.max_group_shape[:3])
        return ki.Capabilities(
            types=types,
            atomics=frozenset(
                type for type in ki.ALL_ATOMICS & types if type.itemsize <= 4 or self.atomics64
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
            compiled=True,
            tracks_errors=True,
            serial_groups=self.cpu,
        )

    def traits(self) -> Device:
        sums = atomic_kinds(["add"] * self.ptx_atomics, (ir.F32, ir.F64), (ir.Space.GLOBAL,))
        return Device(
            gpu=not self.cpu,
            runs_barriers=self.runs_barriers,
            runs_groups=self.runs_groups,
            vectorises_loops=self.vectorises_loops,
            vector_bytes=self.vector_bytes,
            max_argument_bytes=self.max_argument_bytes,
            max_groups=(2**31 - 1,) * 3 if self.cpu else Device.max_groups,
            max_launch=self.max_launch,
            atomics=atomic_kinds(ir.ops.ATOMICS, (ir.I32, ir.U32, ir.I64, ir.U64)) | sums,
            flushing_atomics=frozenset(kind for kind in sums if ir.F32 in kind),
            no_wrap=True,
            flat_groups=True,
            nodes=frozenset((ir.Ballot, ir.Shuffle) if self.cpu else (ir.Ballot, ir.Shuffle, ir.LoadVector)),
        )

    def target(self) -> Target:
        # A driver's `hypot` may be 4 ulp off, which puts points near a circle on its other side.
        return Target(
            math=frozenset(ir.ops.MATH) - {"hypot", "from_bfloat", "to_bfloat"}, fences=self.device_fences
        )

    def lower(self, kernel: ir.Kernel, facts: Facts, heap_bytes: int = Device.heap_bytes) -> "Code":
        from ..passes import simt

        traits = dataclasses.replace(self.traits(), heap_bytes=heap_bytes)
        lowered = simt.lower(kernel, facts, traits, self.capabilities())
        if lowered.serial:  # One thread has the private arrays of all the items.
            _most_items(kernel, self)
        return Code(lowered, self)


class _GroupTooLarge(ValueError):
    """The driver allows a built kernel fewer items in a group than the kernel was made for."""


class Code:
    """A lowered kernel, for either writer."""

    def __init__(self, lowered: Lowered, hardware: Hardware) -> None:
        self.lowered, self._hardware = lowered, hardware
        self.entry_point, self.sub_group_size = entry_point(lowered.kernel.name), lowered.sub_group_size
        self._most_items = _most_items(lowered.kernel, hardware)
        self._is_scalar = hardware.vectorises_loops and not lowered.device.vectorises_loops
        self._written: dict[tuple[int, int] | None, str | bytes] = {}

    def opencl_c(self) -> str:
        from ..writers import opencl_c

        return opencl_c.write(self.lowered, self._hardware.order, self._is_scalar)

    def spirv(self, version: tuple[int, int] = NEWEST_SPIRV) -> "SpirvModule":
        from ..writers import spirv

        return spirv.write(self.lowered, version, self._hardware.order, self._is_scalar)

    def for_driver(self, spirv: tuple[int, int] | None) -> str | bytes:
        """A binary of this version of SPIR-V, or else OpenCL C. It is kept, and so goes to the disk too."""
        if spirv not in self._written:
            self._written[spirv] = self.spirv(spirv).binary() if spirv else self.opencl_c()
        return self._written[spirv]

    def sizes(self, launch: Launch) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The global and the local size, x first."""
        kernel = self.lowered.kernel
        group = kernel.group or self._regroup(launch)
        return launch.threads[: len(kernel.extents)], group[: len(kernel.extents)]

    def limit_groups(self, most_items: int) -> None:
        """Keep to the size of group that the driver allows the built kernel, or raise if that is fixed."""
        if (items := math.prod(self.lowered.kernel.group or ())) > most_items:
            raise _GroupTooLarge(
                f"a group has {items} items, but this device allows {most_items} in a group of this kernel. "
                f"Use a workgroupsize of at most {most_items}"
            )
        self._most_items = min(self._most_items, most_items)

    def _regroup(self, launch: Launch) -> tuple[int, ...]:
        """For a kernel that never looks at its group. The size must still divide the threads."""
        hardware, (x, y, z) = self._hardware, launch.group
        if x * y * z > self._most_items:
            x = _largest_divisor(x, self._most_items)
            y = _largest_divisor(y, self._most_items // x)
            return x, y, _largest_divisor(z, self._most_items // (x * y))
        most = min(hardware.max_group_size, hardware.max_group_shape[0], self._most_items)
        spare = math.prod(launch.groups) // (32 * hardware.compute_units)
        # A CPU takes a while to start each group.
        for count in _MERGED if hardware.cpu and y * z == 1 else ():
            if launch.groups.x % count == 0 and count * x <= most and count <= spare:
                return count * x, 1, 1
        return launch.group


def _largest_divisor(number: int, most: int) -> int:
    return next(divisor for divisor in range(most, 0, -1) if number % divisor == 0)


def _most_items(kernel: ir.Kernel, hardware: Hardware) -> int:
    """How many items' private arrays a group has room for."""
    each = sum(b.length * b.element.size for b in ir.buffers(kernel) if b.space is ir.Space.PRIVATE)
    most = max(hardware.group_stack // max(each, 1), 1)
    if kernel.group and math.prod(kernel.group) > most:
        raise ValueError(
            f"the kernel needs {each} bytes of private memory in each of {math.prod(kernel.group)} items, "
            f"but this device allows {hardware.group_stack} in a group. Use a workgroupsize of at most {most}"
        )
    return most


class KhronosProgram(QueuedProgram):
    """Its launches are `Code.sizes`. `spirv` is the version that the driver gets, or None for OpenCL C."""

    def __init__(self, backend: QueuedBackend[Any], code: Code, spirv: tuple[int, int] | None) -> None:
        super().__init__(backend, code.lowered)
        self.code, self.spirv = code, spirv

    def prepare(self, launch: Launch) -> Any:
        return self.code.sizes(launch)

    def inspect(self, stage: ki.Stage) -> str:
        """LLVM has no part in this, so both stages are what the driver is given."""
        return self.code.spirv(self.spirv).text() if self.spirv else self.code.opencl_c()


class KhronosBackend(QueuedBackend[_Q]):
    """Its `load` is given a `Code`."""

    def __init__(self, hardware: Hardware, total_memory: int) -> None:
        self.hardware = hardware
        self.capabilities, self.traits, self.target = (
            hardware.capabilities(),
            hardware.traits(),
            hardware.target(),
        )
        super().__init__(total_memory)

    @abstractmethod
    def load(self, code: Code) -> KhronosProgram:  # type: ignore[override]
        """Hand the code to the driver."""

    def stored_key(self) -> tuple[object, ...]:
        return *super().stored_key(), self.hardware

    def build_stored(self, kernel: ir.Kernel, facts: Facts) -> Code:
        return self.hardware.lower(kernel, facts, self.heap_bytes)

    def build_and_load(self, kernel: ir.Kernel, example: Example) -> tuple[QueuedProgram, Code]:
        code = self.build_stored(kernel, example)
        try:
            return self.load_stored(code, example), code
        except _GroupTooLarge as error:
            # One core runs a CPU's group anyway, but one thread would leave most of a GPU idle.
            if code.sub_group_size or not self.hardware.cpu:
                raise ValueError(*error.args) from None
        code = self.hardware._replace(runs_groups=False).lower(kernel, example, self.heap_bytes)
        return self.load_stored(code, example), code


def is_position(wanted: object, choices: Sized) -> TypeGuard[int]:
    return (type(wanted) is int or isinstance(wanted, np.integer)) and 0 <= int(wanted) < len(choices)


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
