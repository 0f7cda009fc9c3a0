"""Sharing a launch between threads.

The caller opens a *round* on a board that all workers watch. Each member has a range of neighbouring chunks,
which it takes in shrinking batches. Soon after its own is empty it takes from the others'. The caller waits
only for workers that have joined, never for one still waking. A second round merges the members' `copies`.
"""

from kernelcompiler.runtime.native import system
from kernelcompiler.runtime.native.language import (
    Pointer,
    address,
    atomic_add,
    atomic_load,
    atomic_swap,
    call,
    pause,
    stack,
)

from . import copies
from .caller import attend, claim, prepare, run_batch, unclaim
from .pacing import WORTH_A_THREAD
from .records import ENVIRONMENT_OFFSET, SEAT_SPACING, Board, Copy, Job, Seat, Thread, WorkerPool

# In nanoseconds
_SHORTEST_SPIN = 150_000
_LONGEST_SPIN = 1_000_000
_BETWEEN_GLANCES = 5_000
_JOINING = 300
_SHORTEST_GRACE = 2_500
_LONGEST_GRACE = 20_000
_MERGING_A_PAGE = 400

# In microseconds
_CALLER_NAP = 20_000
_KEEPING_COPIES = 2_000_000
_FOREVER = -1

_WOKEN_BY_EACH = 4
_ROUND = 1 << 11  # More than any number of members
_LEAST_PAGES = 8
_MOST_PAGES = 64


def share(thread: Thread, members: int) -> None:
    """Open the chunks from `job.next` on to the workers. The caller has taken the pool."""
    job = thread.job
    job.members = members
    job.least_batch = min(job.least_batch, job.chunks // members // (4 if job.guessed else 2) + 1)
    system.fegetenv(job + ENVIRONMENT_OFFSET)
    copies.reserve(job)
    job.work = system.nanoseconds() - job.began
    _open(job)
    thread.copy = copies.start(job, 0)
    _seat(job.program.pool, 0).own_copy = thread.copy


def finish(thread: Thread) -> None:
    """The calling thread's part, to the end of the launch."""
    job = thread.job
    pool = job.program.pool
    _lead(thread)
    if not job.members:
        return
    pages = 0
    for number in range(job.members):
        seat = _seat(pool, number)
        job.work += max(seat.busy - _JOINING, 0)
        if copies.pages_in(job, seat.own_copy):
            pages += copies.pages_in(job, seat.own_copy)
            seat.own_copy.other = job.copies
            job.copies = seat.own_copy
    if pages:
        _merge(thread, pages)
    atomic_swap(pool.taken, 0)


def serve(seat: Seat) -> None:
    """A worker's whole life."""
    board = _board(seat.owner)
    thread = Thread(stack(Thread.SIZE))
    thread.number = (seat - seat.owner.seats) // SEAT_SPACING
    joined = 0
    while True:
        joined = _await_round(seat, board, thread.number, joined)
        _visit(thread, seat, board, joined, 0)
        # It waits outside, since most rounds are over by then, and the caller need not wait for it.
        if not _spin(address(board.round), joined, _end_of_grace(seat)):
            _visit(thread, seat, board, joined, 1)


def _visit(thread: Thread, seat: Seat, board: Board, joined: int, steals: int) -> None:
    """Work on the thread's own range or on the others', if the round is still open."""
    atomic_swap(seat.present, 1)
    job = board.shared_job if atomic_load(board.round) == joined else Job(0)
    if job and not steals:
        _wake_followers(job, thread.number)
    if job and prepare(thread, job, thread.number):
        system.fesetenv(job + ENVIRONMENT_OFFSET)
        if not seat.own_copy and not job.copies:
            seat.own_copy = copies.start(job, thread.number)
        thread.copy = seat.own_copy
        if steals:
            _steal(thread, 0)
        else:
            _work(thread, seat, 0)
        system.free(thread.scratch_memory)
    atomic_swap(seat.present, 0)
    _wake(Seat(seat - thread.number * SEAT_SPACING))


def _lead(thread: Thread) -> None:
    seat = Seat(thread.job.first_seat)
    _work(thread, seat, 0)
    _steal(thread, _end_of_grace(seat))
    _close(thread)


def _end_of_grace(seat: Seat) -> int:
    """When to start stealing. Others' data comes slowly, and is then missing from their caches next time."""
    return system.nanoseconds() + min(_SHORTEST_GRACE + seat.busy // 2, _LONGEST_GRACE)


def _seat(pool: WorkerPool, number: int) -> Seat:
    return Seat(pool.seats + number * SEAT_SPACING)


def _board(pool: WorkerPool) -> Board:
    return Board(pool.seats - SEAT_SPACING)


def _open(job: Job) -> None:
    pool = job.program.pool
    job.first_seat = pool.seats
    each = job.chunks // job.members
    extra = job.chunks % job.members
    # The same ranges in every launch, so that each thread finds its data in its own cache.
    for number in range(job.members):
        seat = _seat(pool, number)
        seat.cursor = max(number * each + min(number, extra), job.next)
        seat.end = (number + 1) * each + min(number + 1, extra)
        seat.busy = 0
        seat.own_copy = Copy(0)
    _board(pool).shared_job = job
    _board(pool).resting = 0
    atomic_add(_board(pool).round, _ROUND + job.members)
    _wake_followers(job, 0)


def _close(thread: Thread) -> None:
    """Wait for those who have joined. A signal handler that forks may leave the launch without members."""
    job = thread.job
    pool = job.program.pool
    if job.members:
        atomic_add(_board(pool).round, -job.members)
    for number in range(1, job.members):
        seat = Seat(job.first_seat + number * SEAT_SPACING)
        while job.members and atomic_load(seat.present):
            if not _spin(address(seat.present), 1, system.nanoseconds() + _SHORTEST_SPIN):
                _sleep(_seat(pool, 0), address(seat.present), 1, _CALLER_NAP)
                attend(thread)


def _steal(thread: Thread, not_before: int) -> None:
    job = thread.job
    members = job.members
    for step in range(1, members):
        _work(thread, Seat(job.first_seat + (thread.number + step) % members * SEAT_SPACING), not_before)


def _work(thread: Thread, seat: Seat, not_before: int) -> None:
    """Run batches of a seat's range while there are any."""
    job = thread.job
    parts = min(4 * job.members, 16)
    own = Seat(job.first_seat + thread.number * SEAT_SPACING)
    while job.members and (job.copies or not atomic_load(job.stopped)):
        left = seat.end - atomic_load(seat.cursor)
        if left <= 0:
            return
        began = system.nanoseconds()
        if began < not_before:
            _spin(address(seat.cursor), seat.end - left, not_before)
            continue
        count = min(max(left // parts, job.least_batch), job.most_batch)
        first = atomic_add(seat.cursor, count)
        if first < seat.end:
            _run(thread, first, min(first + count, seat.end))
            own.busy += system.nanoseconds() - began
        if not thread.number and began > job.signals_due:
            attend(thread)


def _run(thread: Thread, first: int, stop: int) -> None:
    job = thread.job
    copy = job.copies
    if not copy:
        run_batch(thread, first, stop)
    while copy:
        call(job.merge, job.arguments, first, stop, copy, job.claimed)
        copy = copy.other


def _merge(thread: Thread, pages: int) -> None:
    """Add the copies, which have so many pages in all, to their arrays. Nothing interrupts this."""
    job = thread.job
    claim(job)
    if pages * _MERGING_A_PAGE < 4 * WORTH_A_THREAD:
        _run(thread, 0, job.pages)
    else:
        job.chunks = job.pages
        job.next = 0
        job.least_batch = min(_LEAST_PAGES, job.pages // job.members // 2 + 1)
        job.most_batch = _MOST_PAGES
        job.scratch_bytes = 0
        _open(job)
        _lead(thread)
    unclaim(job)


def _await_round(seat: Seat, board: Board, number: int, last: int) -> int:
    """Wait for a round that has room for this seat. A short sleep makes the next spin longer."""
    began = system.nanoseconds()
    while True:
        seen = atomic_load(board.round)
        if seen != last and seen % _ROUND > number:
            return seen
        now = system.nanoseconds()
        if now < began + max(seat.patience, _SHORTEST_SPIN) and not atomic_load(board.resting):
            _spin(address(board.round), seen, now + _BETWEEN_GLANCES)
            continue
        if number == 1 and seat.owner.room:
            if not _sleep(seat, address(board.round), seen, _KEEPING_COPIES):
                copies.release(seat.owner)
        else:
            _sleep(seat, address(board.round), seen, _FOREVER)
        waited = system.nanoseconds() - began
        seat.patience = min(2 * waited, _LONGEST_SPIN) if waited < _LONGEST_SPIN else seat.patience // 2
        if atomic_load(board.round) != seen:
            began += waited


def _wake_followers(job: Job, number: int) -> None:
    """Waking takes a system call, so the threads share that work too, as a tree."""
    first = number * _WOKEN_BY_EACH + 1
    for follower in range(first, min(first + _WOKEN_BY_EACH, job.members)):
        _wake(Seat(job.first_seat + follower * SEAT_SPACING))


def _wake(seat: Seat) -> None:
    if atomic_load(seat.asleep) and atomic_swap(seat.asleep, 0):
        system.PyThread_release_lock(seat.bell)


def _spin(word: Pointer, value: int, deadline: int) -> int:
    """Returns whether the word stopped holding the value before the deadline."""
    while system.nanoseconds() < deadline:
        for _ in range(8):
            if atomic_load(word[0]) != value:
                return 1
            pause()
    return 0


def _sleep(seat: Seat, word: Pointer, value: int, microseconds: int) -> int:
    """Wait for the seat's bell, if the word still holds the value. Returns 0 if the time ran out."""
    atomic_swap(seat.asleep, 1)
    has_changed = atomic_load(word[0]) != value
    if not has_changed and system.PyThread_acquire_lock_timed(seat.bell, microseconds, 0):
        return 1
    if not atomic_swap(seat.asleep, 0):  # Someone is ringing: take that, or it ends the next sleep.
        system.PyThread_acquire_lock_timed(seat.bell, _FOREVER, 0)
    return has_changed
