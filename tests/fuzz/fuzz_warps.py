"""Random loops over ragged rows, and scatters of short rows: what the lanes of a GPU's warp share out.

All backends must leave the same bits as the first, also in a launch that fails.
"""

import random

import numpy as np
from fuzz_compare import Finding, open_backend

import kernelabstractions as ka

_PLACES = 30
_INDICES = ("at[k]", "at[k]", "at[k] // 4", "row % 7", "k % 30", "int(w[k] * 29)")
_TERMS = (
    "w[k]",
    "x[{i}]",
    "w[k] * x[{i}]",
    "w[k] / scale",
    "x[{i}] / scale + np.float32(k)",
    "scale",
    "(np.sqrt(w[k] - 0.5) / x[3] if w[k] > 0.5 and at[k] != 3 else scale)",
)
_TESTS = ("w[k] > 0.99", "w[k] < 0.5", "at[k] == row", "k == 70", "x[{i}] < scale")
_ORDERED = (
    *("total += {t}", "total += {t}", "total = total * np.float32(0.5) - {t}", "total = max(total, {t})"),
    *("count += {c}", "count = k if {c} else count", "holds = holds and {c}", "holds &= {c}"),
)
_UPDATES = (
    *("table[{i}, 0] += row + k", "table[{i}] += marks[row]", "table[{i}, 1:4] += marks[at[k] % 9, :3]"),
    *("table[{i}, 2] -= 1", "peaks[{i}] = max(peaks[{i}], w[k])"),
)
_EXITS = ("assert not {c}", "if {c}: break", "if {c}: continue", "if {c}: return")
_LOOPS = (
    *["starts[row], starts[row + 1]"] * 3,
    "starts[row] // 2, starts[row + 1] // 2",
    "starts[row] + 1, starts[row + 1]",
)


def generate(stream):
    """The text of a case, which is its seed, with the kernel as a comment."""
    seed = stream.getrandbits(32)
    return "".join(f"# {line}\n" for line in _source(random.Random(seed)).splitlines()) + f"{seed}\n"


def compare(text, backends):
    """The first finding, or None."""
    seed = int(text.splitlines()[-1])
    kernel = ka.kernel_from_source(_source(random.Random(seed)), "kernel", {"ka": ka, "np": np})
    expected, *outcomes = (_outcome(kernel, open_backend(name), seed) for name in backends)
    for name, outcome in zip(backends[1:], outcomes):
        if outcome != expected:
            return Finding(name, "wrong values", f"{outcome}\nin place of\n{expected}")
    return None


def _source(stream):
    pick = stream.choice

    def fill(forms):
        return pick(forms).format(t=pick(_TERMS), c=f"({pick(_TESTS)})", i="{i}").format(i=pick(_INDICES))

    def statements():
        kinds = pick(([_ORDERED], [_UPDATES], [_ORDERED, _UPDATES]))
        lines = [fill(pick(kinds)) for _ in range(stream.randint(1, 3))]
        if stream.random() < 0.3:
            lines[0] = fill([f"if {{c}}: {lines[0]}"])
        if stream.random() < 0.4:
            lines.insert(stream.randint(0, len(lines)), fill(_EXITS))
        return lines

    body = [f"for k in range({pick(_LOOPS)}):", *(f"    {line}" for line in statements())]
    if stream.random() < 0.4:
        body = [f"if {pick(('x[row % 30] < 0.7', 'row % 3', 'row > 4'))}:", *(f"    {line}" for line in body)]
    before = ["k = row", *(fill(_UPDATES) for _ in range(pick((0, 0, 1, 6))))]
    after = ["out[row] = total + np.float32(count + holds)"] * any(
        name in line for line in body for name in ("total", "count", "holds")
    )
    start = "row = ka.index(); total, count, holds, scale = np.float32(0), 0, True, w[row] + 1"
    return "\n    ".join(
        ["def kernel(out, table, peaks, starts, at, w, x, marks):", start, *before, *body, *after]
    )


def _outcome(kernel, backend, seed):
    rng = np.random.default_rng(seed)
    rows, index = int(rng.integers(33, 70)), rng.choice([np.int32, np.int64])
    lengths = np.where(rng.random(rows) < 0.1, rng.integers(5, 150, rows), rng.integers(1, 4, rows))
    at = rng.integers(0, _PLACES, lengths.sum()).astype(index)
    at = np.sort(at) if rng.random() < 0.5 else at
    at[rng.integers(0, len(at), rng.choice(3))] = rng.choice([-2, 200])
    marks = rng.integers(0, 9, (rows, 5)).astype(rng.choice([np.int32, np.float32, np.float64]))
    written = np.zeros(rows, np.float32), np.zeros((_PLACES, 5), marks.dtype), np.zeros(_PLACES, np.float32)
    read = (
        np.append(0, lengths.cumsum()).astype(index),
        at,
        *(rng.random(n, np.float32) for n in (len(at), _PLACES)),
    )
    args, has_failed = ka.asarray(backend, (*written, *read, marks)), False
    try:
        kernel(backend)(*args, ndrange=rows)
        ka.synchronize(backend)
    except (IndexError, AssertionError):
        has_failed = True
    return has_failed, [ka.to_numpy(array).tolist() for array in args[:3]]
