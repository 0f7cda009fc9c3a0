"""Running the same function on the device and on the host, over columns of operands.

A build is the suite's main cost, so one function returns many results, and many functions share a kernel.
"""

import ast
import inspect
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import kernelinterface as ki

from ._compare import difference
from ._device import Device, require
from ._values import NUMBERS

_TYPES = (*NUMBERS, bool, int, float, complex)


class Table:
    """A function that takes one value from each column and returns a tuple of numbers.

    `oracle` replaces it on the host, where a kernel is meant to differ from Python. It may give None for
    a result that is unspecified. `ulps` is one tolerance, or one for each result.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *columns: Any,
        oracle: Callable[..., Any] | None = None,
        names: Sequence[str] | None = None,
        ulps: float | Sequence[float] = 0,
    ) -> None:
        self.function, self.columns = function, [np.asarray(column) for column in columns]
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            self.results = list(zip(*map(oracle or function, *self.columns), strict=True))
        self.types = [_type_of(result) for result in self.results]
        self.names = names or _names(function, len(self.results))
        self.ulps = np.broadcast_to(ulps, len(self.results))

    @property
    def needs(self) -> set[np.dtype[Any]]:
        return {*(column.dtype for column in self.columns), *map(np.dtype, self.types)}

    def problem(self, k: int, actual: Any, mistyped: bool) -> str | None:
        """What is wrong with the device's column for result `k`."""
        types = ", ".join(column.dtype.name for column in self.columns)
        what = f"{self.function.__name__}({types}): {self.names[k]}"
        if mistyped:
            return f"{what} should have the type {self.types[k].__name__}"
        wanted = self.results[k]
        expected = np.array([a if w is None else w for a, w in zip(actual, wanted)], actual.dtype)
        problem = difference(actual[: len(wanted)], expected, self.ulps[k], self._operands)
        return problem and f"{what} {problem}"

    def _operands(self, at: tuple[int, ...]) -> str:
        return "(" + ", ".join(str(column[at]) for column in self.columns) + ")"


def check(device: Device, *tables: Table, **options: Any) -> None:
    """Compare the values and types of all results, in one launch. Tables of undeclared types are left out."""
    __tracebackhide__ = True
    usable = [table for table in tables if all(t in device.capabilities.types for t in table.needs)]
    if not usable:
        require(device.capabilities, *(dtype.name for dtype in tables[0].needs))
    items = max(len(table.columns[0]) for table in usable)
    plan = tuple(tuple(map(_codes, table.types, table.results)) for table in usable)
    codes = [code for part in plan for code, *_ in part]
    outs = tuple(device.output((len(codes), items), t) if k in codes else None for k, t in enumerate(_TYPES))
    mistyped = device.zeros((len(codes), items), np.uint8)
    functions = tuple(table.function for table in usable)
    columns = tuple(tuple(device.put(np.resize(c, items)) for c in table.columns) for table in usable)
    with warnings.catch_warnings(action="ignore", category=ki.RecompileWarning):  # All tables share it.
        device.run(_evaluate, functions, columns, plan, outs, mistyped, items=items, **options)
    outs, mistyped = device.get((outs, mistyped))
    results = [(table, k) for table in usable for k in range(len(table.results))]
    problems = [
        table.problem(k, outs[code][row], mistyped[row].any())
        for row, ((table, k), code) in enumerate(zip(results, codes))
    ]
    if any(problems):
        raise AssertionError("\n".join(filter(None, problems)))


def _evaluate(functions: Any, columns: Any, plan: ki.Static, outs: Any, mistyped: Any) -> None:
    i = ki.get_global_id().x
    row = 0
    for t in ki.unroll(range(len(functions))):
        values = functions[t](*[column[i] for column in columns[t]])
        for k in ki.unroll(range(len(values))):
            if isinstance(values[k], tuple(_TYPES[code] for code in plan[t][k])):
                outs[plan[t][k][0]][row, i] = values[k]
            else:
                mistyped[row, i] = 1
            row += 1


def _codes(stored: type, result: Sequence[Any]) -> tuple[int, ...]:
    """Of the type that a column is stored in, and then of the others that some paths have."""
    others = {_TYPES.index(type(value)) for value in result if type(value) not in (stored, type(None))}
    return _TYPES.index(stored), *sorted(others)


def _type_of(result: Sequence[Any]) -> type:
    """The type that a column is stored in: NumPy's if some path has one, or else the widest."""
    found = {type(value) for value in result if value is not None}
    numpy = [np.dtype(each).type for each in found if issubclass(each, np.generic)]
    return np.result_type(*numpy).type if numpy else max(found, key=_TYPES.index)


def _names(function: Callable[..., Any], count: int) -> list[str]:
    """The expressions of the function's last `return`, if it spells its results out."""
    last = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].body[-1]  # type: ignore[attr-defined]
    elements = getattr(getattr(last, "value", None), "elts", ())
    if len(elements) == count:
        return [f"`{ast.unparse(element)}`" for element in elements]
    return [f"result {k}" for k in range(count)]
