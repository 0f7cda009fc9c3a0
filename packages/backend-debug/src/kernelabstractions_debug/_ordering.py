"""Items and their groups, and which of their accesses happen before which.

Items take turns, so one clock serves a launch. It ticks at each barrier and fence.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelcompiler import ir

Access: TypeAlias = tuple["Item", int, ir.Load | ir.Store | ir.Atomic]
"""Who, when and where."""


@dataclass(eq=False, slots=True)
class Clock:
    now: int = 0


@dataclass(eq=False, slots=True)
class Team:
    """A group or a sub-group."""

    id: Any
    met: int = 0
    """The time just after its last barrier."""


@dataclass(eq=False, slots=True)
class News:
    """What fences and atomics pass on: that all that these agents did before these times has happened.

    An agent is an item, a team or a single access. News is linked, never merged, so that a counter which
    many items add to costs each a constant.
    """

    facts: tuple[tuple["Item | Team | Access", int], ...]
    more: tuple["News", ...]


def joined(*parts: News | None) -> News | None:
    present = tuple(dict.fromkeys(filter(None, parts)))
    return News((), present) if len(present) > 1 else next(iter(present), None)


class Item:
    __slots__ = ("_search", "group", "heard", "id", "lane", "local", "private", "released", "sub_group")

    def __init__(self, id: Any, local: Any, group: Team, sub_group: Team, lane: int) -> None:
        self.id, self.local, self.group, self.sub_group, self.lane = id, local, group, sub_group, lane
        self.private: Any = None
        self.heard: News | None = None
        self.released: News | None = None
        """What this item's atomic writes pass on."""
        self._search: _NewsSearch | None = None

    def follows(self, access: Access) -> bool:
        """Whether an earlier access happens before what this item does now."""
        other, time, _ = access
        if other is self:
            return True
        if other.group is self.group and (
            time < self.group.met or (other.sub_group is self.sub_group and time < self.sub_group.met)
        ):
            return True
        return self._search is not None and self._search.finds(access)

    def hear(self, news: News | None) -> None:
        if news is not None and news is not self.heard:
            self.heard = joined(news, self.heard)
            self._search = self._search or _NewsSearch()
            self._search.unread.appendleft(news)

    def fence(self, clock: Clock) -> None:
        clock.now += 1
        facts = (self, clock.now), (self.group, self.group.met), (self.sub_group, self.sub_group.met)
        self.released = News(facts, tuple(filter(None, (self.heard, self.released))))

    def retire(self) -> None:
        """Drop what only a running item needs: records of its accesses keep it alive."""
        self.private = self._search = None


class _NewsSearch:
    """Reads an item's news, nearest first, and only as far as each question needs."""

    def __init__(self) -> None:
        self.unread: deque[News] = deque()
        self.read: set[News] = set()
        self.times: dict[Item | Team | Access, int] = {}

    def finds(self, access: Access) -> bool:
        times, (other, time, _) = self.times, access
        while all(times.get(agent, 0) <= time for agent in (access, other, other.group, other.sub_group)):
            if not self.unread:
                return False
            news = self.unread.popleft()
            if news not in self.read:
                self.read.add(news)
                self.unread += news.more
                for agent, until in news.facts:
                    times[agent] = max(times.get(agent, 0), until)
        return True


def meet(team: Team, members: Iterable[Item], clock: Clock, fenced: bool) -> None:
    """A barrier. It also orders what members did before they stopped being live."""
    clock.now += 1
    team.met = clock.now
    if fenced:
        members = list(members)
        heard, released = joined(*(m.heard for m in members)), joined(*(m.released for m in members))
        for member in members:
            member.hear(heard)
            member.released = released
