"""Lists of numbers whose length is known only at run time, and `sorted`."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

__kernel_library__ = True


@dataclass(frozen=True, eq=False)
class RunTimeList:
    numbers: Any
    are_pythons: bool

    def _item(self, x: Any) -> Any:
        return x.item() if self.are_pythons else x

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return RunTimeList(self.numbers[key], self.are_pythons)
        return self._item(self.numbers[operator.index(key)])

    def __iter__(self) -> Any:
        return map(self._item, self.numbers)

    def __reversed__(self) -> Any:
        return iter(self[::-1])

    def __eq__(self, other: object) -> bool:
        raise TypeError("a list of run-time length cannot be compared in a kernel: use np.array_equal")


def visit(iterable: Any, function: Any) -> None:
    for item in iterable:
        function(item)


def collect(iterable: Any, most: int, is_filtered: bool, dtype: Any, are_pythons: bool) -> RunTimeList:
    numbers, count = np.empty(most, dtype), 0
    for item in iterable:
        numbers[count] = item
        count += 1
    return RunTimeList(numbers[:count] if is_filtered else numbers, are_pythons)


def require_order(keys: Any) -> None:
    """Where Python puts NaN depends on the steps of its algorithm."""
    if np.any(keys != keys):
        raise ValueError("sorted() cannot order NaN in a kernel: np.sort puts it last")


def in_order(items: RunTimeList, keys: RunTimeList, reverse: bool) -> RunTimeList:
    require_order(keys.numbers)
    way = -1 if reverse else 1  # Equal keys keep their order either way.
    order = np.argsort(keys.numbers[::way])[::way]
    return RunTimeList(items.numbers[::way][order], items.are_pythons)
