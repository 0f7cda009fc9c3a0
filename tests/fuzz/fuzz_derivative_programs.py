"""Makes random float64 functions to differentiate. fuzz_derivatives.py runs them.

A case is Python text: helpers, kernels, a function `f` and the dict CASE. A parameter's name gives its type.
Every function is called well inside its domain, and values stay small, so that finite differences are sharp.
"""

import ast
import contextlib
import itertools
import math
import re

SHAPES = {"x": "n", "y": "n", "p": "m", "q": "m", "A": "nm", "B": "nm"}
"""The array parameters. `s` is a float, `t` a float and an `m`-vector, `k` a count, and `idx` indexes `x`."""
_LENGTHS = {"n": "len(x)", "m": "len(p)"}
_OF_UNIT = "exp expm1 exp2 sinh cosh tan arcsin arccos arctanh log1p square".split()
_OF_POSITIVE = "log log2 log10 sqrt cbrt reciprocal sinc".split()


def generate(stream):
    writer = stream.choice([_InKernel, _Program, _Launches])(stream)
    definitions, body = writer.function()
    words = set(re.findall(r"\w+", "\n".join(body)))
    names = [name for name in [*SHAPES, "s", "t", "k", "idx"] if name in words]
    if "s" not in names and writer.chance(0.1):  # Its gradient is zero.
        names.append("s")
    floats = [name for name in names if name not in ("k", "idx")]
    case = {"function": "f", "sort": writer.sort, **writer.sizes, "result": writer.result}
    case["varied"] = [name for name in floats if writer.chance(0.8)] or floats
    if writer.sort != "kernel" and case["varied"] == ["s"]:
        case["varied"] = floats  # Captured arrays do not choose a program's backend.
    case["checks"] = ["forward", "reverse"]
    case["reverse"] = writer.pick("vjp", "grad", "value_and_grad") if writer.result == ("",) else "vjp"
    if case["reverse"] != "vjp":
        case["checks"] += [writer.pick("jvp_of_grad", "grad_of_grad")] * writer.chance(0.2)
        if writer.sort != "kernel" and writer.chance(0.4 if writer.has_time_loop else 0.05):
            case["checks"].append("memory")
            case["states"], case["trips"] = writer.pick(1, 4, 8, 16, 40), writer.pick(7, 9, 18)
    case["seed"] = stream.randrange(1000)
    return "\n".join([*definitions, f"def f({', '.join(names)}):", *body, "", f"CASE = {case}", ""])


def ends(text):
    """Whether each `while` still counts its trips, which shrinking can undo."""
    loops = [ast.unparse(node) for node in ast.walk(ast.parse(text)) if isinstance(node, ast.While)]
    return all(re.match(r"while (w\d+) < (k|\d+)( and .*)?:\n +\1 \+= 1\b", loop) for loop in loops)


class _Scalars:
    """Expressions and statements of numbers."""

    scoped = ("numbers", "ints", "privates")

    def __init__(self, stream, counter=None):
        self.stream, self.counter = stream, counter or itertools.count()
        self.lines, self.definitions, self.helpers, self.depth, self.loops = [], [], [], 1, 0
        self.numbers, self.ints, self.privates = ["s"], ["k"], []
        self.counts, self.has_time_loop = ["k", "k", "k + 1"], False

    def pick(self, *options):
        option = self.stream.choice(options)
        return option() if callable(option) else option

    def chance(self, probability):
        return self.stream.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self.counter)}"

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, header, is_loop=False):
        self.emit(header)
        scope = {name: getattr(self, name).copy() for name in self.scoped}
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        yield
        self.depth, self.loops = self.depth - 1, self.loops - is_loop
        vars(self).update(scope)

    def constant(self):
        return self.pick("0.3", "0.5", "0.7", "1.1", "-0.4", "-0.9")

    def bounded(self, text):
        return f"np.{self.pick('sin', 'cos', 'tanh', 'arctan')}({text})"

    def unit(self, text):
        return f"0.8 * np.{self.pick('sin', 'tanh')}({text})"

    def positive(self, text):
        return self.pick("(1.5 + np.sin({}))", "(0.5 + abs({}))", "(0.5 + np.square({}))").format(text)

    def compared(self, a, b):
        """The odd offset keeps rounding from deciding between values that are equal on paper."""
        return f"{a} {self.pick('<', '>', '>=')} {self.pick('', f'{b} + ')}{self.pick('0.137', '-0.291')}"

    def elementwise(self, a, b):
        """An operation on what `a` and `b` make, which has the shape of the first."""
        return self.pick(
            *[lambda: f"({a()} {self.pick('+', '-')} {b()})"] * 3,
            *[lambda: f"({a()} * {self.bounded(b()) if self.loops else b()})"] * 4,
            *[lambda: self.bounded(a())] * 2,
            lambda: f"({self.constant()} * {a()})",
            lambda: f"({a()} / {self.positive(b())})",
            lambda: f"np.{self.pick(*_OF_UNIT)}({self.unit(a())})",
            lambda: f"np.{self.pick(*_OF_POSITIVE)}({self.positive(a())})",
            lambda: f"np.{self.pick('hypot', 'arctan2')}({a()}, {self.positive(b())})",
            lambda: f"({self.positive(a())} ** ({self.unit(b())}))",
            lambda: f"({self.bounded(a())} ** {self.pick(2, 3)})",
            lambda: f"np.{self.pick('minimum', 'maximum', 'fmax', 'logaddexp')}({a()}, {b()})",
            lambda: f"(0.9 * np.where({self.compared(a(), b())}, {b()}, {a()}))",
            lambda: self.pick("abs({})", "(-{})", "np.clip({}, -0.6, 0.8)", "np.arcsinh({})").format(a()),
            lambda: self.pick(
                lambda: f"(({a()} + 0.137) % 1.3)",
                lambda: f"({a()} * np.sign({b()} + 0.137))",
                lambda: f"np.copysign({a()}, {b()} + 0.137)",
                lambda: f"np.arccosh(1 + {self.positive(a())})",
            ),
        )

    def position(self, length):
        return self.pick(
            "0", "-1", *[lambda: f"({self.pick(*self.ints)} + {self.pick(1, 2)}) % {length}"] * 3
        )

    def element(self):
        if not self.privates:
            return self.pick(*self.numbers)
        return f"{self.pick(*self.privates)}[{self.position(4)}]"

    def number(self, depth=2):
        if depth <= 0 or self.chance(0.1):
            return self.pick(self.numbers[-1], self.pick(*self.numbers), self.element, self.element)

        def a():
            return self.number(depth - 1)

        return self.pick(
            *[lambda: self.elementwise(a, a)] * 8,
            lambda: f"{self.pick('min', 'max')}({a()}, {self.pick(a, a, self.constant)})",
            lambda: f"({a()} if {self.condition()} else {a()})",
            lambda: self.pick(
                lambda: f"math.{self.pick('sin', 'atan', 'erf', 'erfc', 'tanh', 'fabs')}({a()})",
                lambda: f"math.{self.pick('gamma', 'lgamma', 'log', 'sqrt')}(1.5 + np.sin({a()}))",
            ),
            *[lambda: f"{self.pick(*self.helpers)}({a()}, {a()}, {self.pick(*self.counts)})"]
            * (3 * bool(self.helpers)),
        )

    def condition(self):
        def data():
            return self.compared(self.number(0), self.number(0))

        return self.pick(
            *[data] * 4,
            lambda: f"{self.pick(*self.ints)} % 2 == {self.pick(0, 1)}",
            lambda: f"({data()} {self.pick('and', 'or')} {data()})",
        )

    def tamed(self, text):
        return self.bounded(text) if self.loops and self.chance(0.8) else text

    def update(self, target, value):
        self.emit(
            self.pick(
                f"{target} = {self.tamed(value)}",
                f"{target} = 0.6 * {target} + {self.tamed(value)}",
                f"{target} {self.pick('+=', '-=')} {self.tamed(value)}",
                f"{target} *= {self.bounded(value)}",
            )
        )

    def define(self):
        self.emit(f"{(name := self.name('v'))} = {self.number()}")
        self.numbers.append(name)

    def assign(self):
        self.update(self.pick(*self.numbers), self.number(self.pick(1, 2)))

    def exchange(self):
        a, b = self.pick(*self.numbers), self.pick(*self.numbers)
        self.shift(a, b, self.tamed(self.number(1)))

    def shift(self, a, b, value):
        """Python 3.11.2 gives `a, a = x, y` the wrong value."""
        self.emit(f"{b} = {value}" if a == b else f"{a}, {b} = {b}, {value}")

    def overwrite(self):
        if not self.privates:
            items = ", ".join(self.number(0) for _ in range(4))
            start = self.pick("np.zeros(4)", f"np.array([{items}])", f"np.full(4, {self.number(0)})")
            self.emit(f"{(name := self.name('h'))} = {start}")
            self.privates.append(name)
        self.update(f"{self.pick(*self.privates)}[{self.position(4)}]", self.number(1))

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.statements(1, 2)
        if self.chance(0.5):
            with self.block("else:"):
                self.statements(1, 1)

    def loop(self):
        count = self.pick(*self.counts) if self.loops else self.pick("k", "k", *self.counts)
        self.has_time_loop = True
        if self.chance(0.35):
            self.emit(f"{(name := self.name('w'))} = 0")
            more = self.pick("", f" and {self.compared(self.number(0), '1.0')}")
            header, first = f"while {name} < {'k' if count == 'k' else 3}{more}:", [f"{name} += 1"]
        else:
            trips = self.pick(count, count, count, 3, f"{count}, 0, -1", f"1, {count} + 2, 2")
            header, first = f"for {(name := self.name('i'))} in range({trips}):", []
        with self.block(header, is_loop=True):
            self.emit(*first)
            self.ints += [name] * 2
            self.statements(1, 2)
            if self.chance(0.4):
                with self.block(f"if {self.condition()}:"):
                    self.emit(self.pick("break", "break", "continue", self.leave))
                self.statements(1, 1)

    def leave(self):
        return f"return {self.number(1)}"

    def early_return(self):
        with self.block(f"if {self.condition()}:"):
            self.emit(self.leave())

    def simple(self):
        return [self.assign] * 3 + [self.exchange, self.overwrite] + [self.define] * (self.depth == 1)

    def statements(self, least, most):
        for _ in range(self.stream.randint(least, most)):
            if self.chance({1: 0.45, 2: 0.25, 3: 0.1}.get(self.depth, 0)):
                self.pick(*[self.loop] * 6, *[self.branch] * 3, self.early_return)
            else:
                self.pick(*self.simple())

    def total(self):
        """It depends on every variable, so that no statement is dead."""
        return " + ".join([*self.numbers, *(f"np.sin({name}).sum()" for name in self.privates)])

    def add_helper(self):
        helper = _Scalars(self.stream, self.counter)
        helper.numbers = ["a", "b"]
        helper.statements(1, 1)
        self.helpers.append(name := self.name("helper"))
        self.definitions += [
            f"def {name}(a, b, k):",
            *helper.lines,
            f"    return np.sin({helper.total()})",
            "",
        ]


class _Arrays(_Scalars):
    """A shape is "n", "m" or "nm"."""

    scoped = (*_Scalars.scoped, "arrays")
    read_only = ()
    is_large = False

    def __init__(self, stream):
        super().__init__(stream)
        self.arrays = {name: shape for name, shape in SHAPES.items() if name in "xyp" or self.chance(0.5)}
        self.written = set()
        self.result = self.pick(*[("",)] * 7, ("n",), ("m",), ("", "m"), ("n", ""))

    def function(self):
        if self.chance(0.25):
            self.add_helper()
        self.statements(1, 3)
        self.emit(f"return {self.returned(self.total())}")
        return self.definitions, self.lines

    def returned(self, number):
        parts = [f"{self.array(shape, 1)} * np.sin({number})" if shape else number for shape in self.result]
        return ", ".join(parts)

    def leave(self):
        return f"return {self.returned(self.number(1))}"

    def total(self):
        names = [name for name in self.arrays if name in self.written] or ["x"]
        terms = [self.pick("np.sin({}).sum()", "np.sum({0} * {0})", "np.cos({}).mean()") for _ in names]
        return " + ".join([super().total(), *map(str.format, terms, names)])

    def variable(self, shape=None, to_write=False):
        """None if there is none of that shape."""
        names = [name for name, own in self.arrays.items() if shape in (None, own)]
        names = [name for name in names if not (to_write and name in self.read_only)]
        name = self.pick(*names, names[-1]) if names else None
        if to_write:
            self.written.add(name)
        return name

    def subscript(self, name):
        def along(axis):
            gathered = f"idx[{self.position('len(x)')}]"
            return gathered if axis == "n" and self.chance(0.3) else self.position(_LENGTHS[axis])

        return f"{name}[{', '.join(map(along, self.arrays[name]))}]"

    def element(self):
        return self.pick(super().element, *[lambda: self.subscript(self.variable())] * 2)

    def scaled(self, text, axes):
        """A sum along long axes is kept small."""
        is_needed = self.is_large or self.loops
        return f"({text}{''.join(f' / {_LENGTHS[axis]}' for axis in axes)})" if is_needed else text

    def factors(self, text, axes):
        if self.is_large:
            return f"(1 + {self.scaled(f'np.sin({text})', axes)})"
        # A product's derivative must not divide by a zero.
        return self.pick("(1 + 0.5 * np.sin({}))", "np.tanh({})", "np.clip({}, 0.0, 1.2)").format(text)

    def reduced(self, text, axes, axis=""):
        return self.pick(
            *[lambda: self.scaled(f"{text}.sum({axis})", axes)] * 2,
            lambda: f"{text}.{self.pick('max', 'min')}({axis})",
            lambda: f"{text}.{self.pick('max', 'mean', 'mean')}({axis})",
            lambda: f"{self.bounded(text)}.var({axis})",
            lambda: f"{self.factors(text, axes)}.prod({axis})",
        )

    def product(self, a, b, axis):
        return self.scaled(f"({a} @ {self.bounded(b) if self.loops else b})", axis)

    def number(self, depth=2):
        if depth <= 0 or not self.chance(self.arrayness / 2):
            return super().number(depth)
        shape, axis = self.pick("n", "m", "nm"), self.pick("n", "m")

        def vector(axis=axis):
            return self.array(axis, depth - 1)

        return self.pick(
            *[lambda: self.reduced(self.array(shape, depth - 1), shape)] * 4,
            lambda: self.product(vector(), vector(), axis),
            lambda: self.reduced(f"{vector()}[: {self.pick(*self.ints)} + 1]", axis),
            lambda: self.scaled(f"np.linalg.norm({self.positive(vector())})", axis),
            lambda: self.scaled(f"{vector()}[{self.mask(axis)}].sum()", axis),
        )

    def mask(self, shape):
        return self.compared(self.array(shape, 0), self.number(0))

    def operand(self, shape, depth):
        """It broadcasts to the shape."""
        if self.chance(0.25):
            return self.number(depth)
        part = self.pick(shape, shape, *shape)
        return self.array(part, depth) + "[:, None]" * (part == "n" != shape)

    def array(self, shape, depth=2):
        """It is a new array, unless `depth` is 0."""
        if depth <= 0:
            if not (name := self.variable(shape)):
                return f"np.outer({self.variable('n')}, {self.variable('m')})"
            if len(shape) == 1 and (matrix := self.variable("nm")) and self.chance(0.15):
                other = self.position(_LENGTHS["m" if shape == "n" else "n"])
                return f"{matrix}[:, {other}]" if shape == "n" else f"{matrix}[{other}]"
            return name + "[::-1]" * self.chance(0.15)

        def a(shape=shape):
            return self.array(shape, depth - 1)

        if self.chance(0.5):
            return self.elementwise(a, lambda: self.operand(shape, depth - 1))
        axis = self.stream.randrange(len(shape))
        options = [
            lambda: self.scaled(f"np.cumsum({a()}, axis={axis})", shape[axis]),
            lambda: f"np.sort({a()}, axis={axis})",
            lambda: f"np.roll({a()}, {self.pick(1, -1, *self.ints)}, axis={axis})",
            lambda: self.pick(
                lambda: f"np.cumprod({self.factors(a(), shape[axis])}, axis={axis})",
                lambda: f"np.concatenate(({a()}[1:], {a()}[:1]))",
            ),
            *[lambda: f"{a()}[idx]"] * (2 * (shape != "m")),
        ]
        if shape == "nm":
            options += [
                lambda: self.product(a(), f"np.outer({a('m')}, {a('m')})", "m"),
                lambda: self.product(a(), self.product(f"{a()}.T", a(), "n"), "m"),
            ]
        elif shape == "n":
            options += [lambda: self.reduced(a("nm"), "m", "axis=1")] * 2
            options += [lambda: self.product(a("nm"), a("m"), "m")]
        else:
            options += [lambda: self.reduced(a("nm"), "n", "axis=0")] * 2
            options += [lambda: self.product(a("n"), a("nm"), "n")]
        return self.pick(*options)

    def define_array(self):
        name, shape = self.name("u"), self.pick("n", "n", "m", "nm")
        viewed = self.chance(0.2) and self.variable(shape, to_write=True)
        self.emit(f"{name} = {f'{viewed}[::-1]' if viewed else self.array(shape)}")
        self.arrays[name] = shape
        self.written.add(name)

    def change_array(self):
        name = self.variable(to_write=True)
        shape = self.arrays[name]
        self.pick(
            *[lambda: self.update(self.pick(name, f"{name}[:]"), self.array(shape, self.pick(1, 2)))] * 3,
            *[lambda: self.stencil(name)] * 2,
            lambda: self.update(f"{name}[{self.mask(shape)}]", self.number(1)),
            lambda: self.masked(name),
            lambda: self.scatter(name),
            lambda: self.swap(name),
            lambda: self.sweep(name),
            lambda: self.change_part(name),
        )

    def change_element(self):
        self.update(self.subscript(self.variable(to_write=True)), self.number(1))

    def change_part(self, name):
        shape = self.arrays[name]
        if shape == "nm":
            row, column = f"{name}[{self.position('len(x)')}]", f"{name}[:, {self.position('len(p)')}]"
            target, axis = self.pick((row, "m"), (column, "n"))
            return self.update(target, self.array(axis, 1))
        part = self.pick("::2", f"{self.pick(*self.ints)} :", f": {self.pick(*self.ints)}")
        return self.update(f"{name}[{part}]", f"{self.array(shape, 1)}[{part}]")

    def stencil(self, name):
        shape = self.arrays[name]
        cuts = [self.pick(("1:", ":-1"), *[("1:-1", "2:", ":-2")] * (axis == "n")) for axis in shape]

        def shifted(name=None):
            name = name or self.variable(shape)
            return f"{name}[{', '.join(self.pick(*cut) for cut in cuts)}]"

        value = self.pick(self.elementwise(shifted, shifted), f"0.3 * ({shifted(name)} + {shifted()})")
        self.update(shifted(name), value)

    def masked(self, name):
        self.emit(f"{(mask := self.name('mask'))} = {self.mask(self.arrays[name])}")
        self.update(f"{name}[{mask}]", f"{self.array(self.arrays[name], 1)}[{mask}]")

    def scatter(self, name):
        shape = self.arrays[name]
        where, source = ("idx % len(p)", "n") if shape == "m" else ("idx", shape)
        value = self.tamed(self.array(source, 1))
        self.emit(
            self.pick(
                *[f"np.add.at({name}, {where}, {self.scaled(value, 'n') if shape == 'm' else value})"] * 3,
                f"np.maximum.at({name}, {where}, {value})",
                f"{name}[{where}] {self.pick('=', '+=')} {value}",
            )
        )

    def swap(self, name):
        other = self.variable(self.arrays[name], to_write=True)
        value = self.pick(name, lambda: self.bounded(self.array(self.arrays[name], 1)))
        self.shift(name, other, value)

    def sweep(self, name):
        """A loop over elements or rows, whose trips depend on each other."""
        i, shape = self.name("i"), self.arrays[name]
        # NumPy takes too long over each element of a large array.
        stop = f"min(len({name}), 30)" if self.is_large else f"len({name})"
        with self.block(f"for {i} in range(1, {stop}):", is_loop=True):
            value = self.elementwise(lambda: f"{name}[{i} - 1]", lambda: f"{self.variable(shape)}[{i}]")
            self.update(f"{name}[{i}]", value)

    def simple(self):
        if not self.chance(self.arrayness):
            return [*super().simple(), self.change_element, self.change_element]
        return [self.change_array] * 3 + [self.define_array] * (self.depth == 1)


class _InKernel(_Arrays):
    sort, arrayness = "kernel", 0.3
    read_only = ("x", "q", "A")
    """These are views of global memory, and the others are the item's own copies."""

    def __init__(self, stream):
        super().__init__(stream)
        n = 66 if self.chance(0.08) else self.pick(3, 3, 4, 5)
        self.sizes = {"n": n, "m": self.pick(2, 3), "items": 1 if n > 64 else self.pick(1, 2, 5), "trips": 4}
        self.is_large = n > 64
        if self.chance(0.3):
            self.emit("c, r = t")
            self.numbers.append("c")
            self.arrays["r"], self.read_only = "m", (*self.read_only, "r")


class _Program(_Arrays):
    sort, arrayness = "arrays", 0.85

    def __init__(self, stream):
        super().__init__(stream)
        self.is_large = self.chance(0.12)
        self.counts = ["k % 5"]  # `k` is large where memory is short, so only outer loops take all of it.
        large, tiny = self.pick((9001, 2), (3000, 3), (130, 70)), (self.pick(3, 4, 5, 7), self.pick(2, 3))
        self.sizes = dict(zip("nm", large if self.is_large else tiny)) | {"trips": self.pick(0, 2, 3, 3, 4)}


class _Kernel(_Scalars):
    """It writes only `out`, at the item's own element or by one kind of update, and so has no race."""

    def __init__(self, host):
        super().__init__(host.stream, host.counter)
        self.helpers, self.axes = host.helpers, "ij"[: host.rank]
        self.own, self.ints = ", ".join(self.axes), [*self.axes, "idx[i]"]
        self.counts = ["k", "i % 3", "idx[i] % 4"]
        self.form = self.pick("map", "stencil", "stencil", "scatter", "scatter", "tile", "tile", "group")
        self.is_guarded = self.form == "stencil" and self.chance(0.4)
        self.group = None
        if self.form in ("tile", "group") or self.chance(0.15):
            self.group = self.pick((4,), (8,), (64,)) if host.rank == 1 else self.pick((2, 2), (4, 2))

    def leave(self):
        return "return"

    def neighbour(self, i, n):
        if self.is_guarded:
            return self.pick(i, f"{i} - 1", f"{i} + 1")
        return self.pick(i, f"{i} - 1", f"({i} + 1) % {n}", f"min({i} + 1, {n} - 1)", f"max({i} - 2, 0)")

    def load(self):
        index = list(self.axes)
        if self.form == "stencil" or self.chance(0.2):
            index = list(map(self.neighbour, self.axes, "nm"))
        elif self.chance(0.4):
            index[0] = self.pick("idx[i]", "idx[i]", "0", f"(i + {self.ints[-1]}) % n")
        text = f"{self.pick('a', 'a', 'b')}[{', '.join(index)}]"
        if self.chance(0.1):
            return f"(a[{self.own.replace('i', 'i + 1')}] if i + 1 < n else {text})"
        return text

    def element(self):
        return self.pick(self.load, self.load, super().element)

    def write(self, name):
        self.emit(f"{self.own} = ka.index()", f"{'n' if len(self.axes) == 1 else 'n, m'} = {self.lengths()}")
        padding = self.pick("skip", "run") if self.form == "tile" else "skip"
        if self.form == "tile":
            size = math.prod(self.group)
            self.emit(
                "l = ka.index(ka.Local, ka.Linear)", f"tile = ka.localmem({size}, np.float64, fill=0.0)"
            )
        if padding == "run":
            self.emit(f"if {' or '.join(map('{} >= {}'.format, self.axes, 'nm'))}:", "    return")
        inside = " and ".join(map("0 < {} < {} - 1".format, self.axes, "nm"))
        with self.block(f"if {inside}:") if self.is_guarded else contextlib.nullcontext():
            linear = f"0.4 * {self.load()} + 0.3 * {self.load()} - 0.2 * {self.load()}"
            self.emit(f"v = {self.pick(linear, f'{self.load()} * np.cos({self.number(1)})')}")
            self.numbers.append("v")
            if self.chance(0.4):
                self.statements(1, self.pick(1, 1, 2))
                self.emit(f"v = np.sin({self.total()})")
            if self.form == "tile":
                self.through_tile(size)
            elif self.form == "group":
                self.through_group()
            self.pick(self.scatter if self.form == "scatter" else self.store)
        options = f"(padding={padding!r})" if self.form == "tile" else ""
        return [f"@ka.kernel{options}", f"def {name}(out, a, b, idx, s, k):", *self.lines, ""]

    def lengths(self):
        return "len(a)" if len(self.axes) == 1 else "a.shape"

    def store(self):
        own = f"out[{self.own}]"
        self.emit(
            self.pick(
                *[f"{own} = v"] * 3,
                f"{own} += 0.5 * v",
                f"{own} = np.sin({self.elementwise(lambda: own, lambda: 'v')})",
                f"{own} = 0.5 * {own} + v * np.cos({own})",
            )
        )

    def scatter(self):
        rest = ", j" * (len(self.axes) - 1)
        first, value = self.pick(*[("idx[i]", "v")] * 3, ("(i + 1) % n", "v"), ("0", "v / n"))
        target = f"out[{first}{rest}]"
        self.emit(
            self.pick(
                *[f"{target} {self.pick('+=', '+=', '-=')} 0.5 * {value}"] * 3,
                f"{target} = {self.pick('max', 'min')}({target}, {value})",
                f"{target} *= 1 + 0.4 * np.sin({value})",
                f"ka.atomic_{self.pick('add', 'add', 'sub')}(out, ({first}{rest}), 0.5 * {value})",
            )
        )

    def through_tile(self, size):
        if self.chance(0.3):
            self.early_return()
        self.emit(self.pick("tile[l] = v", "tile[l] = v", f"tile[idx[i] % {size}] += v"), "ka.barrier()")
        other = self.pick(f"tile[(l + 1) % {size}]", f"tile[{size - 1} - l]", "tile[0]")
        form = self.pick("read", "tree", "steps")
        if form == "tree":
            with self.block(f"for level in range({size.bit_length() - 1}):"):
                self.emit(f"half = {size // 2} >> level", "if l < half:")
                self.emit("    tile[l] = 0.6 * (tile[l] + tile[l + half])", "ka.barrier()")
        elif form == "steps":
            with self.block(f"for _ in range({self.pick('k', 2)}):"):
                self.emit(f"v = np.sin({self.elementwise(lambda: other, lambda: 'v')})", "ka.barrier()")
                if self.chance(0.3):
                    self.early_return()
                self.emit("tile[l] = v", "ka.barrier()")
        self.emit(f"v = 0.5 * v + np.sin({self.elementwise(lambda: other, lambda: 'v')})")

    def through_group(self):
        if self.chance(0.3):
            self.early_return()
        op, value = self.pick(
            *[("operator.add", "0.3 * v")] * 2,
            ("max", "v"),
            ("min", "v"),
            ("operator.mul", "1 + 0.1 * np.sin(v)"),
            ("lambda a, b: a + b + a * b", "0.1 * np.sin(v)"),
        )
        shared = self.pick(
            *[f"ka.group_{self.pick('reduce', 'scan')}({op}, {value})"] * 2,
            f"ki.sub_group_{self.pick('reduce', 'scan')}({op}, {value})",
            f"ki.{self.pick('shfl', 'shfl_up', 'shfl_down', 'shfl_xor')}(v, {self.pick(1, 2)})",
        )
        with self.block("for _ in range(k):") if self.chance(0.25) else contextlib.nullcontext():
            self.emit(f"shared = {shared}", "v = 0.5 * v + np.sin(shared) * np.cos(v)")


class _Launches(_Scalars):
    sort = "launches"

    def __init__(self, stream):
        super().__init__(stream)
        self.rank = self.pick(1, 1, 2)
        if self.rank == 1:
            n, m = 9001 if self.chance(0.12) else self.pick(3, 5, 8, 11), 2
        else:
            n, m = (130, 70) if self.chance(0.12) else (self.pick(3, 4, 5), self.pick(3, 4))
        self.sizes = {"n": n, "m": m, "trips": self.pick(1, 2, 3, 4)}
        self.arrays = ["x", "y"] if self.rank == 1 else ["A", "B"]
        self.result = self.pick(*[("",)] * 4, ("nm"[: self.rank],))
        self.kernels = {}

    def function(self):
        if self.chance(0.15):
            self.add_helper()
        first = self.arrays[0]
        self.emit(f"device = ka.get_backend({first})")
        self.emit("u = " + self.pick("np.zeros_like({})", *["{}.copy()", "np.cos({})"] * 2).format(first))
        self.arrays.append("u")
        self.pick(self.launch, self.time_loop)
        if self.chance(0.3):
            self.pick(self.launch, self.launch, self.time_loop)
        a, b, u = self.arrays
        whole = f"np.sin({a}) + {b} * {u}"
        self.emit(f"return ({whole}).sum()" if self.result == ("",) else f"return {whole}")
        return self.definitions, self.lines

    def launch(self):
        """Gives the names of the output and of the main input."""
        if not self.kernels or (len(self.kernels) < 2 and self.chance(0.7)):
            kernel, name = _Kernel(self), self.name("step")
            self.definitions += kernel.write(name)
            self.kernels[name] = kernel.group
        name = self.pick(*self.kernels, [*self.kernels][-1])
        out, a, b = self.stream.sample(self.arrays, 3)
        s = self.pick("s", "s", "0.7", "np.sin(s)", f"np.tanh({b}.mean())")
        bound = f"{name}(device, {self.kernels[name]})" if self.kernels[name] else f"{name}(device)"
        k = self.pick("k % 4", 2, *(f"{i} % 3" for i in self.ints[1:]))
        self.emit(f"{bound}({out}, {a}, {self.pick(b, b, a)}, idx, {s}, {k}, ndrange={out}.shape)")
        if self.chance(0.2):
            self.emit(self.pick(f"{a} *= 0.9", f"{b}[1:] = np.sin({out}[:-1])", f"{b} = {b} - 0.3 * {out}"))
        return out, a

    def time_loop(self):
        self.has_time_loop = True
        if self.chance(0.25):
            self.emit(f"{(i := self.name('w'))} = 0")
            header, first = f"while {i} < k and u.mean() < 0.637:", [f"{i} += 1"]
        else:
            header, first = f"for {(i := self.name('i'))} in range(k):", []
        with self.block(header, is_loop=True):
            self.emit(*first)
            self.ints.append(i)
            out, a = self.launch()
            if self.chance(0.3):
                with self.block(f"if {i} % 2:") if self.chance(0.3) else contextlib.nullcontext():
                    self.launch()
            self.emit(self.pick(*[f"{out}, {a} = {a}, {out}"] * 3, f"{a}[:] = {out}", f"{a} += 0.1 * {out}"))
