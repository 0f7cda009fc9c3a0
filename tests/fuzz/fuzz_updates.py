"""Random scatters, against a loop over the items in CPython. Indices are made to only just meet, or not.

One kernel is launched several times, with other numbers, ranges and views, so that its guards are tried too.
A kernel may read what it updates. Then it may raise `RaceError`, but only if two items really race.
"""

import contextlib
import itertools
import math
import random
import types
from collections import defaultdict

import numpy as np
from fuzz_compare import Finding, open_backend

import kernelabstractions as ka

_SIZE = 4096
# Updates that give one result in any order.
_SUMS = ("{a} += {v}", "{a} -= {v}", "{a} = {a} + {v}", "{a} = {v} + {a}")
_FAMILIES = {
    "int": (
        *(_SUMS, _SUMS, _SUMS),
        ("{a} ^= {v}",),
        ("{a} |= {v}", "{a} = {v} | {a}"),
        ("{a} *= {v}",),
        ("{a} = max({a}, {v})", "{a} = max({v}, {a})", "{a} = np.maximum({a}, {v})"),
    ),
    "float": (_SUMS, _SUMS, ("{a} = min({a}, {v})", "{a} = np.minimum({v}, {a})")),
    "complex": (_SUMS,),
}
_TYPES = ("int32", "int32", "int64", "int64", "uint8", "int16", "uint32", "float32", "float64", "complex64")
_FORMS = (
    *(
        "{x}",
        "{x}",
        "{x} + {c}",
        "{x} + p",
        "{x} - {c}",
        "{c} * {x} + {y}",
        "{x} * p + {y}",
        "{x} * (q + 1) + {y}",
    ),
    *(
        "{x} // {d}",
        "{x} % {d}",
        "({x} + p) % (q + 1)",
        "{x} // (q + 1) * p + {x} % (q + 1)",
        "p - {x}",
        "{c}",
    ),
    *("{x} ^ q", "{x} & (q - 1) & 63", "({x} >> 1 << 2) | ({x} & {c})", "min({x}, q)", "max({x} - q, 0)"),
    *(
        "({x} if {x} < q else {y})",
        "int(table[{x} % 16])",
        "{x} + int(table[0])",
        "{x} + {y}",
        "{x} << (q & 3)",
    ),
)
_TESTS = ("{x} == {c}", "{x} < q", "{x} % 2 == 0", "{x} > {y}", "{x} != p", "table[{x} % 16] > 3", "{x} < 1")
_LOOPS = (
    *("for k in range({d}):", "for k in range(q):", "for k in range({x}, 20, q + 1):"),
    *("for k in range({x} * p, {x} * p + q):", "k = {x}\nwhile k < 20:"),
)
_VIEWS = ("x", "x", "x", "x[::-1]", "x[::2]", "x[1:]", "x[7::3]", "x[::-2]", "x[2::3]")
_PARTS = (":", ":", "::-1, 1::2", ":, ::2", ":, :16", ":, 16:")
_GRIDS = ("x.reshape(-1, 32).T", *(f"x.reshape(32, -1)[{part}]" for part in _PARTS))


def generate(stream):
    """The text of a case, which is its seed, with the kernel as a comment."""
    seed = stream.getrandbits(32)
    return "".join(f"# {line}\n" for line in _Case(seed).source.splitlines()) + f"{seed}\n"


def compare(text, backends):
    """The first finding, or None."""
    case = _Case(int(text.splitlines()[-1]))
    kernel = ka.kernel_from_source(case.source, "kernel", {"ka": ka, "np": np, "read": _read}, padding="skip")
    for launch, name in itertools.product(case.launches, backends):
        expected, has_race = case.expected(launch)
        backend = open_backend(name)
        arrays = [ka.asarray(backend, array) for array in case.arrays()]
        try:
            kernel(backend, case.group)(*case.arguments(launch, *arrays), ndrange=launch.shape)
            results = ka.to_numpy(tuple(arrays))
        except Exception as error:
            with contextlib.suppress(IndexError):  # A simulated launch that raced may have reported one too.
                ka.synchronize(backend)
            # A GPU updates a narrow element through its whole word, which the interpreter takes for a race.
            may_race = has_race or (name.startswith("simulated") and arrays[0].itemsize < 4)
            if type(error) is expected or (may_race and isinstance(error, ka.RaceError)):
                continue
            return Finding(name, type(error).__name__, f"{launch}\n{error}")
        if not has_race and (expected is IndexError or not all(map(np.array_equal, results, expected))):
            return Finding(name, "wrong values", str(launch))
    return None


class _Case:
    def __init__(self, seed):
        self.random = random.Random(seed)
        pick = self.random.choice
        self.seed, self.type, self.rank, self.ndim = seed, pick(_TYPES), pick((1, 1, 2)), pick((1, 1, 2))
        self.family = pick(_FAMILIES[self.type.strip("u0123456789")])
        self.group = pick((None, None, (2, 4)[-self.rank :]))
        self.has_tile = bool(self.group) and self.random.random() < 0.5
        self.reads = not self.has_tile and self.random.random() < 0.3
        names = ["i", "j"][: self.rank] + ["g", "l"] * bool(self.group)
        body = [f"{', '.join(names[: self.rank])} = ka.index()"]
        body += ["g, l = ka.index(ka.Group, ka.Linear), ka.index(ka.Local, ka.Linear)"] * bool(self.group)
        body += self.tile(names) if self.has_tile else self.statements(names, 2, "aab")
        self.source = "\n    ".join(["def kernel(a, b, table, p, q):", *body]) + "\n"
        self.launches = [self.launch() for _ in range(3)]

    def fill(self, form, names):
        x, y = (self.random.choice(names[-1:] * ("k" in names) + names) for _ in range(2))
        return form.format(x=x, y=y, c=self.random.randrange(4), d=self.random.randrange(2, 5))

    def element(self, array, names, may_slice=False):
        places = [
            self.fill(self.random.choice(_FORMS), names) for _ in range(1 if array == "s" else self.ndim)
        ]
        if may_slice and self.random.random() < 0.1:
            places[-1] = f"{places[-1]} : ({places[-1]}) + {self.random.choice('123q')}"
        return f"{array}[{', '.join(places)}]"

    def statements(self, names, depth, arrays):
        lines = []
        for _ in range(self.random.choice((1, 1, 1, 2))):
            roll = self.random.random() if depth else 1
            if roll < 0.3:
                lines += [f"if {self.fill(self.random.choice(_TESTS), names)}:"]
                lines += _indented(self.statements(names, depth - 1, arrays))
            elif roll < 0.55 and "k" not in names:
                head = self.fill(self.random.choice(_LOOPS), names).splitlines()
                lines += head + _indented(self.statements([*names, "k"], depth - 1, arrays))
                lines += ["    k += q + 1"] * (len(head) > 1)
            else:
                lines.append(self.update(names, arrays))
        return lines

    def update(self, names, arrays):
        target, forms = self.element(self.random.choice(arrays), names, True), self.family
        value = f"np.{self.type}({self.random.choice(names)} % 3 * 2 + 1)"
        if ":" in target:
            return "pass" if "(" in forms[0] else forms[0].format(a=target, v=value)
        if self.reads:
            source = self.element(self.random.choice("ab"), names)
            value = f"read({source[0]}, {source[2:-1]})"
        return self.random.choice(forms).format(a=target, v=value)

    def tile(self, names):
        """Rounds of updates in local memory, whose outcome each item then passes on."""
        inner = [*self.statements([*names, "t"], 2, "sssa"), "ka.barrier()"]
        passing = self.family[0].format(a=self.element("a", names), v="s[l]")
        return [
            f"s = ka.localmem(256, np.{self.type}, fill=1)",
            "for t in range(q % 3):",
            *_indented(inner),
            passing,
        ]

    def launch(self):
        pick = self.random.choice
        shape = (pick((1, 2, 5, 8, 16, 19)),) if self.rank == 1 else (pick((1, 2, 4)), pick((1, 3, 4, 8)))
        p, q = (pick((0, 1, 2, 3, 4, 5, 8, shape[-1], shape[-1] - 1, math.prod(shape))) for _ in range(2))
        views = [pick(_VIEWS if self.ndim == 1 else _GRIDS) for _ in "ab"]
        return types.SimpleNamespace(
            shape=shape, p=p, q=q, views=views, is_aliased=self.random.random() < 0.25
        )

    def arrays(self):
        numbers = np.random.default_rng(self.seed)
        return [*numbers.integers(1, 6, (2, _SIZE)).astype(self.type), numbers.integers(0, 9, 16)]

    def arguments(self, launch, first, second, table):
        parents = first, first if launch.is_aliased else second
        return *(eval(view, {"x": x}) for view, x in zip(launch.views, parents)), table, launch.p, launch.q

    def expected(self, launch):
        """The arrays after the launch, or IndexError; and whether an item reads what another changes."""
        arrays, log = self.arrays(), defaultdict(set)
        args = self.arguments(launch, *arrays)
        places = self.arguments(launch, np.arange(_SIZE), _SIZE + np.arange(_SIZE), None)
        source = self.source.replace("ka.barrier()", "yield") + "    yield from ()\n"
        size = self.group or (1,) * self.rank
        failed = False
        for group in np.ndindex(*(-(-n // length) for n, length in zip(launch.shape, size))):
            tile, runs = np.ones(256, self.type), []
            for local in np.ndindex(*size):
                at = tuple(g * length + k for g, length, k in zip(group, size, local))
                if all(k < n for k, n in zip(at, launch.shape)):
                    linear = np.ravel_multi_index(group, [-(-n // m) for n, m in zip(launch.shape, size)])
                    ids = {ka.Group: int(linear), ka.Local: int(np.ravel_multi_index(local, size))}
                    scope = {"np": np, "read": _Watched.read, "ka": _as_item(at, ids, tile)}
                    exec(source, scope)
                    watched = [_Watched(x, where, at, log) for x, where in zip(args[:2], places)]
                    runs.append(scope["kernel"](*watched, *args[2:]))
            while runs:
                for run in list(runs):
                    try:
                        with np.errstate(all="ignore"):
                            next(run)
                    except (StopIteration, IndexError) as end:
                        failed |= isinstance(end, IndexError)
                        runs.remove(run)
        racing = any(
            p != q
            for (kind, at), readers in list(log.items())
            if kind == "read"
            for p in readers
            for q in log["write", at]
        )
        return IndexError if failed else arrays, racing


def _read(array, *key):
    return array[key]


def _as_item(at, ids, tile):
    def index(scope=None, kind=None):
        return ids[scope] if scope else at if len(at) > 1 else at[0]

    names = {name: getattr(ka, name) for name in ("Group", "Local", "Linear")}
    return types.SimpleNamespace(index=index, localmem=lambda *args, fill: tile, **names)


class _Watched:
    """An array that logs which items write each element, and which read it other than to update it."""

    def __init__(self, array, places, item, log):
        self.array, self.places, self.item, self.log = array, places, item, log

    def __getitem__(self, key):
        return self.array[key]

    def read(self, *key):
        self._note("read", key)
        return self.array[key]

    def __setitem__(self, key, value):
        self.array[key] = value
        self._note("write", key)

    def _note(self, kind, key):
        for place in np.ravel(self.places[key]):
            self.log[kind, place].add(self.item)


def _indented(lines):
    return [f"    {line}" for line in lines]
