"""Choosing between the forms of a kernel by timing its own launches, where the compiler cannot tell.

Each launch runs once, in one form, and all forms give the same results. A rival is compiled only when the
kernel has taken a fair share of the time that compiling takes, and never in its first launch.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol

import kernelinterface as ki
from kernelcompiler.runtime.native.language import position

# In nanoseconds, over all threads
LEAST_WAIT = 20_000_000
WAIT_FOR_EACH_NODE = 200_000
_LONG_LAUNCH = 5_000_000
"""Noise seldom doubles the time of one so long."""

_MAX_ROUNDS = 6
_HOPELESS = 2
_MAX_UNLIKE = 50
"""How many launches of other sizes may go by before a match is put off."""
_MAX_SCORE, _MARGIN = 0.2, 0.02
"""Logarithms of ratios of times: the most that a round counts for, and the mean that a challenger needs."""
_REST = 50
"""How many times as long as the matches have taken the winner runs, before data may have changed."""
_NEVER = 1 << 62


class Form(Protocol):
    address: int
    """Of its `Routines`."""


class Rival(NamedTuple):
    build: Callable[[], Form]
    most_items: float = math.inf
    """In a launch in which it has a chance."""


class _Launch(NamedTuple):
    form: int
    nanoseconds: int
    threads: int
    items: int


class _Order(NamedTuple):
    """Which form to launch, and for how long before the next report."""

    form: int
    credit: int = 0


class Contest:
    """Steers the launches of the program with this `Routines` record, for as long as it lives."""

    def __init__(self, record: Any, rivals: Sequence[Rival], nodes: int) -> None:
        wait = max(LEAST_WAIT, nodes * WAIT_FOR_EACH_NODE)
        self._record, self._lock = record, threading.Lock()
        self._orders = _tournament(ctypes.addressof(record), rivals, wait)
        self._obey(next(self._orders))
        record[position("on_timed")] = id(self)

    def __call__(self, report: bytes, geometry: ki.Geometry) -> None:
        """Called after a launch that has used up the credit. Other threads may be launching meanwhile."""
        form, nanoseconds, threads = memoryview(report).cast("q")
        if self._lock.acquire(blocking=False):
            try:
                self._record[position("credit")] = _NEVER  # It stays so if compiling is interrupted.
                self._obey(self._orders.send(_Launch(form, max(nanoseconds, 1), threads, geometry.items)))
            finally:
                self._lock.release()

    def _obey(self, order: _Order) -> None:
        self._record[position("form")] = order.form
        self._record[position("credit")] = min(order.credit, _NEVER)


def _tournament(first: int, rivals: Sequence[Rival], wait: int) -> Generator[_Order, _Launch, None]:
    champion, forms, waiting, spent = first, [first], list(rivals), 0
    yield _Order(first)  # The first launch is cold.
    latest = yield _Order(first, wait)
    compiled: list[Form] = []
    while True:
        challengers = [form for form in forms if form != champion]
        if due := [rival for rival in waiting if latest.items <= rival.most_items]:
            waiting.remove(due[0])
            compiled.append(due[0].build())
            forms += (challengers := [compiled[-1].address])
        for challenger in challengers:
            champion, taken = yield from _match(champion, challenger, latest)
            spent += taken
        # Each further rival must be earned too. With none in the running, the calls grow rare.
        wait *= 1 if challengers else 2
        latest = yield _Order(champion, wait if due[1:] else max(_REST * spent, wait))


def _match(champion: int, challenger: int, usual: _Launch) -> Generator[_Order, _Launch, tuple[int, int]]:
    """Gives the winner, and the time taken. Only launches of about the usual size count."""
    score, spent, unlike = 0.0, 0, 0
    is_long = usual.nanoseconds * usual.threads > _LONG_LAUNCH
    for _ in range(_MAX_ROUNDS):
        best = {champion: math.inf, challenger: math.inf}
        # Each gets an odd launch and an even one, since those may differ in work.
        for form in (challenger, champion, champion, challenger):
            while True:
                launch = yield _Order(form)
                spent += launch.nanoseconds * launch.threads
                if launch.form == form and usual.items <= 2 * launch.items <= 4 * usual.items:
                    break
                if (unlike := unlike + 1) > _MAX_UNLIKE:
                    return champion, spent
            best[form] = min(best[form], launch.nanoseconds / launch.items)
            if is_long and best[challenger] > _HOPELESS * best[champion]:
                return champion, spent
        score += min(max(math.log(best[champion] / best[challenger]), -_MAX_SCORE), _MAX_SCORE)
        if abs(score) >= _MAX_SCORE * (1 if is_long else 2):
            break
    return challenger if score > _MARGIN * _MAX_ROUNDS else champion, spent
