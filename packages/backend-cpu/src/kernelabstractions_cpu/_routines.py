"""Routines, whose launches go straight to the pool."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import kernelinterface as ki
from kernelcompiler.runtime.native import loading
from kernelcompiler.runtime.native.language import WORD
from kernelcompiler.runtime.programs.recording import Dispatch, Packed
from kernelcompiler.runtime.routines.recorder import RoutineRecorder
from kernelcompiler.runtime.routines.routine import NativeRoutine

from . import _pool
from ._executable import CpuProgram
from ._native import routines


class _Recorder(RoutineRecorder):
    def pack(self, program: CpuProgram, count: int, numbers: Sequence[Any], geometry: ki.Geometry) -> Packed:
        params = {param: WORD * (count + k) for k, param in enumerate(program.params)}
        block = program.pack([0] * count, numbers)
        return Packed([(geometry, block)], range(0, WORD * count, WORD), params, [])


@functools.cache
def _driver() -> dict[str, int]:
    functions = loading.load(routines.dispatch, routines.fetch, level=1)
    return {**functions, "device": _pool.caller_functions()["launch_from"]}


class CpuRoutine(NativeRoutine):
    recorder = _Recorder

    def driver(self) -> dict[str, int]:
        return _driver()

    def goal(self, dispatch: Dispatch) -> int:
        self.kept.append(dispatch[:2])
        return self.keep((ctypes.c_int64 * 2)(dispatch.program.address, id(dispatch.launch)))
