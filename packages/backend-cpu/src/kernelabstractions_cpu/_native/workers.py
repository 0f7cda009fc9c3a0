"""Sharing a launch between threads.

Each member has a range of neighbouring chunks, which it takes in shrinking batches. When its own is empty
it takes from the others'. The caller waits only for workers that have joined, never for one still waking.
"""

from . import system
from .caller import attend, prepare, run_batch
from .language import atomic_add, atomic_load, atomic_replace, atomic_swap, pause, stack
from .records import ENVIRONMENT_OFFSET, SEAT_SPACING, Job, Seat, Thread, WorkerPool

_SPIN_NANOSECONDS = 150_000
_CALLER_NAP_MICROSECONDS = 20_000
_FOREVER = -1
_WOKEN_BY_EACH = 4


def share(job: Job, members: int) -> None:
    """Open the chunks from `job.next` on to the workers. The caller has taken the pool."""
    pool = job.program.pool
    each = job.chunks // members
    extra = job.chunks % members
    job.members = members
    job.least_batch = min(job.least_batch, each // 4 + 1)
    system.fegetenv(job + ENVIRONMENT_OFFSET)
    # The same ranges in every launch, so that each thread finds its data in its own cache.
    for number in range(members):
        seat = _seat(pool, number)
        seat.cursor = max(number * each + min(number, extra), job.next)
        seat.end = (number + 1) * each + min(number + 1, extra)
    pool.shared_job = job
    atomic_swap(pool.gate, 1)
    for number in range(1, members):
        atomic_swap(_seat(pool, number).invited, 1)
    _wake_followers(job, 0)


def finish(thread: Thread) -> None:
    """The calling thread's part, to the end of the launch."""
    job = thread.job
    pool = job.program.pool
    _work(thread)
    if job.members:
        atomic_add(pool.gate, -1)
    while job.members and atomic_load(pool.gate):
        _wait(_seat(pool, 0), _CALLER_NAP_MICROSECONDS)
        attend(job)
    if job.members:
        atomic_swap(pool.taken, 0)


def serve(seat: Seat) -> None:
    """A worker's whole life."""
    pool = seat.owner
    number = (seat - pool.seats) // SEAT_SPACING
    thread = Thread(stack(Thread.SIZE))
    while True:
        _wait(seat, _FOREVER)
        if not _join(pool):
            continue
        job = pool.shared_job
        if number < job.members and prepare(thread, job, number):
            _wake_followers(job, number)
            system.fesetenv(job + ENVIRONMENT_OFFSET)
            _work(thread)
            system.free(thread.scratch_memory)
        if atomic_add(pool.gate, -2) == 2:
            atomic_swap(_seat(pool, 0).invited, 1)
            _wake(_seat(pool, 0))


def _seat(pool: WorkerPool, number: int) -> Seat:
    return Seat(pool.seats + number * SEAT_SPACING)


def _join(pool: WorkerPool) -> int:
    while True:
        gate = atomic_load(pool.gate)
        if not gate & 1:
            return 0
        if atomic_replace(pool.gate, gate, gate + 2):
            return 1


def _work(thread: Thread) -> None:
    job = thread.job
    members = job.members
    parts = min(4 * members, 16)
    for step in range(members):
        seat = _seat(job.program.pool, (thread.number + step) % members)
        while not atomic_load(job.stopped):
            left = seat.end - atomic_load(seat.cursor)
            if left <= 0:
                break
            count = min(max(left // parts, job.least_batch), job.most_batch)
            first = atomic_add(seat.cursor, count)
            if first < seat.end:
                run_batch(thread, first, min(first + count, seat.end))
            if not thread.number:
                attend(job)


def _wake_followers(job: Job, number: int) -> None:
    """Waking takes a system call, so the threads share that work too, as a tree."""
    first = number * _WOKEN_BY_EACH + 1
    for follower in range(first, min(first + _WOKEN_BY_EACH, job.members)):
        _wake(_seat(job.program.pool, follower))


def _wake(seat: Seat) -> None:
    if atomic_load(seat.asleep) and atomic_swap(seat.asleep, 0):
        system.PyThread_release_lock(seat.bell)


def _wait(seat: Seat, microseconds: int) -> None:
    """Spin briefly, and then sleep, until the seat is invited or the time is up."""
    deadline = system.nanoseconds() + _SPIN_NANOSECONDS
    while not atomic_load(seat.invited) and system.nanoseconds() < deadline:
        pause()
    if not atomic_load(seat.invited):
        atomic_swap(seat.asleep, 1)
        if atomic_load(seat.invited) or not system.PyThread_acquire_lock_timed(seat.bell, microseconds, 0):
            if not atomic_swap(seat.asleep, 0):  # Someone is ringing: take that, or it ends the next sleep.
                system.PyThread_acquire_lock_timed(seat.bell, _FOREVER, 0)
    atomic_swap(seat.invited, 0)
