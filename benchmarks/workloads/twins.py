"""Running a workload's OpenCL C twin through pyopencl."""

import math
import warnings
from typing import Any

import numpy as np
import pyopencl as cl

from .. import harness
from .workload import Case, Workload

# Beside the driver's own choice, by rank and x first.
GROUPS = {1: [(256,), (1024,)], 2: [(16, 16), (128, 2)], 3: [(256, 1, 1), (64, 4, 1)]}


def best_time(queue: Any, workload: Workload, case: Case, seconds: float = 0.3, flags: str = "") -> float:
    """The twin's time with its better index type and its best group size. Every result is checked."""
    context, memory = queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    args = [cl.Buffer(context, memory, hostbuf=x) if isinstance(x, np.ndarray) else x for x in case.args]
    args += map(np.int32, case.lengths)
    groups = [case.workgroupsize[::-1]] if case.workgroupsize else [None, *GROUPS[len(case.ndrange)]]
    groups = [group for group in groups if math.prod(group or ()) <= queue.device.max_work_group_size]
    output = np.empty_like(case.args[0])

    def time(group: Any, index: str) -> float:
        size = tuple(-(-n // step) * step for n, step in zip(case.global_size, group or (1, 1, 1)))
        kernel = _build(context, workload.opencl(size != case.global_size, index), workload.name, flags)
        kernel.set_args(*args)

        def run() -> None:
            cl.enqueue_nd_range_kernel(queue, kernel, size, group).wait()

        cl.enqueue_copy(queue, args[0], case.args[0])
        run()
        cl.enqueue_copy(queue, output, args[0])
        case.verify(output, f"{workload.name} in OpenCL C on {queue.device.platform.name}")
        return harness.best_time(run, seconds)

    # GPUs like `int` indices, but with them Intel's CPU runtime can be nine times slower.
    first, index = min((time(groups[0], index), index) for index in ("int", "long"))
    return min([first, *(time(group, index) for group in groups[1:])])


def _build(context: Any, source: str, name: str, flags: str) -> Any:
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        return cl.Kernel(cl.Program(context, source).build(flags), name)
