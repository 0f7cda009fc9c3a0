"""Runs an operation on real tensors, with PyTorch's allocator and on its current stream."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import kernelinterface as ki

from .._frameworks.operations import Operation, remember
from . import _tensors
from ._tensors import Plain

# A routine takes as long to make as it saves in a hundred calls. So where lengths or ints keep changing, only
# those that come again get one.
_RECORDED_AT_ONCE, _MISSES_PER_ROUTINE = 16, 32

_interceptors, _observers = ki.Launcher.interceptors, ki.Observer.active
_increment_version, _address = torch.autograd.graph.increment_version, torch.Tensor.data_ptr


class _Setting:
    """All that a kind of call needs beside its routine."""

    def __init__(self, operation: Operation, leaves: Sequence[Any]) -> None:
        self.device, self.backend = _tensors.device_of(leaves), _tensors.backend_of(leaves)
        specs = _tensors.placed_specs(leaves)
        self.is_queued = not self.backend.capabilities.host_arrays
        stream_of = getattr(torch._C, f"_{self.device.type}_getCurrentRawStream", None)
        self.stream: Any = functools.partial(stream_of, self.device.index) if stream_of else int
        self.misses = 0
        self.latest: tuple[Any, list[Any]] = None, []
        """A routine, and what allocates its results and its scratch memory."""
        self.arrays = arrays = [spec for spec in specs if type(spec) is ki.ArraySpec]
        spans = [_bytes_of(spec) for spec in arrays]
        written = [arrays.index(specs[k]) for k in operation.written]
        self.pairs = [(a, b, spans[a], spans[b]) for a in written for b in range(len(arrays)) if a != b]
        """The arrays that must not overlap, with their bytes."""
        for spec in map(arrays.__getitem__, written):
            if all(spec.shape) and any(n > 1 and not step for n, step in zip(spec.shape, spec.strides or ())):
                raise ValueError(f"{operation.name} writes a tensor whose elements share memory: clone() it")

    def take(self, routine: ki.Routine) -> tuple[ki.Routine, list[Any]]:
        wanted = [(spec.shape, _tensors.their_dtype(spec.dtype)) for spec in routine.results]
        wanted += [((routine.scratch_bytes,), torch.uint8)] * bool(routine.scratch_bytes)
        self.latest = routine, [_allocator(shape, dtype, self.device) for shape, dtype in wanted]
        return self.latest

    def is_worth_recording(self, operation: Operation) -> bool:
        """A CUDA graph takes every routine, and not every program."""
        self.misses += 1
        if operation.recorded < _RECORDED_AT_ONCE or not self.misses % _MISSES_PER_ROUTINE:
            return True
        return getattr(torch.get_device_module(self.device), "is_current_stream_capturing", bool)()


def _allocator(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Callable[[], torch.Tensor]:
    """Inductor's own functions take a third of the time, but allocate on the current device."""
    quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    if quick and torch.get_device_module(device).device_count() == 1:
        return functools.partial(quick, shape, ki.layouts.c_strides(shape, 1), dtype)
    return functools.partial(torch.empty, shape, dtype=dtype, device=device)


def _bytes_of(spec: Any) -> int:
    return ki.layouts.byte_span(spec.shape, spec.strides, spec.dtype.itemsize)[1] if all(spec.shape) else 0


def run(operation: Operation, leaves: Sequence[Any], plain: Plain) -> list[torch.Tensor]:
    key, addresses, numbers = plain
    settings = operation.settings
    setting = settings.get(key) or remember(settings, key, _Setting(operation, leaves))
    if _interceptors or (_observers and setting.is_queued):
        return _as_program(operation, leaves)
    for a, b, a_bytes, b_bytes in setting.pairs:
        if -b_bytes < addresses[b] - addresses[a] < a_bytes:
            return _as_program(operation, leaves)
    routine, allocators = setting.latest
    if routine is None or (bound := routine.bind(numbers)) is None:
        if not setting.is_worth_recording(operation):
            return _as_program(operation, leaves)
        found = operation.routine(setting.backend, key, setting.arrays, numbers)
        if found is None or found[0].waits:  # As a program, the device steers it.
            return _as_program(operation, leaves)
        (routine, allocators), bound = setting.take(found[0]), found[1]
    results = [allocate() for allocate in allocators]
    for k in operation.written:
        _increment_version(leaves[k])
    places = [*addresses, *map(_address, results)]
    routine.run(setting.stream(), places if routine.scratch_bytes else [*places, 0], bound)
    return results[: operation.count]


def _as_program(operation: Operation, leaves: Sequence[Any]) -> list[torch.Tensor]:
    with torch.no_grad():
        given = [leaf.detach() if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        results = [*map(torch.as_tensor, operation.program(*given))]
        taken = {leaf.untyped_storage().data_ptr() for leaf in given if isinstance(leaf, torch.Tensor)}
        for k, result in enumerate(results):
            storage = result.untyped_storage().data_ptr()
            is_own = storage not in taken and not result.storage_offset() and result.is_contiguous()
            results[k] = result.detach() if is_own else result.clone(memory_format=torch.contiguous_format)
            taken.add(storage)
    return results
