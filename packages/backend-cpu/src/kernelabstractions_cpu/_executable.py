"""A kernel's machine code, loaded and ready for the pool."""

import ctypes
import functools
import struct
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.passes.remarks import Remark
from kernelcompiler.passes.simd import Scheduled
from kernelcompiler.runtime import reports
from kernelcompiler.runtime.dispatch import Measuring
from kernelcompiler.runtime.native import jit
from kernelcompiler.runtime.native.language import WORD, position

from . import _loans, _pool
from ._contest import Contest, Rival
from ._meter import METER
from ._native.records import Routines, SiteReport

_Launch = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object)
_Plan = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)
_Run = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p
)

_CYCLES_OF_A_CALL = 20_000
_direct_cycles = 4_000_000
"""How much more work may be done without the runtime."""


class CpuProgram(Measuring):
    """A `kernelcompiler.Program`.

    `write` returns LLVM text that keeps to `kernelcompiler.writers.chunks`. It is not called if the disk
    cache has the code, so a `key` must hold whatever the text depends on. By default it is the text itself.
    """

    lent: tuple[int, Sequence[int]] = 0, ()
    """As `_loans.lent_arrays` gives."""
    scheduled: Scheduled
    """What `write` writes, for `explain`."""
    _name: ki.KernelName | None = None
    _rival_count = 0
    _rivals: dict[int, "CpuProgram"] = {}
    """Those that have been built, by address."""

    def __init__(self, kernel: ir.Kernel, write: Callable[[], str], key: Sequence[object] = ()) -> None:
        self.kernel, self._write = kernel, write
        self.params = ir.params(kernel)
        self.types = [param.type for param in self.params]
        sites = ir.sites(kernel)
        code = jit.object_code(key or [write()], write, packages=[__package__])
        self._calls_runtime = any(name.encode() in code for name in ("ka_poll", "ka_fail", "ka_print"))
        imports = _pool.caller_functions() if self._calls_runtime else {}
        self._library = jit.Library(code, ("plan", "run"), imports)
        self._handlers = functools.partial(_print, sites), functools.partial(_fail, sites)
        self._record = Routines.create(
            **self._library.addresses,
            on_print=id(self._handlers[0]),
            on_failure=id(self._handlers[1]),
            pool=_pool.ADDRESS,
            by_item=kernel.group is None and len(kernel.extents) == 1,
        )
        self.address = ctypes.addressof(self._record)
        """Of the `Routines` record, which is valid while this object lives."""

    def measure_as(self, name: ki.KernelName) -> None:
        self._name, self._record[position("totals")] = name, METER.open(self, name)

    def race(self, rivals: Sequence[tuple[Callable[[], "CpuProgram"], float]]) -> None:
        """Once it has run for long enough, build these too, and go on with whichever is quickest."""
        self._rival_count, self._rivals = len(rivals), {}
        builders = [
            Rival(functools.partial(_build_rival, build, self._rivals, weakref.ref(self)), most_items)
            for build, most_items in rivals
        ]
        self._contest = Contest(self._record, builders, sum(1 for _ in ir.walk(self.kernel.body)))

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        written, places = self.lent
        _loans.announce(written, *map(arrays.__getitem__, places))
        arguments = self.pack([array.__array_interface__["data"][0] for array in arrays], numbers)
        if self._calls_runtime or not self._run_directly(arguments):
            _Launch(_pool.caller_functions()["launch"])(self.address, arguments, geometry)

    def pack(self, addresses: Sequence[int], numbers: Sequence[Any]) -> bytes:
        return struct.pack(f"{len(addresses) + len(numbers)}Q", *addresses, *map(_word, self.types, numbers))

    def _run_directly(self, arguments: bytes) -> bool:
        """A process's first few short launches need not wait for the runtime to be compiled."""
        global _direct_cycles
        if _direct_cycles <= 0:
            return False
        plan, addresses = (ctypes.c_int64 * 7)(), self._library.addresses
        _Plan(addresses["plan"])(arguments, plan)
        chunks, cost, scratch_bytes, guessed, has_atomics, *_ = plan
        _direct_cycles -= chunks * cost + _CYCLES_OF_A_CALL
        if scratch_bytes or guessed or has_atomics or _direct_cycles < 0:
            return False
        run, start = _Run(addresses["run"]), time.perf_counter()
        run(arguments, 0, chunks, None, None)
        if ki.Observer.active and self._name:
            ki.Measurement.since(start, self._name, "device").report()
        return True

    def findings(self, survey: Any) -> Iterable[Remark]:
        """Of the form that runs now."""
        from kernelcompiler.runtime.explanation import cpu

        form = self._rivals.get(self._record[position("form")], self)
        return cpu.find(survey, form.scheduled, self._rival_count, jit.commented_assembly(form._write()))

    def inspect(self, stage: ki.Stage) -> str:
        return (jit.optimised_text if stage == "llvm" else jit.assembly)(self._write())


def _build_rival(build: Callable[[], CpuProgram], built: dict[int, CpuProgram], first: Any) -> CpuProgram:
    start, rival = time.perf_counter(), build()
    built[rival.address] = rival
    if name := first()._name:
        ki.Measurement.since(start, name, "compile").report()
    return rival


def _word(type: ir.Type, number: Any) -> int:
    if not type.is_float:
        return int(number) & ir.U64.max
    # Unlike struct and NumPy, ctypes rounds to infinity quietly.
    return int.from_bytes((ctypes.c_float if type is ir.F32 else ctypes.c_double)(number), "little")


def _decode(sites: list[ir.Site], report: bytes) -> tuple[ir.Site, list[ir.Number], ki.Dim3]:
    words = memoryview(report).cast("q")
    site = sites[words[position("site")]]
    item = ki.Dim3(*(words[position(axis)] for axis in "xyz"))
    return site, reports.decode(site, words[SiteReport.SIZE // WORD :]), item


def _print(sites: list[ir.Site], report: bytes, geometry: ki.Geometry) -> None:
    site, numbers, _ = _decode(sites, report)
    with _pool.printing:
        reports.output(site, numbers)


def _fail(sites: list[ir.Site], report: bytes, geometry: ki.Geometry) -> None:
    raise reports.failure(*_decode(sites, report), geometry)
