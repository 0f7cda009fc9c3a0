"""Random ways through large arrays: the tiles, shuffles, streaming stores and threads of long launches.

The programs of fuzz_programs.py are too small for those. Here NumPy runs each line once, on grids of indices.
"""

import math
import random

import numpy as np
from fuzz_compare import Finding, open_backend

import kernelabstractions as ka

_TYPES = ("float32", "float32", "float64", "uint8", "int16", "int32", "int64")
_ITEMS = (1500, 9000, 40_000, 40_000, 300_000, 300_000, 4_500_000)
_EXTENTS = (2, 3, 4, 7, 16, 31, 64, 100, 128, 257, 1024)
_FORMS = ("{x} + {c}",) * 6 + (
    *("2 * {x} + {c}", "3 * {x} + {c}", "{x} // 2 + {c}", "{n} - {x} + {c}", "{x} - {c}"),
    *("({x} + {c}) % {n}", "np.minimum({x} + {c}, {n} - 1)", "np.maximum({x} - {c}, 0)"),
)


def generate(stream):
    """The text of a case, which is its seed, with the kernel as a comment."""
    seed = stream.getrandbits(32)
    return "".join(f"# {line}\n" for line in _Case(seed).describe()) + f"{seed}\n"


def compare(text, backends):
    """The first finding, or None."""
    case = _Case(int(text.splitlines()[-1]))
    kernel = ka.kernel_from_source(case.source(), "kernel", {"ka": ka, "np": np})
    parents = case.parents()
    expected = case.expected(parents)
    for name in backends:
        backend = open_backend(name)
        moved = {key: ka.asarray(backend, parent.copy()) for key, parent in parents.items()}
        kernel(backend)(*case.views(moved).values(), ndrange=case.ranges)
        if len(wrong := np.argwhere(ka.to_numpy(moved["out"]) != expected)):
            return Finding(
                name, "wrong values", f"{len(wrong)} differ, the first at {wrong[0]} of the parent"
            )
    return None


class _Case:
    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        self.ids = ["h", "j", "i"][-pick((1, 2, 2, 2, 3)) :]
        items, lengths = pick(_ITEMS), [pick(_EXTENTS) for _ in self.ids[1:]]
        lengths.append(max(items // math.prod(lengths), 2) + self.random.randrange(3))
        self.random.shuffle(lengths)
        starts = [pick((0, 0, 0, 1, 5)) for _ in lengths]
        self.ranges = tuple(range(start, start + n) for start, n in zip(starts, lengths))
        self.grids = dict(zip(self.ids, np.ix_(*self.ranges)))
        self.trips = pick((0, 0, 0, 3, 20 if items < 10**6 else 2))
        self.type, self.shapes, self.types = pick(_TYPES), {}, {}
        channels = pick((0, 0, 0, 2, 3, 4))
        places = [pick((x,) * 9 + (f"2 * {x}",)) for x in self.axes()]
        targets = [[*places, str(c)] for c in range(channels)] or [places]
        self.stores = [(self.access("out", target), self.value()) for target in targets]
        self.types["out"], self.update = self.type, pick(("=", "=", "=", "+="))
        self.condition = pick(("", "", "", "total > 9", f"{pick(self.ids)} % 3 != 1", "i > 2"))
        self.layouts = {name: self.layout(len(shape)) for name, shape in self.shapes.items()}

    def axes(self):
        return self.random.sample(self.ids, len(self.ids)) if self.random.random() < 0.25 else self.ids

    def access(self, name, indices):
        """The array grows to hold it."""
        values = [eval(x, {"np": np, "k": max(self.trips - 1, 0), **self.grids}) for x in indices]
        needed = [max(int(np.max(value)) + 1, -int(np.min(value))) for value in values]
        self.shapes[name] = tuple(map(max, needed, self.shapes.get(name, needed)))
        return f"{name}[{', '.join(indices)}]"

    def value(self):
        """A sum of reads, with each array read in one pattern at several offsets."""
        pick, terms = self.random.choice, []
        for _ in range(pick((1, 1, 2))):
            name = f"a{len(self.types)}"
            self.types[name] = pick((self.type, self.type, pick(_TYPES)))
            ids = [x for x in self.axes() if self.random.random() < 0.9] or self.ids[:1]
            odd, ends = pick(ids), dict(zip(self.ids, (span.stop for span in self.ranges)))
            forms = [(pick(_FORMS) if x == odd else _FORMS[0], x) for x in ids]
            extra = pick(("", "", "", "{c}", "k" if self.trips else ""))
            if self.trips and not extra:
                forms[0] = (forms[0][0] + " + k", forms[0][1])
            for _ in range(pick((1, 1, 2, 3, 5))):
                indices = [form.format(x=x, c=pick((0, 0, 1, 2)), n=ends[x]) for form, x in forms]
                indices += [extra.format(c=self.random.randrange(3))] * bool(extra)
                terms.append(f"np.{self.type}({self.access(name, indices)})")
        return " + ".join(terms)

    def layout(self, ndim):
        """The order of the axes in memory, and each one's margin and step."""
        pick = self.random.choice
        order = self.random.sample(range(ndim), ndim) if self.random.random() < 0.25 else list(range(ndim))
        margin, odd = pick((0, 0, 1, 3)), self.random.randrange(ndim)
        return order, [(margin, pick((1, 1, 1, 1, 2, -1)) if axis == odd else 1) for axis in range(ndim)]

    def lines(self, store):
        for target, value in self.stores:
            if self.trips:
                yield from (f"total = np.{self.type}(0)", f"for k in range({self.trips}):")
            yield f"    total = total + {value}" if self.trips else f"total = {value}"
            yield from store(target)

    def source(self):
        def store(target):
            line = f"{target} {self.update} total"
            return [f"if {self.condition}:", f"    {line}"] if self.condition else [line]

        body = [f"{', '.join(self.ids)} = ka.index()", *self.lines(store)]
        return "\n    ".join([f"def kernel({', '.join(self.shapes)}):", *body])

    def describe(self):
        arrays = (
            f"{name}: {self.types[name]}{self.shapes[name]} {self.layouts[name]}" for name in self.shapes
        )
        return [*self.source().splitlines(), f"over {self.ranges}", *arrays]

    def parents(self):
        numbers, parents = np.random.default_rng(self.seed), {}
        for name, (order, cuts) in self.layouts.items():
            shape = [n * abs(step) + margin for n, (margin, step) in zip(self.shapes[name], cuts)]
            parents[name] = numbers.integers(0, 20, [shape[k] for k in order], np.uint8).astype(
                self.types[name]
            )
        return parents

    def views(self, parents):
        views = {}
        for name, (order, cuts) in self.layouts.items():
            whole = parents[name].transpose(np.argsort(order).tolist())
            inner = whole[tuple(slice(margin, None) for margin, _ in cuts)]
            views[name] = inner[tuple(slice(None, None, step) for _, step in cuts)]
        return views

    def expected(self, parents):
        def store(target):
            new = "total" if self.update == "=" else f"{target} + total"
            return [f"{target} = np.where({self.condition or True}, {new}, {target})"]

        parents = parents | {"out": parents["out"].copy()}
        exec("\n".join(self.lines(store)), {"np": np, **self.grids, **self.views(parents)})
        return parents["out"]
