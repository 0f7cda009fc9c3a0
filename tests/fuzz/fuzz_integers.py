"""Random programs on large Python ints, against CPython: each item gives its values, or an OverflowError.

Most of a program is built so that the manual promises its value. The rest stands in `risky(...)`, and an item
may raise only if something there leaves int64. A variable's first letter says what it holds:

    s   an int64                u   a uint64                w   either
    h   any int, of which only low bits are used
"""

import math
import random
import traceback
import zlib

import numpy as np
from fuzz_compare import Finding, open_backend

import kernelabstractions as ka

_ITEMS = 24
_EDGES = (0, 1, 2, 3, 7, 255, 10**9 + 7, 2**31, 2**32, 3037000500, 2**53, 2**61 - 1, 2**62, 2**63 - 1)
_LARGE = (2**63, 2**64 - 1, 2**64 - 59, 0x9E3779B97F4A7C15, 0xCBF29CE484222325, 10**19)
_HUGE = (2**64, 2**64 + 1, 10**20, 2**127 - 1, 2**128, 0x2360ED051FC65DA44385DF649FCCF645, 3**200)
_HELPERS = """
def same(x):
    return x

def either(c, x, y):
    if c:
        return x
    return y
"""
_KERNEL = """
def kernel(done, bits, reals, signed, unsigned, small, n, seed):
    i = ka.index()
    loaded = int(signed[i, 0]), int(signed[i, 1]), int(unsigned[i, 0]), int(unsigned[i, 1]), int(small[i])
    results = program(i, *loaded, n, seed)
    for k in ka.unroll(range(len(results))):
        bits[i, k], reals[i, k] = np.uint64(results[k]), float(results[k])
    done[i] = 1
"""

# In these, each field is an expression: `s`, `u`, `w` and `h` as for variables, `p` a polynomial of words,
# `c` a condition, `k` a constant count, `n` a count and `m` a constant mask.
_FORMS = {
    "s": (
        *(f"risky(risky({{w}}) {op} risky({{w}}))" for op in "+-*"),
        *(
            "risky({s} + {n})",
            "risky({s} - 1)",
            "risky({s} * {n})",
            "risky(-{s})",
            "risky(abs({s}))",
            "(~{s})",
        ),
        *("risky({s} << {n})", "risky({s} << {k})", "risky({s} ** 2)", "risky({s} ** ({n} % 5))"),
        *("risky(2 ** {n})", "risky({s} // ({s} or 3))", "risky({w} // ({w} or -1))", "({s} // 8)"),
        *(
            "risky({w} * {w} >> ({k} or 1))",
            "risky({w} * {w} >> {n})",
            "risky(risky({s} + {s}) // 2)",
            "({s} >> {n})",
        ),
        *("({s} & {s})", "({s} | {s})", "({s} ^ {s})", "risky({w} ^ {w})", "({p} % ({s} or 7))"),
        *("int(np.int64({h}))", "int(np.int16({h}))", "int({c})", "{w}.bit_length()", "{w}.bit_count()"),
        *("min({s}, {s})", "max({s}, {s})", "({s} if {c} else {s})", "either({c}, {s}, {s})", "same({s})"),
        *("risky(math.lcm({w}, {n}))", "risky(math.factorial({n} % 25))", "risky(math.comb({n}, {n} % 40))"),
        *("risky(math.perm({n}, {n} % 12))", "math.isqrt({u})", "risky(round({s}, -({n} % 21)))"),
        *("risky(sum((risky({s} + {s}), {s})))", "risky(math.prod(({s}, {s})))", "({h} & {n})"),
        *("risky(int({w} * 0.75))", "divmod({s}, {s} | 1)[1]", "pow({w}, {u}, {s} or 5)"),
    ),
    "u": (
        *(
            "({h} & {m})",
            "({h} & {m})",
            "({h} % 2**64)",
            "({h} % 2**32)",
            "int(np.uint64({h}))",
            "({h} & {u})",
        ),
        *("({h} >> {k} & {m})", "({u} >> {n})", "({u} >> {k})", "({u} ^ {u})", "({u} | {u})", "({w} & {u})"),
        "({u} & int(np.int64({h})))",
        *("({p} % ({u} or 1))", "({p} % (2**61 - 1))", "({p} % (2**64 - 59))", "({u} // ({u} or 1))"),
        *("({u} * {u} >> 64)", "({u} * {u} // 2**64)", "abs({s} | 1)", "min({u}, {u})", "max({w}, {u})"),
        *("({u} if {c} else {u})", "either({c}, {u}, {u})", "math.gcd({w}, {w})", "pow({w}, {u}, {u} or 1)"),
        *("(({h} & 2**32 - 1) << 32 | {h} & 2**32 - 1)", "(({h} & 2**128 - 1) >> 64)"),
    ),
    "w": (
        *("{s}", "{s}", "{u}", "{u}", "({w} if {c} else {w})", "either({c}, {w}, {w})", "min({w}, {w})"),
        *("({p} % ({w} or -3))", "({w} >> {n})", "({w} or {w})", "risky({w} & {w})"),
    ),
    "h": (
        *(f"({{h}} {op} {{h}})" for op in "++-**&|^^"),
        *("{w}", "{w}", "(-{h})", "(~{h})", "({h} << {k})", "({h} << {n})", "({h} ** 3)", "same({h})"),
        *("({h} if {c} else {h})", "either({c}, {h}, {h})", "sum(({h}, {h}))", "({w} ** ({n} % 9))"),
    ),
    "p": (*(f"({{p}} {op} {{p}})" for op in "+-**"), "{w}", "(-{p})", "({p} ** 2)", "({w} * {w} + {w})"),
    "c": (
        *(f"({{w}} {op} {{w}})" for op in ("<", "<=", "==", "!=", ">")),
        *("({w} < float({w}))", "({w} == float({w}))", "({w} >= 2.0**63)", "({w} < 10**30)", "bool({w})"),
        *("({w} / ({w} or 1) < 1)", "({w} / ({w} | 1) == {w} / 2**64)", "(i % 3 == 0)", "(i < n)"),
    ),
    "n": ("({w} % 70)", "({h} & 63)", "(i * 6)"),
}


class _Generator:
    def __init__(self, stream):
        self.stream = stream
        self.names = {"s": ["s0", "s1", "s2", "i", "n"], "u": ["u0", "u1", "seed"], "w": [], "h": []}

    def leaf(self, sort):
        choice = self.stream.choice
        if sort in "kn":
            return str(choice((0, 1, 3, 13, 31, 32, 33, 62, 63, 64))) if sort == "k" else "(s2 & 63)"
        if sort == "m":
            return hex(2 ** choice((1, 8, 31, 32, 53, 63, 64, 64, 64)) - 1)
        if sort == "c":
            return "(s2 < 0)"
        if self.stream.random() < 0.2:
            numbers = _EDGES + _LARGE * (sort != "s") + _HUGE * (sort == "h")
            number = choice(numbers)
            return f"({-number if sort != 'u' and number < 2**63 and choice((0, 1)) else number})"
        sorts = {"s": "s", "u": "u", "h": "suwhhh"}.get(sort, "suw")
        return choice([name for each in sorts for name in self.names[each]])

    def expression(self, sort, depth):
        if sort not in _FORMS or depth <= 0 or self.stream.random() < 0.15:
            return self.leaf(sort)
        first, *fields = self.stream.choice(_FORMS[sort]).split("{")
        return first + "".join(self.expression(field[0], depth - 1) + field[2:] for field in fields)

    def statements(self, count, depth):
        for _ in range(count):
            roll = self.stream.random()
            if depth and roll < 0.3:
                loops = (f"for _ in range({bounds}):" for bounds in ("i % 4", "3", "i, min(n, 30), 7"))
                head = (*loops, f"if {self.expression('c', 2)}:", f"if {self.expression('c', 1)}:")
                yield self.stream.choice(head)
                yield from (f"    {line}" for line in self.statements(self.stream.randint(1, 3), depth - 1))
                continue
            name = self.stream.choice(("s0", "s1", "u0", "u1", "w0", "w1", "h0", "h1"))
            if roll > 0.9:
                yield f"s1 = risky(s1 {self.stream.choice('+-')} {self.stream.choice(('1', 'i', 'n', 's2'))})"
            elif roll < 0.4 and name[0] == "w":
                yield f"t = {self.leaf('w')} * {self.leaf('w')}"
                yield f"t %= {self.leaf('w')} or 9"
                yield f"{name} = t"
            elif name[0] == "h":
                yield f"{name} = low({self.expression('h', 2)})"
            else:
                yield f"{name} = {self.expression(name[0], 2)}"

    def program(self):
        lines = []
        for name in ("w0", "w1", "h0", "h1"):
            lines.append(f"{name} = {self.expression(name[0], 1)}")
            self.names[name[0]].append(name)
        lines += self.statements(self.stream.randint(1, 5), 2)
        results = ["s0", "u0", "w0", "h0 & 2**64 - 1", *(self.expression(sort, 2) for sort in "suw")]
        lines.append(f"return {', '.join(self.stream.sample(results, 4))}")
        return "\n    ".join(["def program(i, s0, s1, u0, u1, s2, n, seed):", *lines]) + "\n"


def generate(stream):
    """The text of a case. Its data follow from that."""
    return _Generator(stream).program()


def _data(text):
    stream = random.Random(zlib.crc32(text.encode()))

    def number(low, high):
        near = stream.choice(_EDGES + _LARGE) * stream.choice((1, -1)) + stream.randint(-2, 2)
        found = stream.choice(
            (near, stream.randint(low, high) >> stream.randrange(64), stream.randint(-9, 9))
        )
        return found if low <= found <= high else stream.randint(low, high)

    def array(dtype, *shape):
        info = np.iinfo(dtype)
        return np.array([number(info.min, info.max) for _ in range(math.prod(shape))], dtype).reshape(shape)

    arrays = array(np.int64, _ITEMS, 2), array(np.uint64, _ITEMS, 2), array(np.int32, _ITEMS)
    # The first launch is modest, so that the second tries the guards of what was proved for it.
    modest = stream.randint(1, 40), number(0, 2**64 - 1)
    return arrays, [modest, (number(-(2**63), 2**63 - 1), number(0, 2**64 - 1))]


class _NumPy:
    """Its casts wrap, as a kernel's do."""

    def __getattr__(self, name):
        return lambda x: np.uint64(x % 2**64).astype(name)


def _in_python(text, arrays, numbers):
    """For each item: its results, or None if they get out of hand, and whether it may raise."""
    seen = []

    def risky(x):
        seen.append(x)
        if x.bit_length() > 200:
            raise OverflowError
        return x

    # Powers in loops would grow without end, so `low` drops bits that no form can see.
    names = {"risky": risky, "low": lambda x: x % 2**256, "np": _NumPy(), "math": math}
    exec(_HELPERS + text, names)
    for i, (signed, unsigned, small) in enumerate(zip(*(array.tolist() for array in arrays))):
        seen.clear()
        try:
            results = names["program"](i, *signed, *unsigned, small, *numbers)
        except OverflowError:
            results = None
        yield results, any(not -(2**63) <= x < 2**63 for x in seen)


def _on_backend(backend, kernel, arrays, numbers):
    outputs = np.zeros(_ITEMS, np.uint8), np.zeros((_ITEMS, 4), np.uint64), np.zeros((_ITEMS, 4))
    args, has_raised = ka.asarray(backend, (*outputs, *arrays)), False
    try:
        kernel(backend)(*args, *numbers, ndrange=_ITEMS)
        ka.synchronize(backend)
    except OverflowError:
        has_raised = True
    return has_raised, *(ka.to_numpy(output).tolist() for output in args[:3])


def _judge(expected, has_raised, done, bits, reals):
    """The kind of fault in a launch's outcome, and its item."""
    if has_raised == all(done):
        return "lost error", 0
    for i, (results, may_raise) in enumerate(expected):
        if not done[i] and not may_raise:
            return "needless OverflowError", i
        if (
            done[i]
            and results
            and (bits[i], reals[i]) != ([x % 2**64 for x in results], [*map(float, results)])
        ):
            return "wrong values", i
    return None


def compare(text, backends):
    """The first finding, or None."""
    arrays, launches = _data(text)
    source = f"{_HELPERS}\nrisky = low = same\n{text}{_KERNEL}"
    kernel = ka.kernel_from_source(source, "kernel", {"np": np, "math": math, "ka": ka})
    for numbers in launches:
        expected = list(_in_python(text, arrays, numbers))
        for name in backends:
            try:
                outcome = _on_backend(open_backend(name), kernel, arrays, numbers)
            except Exception as error:
                if "this constant needs more than the 64 bits" in str(error):  # Something risky was folded.
                    return None
                return Finding(name, type(error).__name__, traceback.format_exc(-3))
            if fault := _judge(expected, *outcome):
                kind, i = fault
                given, got = [array[i].tolist() for array in arrays], [output[i] for output in outcome[1:]]
                return Finding(
                    name, kind, f"item {i} of {given}, {numbers} gives {got}, not {expected[i][0]}"
                )
    return None
