"""The memory that launches, the workers and Python share."""

from kernelcompiler.ir import MAX_SITE_VALUES
from kernelcompiler.runtime.native.language import WORD, Pointer, Record

from .timing import Totals

MOST_NAMES = 4
"""Of the parameters by which a shortcut knows a call."""


class Copy(Record):
    """A thread's copy of some pages. See `kernelcompiler.writers.chunks`."""

    free_page: int
    last_page: int
    in_order: int
    other: "Copy"  # The next one to merge.


class Seat(Record):
    """A thread's place in the pool. Seat 0 is for whichever thread is launching."""

    cursor: int  # The first chunk of this thread's range that nobody has taken.
    end: int
    present: int  # Whether the thread may be looking at the round's job.
    busy: int  # The nanoseconds that it worked in this round.
    own_copy: Copy
    patience: int  # How long it spins before it sleeps.
    owner: "WorkerPool"
    bell: int  # A lock that is held, except from a waking until the sleeper takes it again.
    asleep: int  # On a cache line of its own, which seldom changes.


SEAT_SPACING = 256  # Cache lines are fetched in pairs.


class Board(Record):
    """It stands before the seats."""

    round: int  # A count of the rounds, and in its low bits the members of one that is open.
    shared_job: "Job"
    resting: int  # Whether the workers are to sleep at once. The next round clears it.


class WorkerPool(Record):
    """There is one. The fields from `size` on are 0 until it starts, and again after a fork."""

    start: int  # A Python function that fills them in.
    fork_error: int  # An exception class.
    fork_message: int
    main_thread: int
    forks: int
    size: int
    missed: int  # The nanoseconds of work that could have been shared, had it started.
    seats: int
    share: int  # The addresses of the functions of `workers`.
    finish: int
    taken: int  # Whether a launch is using the workers.
    updating: int  # 2 for each launch with atomics, plus 1 while the only one takes them for plain updates.
    room: int  # The memory for the copies.
    room_bytes: int


class Routines(Record):
    plan: int  # See `kernelcompiler.writers.chunks`.
    run: int
    on_print: int  # Python functions of a report's bytes and the geometry.
    on_failure: int
    pool: WorkerPool
    by_item: int  # Whether failures rank by their item's x id, and not by batch. Lanes may take any order.
    totals: Totals
    on_timed: int  # A `Contest`, or 0. It sets these two:
    form: "Routines"  # What to run in place of this.
    credit: int  # The nanoseconds, over all threads, until it is called again.
    pace: int  # The rest is for `pacing`.
    team: int
    raced_size: int
    races: int
    alone_pace: int
    shared_pace: int


class SiteReport(Record):
    """What a kernel passed to `ka_fail` or `ka_print`. The values follow."""

    site: int
    x: int
    y: int
    z: int


REPORT_BYTES = SiteReport.SIZE + MAX_SITE_VALUES * WORD
ENVIRONMENT_BYTES = 128  # Room for a `fenv_t`.


class Job(Record):
    """One launch. A floating-point environment and the `SiteReport` of its failure follow."""

    chunks: int  # `plan` fills in these seven.
    cost: int
    scratch_bytes: int
    guessed: int
    has_atomics: int
    pages: int
    merge: int
    run_chunks: int  # The program's `run`, whose own cache line each launch changes.
    program: Routines
    arguments: Pointer
    geometry: int
    observed: Totals  # The program's, if anyone observes.
    members: int  # How many threads share it. 0 while the caller is alone.
    first_seat: int
    copy_bytes: int
    copies: Copy  # Those to merge, once the chunks have all run.
    claimed: int  # Whether it has set the low bit of `pool.updating`.
    least_batch: int
    most_batch: int
    stopped: int
    error_type: int  # The Python exception that stopped it.
    error: int
    traceback: int
    failure_lock: int
    failed: int  # 1 more than the earliest item that failed, or the first chunk of its batch. Else 0.
    next: int  # The rest is for the calling thread alone.
    done: int
    estimate: int  # In cycles. The next five are in nanoseconds.
    began: int
    sought: int  # When it last looked for help, since it began.
    signals_due: int
    allowed: int  # See `pacing.allowance`.
    work: int  # Of all its members.
    interpreter: int  # Its state, while the GIL is released. 1 on a thread that came without it.


ENVIRONMENT_OFFSET = Job.SIZE
FAILURE_OFFSET = ENVIRONMENT_OFFSET + ENVIRONMENT_BYTES
JOB_BYTES = FAILURE_OFFSET + REPORT_BYTES


class Thread(Record):
    """One thread's part in one launch."""

    alone: int  # Kernels read these two.
    copy: Copy
    job: Job
    number: int  # Its seat.
    batch: int  # The first chunk that it is running.
    scratch: int
    scratch_memory: int
