"""Random programs of whole-array expressions and statements, for fuzz_arrays.py to run.

An item owns its rows of `a` and `b` (n long), `c` (m long), `M` (m by n) and the end of `g`.
Shapes are tracked by name, so most programs are valid, whatever the lengths turn out to be.
"""

from typing import NamedTuple

TYPES = (
    *("int64", "int64", "int32", "int16", "uint8", "bool"),
    *("float32", "float32", "float32", "float64", "float16", "complex64"),
)
LAYOUTS = ("dense", "dense", "dense", "plain", "strided", "reversed", "transposed")
_LENGTHS = (
    0,
    1,
    1,
    2,
    3,
    3,
    4,
    5,
    7,
    8,
    9,
    12,
    16,
    17,
    31,
    32,
    33,
    48,
    63,
    64,
    65,
    66,
    96,
    127,
    128,
    130,
    260,
)
_CUTS = (
    *(("1:", ":-1"), ("2:", "1:-1", ":-2"), ("::2",), ("1::3",), ("::-2",), ("-5:",), (":3",), (":70",)),
    *(("lo:hi",), ("lo:hi",), ("lo:",), (":hi",), ("hi:lo:-1",), ("lo:hi:2",), ("lo : lo + 3",), ("::step",)),
    *(("lo : lo + 40",), ("3 * i : 3 * i + 3",), ("16 * i : 16 * (i + 1)",), (": i + 1",), ("i:",), ("-i:",)),
    *((":s",), ("s:",), ("i : i + s",), ("s : 2 * s",), ("-s:",), ("i - 2 : i + 2",), (": s - i",), (":1",)),
    *(("s * i : s * i + s",), ("i // 2 : -1 - i",), ("min(i, 2) : max(s, 3)",), ("-i - 3 : -i",)),
)
_ROAMING = (
    *("{0}, {1} = {1}, {0}", "{0} = {1}", "{0} = {1}.copy()", "{0} = {0}[1:]", "{0} = {0}[::-2] + T(1)"),
    *("{0} = {0} + {0}[::-1]", "{0} += T(1)", "{0}[:1] = {1}.sum(dtype=T)", "{0} = {1}[{1} != 0]"),
    *(
        "{0} = np.ones(len({1}) + 30, T)",
        "{0}, {1} = {1} + T(1), {0} + {0}",
        "{0} = first({0}, {1} + {1}, i % 3)",
    ),
)
_HELPERS = """\
def first(u, v, test):
    if test:
        return u
    return v

def bump(u, v):
    u += v
    return u

def powers(u, count):
    for j in range(count):
        if j == 2:
            return u
        u = u + u[::-1]
    return u.copy()

"""


class Axis(NamedTuple):
    """What any of `cuts` leaves of an axis whose length is `base`."""

    base: str
    cuts: tuple = (":", ":", ":", "::-1")

    @property
    def whole(self):
        return Axis(self.base)


N, M = Axis("n"), Axis("m")


def generate(stream):
    return _Program(stream).text()


class _Program:
    def __init__(self, stream):
        self.random, self.pick = stream, stream.choice
        self.type = self.pick(TYPES)
        self.is_real, self.is_bool = self.type != "complex64", self.type == "bool"
        bases = [N, N, M, M, Axis(str(self.pick((3, 5, 8, 20, 65, 70))))]
        cuts = [Axis(self.pick(bases).base, self.pick(_CUTS)) for _ in range(self.pick((0, 1, 1, 2)))]
        self.axes = [self.pick(bases), N, *cuts, *cuts]
        self.variables, self.count = {}, 0

    def chance(self, probability):
        return self.random.random() < probability

    def text(self):
        lines = self.block(self.pick((1, 1, 2, 2, 3)), 2) if self.chance(0.75) else self.roaming()
        lines += ["ka.barrier()"] * self.chance(0.15)  # Then no team runs it, and temporaries must last.
        for name, shape in self.variables.items():
            lines.append(f"{self.place(shape, own=True) or 'c[i, :1]'} += {self.summed(name, shape)}")
        body = "\n".join(lines)
        starts = {
            "n": "a.shape[1]",
            "m": "c.shape[1]",
            "lo": "p[i, 0]",
            "hi": "p[i, 1]",
            "step": "p[i, 3] * 2 - 3",
        }
        words = set("".join(ch if ch.isalnum() else " " for ch in body).split())
        lines = [
            "i = ka.index()",
            *(f"{key} = {value}" for key, value in starts.items() if key in words),
            *lines,
        ]
        helpers = "".join(
            f"{each}\n\n" for each in _HELPERS.split("\n\n") if each[4:].partition("(")[0] in words
        )
        names = [name for name in "a b c M x W g k p s".split() if name in words or name in "acp"]
        source = "\n    ".join([f"def kernel({', '.join(names)}):", *lines])
        return f"{helpers}{source}\n\nTYPE = {self.type!r}\nLAUNCHES = {self.launches()}\n"

    def summed(self, name, shape):
        return name if self.place(shape, own=True) else f"{name}.sum(dtype=T)"

    def launches(self):
        """Each is like the one before, so that a version which lacks a guard is used again."""
        pick = self.pick

        def choices():
            return {
                "items": pick((1, 2, 3, 3, 4, 5, 5, 19)),
                "n": pick(_LENGTHS),
                "m": pick(_LENGTHS[:12] if self.chance(0.8) else _LENGTHS),
                "s": pick((-3, 0, 1, 2, 3, 5, 20, 70)),
                "layout": pick(LAYOUTS),
                "overlap": pick((None, None, None, None, 0, 1, -1, 3, "reversed")),
            }

        launches = [choices() | {"n": pick(_LENGTHS[5:])}]
        for _ in range(2):
            new = choices()
            launches.append(launches[-1] | {key: new[key] for key in self.random.sample(list(new), 3)})
        disjoint = self.chance(0.7)  # Without it, most updates are atomic.
        for seed, launch in enumerate(launches, self.random.randrange(1000)):
            launch |= {"seed": seed, "disjoint": disjoint}
            launch["m"] = min(launch["m"], 1100 // max(launch["n"], 1))
        return launches

    # Statements

    def block(self, count, depth):
        return [line for _ in range(count) for line in self.statement(depth)]

    def roaming(self):
        """Two arrays, `u` and `w`, whose lengths change and which may be the same."""

        def block(depth):
            return [line for _ in range(self.pick((1, 2, 2))) for line in statement(depth)]

        def statement(depth):
            if depth and self.chance(0.5):
                head = self.pick(
                    ("if i % 2:", "if p[i, 3]:", "for j in range(i):", "for j in range(p[i, 2]):")
                )
                others = self.pick(([], [], ["else:"] if "if" in head else ["    if j: break"]))
                lines = [head, *(f"    {line}" for line in block(depth - 1)), *others]
                return lines + [f"    {line}" for line in (block(depth - 1) if others == ["else:"] else ())]
            mine, other = self.random.sample("uw", 2)
            form = self.pick((*_ROAMING, *["{0} = {2}"] * 5))
            return [form.format(mine, other, self.array(self.shape()[:1], 1))]

        starts = [f"{name} = {self.array(self.shape()[:1], 1)}" for name in "uw"]
        ends = [
            f"g[i, {at} : {at} + len({name}[:99])] = {name}[:99]" for name, at in (("u", 100), ("w", 200))
        ]
        return [*starts, *block(2), *block(1), *ends, "g[i, 99] = u.sum(dtype=T)"]

    def nested(self, depth):
        """What it defines is not used afterwards."""
        before = dict(self.variables)
        lines = self.block(self.pick((1, 1, 2)), depth - 1)
        self.variables = before
        return [f"    {line}" for line in lines]

    def shape(self):
        axes = [self.pick(self.axes) for _ in range(self.pick((1, 1, 1, 1, 2)))]
        return tuple(axes) if len(axes) == 1 or axes[0].base != axes[1].base else (M, axes[1])

    def statement(self, depth):
        pick, shape = self.pick, self.shape()
        form = pick(("store",) * 6 + ("new",) * 5 + ("scatter", "mask", "element", "rebind", "rebind"))
        form = pick((form, form, form, "if", "for")) if depth else form
        if self.variables and (form == "rebind" or self.chance(0.3)):
            name = pick(list(self.variables))
            shape = self.variables[name]
            if form == "rebind":
                other = pick([key for key, value in self.variables.items() if value == shape])
                value = self.array(shape, 2)
                return [pick((f"{name} = {value}", f"{name}, {other} = {pick((value, other))}, {name}"))]
        target, update = self.place(shape, own=True), self.update()
        if form == "if":
            lines = [f"if {self.test()}:", *self.nested(depth)]
            return lines + pick(([], [], ["else:", *self.nested(depth)], ["    return"]))
        if form == "for":
            lines = [f"for j in range({pick(('2', '3', 'i', 'p[i, 2]', 'min(s, 3)'))}):", *self.nested(depth)]
            return lines + pick(([], [], [], ["    if j == p[i, 3]:", "        break"]))
        if form == "new" or not target:
            value, self.count = self.writeable(shape), self.count + 1
            self.variables[f"v{self.count}"] = shape
            return [f"v{self.count} = {value}"]
        if form == "scatter":
            axis = pick(self.axes)
            key, value = self.indices(axis, shape[0]), self.operand((axis, *shape[1:]), 2)
            is_at = self.chance(0.15)
            return [f"np.add.at({target}, {key}, {value})" if is_at else f"{target}[{key}] {update} {value}"]
        if form == "mask":
            self.count += 1
            mask, name = self.mask(shape[: pick((1, 2))], 1), f"q{self.count}"
            value = pick((self.number(1), f"{self.array(shape, 1)}[{name}]"))
            return [f"{name} = {mask}", f"{target}[{name}] {update} {value}"]
        if form == "element":
            return [f"{target}[{self.position(shape[0])}] {update} {self.number(2)}"]
        target += "" if target.endswith("]") else "[...]"
        value = self.operand(shape, 3)
        return [pick((f"{target} {update} {value}",) * 5 + (f"{target} = {target} + {value}",))]

    def update(self):
        return self.pick(("=", "=", "=", "+=", "+=", "^=" if self.is_bool else "-=", "*="))

    def test(self):
        return self.pick(("i % 2", "p[i, 3]", "p[i, 2] > 1", "s > 2", f"{self.mask(self.shape(), 1)}.any()"))

    def writeable(self, shape):
        """A new array, or a view of the item's own."""
        view = self.chance(0.15) and self.place(shape, own=True)
        return view or self.pick((self.computed(shape, 2), self.computed(shape, 3), self.made(shape)))

    # Expressions

    def length(self, axis):
        if axis == axis.whole:
            return axis.base
        return f"len({self.rows(axis.base, False)[-1]}[{self.pick(axis.cuts)}])"

    def rows(self, base, own):
        owned = {"n": ["a[i]", "b[i]"], "m": ["c[i]"]}.get(base, [])
        others = {"n": ["x[i]", "x[i]"], "m": []}.get(base, [f"g[i, :{base}]", f"g[0, i : i + {base}]"])
        return owned if own else owned + others

    def place(self, shape, own=False):
        """A view of an argument or a variable, if any has this shape."""
        bases, found = [axis.base for axis in shape], []
        if len(shape) == 1:
            found += self.rows(bases[0], own)
        for name in ["M[i]"] + ["W"] * (not own):
            found += [name] * (bases == ["m", "n"]) + [f"{name}.T"] * (bases == ["n", "m"])
        wholes = tuple(axis.whole for axis in shape)
        found += [name for name, its in self.variables.items() if its == wholes] * 3
        found = [self.cut(name, shape) for name in found]
        found += [name for name, its in self.variables.items() if its == shape] * 3
        return self.pick(found) if found else None

    def cut(self, text, shape):
        cuts = [self.pick(axis.cuts) for axis in shape]
        if {*cuts} == {":"}:
            return text
        is_joined = text.endswith("[i]") and len(text) == 4 and self.chance(0.7)
        return f"{text[:-1]}, {', '.join(cuts)}]" if is_joined else f"{text}[{', '.join(cuts)}]"

    def made(self, shape):
        lengths = "".join(f"{self.length(axis)}, " for axis in shape)
        forms = [
            f"np.zeros(({lengths}), T)",
            f"np.ones(({lengths}), T)",
            f"np.full(({lengths}), {self.number(0)})",
        ]
        if len(shape) == 1:
            forms.append(f"(np.arange({lengths}) % 5).astype(T)")
        if place := self.place(shape):
            forms += [f"{place}.copy()", f"{place}.copy()", f"np.zeros_like({place})", f"np.array({place})"]
        return self.pick(forms)

    def array(self, shape, depth):
        """Of exactly this shape. It can be written to, unless that is a race."""
        if depth > 0 and self.chance(0.7):
            return self.computed(shape, depth)
        return self.place(shape, own=True) or self.made(shape)

    def read(self, shape, depth):
        if self.chance(0.004):  # Probably an error, unless a length is 1.
            shape = (*shape[:-1], self.pick(self.axes))
        if depth > 0 and self.chance(0.55):
            return self.computed(shape, depth)
        return self.place(shape) or self.made(shape)

    def operand(self, shape, depth):
        """Anything that broadcasts to the shape."""
        form = self.random.random()
        if form < 0.15:
            return self.number(depth - 1)
        if form < 0.2:
            return self.pick(
                ("x[i, :1]", "g[i, 2:3]", "g[i, p[i, 2] : p[i, 2] + 1]", "g[i, : 1 + p[i, 3] // 9]")
            )
        if form < 0.6 and len(shape) == 2:
            return self.pick((self.read(shape[1:], depth), f"{self.read(shape[:1], depth)}[:, None]"))
        return self.read(shape, depth)

    def computed(self, shape, depth):
        """A new array."""
        pick, depth = self.pick, depth - 1
        form = pick(
            ("binary",) * 6 + ("unary", "where", "gather", "cut", "axes", "axes", "helper", "reshape")
        )
        if form == "unary":
            forms = (
                ["(~{})"] if self.is_bool else ["(-{})", "np.square({})", "np.conj({})", "abs({}).astype(T)"]
            )
            forms += ["{}.copy()", "np.clip({}, 1, 2).astype(T)" if self.is_real else "{}.imag.astype(T)"]
            return pick(forms).format(self.read(shape, depth))
        if form == "where":
            choices = ", ".join(self.operand(shape, depth) for _ in range(2))
            return f"np.where({self.mask(shape, depth)}, {choices})"
        if form == "gather":
            source, axis = pick(self.axes), self.random.randrange(len(shape))
            values = self.read((*shape[:axis], source, *shape[axis + 1 :]), depth)
            return f"{values}[{':, ' * axis}{self.indices(shape[axis], source)}]"
        if form == "cut":
            return self.cut(self.computed(tuple(axis.whole for axis in shape), depth + 1), shape)
        if form == "helper":
            u, v = self.computed(shape, depth), self.computed(shape, depth)
            forms = (
                f"first({u}, {v}, i % 2)",
                f"bump({u}, {v})",
                f"powers({u}, i)",
                f"({u} if p[i, 3] else {v})",
            )
            return pick(forms)
        if form == "reshape" and len(shape) == 2:
            lengths = ", ".join(map(self.length, shape))
            u = self.computed(shape, depth)
            return pick((f"{self.computed(shape[::-1], depth)}.T", f"{u}.ravel().reshape({lengths})"))
        if form == "axes":
            return self.contracted(shape, depth)
        operands = [self.read(shape, depth), self.operand(shape, depth)]
        self.random.shuffle(operands)
        forms = ["({} + {})", "({} * {})", "({} ^ {})" if self.is_bool else "({} - {})"] * 2
        return pick(forms + ["np.maximum({}, {})", "np.minimum({}, {})"] * self.is_real).format(*operands)

    def contracted(self, shape, depth):
        """Over an axis, which is kept short unless the others are."""
        inner = M if any(axis.base == "n" for axis in shape) else self.pick(self.axes)
        if self.chance(0.5):
            left, right = (*shape[:1], inner), (inner, *shape[1:])
            if len(shape) == 1 and self.chance(0.5):
                left, right = (inner,), (inner, *shape)
            return f"({self.read(left, depth)} @ {self.read(right, depth)})"
        if len(shape) == 2:
            column, row = self.read(shape[:1], depth), self.read(shape[1:], depth)
            return self.pick((f"np.outer({column}, {row})", f"({column}[:, None] + {row})"))
        axis = self.pick((0, 1, -1))
        return self.reduced(self.read((*shape, inner) if axis else (inner, *shape), depth), f"axis={axis}")

    def reduced(self, text, axis=""):
        forms = [f"{text}.sum({axis}).astype(T)", f"np.sum({text}, {axis and axis + ', '}dtype=T)"] * 2
        forms += [f"{text}.{name}({axis}).astype(T)" for name in ("any", "all")]
        return self.pick(forms + [f"{text}.max({axis})", f"np.min({text}, {axis})"] * self.is_real)

    def number(self, depth):
        shape, form = self.shape(), self.random.randrange(6) if depth > 0 else None
        if form == 0:
            return f"({self.read(shape[-1:], depth - 1)} @ {self.read(shape[-1:], depth - 1)})"
        if form == 1:
            return f"{self.read(shape[-1:], depth - 1)}[{self.position(shape[-1])}]"
        if form == 2:
            return f"{self.read(shape, depth - 1)}[{self.mask(shape, depth - 1)}].sum(dtype=T)"
        if form:
            return self.reduced(self.read(shape, depth - 1))
        return self.pick(("T(2)", "T(1)", "g[i, 0]", "g[0, i]", "T(i)"))

    def position(self, axis):
        return self.pick(("0", "-1", "p[i, 3]", "-p[i, 3]", f"{self.length(axis)} // 2"))

    def mask(self, shape, depth):
        test = self.pick(("==", "!=", "<", ">=") if self.is_real else ("==", "!="))
        return f"({self.read(shape, depth)} {test} {self.operand(shape, depth - 1)})"

    def indices(self, axis, into):
        """An array as long as `axis`. Some repeat, some are negative, and a few are out of range."""
        cut, length = self.pick(axis.cuts), f"max({self.length(into)}, 1)"
        some = self.pick((f"k[i, :{axis.base}][{cut}]", f"k[0, : {self.length(axis)}]"))
        forms = "{0} % {1}", "{0} % {1}", "{0} % {1} - {1}", "{0} % (2 * {1}) - {1}", "{0} // 2 % {1}"
        return self.pick((*forms, "{0} % ({1} + i % 2)") if self.chance(0.5) else forms).format(some, length)
