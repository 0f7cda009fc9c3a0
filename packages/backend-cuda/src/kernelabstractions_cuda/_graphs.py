"""Programs as CUDA graphs. Branches and loops are conditional nodes, which a small kernel steers."""

import collections
import contextlib
import ctypes
import functools
import itertools
import struct
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from cuda.bindings import driver

from kernelcompiler import ir
from kernelcompiler.lowered.arguments import REPORTS
from kernelcompiler.runtime.programs import recording as recorded
from kernelcompiler.runtime.programs.recording import Cell, Field, Item, Recording
from kernelcompiler.runtime.programs.replay import Replayable, ReplayingExecutor
from kernelcompiler.runtime.programs.runner import Runner

from ._driver import DeviceContext, checked, failure, raw_function
from ._launch import extra
from ._stream import Stream

if TYPE_CHECKING:
    from ._backend import CudaBackend

_CONDITIONALS_SINCE, _ADD_NODE_SINCE = 12040, 12020
_KERNEL_NODE = struct.Struct("P7I4P")  # CUDA_KERNEL_NODE_PARAMS
_IF, _WHILE = (
    getattr(driver.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{n}", None) for n in ("IF", "WHILE")
)

# Its block is a handle, a cell to test, whether 0 there means go on, a counter with its step and its stop,
# and then three words of which any that is not 0 means stop. An address of 0 stands for none.
_STEER = struct.Struct("=9Q")
_TEST, _COUNTER, _FAILED, _STOPPED = 8, 24, 48, 56
_STOP_IF_SET = """
    ld.param.u64 at, [block + {offset}];
    setp.ne.u64 has, at, 0;
    @has ld.volatile.global.u32 word, [at];
    @has setp.eq.and.u32 go, word, 0, go;"""
STEERING = f"""
.version 7.8
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry steer(.param .align 8 .b8 block[{_STEER.size}]) {{
    .reg .b64 at, count, step, stop;
    .reg .b32 word, inverted;
    .reg .pred go, has, is_first, is_inverted;
    setp.eq.u32 go, 0, 0;
    ld.param.u64 at, [block + {_TEST}];
    ld.param.u32 inverted, [block + 16];
    setp.ne.u64 has, at, 0;
    setp.ne.u32 is_inverted, inverted, 0;
    @has ld.global.u8 word, [at];
    @has setp.ne.xor.u32 go, word, 0, is_inverted;
    {"".join(_STOP_IF_SET.format(offset=offset) for offset in (_FAILED, _STOPPED, 64))}
    ld.param.u64 at, [block + {_COUNTER}];
    ld.param.u64 step, [block + 32];
    ld.param.u64 stop, [block + 40];
    setp.ne.u64 has, at, 0;
    setp.eq.u64 is_first, step, 0;
    @has ld.global.u64 count, [at];
    add.u64 count, count, step;
    selp.b64 count, 0, count, is_first;
    @has setp.lt.and.u64 go, count, stop, go;
    selp.b64 count, count, 0, go;
    @has st.global.u64 [at], count;
    ld.param.u64 at, [block];
    selp.b32 word, 1, 0, go;
    {{
        .param .b64 handle;
        .param .b32 value;
        st.param.b64 [handle], at;
        st.param.b32 [value], word;
        call.uni cudaGraphSetConditional, (handle, value);
    }}
    ret;
}}
"""


@functools.cache
def _steering(context: DeviceContext) -> int:
    module = context.call(driver.cuModuleLoadData, STEERING.encode() + b"\0")
    return int(context.call(driver.cuModuleGetFunction, module, b"steer"))


class GraphRunner(Runner):
    def traits(self) -> dict[str, bool]:
        steers = _IF is not None and checked(driver.cuDriverGetVersion) >= _CONDITIONALS_SINCE
        return {**super().traits(), "floats": False, "steers": steers}

    def executor(self, plan: ir.Kernel) -> "GraphExecutor":
        return GraphExecutor(self.backend, plan, self.traits()["steers"])


class GraphExecutor(ReplayingExecutor):
    backend: "CudaBackend"

    def may_replay(self) -> bool:
        return super().may_replay() and not self.backend.captures.intervene()

    def recording(self) -> contextlib.AbstractContextManager[None]:
        return self.backend.threads.queue.recording()

    def build(self, recording: Recording) -> "Graph":
        return self.backend.context.attempt(Graph, self.backend, recording)


class Graph(Replayable):
    """The blocks of all its kernel nodes lie in one array, so that a new value is written to them at once."""

    def __init__(self, backend: "CudaBackend", recording: Recording) -> None:
        self._context, self._queue, self._stopped = backend.context, backend.threads.queue, recording.stopped
        self._blocks: list[Any] = []
        self._nodes: list[tuple[Any, bytes]] = []
        self._fields: dict[object, list[tuple[int, Field]]] = {}
        self._programs: set[object] = set()
        self._has_loops = False
        self._memory = np.zeros(_room(recording.items), np.uint8)
        self._used = 0
        self._graph = checked(driver.cuGraphCreate, 0)
        weakref.finalize(self, backend.release, driver.cuGraphDestroy, self._graph).atexit = False
        self._add(self._graph, recording.items)
        self.bases = [*self._fields]
        self._patches = [_Patch(self._memory, self._fields[base]) for base in self.bases]
        self._values: list[Any] = [None] * len(self.bases)
        executable = checked(driver.cuGraphInstantiate, self._graph, 0)
        weakref.finalize(self, backend.release, driver.cuGraphExecDestroy, executable).atexit = False
        self._executable = ctypes.c_void_p(int(executable))

    def launch(self, queue: Stream, values: list[Any]) -> None:
        queue.has_loops |= self._has_loops
        if status := self._context.attempt(self._launch, queue.handle, values):
            raise failure(driver.CUresult(status), "the launch of a program")

    def _launch(self, stream: int, values: list[Any]) -> int:
        """An update affects only later launches."""
        old, self._values, stale = self._values, [None] * len(values), set[int]()
        for patch, value, was in zip(self._patches, values, old):
            if value is not was and (value != was or not value):  # A zero has a sign.
                stale |= patch.apply(value)
        update = functools.partial(raw_function("cuGraphExecKernelNodeSetParams"), self._executable)
        if status := max(itertools.starmap(update, map(self._nodes.__getitem__, stale)), default=0):
            return status
        self._values = values
        return raw_function("cuGraphLaunch")(self._executable, ctypes.c_void_p(stream))

    # Building. Each node follows the last, which is given as a list of none or one.

    def _add(self, graph: Any, items: Sequence[Item]) -> list[Any]:
        last: list[Any] = []
        for item in items:
            match item:
                case recorded.Dispatch(program, launch, block, fields):
                    self._programs.add(program)
                    last = self._kernel(graph, last, launch.function, launch.shape, block, fields)
                case recorded.Branch(test, blocks):
                    arms = [(self._handle(), arm, inner) for arm, inner in enumerate(blocks) if inner]
                    for handle, arm, _ in arms:  # Both first, since the one may change the cell.
                        last = self._steer(graph, last, handle, test, inverted=arm)
                    for handle, _, inner in arms:
                        last, body = self._conditional(graph, last, handle, _IF)
                        self._add(body, inner)
                case recorded.While(ends, trip):
                    last = self._loop(graph, last, trip, {"test": ends, "inverted": 1}, {})
                case recorded.Repeat(counter, step, stop, trip):
                    last = self._loop(graph, last, trip, {"counter": counter, "stop": stop}, {"step": step})
        return last

    def _loop(self, graph: Any, last: list[Any], trip: Sequence[Item], always: Any, again: Any) -> list[Any]:
        handle, self._has_loops = self._handle(), True
        last, body = self._conditional(graph, self._steer(graph, last, handle, **always), handle, _WHILE)
        self._steer(body, self._add(body, trip), handle, **always, **again)
        return last

    def _handle(self) -> Any:
        return checked(driver.cuGraphConditionalHandleCreate, self._graph, self._context.handle, 0, 0)

    def _conditional(self, graph: Any, last: list[Any], handle: Any, kind: Any) -> tuple[list[Any], Any]:
        params = driver.CUgraphNodeParams()
        params.type, own = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL, params.conditional
        own.handle, own.type, own.size, own.ctx = handle, kind, 1, self._context.handle
        after = (ctypes.c_void_p * len(last))(*last)
        node = _added("cuGraphAddNode", graph, after, ctypes.c_void_p(params.getPtr()), _ADD_NODE_SINCE)
        return [node], params.conditional.phGraph_out[0]

    def _steer(
        self,
        graph: Any,
        last: list[Any],
        handle: Any,
        test: Cell | None = None,
        inverted: int = 0,
        counter: Cell | None = None,
        step: int = 0,
        stop: int = 0,
    ) -> list[Any]:
        block = _STEER.pack(int(handle), 0, inverted, 0, step, stop, 0, 0, self._queue.halt_address())
        cells = {_TEST: test, _COUNTER: counter, _STOPPED: self._stopped}
        fields = [Field(offset, ir.U64, *cell) for offset, cell in cells.items() if cell]
        fields.append(Field(_FAILED, ir.U64, REPORTS))
        return self._kernel(graph, last, _steering(self._context), (1, 1, 1, 1, 1, 1, 0), block, fields)

    def _kernel(
        self,
        graph: Any,
        last: list[Any],
        function: int,
        shape: Sequence[int],
        block: bytes,
        fields: list[Field],
    ) -> list[Any]:
        start, self._used = self._used, self._used + len(block)
        self._memory[start : self._used] = np.frombuffer(block, np.uint8)
        size = ctypes.c_size_t(len(block))
        words = ctypes.create_string_buffer(extra(self._memory.ctypes.data + start, size))
        self._blocks += size, words
        params = _KERNEL_NODE.pack(function, *shape, 0, ctypes.addressof(words), 0, 0)
        node = _added("cuGraphAddKernelNode", graph, (ctypes.c_void_p * len(last))(*last), params)
        for each in fields:
            self._fields.setdefault(each.base, []).append(
                (len(self._nodes), each._replace(offset=start + each.offset))
            )
        self._nodes.append((node, params))
        return [node]


def _added(function: str, graph: Any, after: Any, params: Any, *version: int) -> Any:
    node = ctypes.c_void_p()
    given = ctypes.c_void_p(int(graph)), after if len(after) else None, ctypes.c_size_t(len(after)), params
    if status := raw_function(function, *version)(ctypes.byref(node), *given):
        raise failure(driver.CUresult(status), function)
    return node


def _room(items: Sequence[Item]) -> int:
    inner = (
        item.blocks if isinstance(item, recorded.Branch) else [item.body]
        for item in items
        if not isinstance(item, recorded.Dispatch)
    )
    own = sum(len(item.block) if isinstance(item, recorded.Dispatch) else 2 * _STEER.size for item in items)
    return own + sum(_room(block) for blocks in inner for block in blocks)


class _Patch:
    """The fields of one base."""

    def __init__(self, memory: Any, fields: list[tuple[int, Field]]) -> None:
        self._nodes = {node for node, _ in fields}
        by_type = collections.defaultdict(list)
        for _, field in fields:
            by_type[field.type].append((field.offset // field.type.size, field.addend))
        self._parts = [
            (
                memory.view(type.dtype),
                np.array([at for at, _ in pairs]),
                np.array([n for _, n in pairs]).astype(type.dtype),
                type,
            )
            for type, pairs in by_type.items()
        ]

    def apply(self, value: Any) -> set[int]:
        for words, places, addends, type in self._parts:
            number = type.dtype.type(ir.const(type, value).value)
            words[places] = number if type.is_float else addends + number
        return self._nodes
