"""Each finding of `explain`, where it holds and where it does not."""

import re
import subprocess
import sys

import numpy as np
import pytest

import kernelabstractions as ka
from kernelcompiler import offline

N = 1 << 20
AVX2, GPU = offline.llvm({"sse2", "avx2", "fma"}), offline.ptx()
BACKENDS = pytest.mark.parametrize("backend", [AVX2, GPU, offline.spirv()], ids=["llvm", "ptx", "spirv"])
ARRAYS = {
    "y": (N, "f4"),
    "x": (N, "f4"),
    "at": (N, "i4"),
    "rows": ((N, 64), "f4"),
    "columns": ((64, N), "f4"),
}
ARRAYS |= {"points": ((N, 3), "f4"), "wide": (N, "f8"), "counts": (N, "i4"), "square": ((1024, 1024), "f4")}


def explain(backend, *lines, ndrange=N, numbers=(3,), **options):
    """The lines start at line 3."""
    body = "".join(f"    {line}\n" for line in ("i = ka.index()", *lines))
    names = [name for name in ARRAYS if re.search(rf"\b{name}\b", body)]
    kernel = ka.kernel_from_source(f"def k({', '.join(names)}, n):\n{body}", **options)
    arrays = (ka.allocate(backend, *ARRAYS[name]) for name in names)
    return kernel(backend).explain(*arrays, *numbers, ndrange=ndrange)


def found(text, topic):
    """Each remark on a topic, as "line: text"."""
    sections = text.replace("\n    ", " ").split("\n\n")
    numbered = [(match[1], each) for each in sections if (match := re.match(r"File .*?, line (\d+)", each))]
    return [f"{line}: {words}" for line, each in numbered for words in re.findall(f"- {topic}: (.*)", each)]


@BACKENDS
def test_a_plain_kernel_has_nothing_against_it(backend):
    text = explain(backend, "y[i] += n * x[i] + x[i + 0] / 3")
    assert text.endswith("Nothing was found that would slow it.") and "mapping: " in text
    assert not re.search("check|atomic|float64|gather|spill", text)


@BACKENDS
def test_checks_are_shown_with_their_loop(backend):
    lines = "s = x[at[i]]", "for k in range(n):", "    s += x[at[i] + k * k]", "y[i] = s"
    assert found(explain(backend, *lines), "check") == [
        "3: the index in `x[at[i]]` is checked",
        "5: the index in `x[at[i] + k * k]` is checked, in the loop at line 4",
    ]
    assert "inbounds=True" in explain(backend, *lines)
    assert "check" not in explain(backend, *lines, inbounds=True)


@BACKENDS
def test_a_check_that_has_left_its_loop_is_not_said_to_be_in_it(backend):
    lines = "s = np.float32(0)", "for k in range(at[i], at[i] + counts[i]):", "    s += x[k]", "y[i] = s"
    assert found(explain(backend, *lines), "check") == [
        "5: `x[k]` is checked ahead of its loop, and not in each trip"
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y[i] = int(at[i]) ** 3", "checked for overflow"),
        ("y[i] = i // int(at[i])", "checked for zero"),
        ("assert x[i] > 0", "may raise AssertionError"),
        ("old = counts[at[i]]; y[i] = old; counts[at[i]] = old + 1", "in case another item"),
    ],
)
def test_each_kind_of_check_is_named(line, words):
    assert words in " ".join(found(explain(GPU, line), "check"))


@BACKENDS
def test_updates_are_atomic_only_where_items_may_meet(backend):
    text = explain(backend, "y[i] += 1", "counts[at[i]] += 1")
    assert "4: `counts[at[i]] += 1` changes `counts` atomically" in found(text, "atomic")
    assert all(remark.startswith("4: ") for remark in found(text, "atomic")) and "disjoint=True" in text
    assert "atomic" not in explain(backend, "y[i] += 1", "counts[at[i]] += 1", disjoint=True)
    assert "by compare-and-swap" not in text
    assert "by compare-and-swap" in explain(backend, "y[at[i]] = y[at[i]] * x[i] + 1")


def test_privatised_updates_are_shown():
    assert found(explain(AVX2, "counts[at[i]] += 1"), "privatised")
    assert not found(explain(AVX2, "y[i] = ka.atomic_add(counts, at[i], 1)"), "privatised")
    assert "each group adds up" in explain(GPU, "y[0] += x[i]")


@BACKENDS
@pytest.mark.parametrize("culprit", ["x[i] * wide[i]", "x[i] * at[i]", "i / 7", "x[i] * np.float64(0.1)"])
def test_float64_is_traced_to_where_it_starts(backend, culprit):
    assert found(explain(backend, f"y[i] = ({culprit}) * x[i] + 1"), "float64") == [
        f"3: `{culprit}` is computed in float64"
    ]


@pytest.mark.parametrize(
    "line", ["y[i] = x[i] * 0.1 * (n / 7)", "y[i] = np.tan(x[i]) ** x[i]", "wide[i] = x[i] * wide[i]"]
)
def test_float64_that_is_not_there_or_is_meant_is_not_shown(line):
    assert "float64" not in explain(AVX2, line)


@BACKENDS
def test_gathers_and_scatters_are_those_that_data_decide(backend):
    text = explain(backend, "s = x[at[i]]", "y[at[i]] = s")
    assert [[each[0] for each in found(text, topic)] for topic in ("gather", "scatter")] == [["3"], ["4"]]
    assert not found(explain(backend, "y[i] = x[at[n]] + columns[at[n], i] + x[i // 2]"), "gather")


@pytest.mark.parametrize(("backend", "topic"), [(AVX2, "strided"), (GPU, "uncoalesced")])
def test_accesses_whose_neighbours_lie_apart(backend, topic):
    def lines(element, **options):
        text = explain(backend, f"y[i] = np.sin({element})", **options)
        return [remark[0] for remark in found(text, topic)]

    assert lines("rows[i, n]") == ["3"] and lines("x[i * n]", ndrange=N // 64, numbers=(64,)) == ["3"]
    assert not lines("columns[n, i]") and not lines("x[i * n]", numbers=(1,))
    assert not lines("points[i, 0] + points[i, 1] + points[i, 2]") and not lines("x[(i + 1) % len(x)]")


def test_the_range_s_last_axis_is_the_one_that_counts_on_a_gpu():
    assert found(explain(GPU, "square[i[1], i[0]] = 1", ndrange=(1024, 1024)), "uncoalesced")
    assert not found(explain(GPU, "square[i[0], i[1]] = 1", ndrange=(1024, 1024)), "uncoalesced")


@BACKENDS
def test_a_private_array_is_in_memory_only_if_a_variable_indexes_it(backend):
    lines = "t = ka.private(20, np.float32)", "for k in ka.unroll(range(20)):", "    t[k] = columns[k, i]"
    assert found(explain(backend, *lines, "y[i] = t[at[i]]"), "private") == [
        "6: the array in `t[at[i]]`, of 80 bytes for each item, is kept in memory"
    ]
    assert not found(explain(backend, *lines, "y[i] = t[3] + t[17]"), "private")


def test_the_mapping_of_items():
    assert re.search("items run [0-9]+ at a time, in [0-9] vectors? of 8 lanes", explain(AVX2, "y[i] = x[i]"))
    assert "as scalar code" in explain(offline.llvm(()), "y[i] = x[i]")
    large, small = (explain(GPU, "y[i] = x[i]", ndrange=n) for n in (N, 512))
    assert "each thread runs 4 items" in large and "occupancy" not in large
    assert "each thread runs 1 item, in 2 groups of 256 threads" in small and "2 groups cannot fill" in small


def test_spills_on_a_cpu():
    def spills(count):
        names = [f"s{k}" for k in range(count)]
        steps = (f"    {a} = {a} * {b} + x[i]" for a, b in zip(names, names[1:] + names))
        starts = (f"{name} = x[i] + {k}" for k, name in enumerate(names))
        lines = *starts, "for k in range(n):", *steps, f"y[i] = {' + '.join(names)}"
        return "spills" in explain(ka.backend("cpu"), *lines)

    assert spills(48) and not spills(2)


def test_a_helpers_line_is_shown_with_its_callers_loop():
    def look_up(x, at, k):
        return x[at[k]]

    @ka.kernel
    def caller(y, x, at):
        for k in range(len(at)):
            y[ka.index()] += look_up(x, at, k)

    text = caller(AVX2).explain(np.zeros(99), np.zeros(99), np.zeros(99, int), ndrange=99)
    line = caller.function.__code__.co_firstlineno + 2
    assert "in look_up\n    return x[at[k]]\n" in text and f"in the loop at line {line} of caller" in text


def test_it_is_the_same_from_the_disk_cache(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(
        "import sys, numpy as np, kernelabstractions as ka\n"
        "@ka.kernel\n"
        "def count(counts, at, ends):\n"
        "    for k in range(ends[ka.index()], ends[ka.index() + 1]):\n"
        "        counts[at[k]] += 1\n"
        "bound, args = count(ka.backend('cpu')), [np.zeros(999, int) for _ in range(3)]\n"
        "bound(*args, ndrange=998)\n"
        "print('kernelcompiler.front' in sys.modules, bound.explain(*args, ndrange=998))\n"
    )
    monkeypatch.setenv("KA_CACHE_DIR", str(tmp_path / "cache"))
    cold, warm = (subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) for _ in "12")
    assert cold.startswith("True") and warm == cold.replace("True", "False", 1)
    assert "privatised" in warm and "ahead of its loop" in warm
