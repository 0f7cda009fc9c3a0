"""Records the whole of a plan's call on placeholders. What a host would do itself becomes a small launch."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ... import ir
from ...lowered.grid import HEAP_UNIT
from ..programs import values
from ..programs.executor import Action, Frame, PlainExecutor
from ..programs.recording import Block, Branch, Dispatch, Item, Recorder, Unrecordable
from .placeholders import Placeholder, placeholder

__kernel_library__ = True

_OPTIONS = ki.Options(inbounds=True, disjoint=True, padding="skip")


class RoutineRecorder(Recorder):
    """A backend whose programs are not `QueuedProgram`s overrides `pack`."""

    def __init__(self, plain: PlainExecutor, loose: Sequence[ir.Param], fixed: Sequence[Any]) -> None:
        """The `fixed` arrays are real, and stay where they are."""
        self._fixed = [*map(id, fixed)]
        self.reach: dict[object, int] = {}
        """For each base, how many of its bytes are used."""
        self.results: list[tuple[ki.ArraySpec, object]] = []
        """With the block that each one is, unless it is empty."""
        super().__init__(plain, loose, True)

    def base_of(self, memory: Any) -> object:
        if isinstance(memory, Placeholder) and memory.serial not in self._arguments:
            return Block(memory.address, memory.size)
        return super().base_of(memory)

    def place(self, array: Any) -> tuple[object, int]:
        if id(array) in self._fixed:
            return None, array.ctypes.data if isinstance(
                array, np.ndarray
            ) else array.memory.address + array.offset
        base, offset = super().place(array)
        end = ki.layouts.byte_span(array.shape, array.strides, array.itemsize)[1] if array.size else 0
        self.reach[base] = max(self.reach.get(base, 0), offset + end)
        return base, offset

    def address_of(self, array: Any) -> int:
        return id(array) if id(array) in self._fixed else super().address_of(array)

    def allocator(self, shape: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
        return functools.partial(placeholder, self.backend, ki.ArraySpec(shape, dtype))

    def open_heap(self, program: Any, prepared: Any) -> tuple[Any, Callable[[], None]]:
        heap = self.allocator((sum(program.heap_bytes(prepared)) // 8,), np.dtype(np.uint64))()
        return heap, lambda: self._run(_start_heap, 1, heap, heap.nbytes // HEAP_UNIT)

    def _run(self, kernel: Any, count: int, *args: Any) -> None:
        geometry = ki.make_geometry(self.backend, (count,), None, run_padding=False)
        call = ki.Call(kernel, args, geometry, _OPTIONS)
        self._add(self.backend.compile(call), call, ())

    def clear(self, cells: Any) -> None:
        self._run(_clear, cells.size, cells)

    def repeat(self, cells: Any, cell: int, step: int, stop: int, body: list[Item]) -> None:
        self._run(_clear, 1, cells[cell:])
        body += self._recorded(lambda _: self._run(_count, 1, cells[cell:], step, stop), [])
        super().repeat(cells, cell, step, stop, body)

    def _host_call(self, node: ir.HostCall) -> Action:
        """Device arrays' functions are launches. NumPy's would need the elements."""
        return _refuse if self.backend.capabilities.host_arrays else super()._host_call(node)

    def _result(self, node: ir.Result) -> Action:
        numbers, objects = self.getter(node.args), self.getter([*node.buffers, *node.sources])
        make = values.maker(node.template)

        def record(frame: Frame) -> None:
            for array in make(numbers(frame), objects(frame))[0]:
                spec = ki.ArraySpec(array.shape, array.dtype)
                self.results.append((spec, self._own_block(array, spec) if array.size else None))

        return record

    def _own_block(self, array: Any, spec: ki.ArraySpec) -> object:
        """A temporary that is the result and no more is made in the result's memory. Others are copied."""
        base, offset = self.place(array)
        is_whole = isinstance(base, Block) and not offset and self.reach[base] == array.nbytes
        if is_whole and array.is_contiguous and all(base != other for _, other in self.results):
            return base
        copy = placeholder(self.backend, spec)
        self._run(_copy, math.prod(spec.shape), copy, array)
        return self.place(copy)[0]


def blocks_of(item: Item) -> set[object]:
    """The bases that it uses, with all that it holds."""
    if isinstance(item, Dispatch):
        return {field.base for field in item.fields}
    inner = item.blocks if isinstance(item, Branch) else [item.body]
    return {item[0].block}.union(*(blocks_of(each) for block in inner for each in block))


def _refuse(frame: Frame) -> None:
    raise Unrecordable


def _copy(dst: Any, src: Any) -> None:
    at = ki.get_global_id().x
    dst.flat[at] = src.flat[at]


def _clear(cells: Any) -> None:
    cells[ki.get_global_id().x] = 0


def _count(cells: Any, step: int, stop: int) -> None:
    cells[0] = (np.int64(cells[0]) + step) % stop


def _start_heap(words: Any, units: int) -> None:
    words[0], words[1] = 1, units
