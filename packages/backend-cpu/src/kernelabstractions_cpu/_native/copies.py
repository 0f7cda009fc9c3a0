"""The memory for the threads' copies of the arrays that a kernel accumulates into.

`kernelcompiler.writers.chunks` says how kernels use it. It is kept for later launches, since the first touch
of a page costs more than all else that is done with it.
"""

import sys

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import WORD, atomic_replace, atomic_swap
from kernelcompiler.writers.chunks import PAGE

from .records import Copy, Job, WorkerPool

_MOST_BYTES = 256 << 20
_HUGE_PAGES_FROM = 8 << 20
_MADV_HUGEPAGE = 14
_IS_LINUX = sys.platform == "linux"


def reserve(job: Job) -> None:
    """Find room for each member's copy. Where there is too little, the rest of the updates are atomic."""
    pool = job.program.pool
    most = _MOST_BYTES // job.members & -PAGE
    if not job.pages or job.pages > most // (4 * WORD):
        return
    each = min(_table_bytes(job) + job.pages * PAGE, most)
    needed = each * job.members
    if needed > pool.room_bytes:
        _free(pool)
        pool.room = system.malloc(needed + PAGE)
        if not pool.room:
            return
        pool.room_bytes = needed
        if _IS_LINUX:
            if needed >= _HUGE_PAGES_FROM:
                system.madvise(_first_page(pool), needed, _MADV_HUGEPAGE)
    job.copy_bytes = each


def start(job: Job, number: int) -> Copy:
    """A member's copy, with no page in it yet. It may be 0."""
    if not job.copy_bytes:
        return Copy(0)
    copy = Copy(_first_page(job.program.pool) + number * job.copy_bytes)
    system.memset(copy + Copy.SIZE, 0, job.pages * WORD)
    copy.free_page = copy + _table_bytes(job)
    copy.last_page = copy + job.copy_bytes - PAGE
    copy.in_order = copy.free_page if job.copy_bytes == _table_bytes(job) + job.pages * PAGE else 0
    return copy


def pages_in(job: Job, copy: Copy) -> int:
    return (copy.free_page - copy - _table_bytes(job)) // PAGE if copy else 0


def release(pool: WorkerPool) -> None:
    """Give the memory back, unless a launch has the workers."""
    if atomic_replace(pool.taken, 0, 1):
        _free(pool)
        atomic_swap(pool.taken, 0)


def _free(pool: WorkerPool) -> None:
    system.free(pool.room)
    pool.room = 0
    pool.room_bytes = 0


def _first_page(pool: WorkerPool) -> int:
    return (pool.room + PAGE - 1) & -PAGE


def _table_bytes(job: Job) -> int:
    return (Copy.SIZE + job.pages * WORD + PAGE - 1) & -PAGE
