"""How often to keep a loop's state, so that its backward sweep fits in some memory.

Trips are recomputed and reversed a *block* at a time. Blocks are numbered in a radix, and the state is kept
at those whose lower digits are 0. So with D digits, each trip runs at most D + 1 times.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

_MAX_DIGITS = 24
_MANY = 1 << 26
"""Past about so many trips, a loop of unknown length starts over so often that it takes quadratic time."""


class Schedule(NamedTuple):
    block: int
    radix: int
    digits: int
    is_open: bool = False
    """Whether the forward sweep keeps only the first state, since it does not know how many trips follow."""
    is_spilled: bool = False
    """Whether an item keeps its states in the program's memory."""
    is_even: bool = False
    """Whether a guard shows that every block is whole."""

    @property
    def slots(self) -> int:
        """For the states that the backward sweep keeps."""
        return (self.digits - 1) * (self.radix - 1) + 1


def for_known(trips: int, cost: int, state: int, budget: int, period: int) -> Schedule | None:
    """The fewest digits that fit, and then the least memory. A trip's tapes `cost` so many bytes.

    With a cost of 0 each block is one trip. Otherwise it is whole periods.
    """
    for digits in range(1, _MAX_DIGITS):
        options = {}
        for radix in itertools.takewhile(lambda r: (r - 1) ** digits < max(trips, 2), _radices()):  # noqa: B023
            block = -(-max(trips, 1) // (radix**digits * period)) * period
            if cost or block == 1:
                options[Schedule(block, radix, digits)] = block * cost + (digits * (radix - 1) + 3) * state
        if options and options[best := min(options, key=options.__getitem__)] <= budget:
            return best
    return None


def _radices() -> Iterator[int]:
    return itertools.accumulate(itertools.count(), lambda radix, _: radix + 1 + radix // 16, initial=2)


def for_unknown(cost: int, state: int, budget: int) -> Schedule | None:
    """Half of the budget is a block's. The largest radix that reaches far enough takes the fewest runs."""
    block, slots = budget // 2 // cost if cost else 1, budget // 2 // max(state, 1) - 2
    options: list[Schedule] = []
    for bits in reversed(range(1, 11)):
        lower = min(slots // ((1 << bits) - 1), -(-(_MANY // max(block, 1)).bit_length() // bits))
        options += [Schedule(block, 1 << bits, lower + 1, True)] * (lower > 0 < block)
    return max(options, key=lambda each: min(block * each.radix ** (each.digits - 1), _MANY), default=None)
