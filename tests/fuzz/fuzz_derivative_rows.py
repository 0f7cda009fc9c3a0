"""Writes the cases of fuzz_derivative_programs.py whose items take whole rows, or walk along them."""

from fuzz_derivative_scalars import Scalars


class Rows(Scalars):
    """A layer. Its kernel gets matrices `a` and `b`, a row `p`, and a number `x[i]` for each item."""

    sort = "launches"

    def __init__(self, stream):
        super().__init__(stream)
        self.walks = self.chance(0.25)
        n, m = (
            (self.pick(2, 8, 64), self.pick(256, 261))
            if self.walks
            else (self.pick(3, 5, 65), self.pick(66, 72))
        )
        self.sizes, self.result = {"n": n, "m": m, "trips": 2}, self.pick(("",), ("nm",), ("nm",))
        self.rows, self.numbers = ["a[i]", "a[i]", "b[i]", "p"], ["s", "x[i]"]

    def function(self):
        self.emit("i = ka.index()", "m = len(p)")
        self.walk() if self.walks else self.layer()
        kernel, self.lines = ["@ka.kernel", "def layer(out, a, b, p, x, idx, s):", *self.lines, ""], []
        self.emit("device = ka.get_backend(A)")
        whole = self.chance(0.8)
        source = self.pick("A", "A", "A.copy()", "A[::-1].copy()", "np.sin(A)")
        for _ in range(self.pick(1, 1, 2)):
            made = self.pick("empty", "zeros", "ones") if whole else self.pick("zeros", "ones")
            self.emit(f"{(out := self.name('u'))} = np.{made}_like(A)")
            other, items = self.pick("B", "B", "A"), "len(A)" if whole else "len(A) - 1"
            self.emit(f"layer(device)({out}, {source}, {other}, p, x, idx, s, ndrange={items})")
            if self.chance(0.2):
                self.emit(self.pick("B *= 0.9", f"{out}[0] = p", f"{out} += A", "A[0] = 0.3"))
            source = self.pick(out, out, f"{out}.copy()")
        self.emit(f"return np.sin({source}).sum()" if self.result == ("",) else f"return {source}")
        return kernel, self.lines

    def row(self, depth=1):
        if not depth:
            return self.pick(*self.rows, self.rows[-1])
        other = lambda: self.pick(lambda: self.row(depth - 1), *self.numbers)  # noqa: E731
        return self.pick(
            lambda: self.row(0), *[lambda: self.elementwise(lambda: self.row(depth - 1), other)] * 3
        )

    def bind(self, names, text):
        self.emit(f"{(name := self.name('v'))} = {text}")
        names.append(name)
        return name

    def layer(self):
        for _ in range(self.pick(1, 2, 3)):
            self.pick(self.plain, self.plain, self.normalised, self.changed)
        last = f"{self.rows[-1]} * {self.pick('p', 'b[i]', self.numbers[-1])} + np.sin({self.numbers[-1]})"
        self.emit(self.pick(*[f"out[i] = {last}"] * 4, f"out[i] = {last}; out[i, 1] = x[i]"))

    def plain(self):
        self.bind(self.rows, f"1.1 * {self.row()}")
        row = self.row(0)
        total = self.pick("{}.mean()", "{}.var()", "{}.max()", "{}[idx[i] % m]", "{}[-1]", "{}[1:].mean()")
        self.bind(self.numbers, total.format(row))

    def normalised(self):
        """Sometimes the maximum only keeps `exp` in range, and sometimes it shows."""
        row = self.bind(self.rows, f"np.sin({self.row()} + 0.1 * a[i])")
        top = self.bind([], f"{row}.{self.pick('max', 'max', 'min')}()")
        powers = self.bind(
            [], f"np.exp({self.pick(*['{} - {}'] * 5, '{} + {}', '{} - 2 * {}').format(row, top)})"
        )
        total = self.bind(
            [], self.pick(*[f"{powers}.sum()"] * 4, f"{powers}.sum() + 1", f"({powers} * 2).mean()")
        )
        if self.chance(0.5):
            self.bind(
                self.rows, self.pick(*[f"9 * {powers} / {total}"] * 4, f"{powers} / {total} ** 2", powers)
            )
        else:
            self.bind(self.numbers, f"np.log({total}) {self.pick(*[f'+ {top}'] * 4, f'- {top}', '')}")

    def changed(self):
        own = self.bind([], f"{self.row(0)}.copy()")
        self.emit(
            self.pick(
                f"{own} *= np.cos({self.row(0)})",
                f"{own}[idx[i] % m] += {self.pick(*self.numbers)}",
                f"{own}[2] = {self.pick(*self.numbers)}",
                f"{own} -= {own}.mean()",
                f"if x[i] > 0.137: {own} += {self.row(0)}",
                f"for _ in range(idx[i] % 3): {own} += 0.3 * np.sin({own} * p)",
            )
        )
        self.rows.append(own)

    def walk(self):
        width = self.pick(2, 6, 12)
        self.emit(f"state = x[i] * np.linspace(0.2, 1, {width})")
        self.loops, terms = 1, ("a[i, t]", "b[i, t]", "p[t]", "s")
        with self.block(
            self.pick("for t in range(m):", "for t in range(m):", "for t in range(m - 1, -1, -1):")
        ):
            given = self.elementwise(lambda: self.pick(*terms), lambda: self.pick(*terms))
            taps = self.pick(f"p[:{width}]", f"b[0, t % 9 : t % 9 + {width}]", "a[i, t]")
            self.emit(f"state = 0.8 * np.sin(state * np.cos({given})) + 0.3 * {taps}")
            self.emit(f"out[i, t] = (state * state).mean() + {self.pick(*terms)}")
