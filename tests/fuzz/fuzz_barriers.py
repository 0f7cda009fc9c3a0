"""Valid kernels whose barriers stand in every kind of uniform control flow, as cases for `fuzz_compare`.

None has a race: each exchange has a local array of its own, and in a loop it starts with a barrier.
"""

import math

_GROUPS = (1,), (1,), (2,), (3,), (8,), (8,), (8,), (16,), (33,), (64,), (2, 3), (4, 4), (1, 5), (2, 1, 4)
_VARIABLES = "x", "y", "z"
_DEEPEST = 3


def generate(stream, fills=True):
    """Without `fills`, a kernel may rely on unwritten local memory being zero, which debug would report."""
    return _Program(stream, fills).text()


def _indented(lines):
    return ["    " + line for line in lines]


class _Program:
    def __init__(self, stream, fills):
        self.random, self.pick, self.fills = stream, stream.choice, fills
        # A driver's faults show most in short programs, where no further barrier covers them.
        self.is_short = self.chance(0.6)
        self.group = self.pick(_GROUPS[: 8 if self.is_short else None])
        self.variables = _VARIABLES[: 1 if self.is_short else None]
        self.size = math.prod(self.group)
        self.tiles, self.counters, self.names, self.depth = [], [], 0, 0
        self.has_returns = not self.is_short and self.chance(0.5)

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def text(self):
        counts = [self.pick((1, 2, 3)) for _ in self.group[1:]] + [self.pick((2, 3, 5))]
        ranges = [count * size for count, size in zip(counts, self.group)]
        ranges[-1] -= self.random.randrange(self.group[-1]) * (not self.is_short and self.chance(0.5))
        items, body = math.prod(counts) * self.size, self.block()
        start = [
            "g, lid = ka.index(ka.Group, ka.Linear), ka.index(ka.Local, ka.Linear)",
            f"i = {self.position(counts)}",
            *self.tiles,
            *[f"ka.localmem({self.size}, np.int64, fill=3)"] * self.chance(0.6),
            "own = ka.private(3, np.int64, fill=1)",
            "x, y, z, u = in_a[i], np.int64(lid), np.int64(m), m",
        ]
        seeds = [self.random.randrange(1000) for _ in range(2)]
        return "\n".join(
            [
                "def wait_unless(skips, value):",
                *_indented(["if skips:", "    return value + 1", "ka.barrier()", "return value * 3"]),
                "def kernel(out, in_a, m):",
                *_indented([*start, *body, "out[i] += x * 3 + y * 5 + z + u + lid"]),
                f"OPTIONS = dict(padding={self.pick(('skip', 'run'))!r}, inbounds={self.chance(0.2)})",
                f"SIZES = dict(ndrange={tuple(map(range, ranges))}, workgroupsize={self.group})",
                f"ARGUMENTS = dict(out=Data('int64', ({items},), 'plain', {seeds[0]}), "
                f"in_a=Data('int64', ({items + 8},), 'plain', {seeds[1]}), m={self.random.randrange(8)})",
                f"CHANGES = dict(m={self.random.randrange(8)})\n",
            ]
        )

    def position(self, counts):
        """A number for each item, padding included. Drivers keep global ids apart from the others."""
        if self.chance(0.2):
            return f"g * {self.size} + lid"
        extents = [count * size for count, size in zip(counts, self.group)]
        terms = (f"ka.index()[{axis}] * {math.prod(extents[axis + 1 :])}" for axis in range(len(counts)))
        return " + ".join(terms) if counts[1:] else "ka.index()"

    # Expressions

    def uniform(self):
        """An int that is the same in the whole group."""
        terms = ["m", "g", "u", "int(in_a[m]) % 7", "int(in_a[g % 8]) % 5", *self.counters * 2]
        return self.pick(terms) if self.chance(0.5) else f"({self.pick(terms)} + {self.pick(terms)})"

    def uniform_test(self):
        return f"({self.uniform()}) % {self.pick((2, 3))} {self.pick(('==', '!='))} 0"

    def varying(self):
        a, b = self.pick(self.variables), self.pick((*self.variables, "lid", "in_a[i]", "own[lid % 3]"))
        return self.pick((a, f"{a} + {b}", f"{a} ^ {b}", f"{a} * 3 - {b}", f"{a} + {self.uniform()}"))

    def varying_test(self):
        bound = self.random.randrange(self.size + 1)
        return self.pick((f"lid < {bound}", f"lid == {self.uniform()}", f"({self.varying()}) % 3 == 0"))

    def other(self):
        """A place in a local array."""
        return self.pick((f"{self.size - 1} - lid", f"(lid + {self.uniform()}) % {self.size}", "0"))

    # Statements

    def block(self):
        kinds = [self.barrier] * 2 * bool(self.depth) + [self.exchange] * 3
        kinds += [self.own, self.own, self.collective] * (not self.is_short)
        kinds += [self.loop, self.loop, self.branch] * max(_DEEPEST - self.depth * (1 + self.is_short), 0)
        kinds += [self.jump] * 2 * bool(self.counters) + [self.early_return] * self.has_returns
        return [
            line
            for _ in range(1 if self.is_short else self.pick((1, 2, 2, 3)))
            for line in self.pick(kinds)()
        ]

    def nested(self, head, *first):
        self.depth += 1
        jumps = [self.jump() if self.counters and self.chance(odds) else [] for odds in (0.5, 0.15)]
        lines = [head, *_indented([*first, *jumps[0], *self.block(), *jumps[1]])]
        self.depth -= 1
        return lines

    def barrier(self):
        return ["ka.barrier()"]

    def branch(self):
        return self.nested(f"if {self.uniform_test()}:") + (self.nested("else:") if self.chance(0.4) else [])

    def loop(self):
        counter, trips = (
            self.name("k"),
            self.pick((f"({self.uniform()}) % 5", f"({self.uniform()}) % 3", "2")),
        )
        self.counters.append(counter)
        if self.chance(0.7):
            lines = self.nested(f"for {counter} in range({trips}):")
        else:
            lines = [f"{counter} = {trips}", *self.nested(f"while {counter} > 0:", f"{counter} -= 1")]
        self.counters.pop()
        return lines + (self.nested("else:") if self.chance(0.15) else [])

    def jump(self):
        before = self.pick(([], [], [], self.barrier(), self.own()))
        return [f"if {self.uniform_test()}:", *_indented([*before, self.pick(("break", "continue"))])]

    def early_return(self):
        test = self.pick((self.uniform_test, self.varying_test))()
        return [f"if {test}:", f"    out[i] += {self.varying()}", "    return"]

    def own(self):
        """Work with no barrier, in which items may go their own ways."""
        target = self.pick((*self.variables, *self.variables, "out[i]", "own[(lid + m) % 3]"))
        line = f"{target} {self.pick(('=', '+=', '^='))} {self.varying()}"
        heads = f"if {self.varying_test()}:", f"for _ in range(int({self.varying()}) % 3):"
        return self.pick(([line], [line], [self.pick(heads), "    " + line], [f"u = ({self.uniform()}) % 9"]))

    def collective(self):
        target, value = self.pick(self.variables), self.varying()
        lines = (
            f"{target} = wait_unless({self.uniform_test()}, {value})",
            f"{target} = ka.group_scan(operator.add, {value})",
            f"u = int(ka.group_reduce(max, {value})) % 5",
        )
        return [self.pick(lines)]

    def exchange(self):
        tile, target = self.name("tile"), self.pick(self.variables)
        lines = self.barrier() * bool(self.counters)
        made = f"{tile} = ka.localmem({self.size}, np.int64{', fill=3' * self.fills})"
        (lines if self.chance(0.2) else self.tiles).append(made)
        load = f"{target} {self.pick(('=', '+='))} {tile}[{self.other()}]"
        heads = f"if {self.varying_test()}:", f"if {self.uniform_test()}:", "for _ in range(lid % 3, 2):"
        stores = (
            f"{tile}[lid] = {self.varying()}",
            f"{self.pick(heads)} {tile}[lid] = {self.varying()}",
            f"ka.atomic_{self.pick(('add', 'max', 'xor'))}({tile}, {self.other()}, {self.varying()})",
        )
        first, second = self.random.sample((load, self.pick(stores)), 2)
        return [*lines, first, "ka.barrier()", *(self.own() if self.chance(0.3) else []), second]
