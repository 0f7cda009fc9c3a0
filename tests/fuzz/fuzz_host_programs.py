"""Makes random functions for `ka.program`, and the calls to try them with. fuzz_hosts.py runs them.

Shapes are tracked as symbols, so that operands fit for any lengths. All arrays of numbers have the type `T`,
and hold integers. The helpers, kernels and captured values that the functions name are in fuzz_hosts.py.
"""

import contextlib
from typing import NamedTuple


class Axis(NamedTuple):
    """A length: that of `base`, with `amount` cut off ("less"), cut down to it ("first"), or halved."""

    base: str
    cut: str = ""
    amount: str = ""

    def slices(self):
        """Each gives this length, from an axis of the base's."""
        n, j = self.base, self.amount
        if self.cut == "less":
            inner = {"1": [":-1", ":0:-1"], "2": [":-2", "1:-1"]}.get(j, [])
            return [f"{j}:", f":max({n} - {j}, 0)", f"-1 - {j}::-1", *inner * 2]
        if self.cut == "first":
            return [f":{j}", f":-1 - {j}:-1", f"max({n} - {j}, 0):"]
        return ["::2", "::-2", f"{n} // 2:"] if self.cut else [":", ":", ":", "::-1"]


N, M, K = Axis("n"), Axis("m"), Axis("k")
ARRAYS = {
    **dict.fromkeys(("x", "y", "z", "box.a", "G"), (N,)),
    **{"w": (M,), "v": (K,), "A": (N, M), "B": (N, M), "V": (K, N, M), "Q": (K, M, K, N)},
}
SIGNATURE = "x, y, z, w, v, A, B, V, Q, idx, box, s, t"


def generate(stream):
    dtype = stream.choice(["int64", "int64", "int32", "float64", "float32"])
    is_lowered = stream.random() < 0.65
    lines = _Writer(stream, dtype).function()
    calls = "".join(f"    {call},\n" for call in _calls(stream, is_lowered))
    return "\n".join(lines) + f"\n\nTYPE = {dtype!r}\nLOWERED = {is_lowered}\nCALLS = [\n{calls}]\n"


def _calls(stream, is_lowered):
    lengths = [0, 1, 2, 5, *[67, 70, 96, 131] * 3] + [700, 2500, 9001, 9001, 17000] * (0 if is_lowered else 3)
    choices = {
        "n": lengths,
        "m": [1, 2, 3, 5, 9, 12],
        "k": [1, 2, 3],
        "s": range(5),
        "captured": range(4),
        "layout": ["dense"] * 4 + ["strided", "reversed"],
        "overlap": [None] * 4 + [0, 0, 1, -2, "reversed"],
    }
    call = {name: stream.choice(values) for name, values in choices.items()}
    for changes in (0, 0, 2, 2, 0):
        call = call | {name: stream.choice(choices[name]) for name in stream.sample([*choices], changes)}
        yield call | {"seed": stream.randrange(1000)}


class _Expressions:
    def __init__(self, stream, dtype):
        self.stream, self.is_float = stream, dtype.startswith("float")
        self.as_type = "dtype=T" if dtype == "int32" else ""
        self.arrays, self.numbers, self.ints = dict(ARRAYS), ["t"], ["s", "CAPTURED"]
        self.ragged = []
        """Vectors whose lengths change."""

    def pick(self, *options):
        option = self.stream.choice(options)
        return option() if callable(option) else option

    def chance(self, probability):
        return self.stream.random() < probability

    def axis(self, base):
        amount = self.pick("1", "1", "2", self.ints[-1], self.pick(*self.ints))
        cuts = (), (), (), ("less", amount), ("less", amount), ("first", amount), ("half",)
        return Axis(base, *self.pick(*cuts))

    def shape(self):
        """One that some variable has a view of."""
        whole = self.pick((N,), (N,), (N, M), *self.arrays.values())
        axes = [axis if axis.cut else self.axis(axis.base) for axis in whole]
        return tuple(
            self.stream.sample(axes, self.pick(len(axes), len(axes), 1)) if self.chance(0.3) else axes
        )

    def position(self, axis):
        return self.pick("0", "-1", f"{self.pick(*self.ints)} % {axis.base}")

    def view(self, shape):
        """Of a variable, or None if none has one."""
        names = [*self.arrays, *[name for name in self.arrays if name not in ARRAYS] * 2, "x", "y", "A"]
        self.stream.shuffle(names)
        names.sort(key=lambda name: len(self.arrays[name]) > len(shape) and self.chance(0.8))
        return next(filter(None, (self._view_of(name, shape) for name in names)), None)

    def _view_of(self, name, shape):
        own, used, parts = self.arrays[name], [], {}
        for axis in shape:
            fitting = [k for k, each in enumerate(own) if k not in used and each in (axis, Axis(axis.base))]
            if not fitting:
                return None
            used.append(k := self.pick(*fitting))
            parts[k] = self.pick(*(Axis(axis.base) if own[k] == axis else axis).slices())
        if any(axis.cut for k, axis in enumerate(own) if k not in parts):
            return None
        index = [parts.get(k) or self.position(axis) for k, axis in enumerate(own)]
        text = name if set(index) == {":"} else f"{name}[{', '.join(index)}]"
        order = [sorted(used).index(k) for k in used]
        if order == sorted(order):
            return text
        return f"{text}.T" if len(order) == 2 else f"{text}.transpose{tuple(order)}"

    def tamed(self, text):
        """Floats must stay small for their sums to be exact."""
        return f"({text} % 5)" if self.is_float or self.chance(0.2) else text

    def operand(self, shape, depth):
        """It broadcasts to the shape."""
        kept = [k for k in range(len(shape)) if self.chance(0.8)]
        if not kept:
            return self.number(depth)
        text = self.array(tuple(shape[k] for k in kept), depth)
        index = [":" if k in kept else "None" for k in range(kept[0], len(shape))]
        return f"{text}[{', '.join(index)}]" if "None" in index else text

    def mask(self, shape, depth=0):
        return f"({self.array(shape, depth)} {self.pick('>', '<=', '!=')} {self.pick('0', '1', 't')})"

    def indices(self, axis, into):
        if axis.base == into.base == "n" and self.chance(0.7):
            return f"idx[{self.pick(*axis.slices())}]"
        return f"({self.array((axis,), 0)} % {into.base}).astype(np.int64)"

    def array(self, shape, depth=2):
        if depth <= 0 or self.chance(0.15):
            lifted = f"[:{', None' * (len(shape) - 1)}]"
            return self.view(shape) or f"({self.array(shape[:1], 0)}{lifted} + {self.array(shape[1:], 0)})"
        a, b = (lambda: self.array(shape, depth - 1)), (lambda: self.operand(shape, depth - 1))
        axis = self.stream.randrange(len(shape))
        return self.pick(
            *[lambda: f"({a()} {self.pick('+', '-')} {b()})"] * 5,
            lambda: f"({b()} - {a()})",
            lambda: f"({self.tamed(a())} * {self.tamed(b())})",
            lambda: f"np.{self.pick('minimum', 'maximum')}({a()}, {b()})",
            lambda: f"np.where({self.mask(shape, depth - 1)}, {a()}, {b()})",
            lambda: self.pick("(-{})", "np.abs({})", "{}.copy()", "{}[::-1]", "({} // 2)").format(a()),
            lambda: self.pick("np.zeros_like({})", "np.full_like({}, t)", "np.roll({}, s, 0)").format(a()),
            lambda: f"({a()} if {self.condition(0)} else {a()})",
            lambda: self.pick("blend({}, {})", "Box({}, t).plus({})", "nested({}, {})").format(a(), b()),
            lambda: self.reduced(shape, depth),
            lambda: self.reduced(shape, depth),
            lambda: self.product(shape, depth),
            lambda: self.gathered(shape, axis, depth),
            lambda: self.algorithm(a(), axis),
        )

    def reduced(self, shape, depth):
        if len(shape) == 4:
            return self.array(shape, 0)
        at, extra = self.stream.randint(0, len(shape)), self.other_axis(shape)
        whole = self.array((*shape[:at], extra, *shape[at:]), depth - 1)
        if self.chance(0.6):
            return self.tamed(f"{whole}.sum({at}, {self.as_type})")
        return f"{whole}.{self.pick('max', 'min')}({at}{', initial=0' * bool(extra.cut)})"

    def other_axis(self, shape):
        """No array has two long ones."""
        return self.axis(
            self.pick("m", "k") if any(a.base == "n" for a in shape) else self.pick("n", "n", "m")
        )

    def product(self, shape, depth):
        inner = self.other_axis(shape)
        if len(shape) > 1:
            sides = (*shape[:-1], inner), (inner, shape[-1])
        else:
            sides = self.pick(((*shape, inner), (inner,)), ((inner,), (inner, *shape)))
        left, right = self.array(sides[0], depth - 1), self.array(sides[1], 0)
        return self.tamed(f"({left} @ {f'np.sign({right})' if self.is_float else right})")

    def gathered(self, shape, axis, depth):
        into = Axis(shape[axis].base)
        source = self.array((*shape[:axis], into, *shape[axis + 1 :]), depth - 1)
        return f"{source}[{':, ' * axis}{self.indices(shape[axis], into)}]"

    def algorithm(self, a, axis):
        j = self.pick(*self.ints)
        return self.pick(
            f"np.sort({a}, {axis})",
            self.tamed(f"np.cumsum({a}, {axis}, {self.as_type})"),
            f"ka.map(lambda e: e + {j} if e > 0 else -e, {a})",
            f"ka.sort({a}, axis={axis})",
            f"ka.sort({a}, key=lambda e: (e + {j}) % 3, axis={axis})",
            self.tamed(f"ka.scan(operator.add, {a}, {axis})"),
        )

    def number(self, depth=1):
        """A `T`."""
        simple = [*self.numbers, f"T({self.pick(*self.ints)})", lambda: self.view(())]
        if depth <= 0:
            return self.pick(*simple)
        vector, whole = (self.axis(self.pick("n", "n", "m")),), self.shape()
        return self.pick(
            lambda: self.number(0),
            lambda: f"({self.number(depth - 1)} {self.pick('+', '-')} {self.number(0)})",
            lambda: self.tamed(f"{self.array(whole, depth)}.sum({self.as_type})"),
            lambda: f"{self.array(whole, depth)}.{self.pick('max', 'min')}(initial=0)",
            lambda: self.tamed(f"({self.array(vector, depth)} @ np.sign({self.array(vector, 0)}))"),
            lambda: self.tamed(f"T(np.count_nonzero({self.mask(whole)}))"),
            lambda: self.tamed(f"T({self.array((N,), depth)}.argmax())"),
            lambda: self.tamed(f"{self.pick(*self.ragged or ['x'])}.sum({self.as_type})"),
            lambda: (
                f"ka.reduce({self.pick('max', 'lambda a, b: max(a, b)')}, {self.array(whole, 0)}, init=t)"
            ),
        )

    def condition(self, depth=1):
        return self.pick(
            lambda: f"{self.number(depth)} > {self.pick('0', 't')}",
            lambda: f"{self.number(depth)} % 2 == 0",
            lambda: f"{self.ints[-1]} {self.pick('==', '>', '!=')} {self.pick(1, 2)}",
            lambda: f"{self.mask((self.axis('m'),))}.{self.pick('any', 'all')}()",
        )


class _Writer(_Expressions):
    def function(self):
        self.lines, self.indent, self.loops, self.count = [f"def program({SIGNATURE}):"], 1, 0, 0
        self.left = self.pick(2, 3, 4, 6, 8)
        self.result_shape = self.shape()
        self.line("n, m, k, backend = len(x), len(w), len(v), ka.get_backend(x)")
        self.has_returned = False
        while self.left > 0:
            self.statement()
        if self.has_returned:
            self.give()
        else:
            own = [name for name in self.arrays if name not in ARRAYS] + self.ragged + self.numbers[1:]
            self.line(f"return {', '.join([*own, self.pick('x', 'y', 'None', self.number)])}")
        return self.lines

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def give(self):
        self.has_returned = True
        self.line(f"return {self.array(self.result_shape, 1)}, {self.number(0)}, {self.ints[-1]}")

    @contextlib.contextmanager
    def block(self, head, counter=None):
        saved = dict(self.arrays), [*self.numbers], [*self.ints], [*self.ragged], self.loops
        self.line(head)
        self.indent += 1
        if counter:
            self.ints.append(counter)
            self.loops += 1
        yield
        self.indent -= 1
        self.arrays, self.numbers, self.ints, self.ragged, self.loops = saved

    def statements(self):
        for _ in range(self.pick(1, 2, 2, 3)):
            self.statement()

    def statement(self):
        self.left -= 1
        compound = [self.loop, self.loop, self.loop, self.branch] if self.indent < 3 else []
        in_loops = [self.swap, self.rebind, self.leave] if self.loops else []
        simple = [self.define, self.store] * 3 + [self.scalar, self.scatter, self.launch, self.reshape] * 2
        self.pick(*compound, *in_loops * 2, *simple, self.rebind, self.swap, self.leave)

    def target(self):
        while not (view := self.view(shape := self.shape())):
            pass
        return view, shape

    def define(self):
        text = self.array(shape := self.shape(), self.pick(0, 1, 1, 2))
        self.arrays[name := self.name("a")] = shape
        self.line(f"{name} = {text}")

    def store(self):
        view, shape = self.target()
        value = self.operand(shape, self.pick(0, 1, 2))
        whole = view if view.endswith("]") else f"{view}[...]"
        self.line(
            self.pick(
                *[f"{whole} = {value}"] * 3,
                *[f"{view if view.isidentifier() and view != 'G' else whole} {op}= {value}" for op in "++-"],
                f"np.maximum({self.array(shape, 0)}, {value}, out={view})",
                f"accumulate({view}, {value})",
                f"ka.map(lambda e: e - t, {self.array(shape, 0)}, out={view})",
            )
        )

    def scalar(self):
        if self.chance(0.3):
            self.line(f"{self.view(())} {self.pick('=', '+=')} {self.number()}")
        elif self.chance(0.4):
            self.line(f"{(name := self.name('j'))} = int({self.number()} % {self.pick(3, 5, 80)})")
            self.ints.append(name)
        elif self.loops or self.chance(0.3):
            self.line(f"{self.pick(*self.numbers)} {self.pick('=', '+=')} {self.number()}")
        else:
            self.line(f"{(name := self.name('r'))} = {self.number()}")
            self.numbers.append(name)

    def scatter(self):
        view, shape = self.target()
        if shape[0].cut or self.chance(0.4):
            self.line(f"{(mask := self.name('b'))} = {self.mask(shape[: self.pick(1, 4)])}")
            value = self.pick(self.number, lambda: f"{self.array(shape, 1)}[{mask}]")
            return self.line(f"{view}[{mask}] {self.pick('=', '+=')} {value}")
        at = self.indices(axis := self.axis(shape[0].base), shape[0])
        value = self.tamed(self.array((axis, *shape[1:]), 1))
        form = self.pick("{}[{}] = {}", "{}[{}] += {}", "np.add.at({}, {}, {})")
        return self.line(form.format(view, at, value))

    def variables(self):
        return [name for name in self.arrays if name != "G" and name.isidentifier()]

    def rebind(self):
        name = self.pick(*self.variables()[:3], *self.variables()[-2:], "A")
        other = self.array(self.arrays[name], 1)
        self.line(f"{name} = {self.pick(other, f'{name} + {other}', f'{other} - {name}[::-1]')}")

    def swap(self):
        shape = self.arrays[self.pick("x", "A", self.variables()[-1])]
        names = [name for name in self.variables() if self.arrays[name] == shape]
        names = self.stream.sample(names, min(len(names), self.pick(2, 2, 3)))
        self.line(f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}")

    def reshape(self):
        vector = self.array((self.axis("n"),), self.pick(0, 1))
        if not self.ragged:
            shape = self.shape()
            self.ragged.append(name := self.name("u"))
            return self.line(f"{name} = {self.pick(vector, f'{self.array(shape, 1)}[{self.mask(shape)}]')}")
        return self.line(
            self.pick(
                *("{u} = {u}[1:] + {u}[:-1]", "{u} = {u}[::2]", "{u} = {u}[{u} != t]", "{u} = {vector}"),
                *("{u} = np.concatenate(({u}, {vector}[:3]))", "{u} += t", "x[:len({u})] += {u}[:n]"),
                *("{u} = ka.compress({u} > 0, {u})", "{u} = np.unique({u})", "{u} = {u} - {vector}"),
            ).format(u=self.pick(*self.ragged), vector=vector)
        )

    def launch(self):
        kind, (view, shape) = self.stream.randrange(5), self.target()
        if kind == 0:
            a, by = self.array(shape, 1), self.number()
            self.line(f"axpy(backend)({view}, {a} + 1, by={by}, ndrange={view}.shape)")
        elif kind == 1:
            extent = self.pick("n", f"min(n, {self.ints[-1]})", f"range({self.ints[-1]}, n, 2)")
            self.line(f"tally(backend)({self.view((M,))}, idx, {self.array((N,), 1)} % 3, ndrange={extent})")
        elif kind == 2:
            self.line(f"{(name := self.name('a'))} = {self.array(shape, 1)} + 0")
            self.line(f"ka.foreach_index(lambda i: put({view}, i, {name}[i] + t), {name})")
        else:
            self.line(f"{(name := self.name('a'))} = np.zeros(n, T)")
            kernel = self.pick("stencil(backend)", "rotate(backend, 4)")
            extent = "n" if "rotate" in kernel else f"range(1 + {self.pick('0', *self.ints)}, n - 1)"
            self.line(f"{kernel}({name}, {self.array((N,), 1)}, ndrange={extent})")
            self.arrays[name] = (N,)

    def loop(self):
        if self.chance(0.3) and not self.ragged:
            self.reshape()
        i = self.name("i")
        if self.chance(0.3):
            self.line(f"{i} = 0")
            with self.block(f"while {i} < 4 and {self.condition()}:", i):
                self.line(f"{i} += 1")
                self.statements()
            return self.ints.append(i)
        trips = self.pick("3", "s", "1, s + 2", "3, 0, -1", "k", f"int({self.number(0)} % 4)")
        with self.block(f"for {i} in range({trips}):", i):
            return self.statements()

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.statements()
        if self.chance(0.5):
            with self.block("else:"):
                self.statement()

    def leave(self):
        with self.block(f"if {self.condition()}:"):
            way = self.pick("return", "raise Stop(s)", *["break", "continue"] * 2 * bool(self.loops))
            self.give() if way == "return" else self.line(way)
