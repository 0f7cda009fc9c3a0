"""Routines, whose launches native code puts on a framework's stream."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from cuda.bindings import driver

from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import position
from kernelcompiler.runtime.programs.recording import Dispatch
from kernelcompiler.runtime.routines.routine import NativeRoutine

from . import _native
from ._capture import LastingReports
from ._driver import failure, function_address, relaxed_capture

if TYPE_CHECKING:
    from ._backend import CudaBackend

_MOST_RETIRED = 64
_retired: list[Any] = []
"""The tables of routines that are gone, which work on any stream may still be reading."""


@functools.cache
def _functions() -> dict[str, int]:
    own = _native.dispatch, _native.fetch, _native.enter, _native.leave, _native.settle
    return loading.load(*own, level=1)


def _raise_status(status: int) -> NoReturn:
    raise failure(driver.CUresult(status), "the launch of an operator")


def _retire(record: Any, kept: list[Any], tables: list[Any]) -> None:
    if record[position("was_captured")]:  # A graph has its code, and does not say when it is destroyed.
        loading.forever((kept, tables))
    else:
        _retired.extend(tables)


class CudaRoutine(NativeRoutine):
    backend: "CudaBackend"

    @contextlib.contextmanager
    def while_recording(self) -> Iterator[None]:
        backend, queue = self.backend, self.backend.threads.queue
        if not backend.captures.stream():
            if self.captured:
                queue.finish()
            if len(_retired) > _MOST_RETIRED:
                for owner in {table.backend for table in _retired}:
                    owner.context.call(driver.cuCtxSynchronize)
                _retired.clear()
        spare = backend.pool.spare_bytes + sum(each.size for each in backend.pool.returned)
        with relaxed_capture(), queue.recording():
            yield
        if backend.pool.returned and not backend.captures.stream():  # What device arrays' functions took.
            backend.pool.trim(spare)

    def driver(self) -> dict[str, int]:
        names = [name for name in _native.Driver.__annotations__ if name.startswith("cu")]
        record = _native.Driver.create(
            primary_context=int(self.backend.context.handle),
            raise_status=id(_raise_status),
            **{name: function_address(name) for name in names},
        )
        weakref.finalize(self, _retire, record, self.kept, self.captured).atexit = False
        functions = {name: address for name, address in _functions().items() if name != "settle"}
        return {**functions, "device": self.keep(record)}

    def goal(self, dispatch: Dispatch) -> int:
        self.kept.append(dispatch.program)
        return self.keep((ctypes.c_int64 * 8)(dispatch.launch.function, *dispatch.launch.shape))

    def reports(self, stream: int) -> tuple[int, int]:
        reports, sender = self.backend.reports_on(stream), (self.recording,)
        if not self.recording.parts:
            return 0, 0
        ticket = reports.tickets.get(sender) or reports.expect(sender)
        return reports.memory.address, ticket

    def watch(self) -> dict[str, int]:
        if not self.recording.parts:
            return {"ordinal": self.backend.device}
        reports = _awaited_reports(self.backend)
        has_bell = isinstance(reports.alarm, memoryview) and not self.recording.prints
        return {
            "ordinal": self.backend.device,
            "report_address": reports.memory.address,
            "ticket": reports.expect((self.recording,)),
            "settle": _functions()["settle"],
            "alarm_bell": ctypes.addressof(ctypes.c_char.from_buffer(reports.alarm)) if has_bell else 0,
            "collect": id(reports),
            "turn": reports.turn,
        }


class _AwaitedReports(LastingReports):
    """For XLA's calls that can fail or print. Each takes its turn, and waits for the device."""

    @functools.cached_property
    def turn(self) -> int:
        return loading.python_function("PyThread_allocate_lock", ctypes.c_void_p)()

    def settle(self) -> None:
        """The call has waited."""

    def __call__(self, _: int) -> None:
        self.gather(self.queue)
        self.deliver()


_awaited_reports = functools.cache(lambda backend: loading.forever(_AwaitedReports.of(backend)))
