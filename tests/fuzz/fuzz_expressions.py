"""Random expressions of a wanted type. NumPy itself says which operand types give which result.

Only operations whose result is exact are used, so that results can be compared bit for bit.
"""

import dataclasses
import functools
import math
from collections import defaultdict

import numpy as np
from fuzz_case import LAYOUTS, Data

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float16", "float32", "float64")
WEAK = ("int", "float", "bool")

_BINARY = (
    *(
        f"({{}} {op} {{}})"
        for op in ("+", "+", "-", "-", "*", "*", "/", "//", "%", "&", "|", "^", "<<", ">>")
    ),
    *(f"(np.{name}({{}}, {{}}) + 0)" for name in ("minimum", "maximum")),  # Either zero is right.
)
_UNARY = (
    *("(-{})", "(~{})", "abs({})", "({} ** 2)", "np.sqrt({})", "np.floor({})", "np.rint({})", "np.sign({})"),
    "np.trunc({})",
)


def is_integer(type):
    return type == "int" or type in INTEGERS


def is_float(type):
    return type.startswith("float")


def cast(type, text):
    return f"{type}({text})" if type in WEAK else f"np.{type}({text})"


def _name(value):
    return (
        type(value).__name__
        if type(value) in (int, float, bool)
        else value.dtype.name.replace("bool", "bool_")
    )


@functools.cache
def _result(template, *types):
    if "uint64" in types and any(type in INTEGERS[:4] for type in types):
        return None
    if set(types) == {"bool"} or (types == ("float",) and "**" in template):  # Python raises on overflow.
        return None
    try:
        with np.errstate(all="ignore"):
            return _name(eval(template.format(*(cast(type, "1") for type in types))))
    except TypeError:
        return None


@functools.cache
def _recipes(types):
    """For each result type, the templates and operand types that give it."""
    found = defaultdict(list)
    for first in types:
        for template in _UNARY:
            found[_result(template, first)].append((template, first))
        for second in types:
            for template in _BINARY:
                found[_result(template, first, second)] += [(template, first, second)] * (
                    1 + (first == second)
                )
    return found


@dataclasses.dataclass
class Scope:
    """What code at some point can use and do."""

    variables: dict
    """The type of each name that can be assigned."""
    fixed: dict
    """The type of each name that cannot."""
    spans: dict
    """The least and greatest value of some of those."""
    vectors: dict
    """The type and length of each array that only this item uses."""
    boxes: list
    """The names of dataclasses of one type. Their fields count as names."""
    returns: str | None = None
    """A helper's result type."""
    can_return: bool = True
    can_break: bool = False
    together: bool = False
    """Whether all live items of the group get here."""
    depth: int = 0

    def nested(self, **changes):
        copies = {name: dict(getattr(self, name)) for name in ("variables", "fixed", "spans", "vectors")}
        return dataclasses.replace(self, **copies, **({"depth": self.depth + 1} | changes))


class Expressions:
    def __init__(self, random):
        self.random = random
        common = ("int32", "int32", "int64", "float32", "float32", "float64", "uint8", "uint32")
        self.palette = [
            self.pick((*common, *INTEGERS, *FLOATS, "bool_")) for _ in range(self.pick((1, 2, 2, 3)))
        ]
        self.types = tuple(sorted({*self.palette, "int", *self.pick(((), (), ("float",), ("bool",)))}))
        self.hazard = self.pick(("index", "index", "arithmetic", "arithmetic", "store", "control"))
        self.risks = self.pick((0, 0, 1, 2))
        """How many more constructs may be left free to fail."""
        self.inbounds = not self.risks and self.chance(0.1)
        self.arguments = {}
        self.reach = 1
        """One more than the greatest index of the range."""

    def pick(self, options):
        return options[self.random.randrange(len(options))]

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def risk(self, hazard):
        taken = hazard == self.hazard and self.risks > 0 and self.chance(0.7)
        self.risks -= taken
        return taken

    def data(self, type, shape):
        layout = self.pick(("plain", "plain", "plain", *LAYOUTS))
        return Data(type.rstrip("_"), shape, layout, self.random.randrange(1000))

    def table(self, type):
        """The name of an array that is only read."""
        name = f"in_{type}"
        if name not in self.arguments:
            length = self.pick((self.reach, self.reach, self.reach + 1, self.reach + 3, 2 * self.reach, 4, 7))
            self.arguments[name] = self.data(type, self.pick(((length,), (length,), (3, length))))
        return name

    def parameter(self, type):
        name = {"int": self.pick("nm"), "float": "x"}.get(type, f"given_{type}")
        if name not in self.arguments:
            values = {
                "n": (0, 1, 2, 3, 5),
                "m": (-3, -1, 7, 100, 2**31, -(2**40)),
                "x": (0.1, -2.5, 0.0, 1e30),
            }
            value = self.pick(values.get(name, (0, 1, 3, 100)))
            self.arguments[name] = eval(cast(type, repr(value)))
        return name

    def literal(self, type):
        if is_float(type):
            text = self.pick(("0.5", "1.0", "2.0", "0.0", "(-1.5)", "0.1", "3.0", "1000.0"))
        elif type.startswith("bool"):
            text = self.pick(("False", "True"))
        else:
            text = self.pick(
                ("1", "2", "3", "0", "4", "5", "7", "16", "100", *("(-1)", "(-3)") * (type[0] == "i"))
            )
        return text if type in WEAK else cast(type, text)

    def leaf(self, type, scope):
        names = [name for name, own in (scope.fixed | scope.variables).items() if own == type]
        vectors = [name for name, (own, _) in scope.vectors.items() if own == type]
        roll = self.random.randrange(12)
        if roll < 6 and names:
            return self.pick(names)
        if roll < 9 and vectors:
            return self.element(self.pick(vectors), scope)
        if roll < 10 and type not in WEAK:
            return self.load(type, scope)
        if roll < 10 and type == "int" and (integers := [t for t in self.palette if t in INTEGERS[:-1]]):
            return f"int({self.load(self.pick(integers), scope)})"
        return self.parameter(type) if roll == 10 else self.literal(type)

    def expression(self, type, scope, depth=2):
        roll = self.random.randrange(16)
        if depth <= 0 or roll < 2:
            return self.leaf(type, scope)
        if type == "bool":
            return f"bool({self.condition(scope, depth)})"
        if roll < 11 and (recipes := _recipes(self.types)[type]):
            return self.operation(*self.pick(recipes), scope=scope, depth=depth - 1)
        if roll < 13:
            return self.conversion(type, scope, depth - 1)
        first, second = (self.expression(type, scope, depth - 1) for _ in range(2))
        if roll == 13:
            return f"({first} if {self.condition(scope, depth - 1)} else {second})"
        if roll == 14:
            return f"{self.pick(('min', 'max'))}({first}, {second})"
        if self.chance(0.3):
            return f"({first} {self.pick(('and', 'or'))} {second})"
        if self.chance(0.3):
            return self.pick(
                (
                    f"(lambda z: z if z > {second} else {self.literal(type)})({first})",
                    f"max(z for z in ({first}, {second}))",
                    f"int(any(z > {second} for z in ({first}, 2)))"
                    if type == "int"
                    else f"Box({first}, {second}).b",
                )
            )
        return f"({first}, {second}, {self.literal(type)})[{self.index('3', 3, scope)}]"

    def operation(self, template, *types, scope, depth):
        operands = [self.operand(type, types, scope, depth) for type in types]
        if not any(map(is_float, types)) and not self.risk("arithmetic"):
            if ("//" in template or "%" in template) and is_integer(types[1]):
                operands[1] = (
                    self.pick(("3", "4", "7"))
                    if types[1] == "int" and self.chance(0.6)
                    else (f"({operands[1]} | 1)")
                )
            elif "//" in template or "%" in template:
                operands[1] = cast(types[1], "True")
            elif ("<<" in template or ">>" in template) and is_integer(types[1]):
                if set(types) <= set(WEAK) or self.chance(0.5):
                    operands[1] = f"({operands[1]} & {self.pick((3, 7, 31))})"
        return template.format(*operands)

    def operand(self, type, types, scope, depth):
        """A Python int must fit the NumPy integer that it meets."""
        if (
            type != "int"
            or not any(other in INTEGERS and other != "int64" for other in types)
            or self.risk("arithmetic")
        ):
            return self.expression(type, scope, depth)
        return self.pick(("1", "2", "3", "8", "100", f"({self.affine(scope)[0]} & 63)"))

    def conversion(self, type, scope, depth):
        source = self.pick(self.types)
        value = self.expression(source, scope, depth)
        if type == "int" and is_float(source):
            return (
                f"{self.pick(('int', 'round'))}({value})"
                if self.risk("arithmetic")
                else f"int(np.int32({value}))"
            )
        if type == "int" and source == "uint64":
            return f"int({value} >> 1)"
        if type == "float" and source in ("float", "float64") and self.chance(0.3):
            return f"math.sqrt({value})"
        return cast(type, value)

    def condition(self, scope, depth=1):
        roll = self.random.randrange(12)
        compare = self.pick(("<", ">", "<=", ">=", "==", "!="))
        if roll < 2:
            return f"{self.affine(scope)[0]} % {self.pick('235')} {compare} 1"
        if roll < 4:
            return (
                f"{self.affine(scope)[0]} {compare} {self.pick((self.reach // 2, 1, self.parameter('int')))}"
            )
        if roll < 6 and depth > 0:
            first, second = self.condition(scope, depth - 1), self.condition(scope, depth - 1)
            return self.pick((f"({first} and {second})", f"({first} or {second})", f"(not {first})"))
        type = self.pick(self.types)
        left = self.expression(type, scope, depth - self.chance(0.6))
        if roll == 6:
            return f"math.{self.pick(('isnan', 'isfinite'))}({left})" if is_float(type) else left
        right = self.leaf(self.pick((type, *self.types)), scope)
        return f"{left} {compare} {right}" + (f" < {self.leaf(type, scope)}" if roll == 7 else "")

    def affine(self, scope):
        """The text of an int, and its least and greatest value."""
        name = self.pick(list(scope.spans)[-3:] if self.chance(0.7) else list(scope.spans))
        low, high = scope.spans[name]
        roll = self.random.randrange(12)
        if roll < 4:
            return name, low, high
        if roll < 7:
            shift = self.pick((1, -1, 2, -3))
            return f"({name} + {shift})", low + shift, high + shift
        if roll == 7:
            return f"({self.reach - 1} - {name})", self.reach - 1 - high, self.reach - 1 - low
        if roll == 8:
            return f"(2 * {name} + 1)", 2 * low + 1, 2 * high + 1
        if roll == 9:
            return f"({name} // 2)", low // 2, high // 2
        if roll == 10:
            return f"({name} {self.pick('+-*')} {self.parameter('int')})", -math.inf, math.inf
        other = self.pick(list(scope.spans))
        return f"({name} + {other})", low + scope.spans[other][0], high + scope.spans[other][1]

    def wild(self, scope):
        """Mostly an affine int, but also any integer at hand."""
        names = [name for name, type in (scope.fixed | scope.variables).items() if is_integer(type)]
        if self.chance(0.25):
            name = self.pick(names)
            narrow = (scope.fixed | scope.variables)[name] != "int"
            return f"int({name} >> 1)" if narrow else name, -math.inf, math.inf
        return self.affine(scope)

    def fits(self, low, high, length):
        return (0 if self.inbounds else -length) <= low and high < length

    def index(self, size, length, scope, start=None):
        """An index below `size`, the text of `length`, unless a risk is taken."""
        text, low, high = start or self.wild(scope)
        if self.fits(low, high, length):
            return text
        if self.risk("index"):
            near = f"min({text}, {size})", f"{text} % ({size} + 1)", f"max({text}, 0)", f"{text} & 7"
            return self.pick((text, text, *near))
        safe = [f"{text} % {size}", f"min(max({text}, 0), {size} - 1)", f"max(0, min({size} - 1, {text}))"]
        safe += [f"{text} & {(1 << length.bit_length() - 1) - 1}", f"np.uint32({text}) % {size}"]
        return self.pick(safe if self.inbounds else [*safe, f"{text} % {size} - {size}", f"{text} % -{size}"])

    def element(self, name, scope):
        length = scope.vectors[name][1]
        constant = self.chance(0.4)
        return (
            f"{name}[{self.random.randrange(length) if constant else self.index(str(length), length, scope)}]"
        )

    def load(self, type, scope):
        name = self.table(type)
        *rows, length = self.arguments[name].shape
        size, row = (f"{name}.shape[1]", f"{self.index('3', 3, scope)}, ") if rows else (f"len({name})", "")
        text, low, high = start = self.wild(scope)
        if not self.fits(low, high, length) and self.chance(0.35):
            guards = [f"0 <= {text} < {size}", f"{text} >= 0 and {size} > {text}"]
            guards = [f"{text} < {size}", f"0 <= {text} <= {size}"] if self.risk("index") else guards
            return f"({name}[{row}{text}] if {self.pick(guards)} else {self.literal(type)})"
        view = self.pick(("[::-1]", ".flat")) if self.chance(0.1) else ""
        row = "" if view == ".flat" else row
        return f"{name}{view}[{row}{self.index(size, length, scope, start)}]"
