"""Writes the cases of fuzz_derivative_programs.py that use array expressions, in a kernel or a program."""

from fuzz_derivative_scalars import LENGTHS, SHAPES, Scalars


class Arrays(Scalars):
    """A shape is "n", "m" or "nm"."""

    scoped = (*Scalars.scoped, "arrays")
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
            return gathered if axis == "n" and self.chance(0.3) else self.position(LENGTHS[axis])

        return f"{name}[{', '.join(map(along, self.arrays[name]))}]"

    def element(self):
        return self.pick(super().element, *[lambda: self.subscript(self.variable())] * 2)

    def scaled(self, text, axes):
        """A sum along long axes is kept small."""
        is_needed = self.is_large or self.loops
        return f"({text}{''.join(f' / {LENGTHS[axis]}' for axis in axes)})" if is_needed else text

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
                other = self.position(LENGTHS["m" if shape == "n" else "n"])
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


class InKernel(Arrays):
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


class Program(Arrays):
    sort, arrayness = "arrays", 0.85

    def __init__(self, stream):
        super().__init__(stream)
        self.is_large = self.chance(0.12)
        self.counts = ["k % 5"]  # `k` is large where memory is short, so only outer loops take all of it.
        large, tiny = self.pick((9001, 2), (3000, 3), (130, 70)), (self.pick(3, 4, 5, 7), self.pick(2, 3))
        self.sizes = dict(zip("nm", large if self.is_large else tiny)) | {"trips": self.pick(0, 2, 3, 3, 4)}
