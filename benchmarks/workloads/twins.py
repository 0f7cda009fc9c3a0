"""Running a workload's OpenCL C twin through pyopencl."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from .. import harness
from .workload import Case, Workload

# Beside the driver's own choice, by rank and x first.
GROUPS = {1: [(256,), (1024,)], 2: [(16, 16), (128, 2)], 3: [(256, 1, 1), (64, 4, 1)]}


def best_time(queue: Any, workload: Workload, case: Case, seconds: float = 0.3, flags: str = "") -> float:
    """The twin's time with the best of several group sizes. Each one's result is checked."""
    context, memory = queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    args = [cl.Buffer(context, memory, hostbuf=x) if isinstance(x, np.ndarray) else x for x in case.args]
    args += map(np.int32, case.lengths)
    groups = [case.workgroupsize[::-1]] if case.workgroupsize else [None, *GROUPS[len(case.ndrange)]]
    output, times = np.empty_like(case.args[0]), []
    for group in groups:
        if math.prod(group or ()) > queue.device.max_work_group_size:
            continue
        run = _launcher(queue, workload, case, args, group, flags)
        cl.enqueue_copy(queue, args[0], case.args[0])
        run()
        cl.enqueue_copy(queue, output, args[0])
        case.verify(output, f"{workload.name} in OpenCL C on {queue.device.platform.name}")
        times.append(harness.best_time(run, seconds))
    return min(times)


def _launcher(
    queue: Any, workload: Workload, case: Case, args: list[Any], group: Any, flags: str
) -> Callable[[], None]:
    size = tuple(-(-n // step) * step for n, step in zip(case.global_size, group or (1, 1, 1)))
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program = cl.Program(queue.context, workload.opencl(guarded=size != case.global_size)).build(flags)
    kernel = cl.Kernel(program, workload.name)
    kernel.set_args(*args)
    return lambda: cl.enqueue_nd_range_kernel(queue, kernel, size, group).wait()
