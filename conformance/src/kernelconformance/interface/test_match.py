"""`match` means what it means in Python, on values that only the data decides."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import kernelinterface as ki

VALUES = np.arange(-2, 10)
FUNCTIONS = []


def case(function):
    FUNCTIONS.append(function)
    return function


class Colour(enum.Enum):
    RED, GREEN, BLUE = "r", "g", "b"


class Level(enum.IntEnum):
    LOW, HIGH = 1, 5


@dataclass
class Circle:
    radius: int


@dataclass
class Box:
    width: int
    height: int

    @property
    def area(self):
        return self.width * self.height


class Pair(NamedTuple):
    first: int
    second: int


@case
def numbers(x):
    match x:
        case 0:
            result = 10
        case 1 | 2 | -2:
            result = 20
        case 3.0 | "three" | None:
            result = 30
        case Level.HIGH:
            result = 40
        case n if n > 7:
            result = n * n
        case _:
            result = -1
    return result


@case
def nothing_matches(x):
    result = 5
    match x:
        case (1 | 2) as small:
            result = small * 100
    return result


@case
def a_failed_guard_leaves_its_capture(x):
    n = -7
    match x % 3, x:
        case 0, n if n > 4:
            return 1000
        case n, 4:
            pass
    return n


@case
def singletons_go_by_identity(x):
    match bool(x > 3), x > 5, int(x):
        case _, True, _:  # NumPy's bool is not Python's.
            return 1
        case _, _, True:
            return 2
        case True, _, _:
            return 3
        case False, _, 0:
            return 4
    return 5


@case
def enums(x):
    match Colour.RED if x < 0 else Colour.GREEN if x < 4 else Colour.BLUE:
        case Colour.RED:
            return 1
        case Colour.GREEN | Colour.RED if x > 1:
            return 2
        case other:
            return ord(other.value)


@case
def strings(x):
    match "up" if x > 5 else "down" if x > 0 else None:
        case "up" | "north":
            return 1
        case None:
            return 2
        case [_, *_]:
            return 3
        case word:
            return len(word)


@case
def a_number_or_none(x):
    match x if x % 2 else None:
        case None:
            return 0
        case 3:
            return 33
        case n:
            return n + 1


@case
def sequences(x):
    match [x % 2, (x, x + 1), x % 3, 7]:
        case [] | [_, _] | [_, _, _, _, _, *_]:
            return -1
        case 0, (a, b), 0, *rest:
            return a * b + len(rest)
        case *_, 1, last:
            return last
        case 1, *middle, _:
            return middle[0][1] + middle[1]
    return 99


@case
def alternatives_capture_and_do_not_backtrack(x):
    match x % 2, x % 3:
        case (0, n) | (n, 2) if n != 2:
            return 10 + n
    return -1


@case
def an_array_as_a_sequence(x):
    match np.array([x, x]):
        case [_, _]:
            return 1
        case np.ndarray(size=size):
            return size + x


@case
def classes(x):
    match Circle(x) if x < 2 else Box(x, x % 3) if x < 8 else None:
        case Circle(0):
            return 100
        case Circle(radius=r) | Box(r, 0):
            return r
        case Box(missing=_):
            return -5
        case Box(area=area) as box if area > 4:
            return area + box.height
        case Box():
            return 200
    return 300


@case
def named_tuples_and_builtins(x):
    match Pair(x, int(x) if x > 3 else 0.5):
        case Pair(first=0):
            return 1
        case Pair(_, int(n)):
            return n * 2
        case (a, float()) if a < 0:
            return 3
    return 4


@case
def jumps(x):
    total = last = 0
    for k in range(x):
        match k % 4:
            case 0:
                continue
            case 3 if k > 4:
                break
            case last if last > 1:
                total += last
        total += 10
    return total + 1000 * last


@case
def the_subject_is_computed_once(x):
    calls = 0

    def next_one():
        nonlocal calls
        calls += 1
        return x + calls

    match next_one():
        case 1:
            x = 50
        case 50 | 2:
            x = 60
    return x + calls


def tabulate(out, values, function):
    i = ki.get_global_id().x
    out[i] = function(values[i])


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_a_match_gives_what_python_gives(device, function):
    out = device.output(len(VALUES))
    device.run(tabulate, out, device.put(VALUES), function, items=len(VALUES))
    device.expect(out, [function(x) for x in VALUES])


def by_mode(out, mode):
    match mode:
        case "length":
            out[0] = len(mode)
        case Box(width, height=3):
            out[0] = width
        case (a, b):
            out[0] = a - b
        case int() if mode > 2:
            out[0] = mode
        case _:
            out[0] = -1


def test_a_case_that_an_argument_rules_out_is_not_compiled(device):
    out, expected = device.output(1), np.zeros(1, int)
    for mode in ("length", "other", Box(8, 3), Box(8, 4), (9, 2), 7, 1, None):
        device.run(by_mode, out, mode)
        by_mode(expected, mode)
        device.expect(out, expected, repr(mode))


def unmatched(x):
    match x:
        case 3 as found:
            pass
    return found


def test_a_capture_that_did_not_happen_is_unbound(device):
    with device.raises(UnboundLocalError, "found"):
        device.run(tabulate, device.output(2), device.put([3, 4]), unmatched, items=2)


def too_many(x):
    match Circle(x):
        case Circle(_, _):
            return 1


def test_a_pattern_that_python_refuses(device):
    with pytest.raises(ki.CompileError, match="accepts 1 positional"):
        device.run(tabulate, device.output(1), device.put([3]), too_many)
