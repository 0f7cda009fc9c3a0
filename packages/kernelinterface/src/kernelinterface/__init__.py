"""The contract between kernels and the backends that run them. The manual lists each of these names."""

import time as _time
import typing as _typing

from . import layouts as layouts
from . import structures as structures
from ._array import Allocation as Allocation
from ._array import DeviceArray as DeviceArray
from ._backend import Access as Access
from ._backend import Backend as Backend
from ._backend import Call as Call
from ._backend import Executable as Executable
from ._backend import HostArray as HostArray
from ._backend import Launcher as Launcher
from ._backend import MemoryKind as MemoryKind
from ._backend import Replay as Replay
from ._backend import Runner as Runner
from ._backend import Stage as Stage
from ._capabilities import ALL_ATOMICS as ALL_ATOMICS
from ._capabilities import ALL_TYPES as ALL_TYPES
from ._capabilities import BASE_TYPES as BASE_TYPES
from ._capabilities import Capabilities as Capabilities
from ._derivatives import call_with_rule as call_with_rule
from ._derivatives import derivative_order as derivative_order
from ._derivatives import detach as detach
from ._derivatives import is_compiled as is_compiled
from ._derivatives import pull_back as pull_back
from ._derivatives import push_forward as push_forward
from ._derivatives import repeatable as repeatable
from ._dtypes import as_dtype as as_dtype
from ._dtypes import dtype_kind as dtype_kind
from ._dtypes import dtypes as dtypes
from ._dtypes import is_from_torch as is_from_torch
from ._dtypes import is_number as is_number
from ._dynamo import untraced as untraced
from ._errors import BackendError as BackendError
from ._errors import BarrierError as BarrierError
from ._errors import CompileError as CompileError
from ._errors import PaddingError as PaddingError
from ._errors import RaceError as RaceError
from ._errors import RecompileWarning as RecompileWarning
from ._frameworks import Place as Place
from ._frameworks import as_backend as as_backend
from ._frameworks import backend as backend
from ._frameworks import backend_of_tensors as backend_of_tensors
from ._frameworks import refuse_tracer as refuse_tracer
from ._geometry import Dim3 as Dim3
from ._geometry import Geometry as Geometry
from ._geometry import dividing_group as dividing_group
from ._geometry import is_plain as is_plain
from ._geometry import make_geometry as make_geometry
from ._geometry import sizes as sizes
from ._info import versioninfo as versioninfo
from ._intrinsics import *  # noqa: F403
from ._keywords import KeywordNames as KeywordNames
from ._launch import CompiledKernel as CompiledKernel
from ._launch import compile as compile
from ._launch import intercept as intercept
from ._launch import launch as launch
from ._memory import allocate as allocate
from ._memory import asarray as asarray
from ._memory import copyto as copyto
from ._memory import get_backend as get_backend
from ._memory import ones as ones
from ._memory import similar as similar
from ._memory import to_numpy as to_numpy
from ._memory import unsafe_free as unsafe_free
from ._memory import zeros as zeros
from ._names import KernelName as KernelName
from ._observing import Measurement as Measurement
from ._observing import Meter as Meter
from ._observing import Observer as Observer
from ._options import Const as Const
from ._options import Options as Options
from ._options import Static as Static
from ._plugins import Plugin as Plugin
from ._plugins import backends as backends
from ._plugins import hookimpl as hookimpl
from ._plugins import reduce_with_source as reduce_with_source
from ._programs import assemble as assemble
from ._programs import each_array as each_array
from ._programs import elementwise as elementwise
from ._programs import host_call as host_call
from ._programs import in_programs as in_programs
from ._programs import independent as independent
from ._programs import launch_at as launch_at
from ._queues import SpawnedThread as SpawnedThread
from ._queues import record_event as record_event
from ._queues import set_priority as set_priority
from ._queues import spawn as spawn
from ._queues import synchronize as synchronize
from ._queues import wait_event as wait_event
from ._replay import algorithm as algorithm
from ._replay import replayed as replayed
from ._staging import ArraySpec as ArraySpec
from ._staging import Captures as Captures
from ._staging import Outline as Outline
from ._staging import Routine as Routine

for _host in (
    *(backend, backends, versioninfo, launch, compile, CompiledKernel, DeviceArray, DeviceArray.__base__),
    *(allocate, zeros, ones, similar, asarray, to_numpy, copyto, get_backend, unsafe_free),
    *(synchronize, spawn, record_event, wait_event, set_priority),
):
    untraced(_host)

__imported_at__ = _time.time()
"""For caches of compiled code: a file of these packages that changed later may not be what is running."""

if not _typing.TYPE_CHECKING:  # Type checkers go by the imports.
    __all__ = [name for name in dir() if not name.startswith("_")]
