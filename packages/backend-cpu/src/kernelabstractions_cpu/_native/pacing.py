"""How many threads a launch should have, from how long the kernel's last launches took.

A *pace* is nanoseconds for `_SCALE` cycles of the kernel's own estimate, so it carries over to other sizes.

Sharing can slow a kernel with atomics, since on one thread they are plain updates. So those *race*: a launch
that starts alone stays so while it keeps up with the last shared one. Ever more seldom, the loser has a turn.
"""

from .records import Job, Routines

_SCALE = 1 << 16
_MOST_CYCLES = 1 << 34
_SLOWEST = 1 << 28
_LONGEST = 1 << 46
_CLEARLY_LONG = 150_000  # In cycles
_EARLY_TURNS = 2 + 8 + 32 + 128  # In launches
_LONGEST_WAIT_FOR_A_TURN = 256

WORTH_A_THREAD = 2_500  # In nanoseconds


def expected(job: Job) -> int:
    """The nanoseconds of work in all, or 0 if it may be short and nothing more is known."""
    if job.program.pace:
        return _time(job, job.program.pace)
    return min(job.estimate, _MOST_CYCLES) // 4 if job.estimate > _CLEARLY_LONG else 0


def team_size(program: Routines, work: int) -> int:
    """A power of two that seldom changes, since with it change the chunks that each thread has in cache."""
    team = max(program.team, 1)
    if work < team * WORTH_A_THREAD or work >= 3 * team * WORTH_A_THREAD:
        team = 1
        while 2 * team * WORTH_A_THREAD <= work:
            team *= 2
        program.team = team
    return team


def allowance(job: Job) -> int:
    """The nanoseconds in which a launch must end to stay alone, or 0 if it should not try."""
    program = job.program
    if job.estimate // 2 > program.raced_size or program.raced_size // 2 > job.estimate:
        program.raced_size = job.estimate
        program.alone_pace = 0
        program.shared_pace = 0
        program.races = 0
    program.races += 1
    pair = program.races & -2  # A turn lasts two launches, as the first may find the workers asleep.
    is_close = program.alone_pace and program.shared_pace < 2 * program.alone_pace
    wait = _LONGEST_WAIT_FOR_A_TURN // (4 if is_close else 1)
    is_turn = (not pair & (pair - 1) and pair & _EARLY_TURNS) or not pair % wait
    if program.alone_pace and program.alone_pace < program.shared_pace:
        return 0 if is_turn else _time(job, min(program.shared_pace, 2 * program.alone_pace))
    return _time(job, program.shared_pace) if is_turn else 0


def is_behind(job: Job, elapsed: int) -> int:
    """Whether a launch that is alone looks like overrunning its allowance."""
    sixteenths = min(job.done, _LONGEST) * 16 // job.chunks
    return elapsed > job.allowed * (sixteenths + 2) // 16 + WORTH_A_THREAD


def remember(job: Job, elapsed: int) -> None:
    program = job.program
    program.pace = _pace(job, job.work if job.members else elapsed)
    if not job.members:
        program.alone_pace = _pace(job, elapsed)
        return
    if job.allowed:
        if program.alone_pace and program.alone_pace < program.shared_pace:  # An upset, perhaps by chance.
            program.races = 0
        program.alone_pace = 0
    program.shared_pace = _pace(job, elapsed)


def _time(job: Job, pace: int) -> int:
    return min(job.estimate, _MOST_CYCLES) * pace // _SCALE


def _pace(job: Job, nanoseconds: int) -> int:
    return max(min(min(nanoseconds, _LONGEST) * _SCALE // min(job.estimate, _MOST_CYCLES), _SLOWEST), 1)
