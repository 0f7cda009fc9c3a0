"""A GPU made of the debug backend's interpreter, which checks every access of the lowered kernels."""

import dataclasses
import struct
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import kernelabstractions_debug
import kernelinterface as ki
from kernelabstractions_debug import _launch, _program
from kernelcompiler import ir
from kernelcompiler.passes import simt
from kernelcompiler.runtime.backend import QueuedBackend
from kernelcompiler.runtime.program import QueuedProgram
from kernelcompiler.runtime.queue import Queue

SUB_GROUPS = {"sub_group_size": 8, "ordered_sub_groups": True}


class ManualQueue(Queue):
    """Work is done at once, but while `busy` its markers are reached only after several polls."""

    busy = False

    def __init__(self):
        super().__init__()
        self.followed = []

    def mark(self):
        return {"queue": self, "polls": 3 * self.busy}

    def reached(self, marker):
        marker["polls"] -= 1
        return marker["polls"] < 0 or not self.busy

    def follow(self, marker):
        self.followed.append(marker["queue"])

    def write(self, dst, offset, src):
        dst.handle[offset : offset + src.nbytes] = src.view(np.uint8)

    def read(self, dst, src, offset):
        dst.view(np.uint8)[:] = src.handle[offset : offset + dst.nbytes]

    def copy(self, dst, dst_offset, src, src_offset, nbytes):
        dst.handle[dst_offset : dst_offset + nbytes] = src.handle[src_offset : src_offset + nbytes]


class Scalars(ir.Rewriter):
    """Spells the lowered nodes with plain ones. A misaligned vector goes far out of bounds."""

    def __init__(self, starts):
        super().__init__()
        self.starts = starts
        self.musters = []
        """The ballots that stand for `Converged`."""

    def offsets(self, node, count):
        builder, size = self.builder, node.buffer.element.size
        offset = builder.cast(self.value(node.args[0]), ir.I64)
        excess = builder.op(
            "and",
            builder.op("add", builder.op("mul", offset, size), self.starts[node.buffer]),
            count * size - 1,
        )
        offset = builder.op("add", offset, builder.op("shl", excess, 40))
        return [builder.op("add", offset, k) for k in range(count)]

    def extreme(self, op, a, b):
        """Of two zeros it takes the one that Python would not."""
        builder = self.builder
        best = builder.select(builder.op("le", *((a, b) if op == "min" else (b, a))), a, b)
        return builder.select(builder.op("ne", a, a), a, best)

    def node(self, node):
        emit = self.builder.emit
        if isinstance(node, ir.Converged):
            self.musters.append(emit(ir.Ballot(ir.TRUE)))
            return self.builder.op("ne", self.musters[-1], 0)
        if isinstance(node, ir.Extreme):
            return self.extreme(node.op, *self.values(node.args))
        if isinstance(node, ir.LoadVector):
            return [emit(ir.Load(node.buffer, at, node.type)) for at in self.offsets(node, node.count)]
        if isinstance(node, ir.Prefetch):
            return emit(ir.Load(node.buffer, self.value(node.args[0]), node.buffer.element))
        if isinstance(node, ir.Element):
            return self.value(node.args[0])[node.args[1].value]
        if isinstance(node, ir.StoreVector):
            for at, value in zip(self.offsets(node, len(node.args) - 1), self.values(node.args[1:])):
                emit(ir.Store(node.buffer, at, value))
            return None
        result = self.copy(node)
        if isinstance(result, ir.Unlikely | ir.Rolled | ir.Outlined):
            result.__class__ = type(result).__base__
        return result


def mustering(musters):
    """Lanes converge as a GPU's do: those that lag behind go first."""

    class Execution(_launch.Execution):
        def _release(self, live, members):
            places = {}
            for runner in live:
                if runner.stop and runner.stop[0] in musters:
                    place = musters.index(runner.stop[0]), runner.stop[1]
                    places.setdefault(runner.item.sub_group, {}).setdefault(place, []).append(runner)
            ready = [lanes[min(lanes)] for lanes in places.values()]
            for lanes in ready:
                for runner in lanes:
                    runner.reply = int(len(lanes) == SUB_GROUPS["sub_group_size"])
            return [runner for lanes in ready for runner in lanes] or super()._release(live, members)

    return mock.patch.object(_program, "Execution", Execution)


class SimulatedProgram(QueuedProgram):
    def enqueue(self, queue, launch, memories, block):
        lowered, arguments = self.lowered, self.lowered.arguments
        assert isinstance(block, bytes) != arguments.indirect and len(memories) == arguments.handles
        assert all(n <= most for n, most in zip(launch.groups, self.backend.traits.max_groups))
        assert np.prod(launch.group) <= (lowered.max_group_size or 1024)
        block = block.handle if arguments.indirect else block
        values = {p: np.frombuffer(block, p.type.dtype, 1, at).item() for p, at in arguments.params.items()}
        assert all(values.get(param, 0) % factor == 0 for param, factor in lowered.multiples.items())
        starts = {b: struct.unpack_from("Q", block, at)[0] for b, (_, at) in arguments.buffers.items()}
        for buffer, start in starts.items():
            data = memories[arguments.buffers[buffer].handle].handle
            assert buffer not in lowered.aligned or start % 16 == 0
            values[buffer] = as_strided(data[start:], (2, 2), (-start, len(data) - start - 1))
        extents = tuple(ir.const(ir.I64, n) for n in launch.threads)
        plain = Scalars(starts)
        kernel = dataclasses.replace(plain.kernel(self.kernel), extents=extents, group=launch.group)
        ir.validate(kernel)
        with mustering(plain.musters):
            kernelabstractions_debug.interpret(kernel, values, **SUB_GROUPS)
        self.backend.launched.append((lowered, launch))

    def inspect(self, stage):
        return ir.to_text(self.kernel)


WARP_NODES = frozenset([ir.LoadVector, ir.Ballot, ir.Shuffle, ir.Converged, ir.Extreme, ir.Prefetch])


class SimulatedGPU(QueuedBackend):
    name = "simulated"
    capabilities = ki.Capabilities(
        types=ki.ALL_TYPES,
        atomics=ki.ALL_ATOMICS,
        exact_float32=True,
        max_group_size=1024,
        max_local_memory=1 << 16,
        **SUB_GROUPS,
    )

    def __init__(self, room=1 << 30, **traits):
        """Every launch counts as large."""
        self.traits = simt.Device(
            **{"gpu": True, "large_launch": 0, "nodes": frozenset([ir.LoadVector])} | traits
        )
        self.room, self.launched = room, []
        super().__init__(room)

    def open_queue(self):
        return ManualQueue()

    def create_memory(self, nbytes):
        if nbytes > self.room:
            raise MemoryError("it is full")
        self.room -= nbytes
        return np.full(nbytes, 0xCD, np.uint8), 0

    def destroy_memory(self, handle):
        self.room += handle.nbytes

    def load(self, lowered):
        return SimulatedProgram(self, lowered)


@pytest.fixture
def make_gpu():
    return SimulatedGPU


@pytest.fixture
def gpu():
    return SimulatedGPU()


@pytest.fixture
def warps():
    """One that has all that NVIDIA's have."""
    return SimulatedGPU(nodes=WARP_NODES)
