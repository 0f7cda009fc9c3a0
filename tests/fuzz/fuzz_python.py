"""Runs a case in CPython on NumPy's own scalars, with the language's few documented exceptions.

It shares nothing with the compiler. Each function becomes a generator that yields at group operations.
"""

import ast
import functools
import itertools
import math
import operator
import types

import numpy as np
from fuzz_case import NAMES

_COLLECTIVES = ("barrier", "group_reduce", "group_scan", "localmem")
_OPERATORS = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod"},
    **{"LShift": "lshift", "RShift": "rshift", "BitAnd": "and_", "BitOr": "or_", "BitXor": "xor"},
    **{"Pow": "pow", "USub": "neg"},
}
_MAX_TURNS = 100_000  # Shrinking can make a loop endless.
_RETURNED = "returned"
_FAILURES = ArithmeticError, IndexError, ValueError, AssertionError, UnboundLocalError


class Undecided(Exception):
    """A Python int left 64 bits. A kernel gives its value or raises OverflowError: see fuzz_integers.py."""


def _is_integer(value):
    return isinstance(value, int | np.integer | np.bool_)


def _operate(name, *operands):
    plain = all(type(operand) in (bool, int, float) for operand in operands)
    if name in ("floordiv", "mod") and all(map(_is_integer, operands)) and operands[1] == 0:
        getattr(operator, name)(operands[0], operands[1] + 1 if plain else operands[1])
        raise ZeroDivisionError
    if plain and name in ("truediv", "floordiv", "mod") and operands[1] == 0:
        return float(getattr(operator, name)(np.float64(operands[0]), operands[1]))
    if plain and name == "lshift" and operands[1] > 64:
        raise Undecided
    return _fitting(getattr(operator, name)(*operands))


def _fitting(value):
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Undecided
    return value


class Array(np.ndarray):
    def __setitem__(self, key, value):
        if self.dtype.kind in "iu" and np.ndim(value) == 0:
            self[key]  # The index is checked first.
            value = int(value)
            if not np.iinfo(self.dtype).min <= value <= np.iinfo(self.dtype).max:
                raise OverflowError
        super().__setitem__(key, value)

    def sum(self):
        return np.asarray(self).sum()


class _Cast:
    def __init__(self, name):
        self.dtype, self.info = np.dtype(name), np.iinfo(name)

    def __call__(self, value):
        low, high = self.info.min, self.info.max
        if _is_integer(value):
            return self.dtype.type((int(value) - low) % (high - low + 1) + low)
        return self.dtype.type(0 if value != value else int(min(max(float(value), low), high)))


class _NumPy:
    def __init__(self):
        for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)):
            setattr(self, name, _Cast(name))

    def __getattr__(self, name):
        return getattr(np, name)

    def array(self, values):
        return np.array(values).view(Array)


def _filled(shape, dtype, fill=0):
    return np.full(shape, fill, np.dtype(dtype)).view(Array)


def _atomic(combine):
    def apply(array, index, *operands):
        old = array[index]
        array[index] = combine(old, *operands)
        return old

    return apply


_ATOMICS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "xor")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max, "swap": lambda old, new: new},
    "cas": lambda old, expected, new: new if old.tobytes() == expected.tobytes() else old,
    "load": lambda old: old,
}


class _Generators(ast.NodeTransformer):
    def __init__(self, helpers):
        self.helpers = helpers

    def visit_FunctionDef(self, node):
        self.in_kernel = node.name == "kernel"
        self.generic_visit(node).body.append(ast.Expr(ast.YieldFrom(ast.Tuple([], ast.Load()))))
        return node

    def visit_While(self, node):
        self.generic_visit(node).body.insert(0, ast.parse("next(fuel)").body[0])
        return node

    def visit_Return(self, node):
        return ast.Return(ast.Constant(_RETURNED)) if self.in_kernel else self.generic_visit(node)

    def visit_Call(self, node):
        self.generic_visit(node)
        if getattr(node.func, "attr", None) in _COLLECTIVES:
            return ast.Yield(ast.Tuple([ast.Constant(node.lineno), node], ast.Load()))
        return ast.YieldFrom(node) if getattr(node.func, "id", None) in self.helpers else node

    def operate(self, name, *operands):
        return ast.Call(ast.Name("operate", ast.Load()), [ast.Constant(name), *operands], [])

    def visit_BinOp(self, node):
        return self.operate(_OPERATORS[type(node.op).__name__], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node):
        self.generic_visit(node)
        return self.operate("neg", node.operand) if isinstance(node.op, ast.USub) else node

    def visit_AugAssign(self, node):
        if not isinstance(self.generic_visit(node).target, ast.Name):
            return node
        name = "i" + _OPERATORS[type(node.op).__name__].rstrip("_")
        return ast.Assign([node.target], self.operate(name, ast.Name(node.target.id, ast.Load()), node.value))


class Python:
    """Stands in for the module `ka`. A group operation gives a function of all the items' requests."""

    Global, Group, Local, Linear = "Global", "Group", "Local", "Linear"
    private, unroll = staticmethod(_filled), staticmethod(iter)

    def __init__(self, case):
        tree = _Generators({function.name for function in case.functions}).visit(ast.parse(case.source))
        atomics = {f"atomic_{name}": _atomic(combine) for name, combine in _ATOMICS.items()}
        vars(self).update(atomics)
        names = {"ka": self, "np": _NumPy(), "operate": _operate, "ki": _ONE_LANE, **NAMES, "math": _MATH}
        names |= {"int": lambda x: _fitting(int(x)), "abs": lambda x: _fitting(abs(x))}
        names |= {"round": lambda x: _fitting(round(x)), "fuel": iter(range(_MAX_TURNS))}
        exec(compile(ast.fix_missing_locations(tree), "<case>", "exec"), names)
        self.kernel, self.run_padding = names["kernel"], case.options.get("padding") == "run"
        self.ranges = case.sizes["ndrange"]
        self.size = case.sizes.get("workgroupsize", (1,) * len(self.ranges))
        self.counts = [-(-len(r) // n) for r, n in zip(self.ranges, self.size)]

    def index(self, scope=Global, kind=None):
        position, shape = self.current[scope], self.size if scope == self.Local else self.counts
        if kind == self.Linear:
            return int(np.ravel_multi_index(position, shape))
        return position if len(position) > 1 else position[0]

    def barrier(self):
        return None, lambda values: values

    def localmem(self, *args, **options):
        return None, lambda values: [_filled(*args, **options)] * len(values)

    def group_reduce(self, op, value):
        return value, lambda values: [functools.reduce(op, values)] * len(values)

    def group_scan(self, op, value):
        return value, lambda values: list(itertools.accumulate(values, op))

    def launch(self, args):
        """Gives the names of the exceptions that items raised."""
        failures = set()
        with np.errstate(all="ignore"):
            for group in np.ndindex(*self.counts):
                self._run_group([(ids, self.kernel(*args)) for ids in self._members(group)], failures)
        return failures

    def _members(self, group):
        for local in np.ndindex(*self.size):
            position = [g * n + at for g, n, at in zip(group, self.size, local)]
            if self.run_padding or all(at < len(r) for at, r in zip(position, self.ranges)):
                values = tuple(r.start + at * r.step for at, r in zip(position, self.ranges))
                yield {self.Global: values, self.Group: group, self.Local: local}

    def _run_group(self, items, failures):
        replies = [None] * len(items)
        while items:
            waiting, lines, requests = [], set(), []
            for item, reply in zip(items, replies):
                self.current = item[0]
                try:
                    line, request = item[1].send(reply)
                except StopIteration as stop:
                    lines |= set() if stop.value == _RETURNED else {None}
                except _FAILURES as error:
                    failures.add(type(error).__name__)
                else:
                    waiting.append(item), lines.add(line), requests.append(request)
            if len(lines) > 1:
                failures.add("BarrierError")
                return
            items, replies = waiting, requests and requests[0][1]([value for value, _ in requests])


# Cases use sub-groups only in ways whose result is the same for every width.
_ONE_LANE = types.SimpleNamespace(
    shfl_xor=lambda value, mask: value,
    sub_group_reduce=lambda op, value: value,
    sub_group_scan=lambda op, value: value,
    sub_group_any=bool,
    sub_group_all=bool,
)
_MATH = types.SimpleNamespace(
    **{name: getattr(math, name) for name in ("isnan", "isinf", "isfinite")},
    sqrt=lambda x: np.sqrt(x) if type(x) is np.float32 else float(np.sqrt(np.float64(x))),
)
