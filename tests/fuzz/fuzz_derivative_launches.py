"""Writes the cases of fuzz_derivative_programs.py that launch random kernels."""

import contextlib
import math

from fuzz_derivative_scalars import Scalars


class _Kernel(Scalars):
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


class Launches(Scalars):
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
