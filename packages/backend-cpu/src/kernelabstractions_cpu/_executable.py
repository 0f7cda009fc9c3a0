"""A kernel's machine code, loaded and ready for the pool."""

import ctypes
import functools
import struct
from collections.abc import Callable, Iterable
from typing import Any

import kernelinterface as ki
from kernelcompiler import ir
from kernelcompiler.runtime import reports

from . import _jit, _pool
from ._native.language import WORD, position
from ._native.records import Program, Report

_Launch = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object)


class Executable:
    """A `kernelcompiler.Program`.

    `write` returns LLVM text that keeps to `kernelcompiler.runtime.chunks`. It is not called if the disk
    cache has the code, so `key` must hold whatever the text depends on, beyond the kernel and the host.
    """

    def __init__(self, kernel: ir.Kernel, write: Callable[[], str], key: Iterable[object] = ()) -> None:
        self.kernel, self._write = kernel, write
        self.types = [param.type for param in ir.params(kernel)]
        sites, runtime = ir.sites(kernel), _pool.caller_functions()
        code = _jit.object_code([ir.to_text(kernel), [site.error is None for site in sites], *key], write)
        self._library = _jit.Library(code, ("plan", "run"), runtime)
        self._handlers = functools.partial(_print, sites), functools.partial(_fail, sites)
        self._record = Program.create(
            **self._library.addresses,
            on_print=id(self._handlers[0]),
            on_failure=id(self._handlers[1]),
            pool=_pool.ADDRESS,
        )
        self.address = ctypes.addressof(self._record)
        """Of the `Program` record, which is valid while this object lives."""
        self._launch = _Launch(runtime["launch"])

    def run(
        self, arrays: tuple[Any, ...], numbers: tuple[Any, ...], geometry: ki.Geometry, **options: Any
    ) -> None:
        words = [array.__array_interface__["data"][0] for array in arrays]
        words += map(_word, self.types, numbers)
        self._launch(self.address, struct.pack(f"{len(words)}Q", *words), geometry)

    def inspect(self, stage: ki.Stage) -> str:
        return (_jit.optimised_text if stage == "llvm" else _jit.assembly)(self._write())


def _word(type: ir.Type, number: Any) -> int:
    if not type.is_float:
        return int(number) & ir.U64.max
    # Unlike struct and NumPy, ctypes rounds to infinity quietly.
    return int.from_bytes((ctypes.c_float if type is ir.F32 else ctypes.c_double)(number), "little")


def _decode(sites: list[ir.Site], report: bytes) -> tuple[ir.Site, list[ir.Number], ki.Dim3]:
    words = memoryview(report).cast("q")
    site = sites[words[position("site")]]
    item = ki.Dim3(*(words[position(axis)] for axis in "xyz"))
    return site, reports.decode(site, words[Report.SIZE // WORD :]), item


def _print(sites: list[ir.Site], report: bytes, geometry: ki.Geometry) -> None:
    site, numbers, _ = _decode(sites, report)
    with _pool.printing:
        reports.output(site, numbers)


def _fail(sites: list[ir.Site], report: bytes, geometry: ki.Geometry) -> None:
    raise reports.failure(*_decode(sites, report), geometry)
