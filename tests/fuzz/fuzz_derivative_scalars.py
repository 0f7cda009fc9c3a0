"""Writes the code on numbers that all cases of fuzz_derivative_programs.py have."""

import contextlib
import itertools

SHAPES = {"x": "n", "y": "n", "p": "m", "q": "m", "A": "nm", "B": "nm"}
"""The array parameters. `s` is a float, `t` a float and an `m`-vector, `k` a count, and `idx` indexes `x`."""
LENGTHS = {"n": "len(x)", "m": "len(p)"}
OF_UNIT = "exp expm1 exp2 sinh cosh tan arcsin arccos arctanh log1p square".split()
OF_POSITIVE = "log log2 log10 sqrt cbrt reciprocal sinc".split()


class Scalars:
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
            lambda: f"np.{self.pick(*OF_UNIT)}({self.unit(a())})",
            lambda: f"np.{self.pick(*OF_POSITIVE)}({self.positive(a())})",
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
        helper = Scalars(self.stream, self.counter)
        helper.numbers = ["a", "b"]
        helper.statements(1, 1)
        self.helpers.append(name := self.name("helper"))
        self.definitions += [
            f"def {name}(a, b, k):",
            *helper.lines,
            f"    return np.sin({helper.total()})",
            "",
        ]
