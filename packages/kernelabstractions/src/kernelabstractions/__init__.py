"""Write a kernel once, as a plain Python function, and run it on CPUs and GPUs."""

import typing as _typing

import kernelinterface as _ki
from kernelinterface import Backend as Backend
from kernelinterface import BackendError as BackendError
from kernelinterface import BarrierError as BarrierError
from kernelinterface import CompileError as CompileError
from kernelinterface import Const as Const
from kernelinterface import DeviceArray as DeviceArray
from kernelinterface import RaceError as RaceError
from kernelinterface import RecompileWarning as RecompileWarning
from kernelinterface import Static as Static
from kernelinterface import allocate as allocate
from kernelinterface import asarray as asarray
from kernelinterface import atomic_add as atomic_add
from kernelinterface import atomic_and as atomic_and
from kernelinterface import atomic_cas as atomic_cas
from kernelinterface import atomic_load as atomic_load
from kernelinterface import atomic_max as atomic_max
from kernelinterface import atomic_min as atomic_min
from kernelinterface import atomic_or as atomic_or
from kernelinterface import atomic_store as atomic_store
from kernelinterface import atomic_sub as atomic_sub
from kernelinterface import atomic_swap as atomic_swap
from kernelinterface import atomic_xor as atomic_xor
from kernelinterface import backend as backend
from kernelinterface import backends as backends
from kernelinterface import barrier as barrier
from kernelinterface import copyto as copyto
from kernelinterface import fence as fence
from kernelinterface import fma as fma
from kernelinterface import get_backend as get_backend
from kernelinterface import group_reduce as group_reduce
from kernelinterface import group_scan as group_scan
from kernelinterface import localmem as localmem
from kernelinterface import ones as ones
from kernelinterface import private as private
from kernelinterface import record_event as record_event
from kernelinterface import set_priority as set_priority
from kernelinterface import similar as similar
from kernelinterface import spawn as spawn
from kernelinterface import synchronize as synchronize
from kernelinterface import to_numpy as to_numpy
from kernelinterface import unroll as unroll
from kernelinterface import unsafe_free as unsafe_free
from kernelinterface import versioninfo as versioninfo
from kernelinterface import wait_event as wait_event
from kernelinterface import zeros as zeros

from ._algorithms import argsort as argsort
from ._algorithms import bincount as bincount
from ._algorithms import compress as compress
from ._algorithms import map as map
from ._algorithms import mapreduce as mapreduce
from ._algorithms import reduce as reduce
from ._algorithms import scan as scan
from ._algorithms import searchsorted as searchsorted
from ._algorithms import segmented_reduce as segmented_reduce
from ._algorithms import sort as sort
from ._algorithms import topk as topk
from ._algorithms import unique as unique
from ._derivatives import custom_vjp as custom_vjp
from ._derivatives import grad as grad
from ._derivatives import jvp as jvp
from ._derivatives import stop_gradient as stop_gradient
from ._derivatives import value_and_grad as value_and_grad
from ._derivatives import vjp as vjp
from ._foreach import foreach_index as foreach_index
from ._index import Index as Index
from ._indexing import Cartesian as Cartesian
from ._indexing import Global as Global
from ._indexing import Group as Group
from ._indexing import Linear as Linear
from ._indexing import Local as Local
from ._indexing import groupsize as groupsize
from ._indexing import index as index
from ._indexing import ndrange as ndrange
from ._indexing import numgroups as numgroups
from ._kernel import BoundKernel as BoundKernel
from ._kernel import Kernel as Kernel
from ._kernel import kernel as kernel
from ._profile import KernelRecord as KernelRecord
from ._profile import Profile as Profile
from ._profile import profile as profile
from ._programs import Program as Program
from ._programs import program as program
from ._random import Generator as Generator
from ._random import rng as rng
from ._source import kernel_from_source as kernel_from_source
from ._transport import with_source as with_source

if _typing.TYPE_CHECKING:
    bfloat16: _typing.Any
else:  # Type checkers go by the imports.

    def __getattr__(name):
        if name == "bfloat16":  # Its library is imported on first use.
            return _ki.as_dtype(name).type
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    __all__ = [name for name in dir() if not name.startswith("_")]
