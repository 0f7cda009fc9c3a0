"""The memory that launches, the workers and Python share."""

from kernelcompiler.ir import MAX_SITE_VALUES

from .language import WORD, Pointer, Record

MOST_NAMES = 4
"""Of the parameters by which a shortcut knows a call."""


class Seat(Record):
    """A thread's place in the pool. Seat 0 is for whichever thread is launching."""

    cursor: int  # The first chunk of this thread's range that nobody has taken.
    end: int
    invited: int
    asleep: int
    bell: int  # A lock that is held, except from a waking until the sleeper takes it again.
    owner: "WorkerPool"


SEAT_SPACING = 128  # Two cache lines, which are fetched together.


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
    shared_job: "Job"
    gate: int  # 1 while workers may join that launch, plus 2 for each that has.


class Routines(Record):
    plan: int  # See `kernelcompiler.writers.chunks`.
    run: int
    on_print: int  # Python functions of a report's bytes and the geometry.
    on_failure: int
    pool: WorkerPool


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

    chunks: int  # `plan` fills in these four.
    cost: int
    scratch_bytes: int
    guessed: int
    program: Routines
    arguments: Pointer
    geometry: int
    members: int  # How many threads share it. 0 while the caller is alone.
    least_batch: int
    most_batch: int
    stopped: int
    error_type: int  # The Python exception that stopped it.
    error: int
    traceback: int
    failure_lock: int
    failed: int  # 1 more than the first chunk of the earliest batch that failed, or 0.
    next: int  # The rest is for the calling thread alone.
    began: int
    sought: int  # When it last looked for help, and handled signals, in nanoseconds since then.
    signalled: int
    interpreter: int  # Its state, while the GIL is released.


ENVIRONMENT_OFFSET = Job.SIZE
FAILURE_OFFSET = ENVIRONMENT_OFFSET + ENVIRONMENT_BYTES
JOB_BYTES = FAILURE_OFFSET + REPORT_BYTES


class Thread(Record):
    """One thread's part in one launch."""

    job: Job
    number: int  # Its seat.
    batch: int  # The first chunk that it is running.
    scratch: int
    scratch_memory: int
